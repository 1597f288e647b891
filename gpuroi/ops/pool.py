"""Gaussian windows over a grid of cells, and the grid's values between its cells.

A grid is int32 (rows, columns, units), with values under 2^22 and a multiple of 16 units.
"""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.copies import contiguous
from gpuroi.ops.cuda.launch import launch, thread_per_item

CELL_STEPS = 256
"""Points are given in this fraction of a cell."""


def window_reach(sigma_cells: float) -> int:
    return round(2 * sigma_cells)


def gaussian_taps(sigma_cells: float) -> HostArray:
    """Symmetric int32 weights that sum to 256 and reach two standard deviations."""
    reach = window_reach(sigma_cells)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma_cells) ** 2)
    # Rounding the running sum spreads the error; rounding each weight would pile it on the center.
    side = np.diff(np.rint(256 * np.cumsum(weights[:reach]) / weights.sum()), prepend=0)
    return np.concatenate([side, [256 - 2 * side.sum()], side[::-1]]).astype(np.int32)


def pool(grid: Array, taps: Array, cells: Box, add_to: Array | None = None) -> Array:
    """The grid, mirrored at its edges, filtered down and then across with `taps`, at `cells`.

    Given `add_to`, that array is increased by the result and returned.
    """
    xp = array_module(grid)
    if len(taps) == 1 and add_to is None:
        return contiguous(grid[cells.slices])
    down = xp.empty((cells.height, *grid.shape[1:]), np.int32)
    pooled = xp.empty((*cells.shape, grid.shape[2]), np.int32) if add_to is None else add_to
    filter_lines = _launch_filter if on_device(grid) else twin("pool").filter_lines
    filter_lines(grid.reshape(1, len(grid), -1), taps, cells.y0, False, down.reshape(1, len(down), -1))
    filter_lines(down, taps, cells.x0, add_to is not None, pooled)
    return pooled


def pool_at(grid: Array, taps: Array, points: Box, step: int, per_cell: int = 1) -> Array:
    """What `pool` gives in the cells under every `step`th of `points`, which lie `per_cell` to a cell.

    The grid may be int8, as the result then is. Its units are a multiple of 4.
    """
    xp, (rows, columns) = array_module(grid), Box.of_shape(points.shape).in_cells(step).shape
    down = xp.empty((rows, *grid.shape[1:]), grid.dtype)
    pooled = xp.empty((rows, columns, grid.shape[2]), grid.dtype)
    filter_at = _launch_filter_at if on_device(grid) else twin("pool").filter_at
    filter_at(grid.reshape(1, len(grid), -1), taps, points.y0, step, per_cell, down.reshape(1, rows, -1))
    filter_at(down, taps, points.x0, step, per_cell, pooled)
    return pooled


def grid_points(offsets: Array, x0: int, y0: int, step: int) -> Array:
    """int32 (N, 2): points (x, y), `step` apart, each moved by its int16 (rows, columns, 2) offset."""
    points = array_module(offsets).empty(offsets.shape, np.int32)
    if on_device(offsets):
        count = points.size // 2
        _launch("grid_points", count, 1, offsets, points.shape[1], count, x0, y0, step, points)
    else:
        twin("pool").grid_points(offsets, x0, y0, step, points)
    return points.reshape(-1, 2)


def interpolate(grid: Array, points: Array, add_to: Array | None = None) -> Array:
    """The grid's bilinear values at int32 (N, 2) points (x, y); (0, 0) is the middle of the first cell.

    `add_to` is as in `pool`.
    """
    (rows, columns, units), adds = grid.shape, add_to is not None
    values = array_module(grid).empty((len(points), units), np.int32) if add_to is None else add_to
    if on_device(grid):
        sizes = columns, rows, units // 4, len(points)
        _launch("interpolate", values.size // 4, 1, grid, points, *sizes, adds, values)
    else:
        twin("pool").interpolate(grid, points, adds, values)
    return values


def _launch(kernel: str, threads: int, rows: int, *arguments: Array) -> None:
    grid, block = thread_per_item(threads)
    launch("pool", kernel, (*grid, rows), block, *arguments)


def _launch_filter(source: Array, taps: Array, first: int, adds: bool, target: Array) -> None:
    quads, count = source.shape[2] // 4, target.shape[1]
    sizes = len(taps) // 2, source.shape[1], quads, first, count
    _launch("filter_lines", count * quads, len(source), source, taps, *sizes, adds, target)


def _launch_filter_at(
    source: Array, taps: Array, first: int, step: int, per_cell: int, target: Array
) -> None:
    quads, count = source.shape[2] // 4, target.shape[1]
    sizes = len(taps) // 2, source.shape[1], quads, first, step, per_cell, count
    _launch(f"filter_{source.dtype}_at", count * quads, len(source), source, taps, *sizes, target)
