"""The tables of slides, regions, cores and cases. Their measured columns come from `MEASUREMENTS`.

A case's row is for one patient and marker, pooled over cores and slides. docs/cases.md has the rules.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from gpuroi.files.tables import Table, TableValue
from gpuroi.measuring.areas import TissueAndTumor
from gpuroi.measuring.base import Measured, RegionRow
from gpuroi.measuring.measurements import MEASUREMENTS, pooled
from gpuroi.results.result import FAILED, OK, WHOLE, Result, id_key
from gpuroi.results.verdicts import ACCEPTED, LAPSED, REJECTED, Verdict, Verdicts
from gpuroi.tissue.regions import OFF_GRID

AREA_COLUMNS = TissueAndTumor.fields
SUMMARY_COLUMNS = (
    *("slide", "status", *AREA_COLUMNS, "tumor_regions", "flags"),
    *("error", "width", "height", "mpp", "mpp_source", "model_hash", "threshold", "device", "seconds"),
    *("out_of_focus_area_mm2", "pen_area_mm2", "stain", "patient", "review"),
)
CORE_COLUMNS = ("slide", "block", "core", "case", "status", *AREA_COLUMNS, "x", "y", "flags", "review")
REGION_COLUMNS = ("name", "x", "y", "status", *AREA_COLUMNS, "block", "case", "flags", "review")
CASES_FILE = "cases.csv"

NOTHING_USED, NOT_COMPARABLE = "nothing_used", "not_comparable"
LAPSED_REJECTION = "changed since rejected"
SAME_POSITION = "same position on several slides"
SAME_CONTENTS = "same slide under several names"
FAILED_TMA = "a TMA failed"
REJECTED_REGIONS = "without rejected regions"
NO_PIXEL_SIZE = "no pixel size"

USED, _MISSING = "used", "missing"
_COUNTS = ("", "_used", "_missing", "_rejected", "_flagged", "_accepted")


class Row(NamedTuple):
    about: Mapping[str, TableValue]
    """The values that are no measurement's."""
    measured: Measured


def table_of(columns: Sequence[str], rows: Iterable[Row], *last: str) -> Table:
    """Measurements that `columns` does not name come after them. So do `last`, and the cuts of any scores.

    Where a row has a marker, that is the second column.
    """
    rows, names = list(rows), dict.fromkeys(columns)
    filled = [dict(row.about) for row in rows]
    for measurement in MEASUREMENTS:
        for row, values in zip(rows, filled, strict=True):
            for column, value in measurement.by_column(row.measured).items():
                values[column.name], names[column.name] = value, None
    headings = [*filter(None, names), *last]
    if any(values.get("marker") for values in filled):
        headings.insert(1, "marker")
    if any(values.get("dab_cuts") for values in filled):
        headings.append("dab_cuts")
    return Table(headings, [{name: values.get(name) for name in headings} for values in filled])


def cuts_of(result: Result) -> str:
    """The DAB cuts that a slide was scored with, as `--dab-cuts` takes them."""
    return ",".join(f"{cut:g}" for cut in result.ihc.get("cuts", ())) if result.ihc else ""


def _about(result: Result) -> dict[str, TableValue]:
    return {"slide": result.slide, "marker": result.marker, "dab_cuts": cuts_of(result) or None}


def slide_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    rows = []
    for result in results:
        about = vars(result) | _about(result) | {"threshold": result.settings.get("threshold")}
        about |= {"flags": "; ".join(result.flags), "review": verdicts.of(result).text}
        rows.append(Row(about, result.measured))
    return table_of(SUMMARY_COLUMNS, rows)


def region_rows(result: Result, verdicts: Verdicts | None = None) -> Iterator[Row]:
    """Positions are those of the GeoJSON files, which QuPath shows."""
    (left, top), of_the_slide = result.bounds_offset or (0, 0), _about(result)
    for region in result.regions or ():
        about = of_the_slide | {
            "name": region["name"],
            "core": region["name"],
            "case": region["case"],
            "block": region.get("block"),
            "status": region["status"],
            "x": round(region["x"] - left, 1),
            "y": round(region["y"] - top, 1),
            "flags": "; ".join([*region["flags"], *result.method_flags]),
            "review": verdicts.of(result, region).text if verdicts else None,
        }
        yield Row(about, region)


