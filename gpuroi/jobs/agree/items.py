"""Our side of a comparison: the cases, cores or slides of one marker, with the values of their tables."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from gpuroi.errors import UsageError, worded
from gpuroi.files.tables import TableValue, column_key
from gpuroi.results import tables
from gpuroi.results.result import FAILED, OK, Result
from gpuroi.results.tables import USED, Row, Specimen
from gpuroi.results.verdicts import Verdicts

LEVELS = CASE, CORE, SLIDE = "case", "core", "slide"


class Item(NamedTuple):
    """A case, a core or a slide of ours."""

    ids: Mapping[str, str]
    """By level."""
    name: str
    values: Mapping[str, TableValue]
    status: str
    flags: Sequence[str]
    used: Sequence[Specimen]

    def has_number(self, column: str) -> bool:
        return isinstance(self.values[column], int | float)


def _case(row: Mapping[str, TableValue], specimens: Sequence[Specimen]) -> Item:
    name, flags = specimens[0].case, list(filter(None, str(row["flags"]).split("; ")))
    used = [specimen for specimen in specimens if specimen.fate == USED]
    return Item({CASE: name}, name, row, str(row["status"]), flags, used)


def _core_or_slide(row: Mapping[str, TableValue], specimen: Specimen) -> Item:
    slide, core = specimen.result.slide, specimen.core or ""
    status = OK if specimen.fate == USED else specimen.fate
    if specimen.result.status == FAILED:
        status = FAILED
    ids = {SLIDE: slide, CORE: core, CASE: specimen.case}
    return Item(ids, f"{slide} {core}".strip(), row, status, specimen.flags, [specimen])


def items_at(level: str, results: Sequence[Result], verdicts: Verdicts) -> list[Item]:
    if level == CASE:
        rows = tables.case_table(results, verdicts).rows
        return list(map(_case, rows, tables.specimens_by_case(results, verdicts)))
    if level == CORE:
        specimens = [tables.one_core(own, verdicts, row) for own in results for row in own.regions or ()]
    else:
        specimens = [tables.whole_slide(own, verdicts, own.patient or "") for own in results]
    measured = (Row(cast(Any, own.measured), own.measured) for own in specimens)
    return list(map(_core_or_slide, tables.table_of(["tumor_regions"], measured).rows, specimens))


def our_column(items: Sequence[Item], level: str, asked: str) -> str:
    """The column of numbers that is meant, as our tables spell it."""
    if not items:
        way_out = {CASE: "give {tma_map=} or a slide list with patients", CORE: "give {tma=True}"}[level]
        raise UsageError(worded(f"the results have no {level}s; {way_out} to {{predict()}} or {{measure()}}"))
    numeric = [name for name in items[0].values if any(item.has_number(name) for item in items)]
    for name in numeric:
        if column_key(name) == column_key(asked):
            return name
    text = "no %s has a number for %r; give {ours=} one of %s"
    raise UsageError(worded(text, level, asked, ", ".join(numeric) or "none"))


def marker_key(marker: str | None) -> str:
    """Equal for Ki-67, ki67 and KI 67."""
    return column_key(marker or "").replace("_", "")


def _is_named_in(heading: str, marker: str) -> bool:
    """As whole words, so that ER is not found in HER2."""
    return bool(marker and re.search(rf"(^|_){'_?'.join(marker)}(_|$)", column_key(heading)))


def chosen_marker(
    results: Sequence[Result], listed: Sequence[str], heading: str, given: str | None
) -> str | None:
    """The one marker to compare: the given one, that in the reader's heading, or the only one on both sides.

    `listed` are those in the reader's table. None if neither side tells markers apart.
    """
    ours = {marker_key(result.marker): result.marker or "" for result in results if result.status != FAILED}
    theirs = {marker_key(marker): marker for marker in listed if marker}
    if given is not None:
        if any(ours) and marker_key(given) not in ours:
            raise UsageError(worded("{marker=} must be one of %s, not %r", ", ".join(ours.values()), given))
        return ours.get(marker_key(given), given)
    if not any(ours) and len(theirs) < 2:
        return None
    found = [key for key in ours if _is_named_in(heading, key)]
    found = found or [key for key in ours if not theirs or key in theirs]
    if len(found) != 1:
        names = ", ".join(filter(None, (ours | theirs).values()))
        raise UsageError(f"the results and the table hold the markers {names}", "choose one with {marker=}")
    return ours[found[0]]
