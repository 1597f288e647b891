"""The reader's side of a comparison: their rows, and which of our items each one names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from gpuroi.errors import UsageError
from gpuroi.files.tables import column_key, read_grid, read_records
from gpuroi.jobs.agree.items import CASE, CORE, SLIDE, Item
from gpuroi.results.privacy import without_folders
from gpuroi.results.result import id_key
from gpuroi.settings.run import AgreeOptions
from gpuroi.slides.finding import PATIENT_COLUMNS, SLIDE_COLUMNS, first_column
from gpuroi.slides.parts import without_slide_suffix
from gpuroi.tissue.tma.cases import CORE_COLUMNS
from gpuroi.tissue.tma.cores import core_name, parse_core_name

LEAST_PAIRS = 3

READING = "the reading"
"""The key of the reader's value in a row. No heading's key has a space."""
MARKER_COLUMNS = ("marker", "antibody", "stain")

_ANY_ID = ("id", "name", "sample", "sample_id", "specimen", "specimen_id")
_ARRAYS = [word + ending for word in ("tma", "array") for ending in ("", "_id", "_name", "_no")]
HEADINGS = {
    SLIDE: [name for name in (*SLIDE_COLUMNS, *_ARRAYS) if name not in _ANY_ID],
    CORE: [*CORE_COLUMNS, "region"],
    CASE: list(PATIENT_COLUMNS),
}
_ID_COLUMNS = (*_ANY_ID, "row", *HEADINGS[SLIDE], *HEADINGS[CORE], *HEADINGS[CASE])
_ACROSS = ("column", "col")
_ID_LEVELS = (SLIDE, CORE), (CASE, CORE), (CORE,), (SLIDE,), (CASE,)
"""The ids that may name an item, the finest first."""

Rows = dict[int, dict[str, str]]
"""The cells of each line, by their heading's key."""


class Naming(NamedTuple):
    """A way in which columns name our items."""

    columns: Mapping[str, str]
    """By the level that each one names."""
    is_stated: bool
    """Whether headings or options say so. `ID` or `Sample` could name anything."""

    @property
    def level(self) -> str:
        return list(self.columns)[-1]

    def ids(self, row: Mapping[str, str]) -> dict[str, str]:
        return {level: shown_id(level, row[column]) for level, column in self.columns.items()}


def shown_id(level: str, text: str) -> str:
    """An id without its folders, whose names are often patients'."""
    is_file = level == SLIDE or without_slide_suffix(text) != text
    return PureWindowsPath(text).name if is_file else without_folders(text)


def key_of(level: str, text: str) -> str:
    """Equal for each way to write an id."""
    if level == CORE and (place := parse_core_name(text)):
        text = core_name(*place)
    return id_key(without_slide_suffix(text) if level == SLIDE else text)


def without_zeros(key: str) -> str:
    """As a spreadsheet leaves 007."""
    return re.sub(r"^0+(?=\d+$)", "", key)


def _columns_of(table: Path, header: Sequence[str]) -> str:
    return f"{table}: its columns are {', '.join(filter(None, header))[:300]}"


def _header(table: Path, asked: str) -> tuple[list[str], str]:
    """The row of headings, and the one that was asked for. `ER` finds `ER %`, unless there is an `ER` too."""

    def filled(row: Sequence[str]) -> int:
        return sum(map(bool, row))

    if not any(map(any, grid := read_grid(table))):
        raise UsageError(f"{table}: it is empty")
    for key in (str.casefold, column_key):
        wanted = key(asked.strip())
        if found := [(row, cell) for row in grid for cell in row if wanted and key(cell) == wanted]:
            return max(found, key=lambda own: filled(own[0]))
    columns = _columns_of(table, max(grid, key=filled))
    raise UsageError(f"{columns}, and not {asked}", "give {theirs=} one of them")


def _core_at(down: str, across: str) -> str:
    """A row may be counted by letters or by numbers."""
    down, across = id_key(down), id_key(across)
    if re.fullmatch(r"[1-9]\d?", down):
        down = core_name(int(down) - 1, 0).partition("-")[0]
    return f"{down.upper()}-{across}"


def read_sheet(table: Path, asked: str, ids: Sequence[str]) -> tuple[str, Rows]:
    """The heading of the readings as the table has it, and its rows, with only the columns that matter."""
    header, heading = _header(table, asked)
    id_columns = list(map(column_key, ids))
    needed = {*id_columns, *_ID_COLUMNS, *_ACROSS, *MARKER_COLUMNS}

    def key(cell: str) -> str:
        if cell == heading:
            return READING
        return column_key(cell) if column_key(cell) in needed else ""

    required = [[name] for name in id_columns] or [list(_ID_COLUMNS)]
    if (records := read_records(table, [READING], *required, key=key)) is None:
        raise UsageError(_columns_of(table, header), "name the one with the cases, cores or slides in {ids=}")
    if not records:
        raise UsageError(f"{table}: it has no rows under its headings")
    columns = records[0][1]
    across = first_column(columns, _ACROSS)
    if across and "row" in columns and not first_column(columns, HEADINGS[CORE]):
        for _, row in records:
            row[CORE] = _core_at(row["row"], row[across])
    return heading, dict(records)


def partners(items: Sequence[Item], rows: Rows, naming: Naming) -> dict[int, list[int]]:
    """For each line, the places of the items of that name; failing any, of those with other leading zeros."""

    def keys(ids: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(key_of(level, ids[level]) for level in naming.columns)

    exact, loose = defaultdict(list), defaultdict(list)
    for place, item in enumerate(items):
        if all(key := keys(item.ids)):
            exact[key].append(place)
            loose[tuple(map(without_zeros, key))].append(place)
    written = {line: keys(naming.ids(row)) for line, row in rows.items()}
    taken = {place for key in written.values() for place in exact[key]}
    return {
        line: exact[key] or [place for place in loose[tuple(map(without_zeros, key))] if place not in taken]
        for line, key in written.items()
    }


def _namings(columns: Iterable[str], options: AgreeOptions) -> Iterator[Naming]:
    headed = {level: [name for name in names if name in columns] for level, names in HEADINGS.items()}
    vague = [name for name in _ANY_ID if name in columns]
    for levels in _ID_LEVELS:
        if options.by not in (None, levels[-1]):
            continue
        if options.ids:
            if len(levels) == len(options.ids):
                yield Naming(dict(zip(levels, map(column_key, options.ids), strict=True)), True)
        elif levels != (CORE,) or not (headed[SLIDE] or headed[CASE]):  # A-1 lies on every array.
            for chosen in product(*(headed[level] or vague for level in levels)):
                if len(set(chosen)) == len(chosen):
                    yield Naming(dict(zip(levels, chosen, strict=True)), set(chosen).isdisjoint(vague))


def best_naming(
    table: Path, rows: Rows, items: Mapping[str, Sequence[Item]], options: AgreeOptions
) -> Naming:
    """The one that names most of our items, of which `items` has each level's."""

    def rank(naming: Naming) -> tuple[bool, int, bool]:
        found = partners(items[naming.level], rows, naming).values()
        named = len({places[0] for places in found if len(places) == 1})
        return naming.is_stated and named >= LEAST_PAIRS, named, bool(items[naming.level])

    if not (namings := list(_namings(next(iter(rows.values())), options))):
        what = options.by or "case, core or slide"
        raise UsageError(f"{table}: no column names each {what}", "give its heading as {ids=}")
    return max(namings, key=rank)
