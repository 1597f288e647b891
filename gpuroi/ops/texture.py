"""Histograms of local texture in 16 px cells.

Two channels, the optical density of red and red's share of the total density, are each taken at four
pyramid levels. Coarse texture has only the first channel, without its finest level. Each plane has 64 bins:

====== ==========================================================================================
0-29   rotation-invariant uniform patterns of the 8 neighbors: above, well above and well below
30-47  blobs and ridges: the Hessian's trace (6) by its anisotropy (3)
48-63  edges: the gradient's length (4) by the value (4)
====== ==========================================================================================

The last two are measured against the mean and spread of the 7 × 7 cells around, which takes out most of
the stain's strength. Then come 16 bins for each level of the first channel: how far the gradients share one
direction in the cell (5), in 3 × 3 cells (5) and in 7 × 7 cells (6).
"""

from functools import partial

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item, thread_per_pixel
from gpuroi.ops.transfer import table

CELL_PX = 16
LEVELS = 4
PLANE_BINS = 64
COHERENCE_BINS = 16
PATTERN_BINS = np.flatnonzero(np.arange(2 * LEVELS * PLANE_BINS) % PLANE_BINS < 30)
"""Of texture that is not coarse."""

HALO_CELLS = 6
"""Cells further than this from a cut edge are exact: 2 for the pyramid, 3 for the spread, 1 to smooth."""

DENSITY = np.rint(-1024 * np.log((np.arange(256) + 8) / 263)).astype(np.int32)
"""Optical density in 1024ths, by intensity."""

PATTERN_MARGINS = (61, 49)
"""A clear difference in each stain plane: the density of red, and its share of 4096 in all three."""

_CELL_THREADS = 128


def _planes(coarse: bool) -> tuple[int, int]:
    """How many channels are counted, and from which level."""
    return (1, 1) if coarse else (2, 0)


def bin_count(coarse: bool) -> int:
    channels, first_level = _planes(coarse)
    return (LEVELS - first_level) * (channels * PLANE_BINS + COHERENCE_BINS)


def texture(rgb: Array, coarse: bool = False) -> Array:
    """int8 (rows, columns, bins): the square root of each bin's share of a cell, smoothed over 3 × 3 cells.

    The image is mirrored to fill its last cells.
    """
    cells = Box.of_shape(rgb.shape).in_cells(CELL_PX)
    histograms = array_module(rgb).empty((*cells.shape, bin_count(coarse)), np.int8)
    run = _launch_texture if on_device(rgb) else twin("texture").texture
    run(array_module(rgb).ascontiguousarray(rgb), *_planes(coarse), histograms)
    return histograms


def _launch_texture(rgb: Array, channels: int, first_level: int, histograms: Array) -> None:
    xp, run = array_module(rgb), partial(launch, "texture", COARSE=first_level)
    rows, columns, bins = histograms.shape
    cells, height, width = rows * columns, rows * CELL_PX, columns * CELL_PX
    planes = [xp.empty((channels, height >> level, width >> level), np.int16) for level in range(LEVELS + 1)]
    smooth = [xp.empty(level.shape, np.int16) for level in planes[:LEVELS]]

    image = rgb, rgb.shape[1], rgb.shape[0], table(rgb, DENSITY.copy)
    run("channels", *thread_per_pixel((height, width // 2)), *image, width, height, planes[0])
    for level, half in enumerate(planes[1:]):
        _, pairs_y, pairs_x = half.shape
        grid, block = thread_per_pixel((pairs_y, pairs_x))
        run("smooth", (*grid, channels), block, planes[level], pairs_x, pairs_y, smooth[level], half)

    sums, local = xp.empty((channels, cells, 4), np.int32), xp.empty((channels, cells, 2), np.int16)
    grid, block = thread_per_item(cells, _CELL_THREADS)
    run("moments", *thread_per_item(channels * cells, *block), planes[1], columns, channels * cells, sums)
    run("contrast", (*grid, channels), block, sums, columns, rows, local)

    counts, directions = xp.empty(histograms.shape, np.uint16), xp.empty((LEVELS, cells, 4), np.int32)
    for level in range(first_level, LEVELS):
        level_grid = blocks_for(columns, 1 << level), blocks_for(rows, 1 << level), channels
        inputs = planes[level], smooth[level], level, local, columns, rows
        run("count", level_grid, (CELL_PX, CELL_PX), *inputs, counts, directions)
    run("coherence", (*grid, LEVELS - first_level), block, directions, columns, rows, counts)
    run("finish", (columns, rows), (bins // 4,), counts, columns, rows, histograms)
