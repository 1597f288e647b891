"""The 24 values that describe a superpixel's color, texture, shape and neighbors.

Both twins first count in integers, then apply the same float64 formulas in the same order.
"""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item, thread_per_pixel
from gpuroi.ops.transfer import table

FEATURES = (
    *("red", "green", "blue", "grey", "grey_variance"),
    *("angular_second_moment", "contrast", "correlation", "variance", "inverse_difference_moment"),
    *("sum_average", "sum_variance", "sum_entropy", "entropy", "difference_variance", "difference_entropy"),
    *("information_correlation_1", "information_correlation_2"),
    *("compactness", "eccentricity", "area", "perimeter", "neighbors", "border_variance"),
)

GREY_WEIGHTS = (77, 150, 29)
"""Of red, green and blue, in 256ths."""

GREY_LEVELS = 32
"""The side of the co-occurrence matrix. It is symmetric and pools the four directions at distance 1."""

LOG_BITS = 24
MIN_CELL_PX, MAX_CELL_PX = 4, 64

_WARPS, _SCAN_PX, _TOTALS_BYTES = 4, 16, 128
_PACKED_WEIGHTS = int.from_bytes(GREY_WEIGHTS, "little")
_launch = partial(launch, "descriptor", LOG_BITS=LOG_BITS, GREY_WEIGHTS=_PACKED_WEIGHTS, WARPS=_WARPS)


class Superpixels(NamedTuple):
    """One slot for each home cell. An empty slot is all zeros."""

    descriptor: Array
    """float32 (rows, columns, 24), in the order of FEATURES."""
    centers: Array
    """int16 (rows, columns, 2): the mean (x, y) of the pixels' indices, in 1/16 px from the cell's corner."""
    area: Array
    """int32 (rows, columns)."""


@cache
def log_table(cell_px: int) -> HostArray:
    """log2 of each count that a co-occurrence matrix can reach, with LOG_BITS after the point."""
    counts = np.arange(8 * (3 * cell_px) ** 2 + 1).clip(1)
    return np.asarray(np.rint(np.log2(counts) * (1 << LOG_BITS)), np.int32)


def describe(rgb: Array, labels: Array, cell_px: int, cells: Box) -> Superpixels:
    """Describe the superpixels of `grid_superpixels(rgb, cell_px, ...)` whose home cells are in `cells`.

    It reads the pixels within one cell and one pixel of `cells`.
    """
    if not MIN_CELL_PX <= cell_px <= MAX_CELL_PX:
        raise ValueError(f"only cells of {MIN_CELL_PX} to {MAX_CELL_PX} px can be described")
    if rgb.shape[:2] != labels.shape or cells.clipped(Box.of_shape(labels.shape).in_cells(cell_px)) != cells:
        raise ValueError("the labels must cover the image, and the cells lie inside it")
    xp = array_module(rgb)
    result = Superpixels(
        xp.empty((*cells.shape, len(FEATURES)), np.float32),
        xp.empty((*cells.shape, 2), np.int16),
        xp.empty(cells.shape, np.int32),
    )
    if not cells.is_empty:
        run = _launch_describe if on_device(rgb) else twin("descriptor").describe
        run(xp.ascontiguousarray(rgb), xp.ascontiguousarray(labels), cell_px, cells, result)
    return result


def _launch_describe(rgb: Array, labels: Array, cell_px: int, cells: Box, result: Superpixels) -> None:
    cupy, window = array_module(rgb), cells.grown(1).scaled(cell_px).grown(1)
    lines, pitch = window.height, blocks_for(window.width, _SCAN_PX) * _SCAN_PX
    keys, codes = cupy.empty((lines, pitch), np.uint32), cupy.empty((lines, pitch), np.uint8)
    sizes = *labels.shape, blocks_for(labels.shape[1], cell_px), window.x0, window.y0, pitch, lines
    _launch("make_keys", *thread_per_pixel(keys.shape, (64, 4)), rgb, labels, *sizes, keys, codes)

    slots, logs = cells.area, table(rgb, log_table, cell_px)
    totals = cupy.empty((slots, _TOTALS_BYTES), np.uint8)
    inputs = keys, codes, pitch, cell_px, cells.y0, cells.x0, cells.width, slots, logs
    _launch("count_superpixels", *thread_per_item(32 * slots, 32 * _WARPS), *inputs, totals)
    _launch("write_descriptors", *thread_per_item(slots, 64), totals, slots, cell_px, logs, *result)