def own_region_table(result: Result, verdicts: Verdicts | None = None) -> Table:
    """What one slide's regions.csv holds."""
    return table_of(REGION_COLUMNS, region_rows(result, verdicts))


def region_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    rows = (row for result in results for row in region_rows(result, verdicts))
    return table_of(("slide", *REGION_COLUMNS), rows)


def core_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    """The cores of all slides. A slide that failed has one row, so that its absence is seen."""
    rows: list[Row] = []
    for result in results:
        if result.status == FAILED:
            rows.append(Row(_about(result) | {"status": FAILED}, {}))
        elif result.has_cores:
            rows += region_rows(result, verdicts)
    return table_of(CORE_COLUMNS, rows)


class Specimen(NamedTuple):
    """A core, or a slide."""

    case: str
    result: Result
    core: str | None
    fate: str
    measured: Measured
    flags: list[str]
    verdict: Verdict
    parts: Sequence[RegionRow | None]
    """The regions that `measured` covers. None stands for all of the slide."""

    @property
    def kind(self) -> str:
        return "slides" if self.core is None else "cores"


def _fate(status: str, verdict: Verdict) -> str:
    is_there = status in (OK, OFF_GRID)
    return _MISSING if not is_there else REJECTED if verdict.holding == REJECTED else USED


def _lapses(*verdicts: Verdict) -> list[str]:
    return [LAPSED_REJECTION] if LAPSED in verdicts else []


def whole_slide(result: Result, verdicts: Verdicts, patient: str) -> Specimen:
    """Less its rejected regions. Where regions overlap, those cannot be taken out, so none of it counts."""
    verdict, measured = verdicts.of(result), result.measured
    parts: Sequence[RegionRow | None] = [None]
    rows = [(row, verdicts.of(result, row)) for row in result.regions or ()]
    fate, flags = _fate(result.status, verdict), [*result.flags, *_lapses(verdict, *(own for _, own in rows))]
    if fate == USED and any(_fate(row["status"], own) == REJECTED for row, own in rows):
        kept = [row for row, own in rows if _fate(row["status"], own) == USED]
        added_up = sum(row["tissue_area_mm2"] or 0 for row, _ in rows)
        if kept and 0 < added_up <= 1.001 * (result.tissue_area_mm2 or 0):
            measured, flags, parts = pooled(kept), [*flags, REJECTED_REGIONS], kept
        else:
            fate = REJECTED
    return Specimen(patient, result, None, fate, measured, flags, verdict, parts)


def one_core(result: Result, verdicts: Verdicts, row: RegionRow) -> Specimen:
    verdict = verdicts.of(result, row)
    fate, flags = _fate(row["status"], verdict), [*row["flags"], *result.method_flags, *_lapses(verdict)]
    return Specimen(row["case"] or "", result, row["name"], fate, row, flags, verdict, [row])


def _specimens(result: Result, verdicts: Verdicts) -> Iterator[Specimen]:
    """A map's cases come before the slide's patient."""
    yield from (one_core(result, verdicts, row) for row in result.regions or () if row["case"])
    if result.patient and not result.has_cases and not result.settings.get("tma_map"):
        yield whole_slide(result, verdicts, result.patient)


def _without_copies(specimens: Sequence[Specimen]) -> list[Specimen]:
    """Keep one specimen of each tissue. A rejection of any copy holds; otherwise the least flagged counts."""
    copies = defaultdict(list)
    for specimen in specimens:
        copies[specimen.result.contents, specimen.core].append(specimen)
    fates = REJECTED, USED, _MISSING
    return [min(same, key=lambda own: (fates.index(own.fate), len(own.flags))) for same in copies.values()]


