"""Giving cores their row and column.

Sections stretch and bend, so no single lattice fits a whole array. Cores are linked to their direct
neighbors first; the patches that this gives are then joined across gaps, each by its nearest cores.
"""

from dataclasses import dataclass, field

import numpy as np

from gpuroi.ops.arrays import HostArray

Cell = tuple[int, int]
"""Column and row."""

# Distances in pitches.
_LINK_TOLERANCE = 0.22
FIT_TOLERANCE = 0.34
_AISLE_TOLERANCE = 0.17
_FURTHEST_LONE_CORE = 3.3
_LEAST_BLOCK_CORES = 3


@dataclass
class Grid:
    centers: HostArray
    basis: HostArray
    """Rows: the step to the next column, and to the next row."""
    cells: dict[int, Cell] = field(default_factory=dict)
    """By index into `centers`. Cores that fit no position are absent."""
    blocks: dict[int, int] = field(default_factory=dict)
    uncertain_blocks: set[int] = field(default_factory=set)
    """Blocks that lie about halfway between two rows or columns of their neighbors."""

    @property
    def shape(self) -> tuple[int, int]:
        columns, rows = np.max(list(self.cells.values()), axis=0) + 1
        return int(rows), int(columns)

    def position(self, cell: Cell) -> HostArray:
        """Where the cores around a cell put its center."""
        steps = np.subtract(cell, list(self.cells.values()))
        guesses = self.centers[list(self.cells)] + steps @ self.basis
        return np.asarray(np.average(guesses, axis=0, weights=_weights(np.hypot(*steps.T))))

    def locate(self, patch: dict[int, Cell]) -> tuple[HostArray, float, int]:
        """For cores with cells of their own: the shift to this grid, the gap, and the nearest core."""
        points, cells = self.centers[list(patch)], np.array(list(patch.values()))
        members = list(self.cells)
        steps = (points[:, None] - self.centers[members]) @ np.linalg.inv(self.basis)
        distances = np.hypot(steps[..., 0], steps[..., 1])
        shifts = steps + np.array(list(self.cells.values())) - cells[:, None]
        shift = np.average(shifts.reshape(-1, 2), axis=0, weights=_weights(distances.ravel()))
        return shift, float(distances.min()), members[int(distances.min(axis=0).argmin())]


def fit_grid(centers: HostArray, radius: float) -> Grid:
    """Number the cores from the top left. Empty rows and columns between them count."""
    grid = Grid(centers, _basis(centers, radius))
    first, *patches = sorted(_patches(centers @ np.linalg.inv(grid.basis)), key=len, reverse=True)
    grid.cells.update(first)
    grid.blocks.update(dict.fromkeys(first, 0))

    large = [patch for patch in patches if len(patch) >= _LEAST_BLOCK_CORES]
    while large:
        _join_patch(grid, large.pop(int(np.argmin([grid.locate(patch)[1] for patch in large]))))
    _join_lone_cores(grid, [core for core in range(len(centers)) if core not in grid.cells])
    _drop_outliers(grid)

    left, top = np.min(list(grid.cells.values()), axis=0).tolist()
    grid.cells = {core: (column - left, row - top) for core, (column, row) in grid.cells.items()}
    return grid


def _weights(distances: HostArray) -> HostArray:
    return np.asarray(np.exp(-1.5 * (distances - distances.min())))


def _basis(centers: HostArray, radius: float) -> HostArray:
    if len(centers) < 2:
        return np.eye(2) * 3 * radius
    points = centers[:, 0] + 1j * centers[:, 1]
    steps = points - points[:, None]
    lengths = np.where(np.eye(len(points), dtype=bool), np.inf, abs(steps))
    near = steps[lengths < 1.15 * np.median(lengths.min(axis=1))]
    # Four times the angle is the same along rows and along columns.
    along_row = np.exp(1j * np.angle(np.sum((near / abs(near)) ** 4)) / 4)

    axes = []
    for direction in (along_row, 1j * along_row):
        ahead = np.where(abs(np.angle(steps / direction)) < 0.4, lengths, np.inf)
        nearest = steps[np.arange(len(points)), ahead.argmin(axis=1)][np.isfinite(ahead.min(axis=1))]
        if len(nearest):
            nearest = nearest[abs(nearest) < 1.35 * np.quantile(abs(nearest), 0.2)]
            typical = np.median(nearest.real) + 1j * np.median(nearest.imag)
            close = nearest[abs(nearest - typical) < 0.2 * abs(typical)]
            axes.append(close.mean() if len(close) else typical)
        else:
            axes.append(direction * np.median(abs(near)))
    return np.array([[axis.real, axis.imag] for axis in axes])


