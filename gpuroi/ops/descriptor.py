"""The 24 values that describe a superpixel's color, texture, shape and neighbors.

Both twins first count in integers, then apply the same float64 formulas in the same order.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, twin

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
        twin("descriptor", rgb).describe(
            xp.ascontiguousarray(rgb), xp.ascontiguousarray(labels), cell_px, cells, result
        )
    return result
