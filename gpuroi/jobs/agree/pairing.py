"""Pairing each of a reader's values with ours, and saying why any row has no partner."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from gpuroi.errors import UsageError
from gpuroi.files.tables import check_id
from gpuroi.jobs.agree import sheet
from gpuroi.jobs.agree.items import (
    CASE,
    CORE,
    LEVELS,
    SLIDE,
    Item,
    chosen_marker,
    items_at,
    marker_key,
    our_column,
)
from gpuroi.jobs.agree.readings import Readings, Scale, read_values
from gpuroi.jobs.agree.sheet import HEADINGS, READING, Naming, Rows, key_of, shown_id, without_zeros
from gpuroi.results.privacy import without_folders
from gpuroi.results.result import OK, Result, id_key
from gpuroi.results.verdicts import Verdicts
from gpuroi.settings.run import AgreeOptions
from gpuroi.slides.finding import NO_VALUE, first_column
from gpuroi.tissue.regions import MISSING

_LONGEST_CELL = 40
_PARTS_OF = {CASE: (SLIDE, CORE), SLIDE: (CORE,), CORE: ()}


class _Match(NamedTuple):
    """A row whose partner has a number."""

    line: int
    row: Mapping[str, str]
    place: int
    ours: float

    @property
    def written(self) -> str:
        return without_folders(self.row[READING])[:_LONGEST_CELL]


class Pair(NamedTuple):
    item: Item
    ours: float
    theirs: float
    written: str
    lines: list[int]

    @property
    def patient(self) -> str:
        return id_key(self.item.ids[CASE] or self.item.used[0].result.patient or self.item.name)


class Paired(NamedTuple):
    by: str
    marker: str | None
    pairs: list[Pair]
    are_grades: bool
    unpaired: dict[str, list[dict[str, Any]]]
    notes: list[str]


def _of_one_marker(
    results: Sequence[Result], table: Path, rows: Rows, heading: str, given: str | None
) -> tuple[str | None, Sequence[Result], Rows]:
    column = first_column(next(iter(rows.values())), sheet.MARKER_COLUMNS)
    listed = [row[column] for row in rows.values()] if column else []
    if (marker := chosen_marker(results, listed, heading, given)) is None:
        return None, results, rows
    if any(result.marker for result in results):
        results = [result for result in results if marker_key(result.marker) == marker_key(marker)]
    if column:
        rows = {
            line: row for line, row in rows.items() if marker_key(row[column]) in ("", marker_key(marker))
        }
    if not rows:
        raise UsageError(f"{table}: its column {column} has no row for {marker}")
    return marker or None, results, rows


def _why_unusable(found: Sequence[Item], column: str, level: str) -> str | None:
    if len(found) != 1:
        return f"{len(found)} {level}s have this name" if found else "not in the results"
    if found[0].status != OK:
        return f"{found[0].status.replace('_', ' ')} in the results"
    return None if found[0].has_number(column) else f"the results have no {column}"


def _mean_over_parts(read: Sequence[tuple[_Match, float]], level: str) -> float | None:
    """The mean of an item's rows over its cores or slides. None if one of those has two values."""
    parts: dict[tuple[str, ...], float] = {}
    for match, value in read:
        columns = {finer: first_column(match.row, HEADINGS[finer]) for finer in _PARTS_OF[level]}
        part = tuple(key_of(finer, match.row[column]) for finer, column in columns.items() if column)
        if parts.setdefault(part, value) != value:
            return None
    return statistics.fmean(parts.values())


