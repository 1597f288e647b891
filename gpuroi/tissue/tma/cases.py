"""Reading a TMA's map of case ids, laying it over the cores, and checking that it lies the right way round.

A map is a grid that is laid out like the cores, or a table with a row for each core.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.tables import check_id, read_grid, read_records
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.finding import PATIENT_COLUMNS, first_column, name_unused_columns
from gpuroi.tissue.regions import MISSING, Region
from gpuroi.tissue.tma.cores import UNCERTAIN_POSITION, core_name

MAP_SUFFIXES = (".csv", ".tsv", ".txt", ".qpmap")
MOST_LINES = 500
SKIPPED_LETTERS = 9, 10, 15, 17
"""Labs leave out I, J, O or Q, which are easily misread. A is 1."""

CORE_COLUMNS = ("core", "position", "core_name", "core_id", "core_position", "spot")
_BLANK = re.compile(r"[\W_]*|x|empty|blank|none|null|nan|#?n/?a|gap|spacer?|no core", re.IGNORECASE)
_POSITION = re.compile(r"([a-z]{1,2}|[1-9]\d?(?=\W))\W*0?([1-9]\d{0,2})(?:[.,]0+)?", re.IGNORECASE)
_LINE_LABEL = re.compile(r"(?:(?:row|col|column)\W*)?(?:(\d{1,3})(?:[.,]0+)?|([a-z]{1,2}))", re.IGNORECASE)
UNVERIFIED = "map unverified"
CONTRADICTED = "map fits better another way"
NOT_IN_MAP = "blank in map"
_GIVE_ORIENTATION = worded("check it and give {tma_orientation=}")

TURNS: dict[str, Callable[[HostArray], HostArray]] = {
    "as-is": lambda cases: cases,
    "flip-horizontal": np.fliplr,
    "flip-vertical": np.flipud,
    "rotate-90": lambda cases: np.rot90(cases, -1),
    "rotate-180": lambda cases: np.rot90(cases, 2),
    "rotate-270": np.rot90,
    "transpose": np.transpose,
    "transverse": lambda cases: np.rot90(cases, 2).T,
}


def read_tma_map(path: Path, by_labels: bool = False, aloud: bool = False) -> HostArray:
    """The ids as a 2-D array of strings, "" for a blank, without row and column labels or empty margins.

    With `by_labels`, a map that has letters and numbers is turned so that A-1, A-2, ... is its first row.
    """
    records = read_records(path, PATIENT_COLUMNS, (*CORE_COLUMNS, "column", "col"))
    cells = _table_cells(path, records, aloud) if records else _grid_cells(path, by_labels)
    for cell in cells.flat:
        check_id(path, cell)
    cases = np.array([["" if _BLANK.fullmatch(cell) else cell for cell in row] for row in cells], object)
    if not np.any(cases != ""):
        raise UsageError(f"{path}: it holds no case ids; a TMA map has one cell for each core")
    return cases


def _table_cells(path: Path, records: list[tuple[int, dict[str, str]]], aloud: bool) -> HostArray:
    """The grid that a table of cores and their patients stands for."""
    columns = records[0][1]
    core, across = first_column(columns, CORE_COLUMNS), first_column(columns, ("column", "col"))
    patient = first_column(columns, PATIENT_COLUMNS)
    naming = ("row", across) if across and "row" in columns else (core or across,)
    if aloud:
        name_unused_columns(path, columns, (*naming, patient))
    cases: dict[tuple[int, int], str] = {}
    for line, row in records:
        name, where = "-".join(row[column] for column in naming), f"{path}, line {line}"
        if not (match := _POSITION.fullmatch(name)):
            raise UsageError(
                f"{where}: {name!r} is no core's position; write it like A-1, or as a row and a column"
            )
        down, along = (rank[1] - 1 for rank in map(_rank, match.groups()) if rank)
        if cases.setdefault((down, along), row[patient]) != row[patient]:
            raise UsageError(f"{where}: the core {name} has two cases; give each slide a map of its own")
    cells = np.full(np.max(list(cases), axis=0) + 1, "", object)
    for place, case in cases.items():
        cells[place] = case
    return cells


def _grid_cells(path: Path, by_labels: bool) -> HostArray:
    rows = read_grid(path)
    rows = list(dropwhile(lambda row: row and row[0].startswith("# "), rows))
    while rows and not any(rows[-1]):
        rows.pop()
    width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    if max(len(rows), width) > MOST_LINES:
        raise UsageError(f"{path}: a TMA map may have {MOST_LINES} rows and columns at most")
    cells = np.array([(row + [""] * width)[:width] for row in rows], object).reshape(len(rows), width)
    return _without_labels(_without_notes(_trimmed(cells)), by_labels)


def _trimmed(cells: HostArray) -> HostArray:
    rows, columns = np.nonzero(cells != "")
    return cells[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] if len(rows) else cells


def _without_notes(cells: HostArray) -> HostArray:
    """Drop lone cells beyond an empty line: a title, a footnote, or a marker that is off the grid."""
    for _ in range(4):
        counts = np.count_nonzero(cells != "", axis=1)
        lone = int(np.argmax(counts != 1)) if counts.size else 0
        if lone and not counts[lone] and counts[lone:].sum() > 3 * np.count_nonzero(counts[lone:]):
            cells = _trimmed(cells[lone:])
        cells = np.rot90(cells)
    return cells


def _without_labels(cells: HostArray, by_labels: bool) -> HostArray:
    """Drop the labels 1, 2, 3 or A, B, C above and beside the grid, and any title above them."""
    if not cells.size:
        return cells
    # A title fills one cell of its row, or two as a key and a value.
    for top in range(len(cells) - 1):
        left = int((cells[top:] != "").any(axis=0).argmax())
        header, body = cells[top, left:], cells[top + 1 :, left:]
        labelled = np.flatnonzero(body[:, 0] != "")
        if _counts_up(header[1:]) and _counts_up(body[:, 0]):
            cases = body[labelled[0] : labelled[-1] + 1, 1 : np.flatnonzero(header != "")[-1] + 1]
            return _in_label_order(cases, body[:, 0], header[1:]) if by_labels else cases
        if _are_labels(header, body):
            return body
        if np.count_nonzero(header != "") > 2:
            break
    return cells[:, 1:] if _are_labels(cells[:, 0], cells[:, 1:]) else cells


def _in_label_order(cases: HostArray, beside: HostArray, above: HostArray) -> HostArray:
    rows, columns = (list(filter(None, map(_rank, labels))) for labels in (beside, above))
    if rows[0][0] == columns[0][0]:
        return cases
    cases = cases[:: 1 if rows[0] < rows[-1] else -1, :: 1 if columns[0] < columns[-1] else -1]
    return cases if rows[0][0] == "letter" else cases.T


def _counts_up(line: HostArray) -> bool:
    """Whether a line counts up from 1 or A, read either way. A blank may or may not take a number."""
    ranks = [_rank(cell) for cell in line if cell]
    skipped = [number for number in SKIPPED_LETTERS if ("letter", number) not in ranks]
    every = list(range(1, len(line) + len(skipped) + 1))
    alphabet = [number for number in every if number not in skipped]
    places = np.flatnonzero(line != "")
    counting = (
        [(kind, names[n]) for n in numbers]
        for numbers in (range(len(ranks)), places - places[:1])
        for kind, names in (("number", every), ("letter", every), ("letter", alphabet))
    )
    return len(ranks) > 1 and any(labels in (ranks, ranks[::-1]) for labels in counting)


def _are_labels(line: HostArray, body: HostArray) -> bool:
    """Whether a line that has no partner along the other side counts up, and no id could be part of that."""
    if not body.size or not _counts_up(line):
        return False
    if all(cell[:3].lower() in ("", "row", "col") for cell in line):
        return True
    kind, last = max(filter(None, map(_rank, line)))
    return not any(rank[0] == kind and rank[1] <= 3 * last for rank in filter(None, map(_rank, body.flat)))


def _rank(cell: str) -> tuple[str, int] | None:
    match = _LINE_LABEL.fullmatch(cell)
    if not match:
        return None
    if match[1]:
        return "number", int(match[1])
    return "letter", sum((ord(c) - ord("a") + 1) * 26**i for i, c in enumerate(match[2].lower()[::-1]))


class _Fit(NamedTuple):
    cases: HostArray
    """In the shape of the grid."""
    conflicts: int
    """Cores where the map is blank. A case without a core proves nothing, since cores do get lost."""


def assign_cases(regions: Sequence[Region], cases: HostArray, orientation: str | None) -> list[Region]:
    """Give each grid position its case. `regions` has one for every position, missing ones included."""
    cores = [region for region in regions if region.row is not None and region.column is not None]
    rows, columns = np.array([(core.row, core.column) for core in cores]).T
    present, in_block = np.zeros((2, rows.max() + 1, columns.max() + 1), bool)
    present[rows, columns] = [core.status != MISSING for core in cores]
    in_block[rows, columns] = [core.block is not None for core in cores]

    fits = {name: fit for name, turn in TURNS.items() if (fit := _lay(turn(cases), present, in_block))}
    chosen = fits.get(orientation or "as-is")
    if chosen is None:
        raise InputError(_shape_message(TURNS[orientation or "as-is"](cases), present, fits))
    rivals = {name: fit for name, fit in fits.items() if not np.array_equal(fit.cases, chosen.cases)}
    fewest = min((fit.conflicts for fit in rivals.values()), default=present.size)

    flags: tuple[str, ...] = ()
    if fewest < chosen.conflicts:
        if orientation is None:
            better = " or ".join(name for name, fit in rivals.items() if fit.conflicts == fewest)
            row, column = np.argwhere(present & (chosen.cases == ""))[0]
            raise InputError(
                f"the map fits better as {better}: as it is, it is blank on {chosen.conflicts} cores, "
                f"such as {core_name(row, column)}, against {fewest}; " + _GIVE_ORIENTATION
            )
        flags = (CONTRADICTED,)
    elif chosen.conflicts or (orientation is None and fewest == 0):
        flags = (UNVERIFIED,)

    def with_case(region: Region) -> Region:
        if region.row is None or region.column is None:
            return region
        case = chosen.cases[region.row, region.column] or None
        if case is None:
            return region if region.status == MISSING else replace(region, flags=(*region.flags, NOT_IN_MAP))
        # Half a row off its neighbors, a block could as well belong one row further.
        is_uncertain = UNCERTAIN_POSITION in region.flags
        return replace(region, case=None if is_uncertain else case, flags=region.flags + flags)

    return [with_case(region) for region in regions]


def _lay(cases: HostArray, present: HostArray, in_block: HostArray) -> _Fit | None:
    """The map on the grid, if their shapes agree. Either may leave out the other's empty lines."""
    sources, targets = [], []
    for across in (1, 0):
        filled, occupied = (cases != "").max(axis=across), present.max(axis=across)
        aisles = ~in_block.max(axis=across)
        span = np.flatnonzero(filled)
        lines = np.arange(len(filled)) if len(filled) == len(occupied) else np.arange(span[0], span[-1] + 1)
        if len(lines) == len(occupied) and not np.any(filled[lines] & aisles):
            sources.append(lines)
            targets.append(np.arange(len(occupied)))
        elif filled.sum() == occupied.sum() and _gaps_agree(filled, occupied, aisles):
            sources.append(np.flatnonzero(filled))
            targets.append(np.flatnonzero(occupied))
        else:
            return None
    laid = np.full(present.shape, "", object)
    laid[np.ix_(*targets)] = cases[np.ix_(*sources)]
    return _Fit(laid, int(np.sum(present & (laid == ""))))


def _gaps_agree(filled: HostArray, occupied: HostArray, aisles: HostArray) -> bool:
    """Whether each empty line of the grid is an aisle between blocks or a blank line of the map.

    Any other one may be a lost row of cores, and closing it up would hand its cases to the next row.
    """
    lines = np.flatnonzero(occupied)
    unexplained = np.diff(np.cumsum(~occupied & ~aisles)[lines]) > 0
    return not np.any(unexplained & (np.diff(np.flatnonzero(filled)) == 1))


def _shape_message(cases: HostArray, present: HostArray, fits: dict[str, _Fit]) -> str:
    message = (
        f"the map has {cases.shape[0]} rows × {cases.shape[1]} columns, "
        f"but the cores lie in {present.shape[0]} × {present.shape[1]}"
    )
    if fits:
        fewest = min(fit.conflicts for fit in fits.values())
        best = " or ".join(name for name, fit in fits.items() if fit.conflicts == fewest)
        return f"{message}; it would fit as {best}: " + _GIVE_ORIENTATION
    if cases.shape == present.shape:
        message += ", counting an aisle where the map has cases"
    return message + worded(
        "; compare it with the picture from {dearray()}: it needs a blank line for each "
        "empty one, no title, and no outer line that the section has lost"
    )