def _counts(specimens: Sequence[Specimen]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for specimen in specimens:
        counts.update([specimen.kind, f"{specimen.kind}_{specimen.fate}"])
        if specimen.fate == USED:
            counts[f"{specimen.kind}_flagged"] += bool(specimen.flags)
            counts[f"{specimen.kind}_accepted"] += specimen.verdict.holding == ACCEPTED
    return counts


def _spreads(parts: Sequence[Measured]) -> dict[str, TableValue]:
    """The least, the greatest and the sample standard deviation of the parts' own values."""
    values: dict[str, list[Any]] = defaultdict(list)
    for measurement, part in product(MEASUREMENTS, parts):
        for column, value in measurement.by_column(part).items():
            if column.has_spread:
                values[column.name].append(value)
    spreads: dict[str, TableValue] = {}
    for name, own in values.items():
        known = [value for value in own if value is not None]
        spreads[f"{name}_min"], spreads[f"{name}_max"] = min(known, default=None), max(known, default=None)
        mean = sum(known) / max(1, len(known))
        squares = sum((value - mean) ** 2 for value in known)
        spreads[f"{name}_sd"] = round(math.sqrt(squares / (len(known) - 1)), 6) if len(known) > 1 else None
    return spreads


def _flags(used: Sequence[Specimen], measured: Measured) -> list[str]:
    not_taken_over = {flag for measurement in MEASUREMENTS for flag in measurement.pooled_flags}
    flags = [flag for specimen in used for flag in specimen.flags if flag not in not_taken_over]
    flags += measured["flags"]
    if len(coverages := {specimen.result.coverage for specimen in used}) > 1:
        flags += sorted(coverages - {WHOLE})
    positions = [specimen.core for specimen in used if specimen.core and not specimen.result.marker]
    if "ihc" in measured and len(set(positions)) < len(positions):
        flags.append(SAME_POSITION)
    return flags


def _case_row(specimens: Sequence[Specimen], more_flags: Sequence[str]) -> tuple[Row, dict[str, TableValue]]:
    """Also gives the values of its spread, whose columns come last."""
    used = [specimen for specimen in specimens if specimen.fate == USED]
    methods = {specimen.result.method for specimen in used}
    status = NOTHING_USED if not used else NOT_COMPARABLE if len(methods) > 1 else OK
    parts = [specimen.measured for specimen in used if status == OK]
    measured, spreads = pooled(parts), _spreads(parts)
    flags = _flags(used, measured)
    if parts and measured.get("tissue_area_mm2") is None:
        flags.append(NO_PIXEL_SIZE)
    about: dict[str, TableValue] = {
        "case": specimens[0].case,
        "marker": specimens[0].result.marker,
        "status": status,
        "flags": "; ".join(dict.fromkeys([*flags, *more_flags])),
        "pooled_from": "; ".join(" ".join(filter(None, (own.result.slide, own.core))) for own in used),
        "dab_cuts": "; ".join(sorted({cuts_of(own.result) for own in used} - {""})) or None,
    }
    counts = _counts(specimens)
    about |= {kind + count: counts[kind + count] for kind in ("cores", "slides") for count in _COUNTS}
    return Row(about | spreads, measured), spreads


def _in_counting_order(keys: Sequence[str]) -> list[str]:
    """P2 before P10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), key) for key in keys]


def specimens_by_case(results: Sequence[Result], verdicts: Verdicts) -> list[list[Specimen]]:
    """Those of each row of `case_table`."""
    cases = defaultdict(list)
    for specimen in (specimen for result in results for specimen in _specimens(result, verdicts)):
        cases[id_key(specimen.case), id_key(specimen.result.marker)].append(specimen)
    return [_without_copies(cases[key]) for key in sorted(cases, key=_in_counting_order)]


def case_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    """It has no rows if no map or slide list names a patient."""
    cases, names = specimens_by_case(results, verdicts), Counter(result.contents for result in results)
    # Its cores never got their cases, so any case of its marker may lack some.
    failed = {id_key(own.marker) for own in results if own.status == FAILED and own.settings.get("tma_map")}
    rows, spread_columns = [], dict[str, TableValue]()
    for specimens in cases:
        flags = [SAME_CONTENTS for specimen in specimens if names[specimen.result.contents] > 1]
        if failed & {id_key(specimens[0].result.marker), ""}:
            flags.append(FAILED_TMA)
        row, spreads = _case_row(specimens, flags)
        rows.append(row)
        spread_columns |= spreads
    kinds = sorted({specimen.kind for specimens in cases for specimen in specimens})
    counts = [kind + count for kind in kinds for count in _COUNTS]
    return table_of(("case", "status", *counts, *AREA_COLUMNS, "flags"), rows, *spread_columns, "pooled_from")
