"""Lowering the superpixels' energy by moving boundary blocks, one level of block size at a time.

The energy is an integer, and the same function on every level:

    COLOR_WEIGHT * (sum over pixels of the squared distance to the superpixel's mean color)
    + position   * (the same for position) + boundary * (pixel edges between superpixels)

Means are rounded to 1/16 of a pixel or a grey level, and distances are in those units. Color is RGB, or the
opponent axes 4 (R + 2G + B), 40 (R - G) and 20 (R + G - 2B), which weigh hue more and shading less.

A sweep has four phases, by the parity of a block's row and column. The blocks of one phase are outside each
other's 3 × 3 neighborhood and see frozen means, so they decide independently, in any order.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.blocks import BlockGrid, block_colors, color_type, labels_at, superpixel_totals
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_pixel
from gpuroi.ops.transfer import table, uploaded

MEAN_STEPS = 16
COLOR_WEIGHT = 4096
MAX_BLOCK_PX = 512
"""With the limits on the weights, this keeps a block's cost within int64."""

PENDING, VISITED = 1, 2
"""The bits of `BlockLevel.state`."""

_APPLY_THREADS, _MOST_APPLY_BLOCKS = 256, 1024


class Energy(NamedTuple):
    position: int
    boundary: int
    opponent: bool

    @classmethod
    def of(cls, cell_px: float, compactness: float, smoothness: float, opponent: bool) -> "Energy":
        """Weights that give the same shapes at any `cell_px`.

        A pixel one cell from its superpixel's center costs as much as a color difference of `compactness`.
        A boundary one cell long costs as much as a whole cell at a color difference of `smoothness`.
        """
        return cls(
            max(1, round(COLOR_WEIGHT * (compactness / cell_px) ** 2)),
            round(COLOR_WEIGHT * MEAN_STEPS**2 * smoothness**2 * cell_px),
            opponent,
        )


class BlockLevel(NamedTuple):
    """Superpixels on one grid of blocks. Sweeps change `labels`, `totals` and `state` in place."""

    grid: BlockGrid
    y_edges: Array
    x_edges: Array
    colors: Array
    labels: Array
    totals: Array
    state: Array
    """uint8; block (row, column) is at [row + 1, column + 1], and rows are padded for wide loads."""


def _may_leave() -> HostArray:
    """By which of its 8 neighbors share its label (clockwise from north): would they stay one piece?"""
    own = (np.arange(256)[:, None] >> np.arange(8)) & 1
    sides, corners = own[:, 0::2], own[:, 1::2]
    links = sides & corners & np.roll(sides, -1, axis=1)
    return np.asarray(sides.sum(axis=1) - links.sum(axis=1) == 1, np.uint8)


MAY_LEAVE = _may_leave()


def _blocks(rgb: Array, labels: Array, coarse: BlockGrid, block_px: int, totals: Array | None) -> BlockLevel:
    xp = array_module(rgb)
    grid = coarse.cut(block_px)
    y_edges, x_edges = uploaded(rgb, *grid)
    colors = block_colors(rgb, y_edges, x_edges)
    finer = labels_at(labels, coarse, grid.y_edges[:-1], grid.x_edges[:-1])
    if totals is None:
        totals = superpixel_totals(colors, y_edges, x_edges, finer, labels.size)
    rows, columns = grid.shape
    state = xp.zeros((rows + 2, (columns // 64 + 2) * 64), np.uint8)
    return BlockLevel(grid, y_edges, x_edges, colors, finer, totals, state)


def first_level(rgb: Array, cells: BlockGrid, block_px: int) -> BlockLevel:
    """One superpixel for each of `cells`, numbered row by row, cut into blocks."""
    labels = np.arange(cells.shape[0] * cells.shape[1], dtype=np.int32).reshape(cells.shape)
    return _blocks(rgb, array_module(rgb).asarray(labels), cells, block_px, None)


def next_level(rgb: Array, level: BlockLevel, block_px: int) -> BlockLevel:
    """The same superpixels, cut into smaller blocks. It takes over `level.totals`."""
    return _blocks(rgb, level.labels, level.grid, block_px, level.totals)


def phases(level: BlockLevel, energy: Energy, sweeps: int, movable: Array | None = None) -> Iterator[None]:
    """Run up to `sweeps` sweeps, pausing after each phase.

    A block joins the neighboring superpixel that lowers the energy most (ties: the lowest label), unless that
    would cut its own in two. If all that would leave a superpixel in a phase would take it under its floor,
    none does. After the first sweep only blocks beside a change are visited. Blocks move only between
    superpixels that are 1 in `movable` (uint8 by label).
    """
    if movable is None:
        movable = array_module(level.labels).full(level.totals.shape[0], 1, np.uint8)
    run = _launch_phases if on_device(level.labels) else twin("boundary_sweeps").phases
    yield from run(level, energy, sweeps, movable)


def settle(level: BlockLevel, energy: Energy, sweeps: int, movable: Array | None = None) -> None:
    """Run all of `phases`."""
    for _ in phases(level, energy, sweeps, movable):
        pass


def _launch_phases(level: BlockLevel, energy: Energy, sweeps: int, movable: Array) -> Iterator[None]:
    """Queues every sweep, needed or not, so it never waits."""
    cupy = array_module(movable)
    _, y_edges, x_edges, colors, labels, totals, state = level
    rows, columns = labels.shape
    in_phase = blocks_for(rows, 2), blocks_for(columns, 2)
    moves = cupy.empty((in_phase[0] * in_phase[1], 4), np.int32)
    leaving, next_leaving = (cupy.zeros(totals.shape[0] + 1, np.int32) for _ in range(2))
    shared = columns, state.shape[1], totals.shape[0], y_edges, x_edges, colors, labels, totals, state, moves
    rules = movable, table(movable, MAY_LEAVE.copy), energy.position, energy.boundary
    run = partial(launch, "boundary_sweeps", OPPONENT=int(energy.opponent), **color_type(colors))
    strided = (min(blocks_for(moves.shape[0], 4 * _APPLY_THREADS), _MOST_APPLY_BLOCKS),)
    for step in range(4 * sweeps):
        run("propose", *thread_per_pixel(in_phase), step % 4, step < 4, rows, *shared, leaving, *rules)
        run("apply", strided, (_APPLY_THREADS,), *shared, leaving, next_leaving)
        leaving, next_leaving = next_leaving, leaving
        yield
