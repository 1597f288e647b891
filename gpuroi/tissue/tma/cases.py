"""Laying a map of case ids over the cores, and checking that it lies the right way round."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuroi.errors import InputError, worded
from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.regions import MISSING, Region
from gpuroi.tissue.tma.cores import UNCERTAIN_POSITION, core_name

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
        return replace(
            region, case=None if UNCERTAIN_POSITION in region.flags else case, flags=region.flags + flags
        )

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