def _patches(points: HostArray) -> list[dict[int, Cell]]:
    """Groups of directly linked cores, each with cells of its own. The best links are made first."""
    links = []
    for step in ((1, 0), (0, 1)):
        errors = np.linalg.norm(points - points[:, None] - step, axis=2)
        links += [(errors[a, b], int(a), int(b), step) for a, b in np.argwhere(errors < _LINK_TOLERANCE)]
    patch_of: list[dict[int, Cell]] = [{core: (0, 0)} for core in range(len(points))]
    for _, a, b, step in sorted(links):
        kept, joining = patch_of[a], patch_of[b]
        if kept is not joining:
            shift = np.add(kept[a], step) - joining[b]
            if len(joining) > len(kept):
                kept, joining, shift = joining, kept, -shift
            moved = _shifted(joining, shift)
            if set(moved.values()).isdisjoint(kept.values()):
                kept.update(moved)
                for core in moved:
                    patch_of[core] = kept
    return list({id(patch): patch for patch in patch_of}.values())


def _shifted(patch: dict[int, Cell], shift: HostArray) -> dict[int, Cell]:
    right, down = (round(float(value)) for value in shift)
    return {core: (column + right, row + down) for core, (column, row) in patch.items()}


def _join_patch(grid: Grid, patch: dict[int, Cell]) -> None:
    shift, gap, nearest = grid.locate(patch)
    block = grid.blocks[nearest]
    beside = np.array([cell for core, cell in grid.cells.items() if grid.blocks[core] == block])
    own = np.array(list(patch.values()))
    whole_shift = np.rint(shift)
    apart = (own.min(0) + whole_shift > beside.max(0)) | (own.max(0) + whole_shift < beside.min(0))
    if not apart.any() and np.hypot(*(shift - whole_shift)) > FIT_TOLERANCE:
        return

    # Blocks of equal height side by side share their rows, even if one has slipped; likewise columns.
    flush_shift = beside.min(0) - own.min(0)
    flush = ~apart & (np.ptp(own, axis=0) == np.ptp(beside, axis=0)) & (abs(flush_shift - shift) < 0.75)
    whole_shift = np.where(flush, flush_shift, whole_shift)
    moved = _shifted(patch, whole_shift)
    if not set(moved.values()).isdisjoint(grid.cells.values()):
        return
    error = abs(shift - whole_shift)
    lost_lines = error.max() <= _AISLE_TOLERANCE and gap < (_FURTHEST_LONE_CORE if flush.any() else 2.5)
    if apart.any() and not lost_lines:
        block = max(grid.blocks.values()) + 1
        if np.any(~apart & ~flush & (error > FIT_TOLERANCE)):
            grid.uncertain_blocks.add(block)
    grid.cells.update(moved)
    grid.blocks.update(dict.fromkeys(moved, block))


def _join_lone_cores(grid: Grid, cores: list[int]) -> None:
    while True:
        taken, fits = set(grid.cells.values()), []
        for core in cores:
            place, gap, nearest = grid.locate({core: (0, 0)})
            error = float(np.hypot(*(place - np.rint(place))))
            cell = (round(place[0]), round(place[1]))
            if error < FIT_TOLERANCE and gap < _FURTHEST_LONE_CORE and cell not in taken:
                fits.append((round(gap), error, core, cell, grid.blocks[nearest]))
        if not fits:
            return
        for gap, _, core, cell, block in sorted(fits):
            if gap == min(fits)[0] and cell not in taken:
                grid.cells[core], grid.blocks[core] = cell, block
                taken.add(cell)
                cores.remove(core)


def _drop_outliers(grid: Grid) -> None:
    """A lone piece beyond an empty line may be debris, and must not move every other name."""
    for axis, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
        order = sorted((sign * cell[axis], core) for core, cell in grid.cells.items())
        lines = len({line for line, _ in order})
        if len(order) > 3 * lines and order[1][0] - order[0][0] > 1:
            del grid.cells[order[0][1]], grid.blocks[order[0][1]]