def _pairs(
    matches: Sequence[_Match], readings: Readings, items: Sequence[Item], level: str
) -> tuple[list[Pair], dict[int, str]]:
    """One for each item that has a reading, and by line why each other row is left out."""
    pairs, left_out, of_item = [], {}, defaultdict(list)
    for match, value in zip(matches, readings.values, strict=True):
        if isinstance(value, str):
            left_out[match.line] = f"{match.written!r} {value}" if match.written else "it has no reading"
        else:
            of_item[match.place].append((match, value))
    for place, read in of_item.items():
        own, values = zip(*read, strict=True)
        lines, written = [match.line for match in own], "; ".join(match.written for match in own)
        theirs = _mean_over_parts(read, level)
        if theirs is None or (readings.are_grades and len(set(values)) > 1):
            left_out |= dict.fromkeys(lines, f"listed with different readings: {written}")
        else:
            pairs.append(Pair(items[place], own[0].ours, theirs, written, lines))
    return pairs, left_out


def _other_ids(pairs: Sequence[Pair], rows: Rows, level: str, column: str, keeps_zeros: bool) -> list[str]:
    """Where the table's column differs from our id of the pair."""
    found = []
    for pair in pairs:
        theirs, ours = shown_id(level, rows[pair.lines[0]][column]), pair.item.ids[level]
        keys = {key_of(level, theirs), key_of(level, ours)}
        if theirs and ours and len(keys if keeps_zeros else set(map(without_zeros, keys))) > 1:
            found.append(f"{theirs} on line {pair.lines[0]} is our {ours}")
    return found


def _notes_on_ids(pairs: Sequence[Pair], rows: Rows, naming: Naming) -> Iterator[str]:
    for level, column in naming.columns.items():
        if found := _other_ids(pairs, rows, level, column, keeps_zeros=True):
            yield f"{len(found)} id(s) differ from ours by leading zeros: {found[0]}."
    cases = CASE not in naming.columns and first_column(next(iter(rows.values())), HEADINGS[CASE])
    if cases and (found := _other_ids(pairs, rows, CASE, cases, keeps_zeros=False)):
        yield f"{len(found)} pair(s) have another case in the table: {found[0]}. Check the map or the list."
    if repeated := [pair.item.name for pair in pairs if len(pair.lines) > 1]:
        yield (
            f"{len(repeated)} pair(s), such as {repeated[0]}, have several rows. "
            "A repeated row counts once, and different cores or slides are averaged."
        )


def pair_up(
    results: Sequence[Result],
    verdicts: Verdicts,
    table: Path,
    asked: str,
    scale: Scale,
    options: AgreeOptions,
) -> Paired:
    """Pair the reader's column `asked` with ours, at the level that the table's ids name."""
    heading, rows = sheet.read_sheet(table, asked, options.ids)
    marker, results, rows = _of_one_marker(results, table, rows, heading, options.marker)
    of_level = {level: items_at(level, results, verdicts) for level in LEVELS}
    naming = sheet.best_naming(table, rows, of_level, options)
    level, items = naming.level, of_level[naming.level]
    column = our_column(items, level, scale.column)

    partners, matches, left_out = sheet.partners(items, rows, naming), [], {}
    for line, places in partners.items():
        ids = [rows[line][name] for name in naming.columns.values()]
        for text in ids:
            check_id(f"{table}, line {line}", text)
        if not places and any(text.casefold() in NO_VALUE for text in ids):
            left_out[line] = "its id is blank"
        elif why := _why_unusable([items[place] for place in places], column, level):
            left_out[line] = why
        else:
            matches.append(_Match(line, rows[line], places[0], cast(float, items[places[0]].values[column])))
    readings = read_values([own.written for own in matches], [own.ours for own in matches], scale, heading)
    pairs, unread = _pairs(matches, readings, items, level)

    named = {places[0] for places in partners.values() if len(places) == 1}
    theirs = [
        {"line": line, "name": " ".join(naming.ids(rows[line]).values()).strip(), "why": why}
        for line, why in sorted((left_out | unread).items())
    ]
    ours = [
        {"name": item.name, "why": _why_unusable([item], column, level) or "not in the table"}
        for place, item in enumerate(items)
        if place not in named and not (level == CORE and item.status == MISSING)
    ]
    notes = [*_notes_on_ids(pairs, rows, naming), *readings.rules]
    return Paired(level, marker, pairs, readings.are_grades, {"theirs": theirs, "ours": ours}, notes)
