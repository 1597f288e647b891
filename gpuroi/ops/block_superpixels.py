"""Coarse-to-fine block superpixels of a whole image."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from numbers import Integral, Real

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.blocks import BlockGrid, labels_in
from gpuroi.ops.boundary_sweeps import MAX_BLOCK_PX, BlockLevel, Energy, first_level, next_level, settle
from gpuroi.ops.slic import as_rgb_bytes

MAX_SIDE_PX = 2**16 - 1
MAX_PIXELS = 2**30
MAX_WEIGHT = 100


def block_superpixels(
    rgb: Array,
    n_segments: int = 100,
    compactness: float = 10.0,
    smoothness: float = 6.0,
    blocks: Sequence[int] | None = None,
    max_sweeps: int = 8,
    color_space: str = "opponent",
) -> Array:
    """Cut an image into connected superpixels by moving ever smaller blocks across their boundaries.

    Parameters
    ----------
    rgb : (H, W, 3) array, NumPy or CuPy
        uint8, or floats from 0 to 1. At most 65,535 pixels a side and 2^30 in all.
    n_segments : int
        About how many superpixels to make. They start as an even grid of cells. None vanishes, or shrinks
        below a quarter of its cell.
    compactness : float
        The color difference, in grey levels, that weighs as much as one cell's width. From 0 to 100.
    smoothness : float
        A boundary one cell long weighs as much as a whole cell at this color difference. From 0 to 100.
    blocks : sequence of int, optional
        The side of a block on each level, in pixels: falling, and at most 512. They need not divide each
        other. By default they halve from about half a cell down to single pixels.
    max_sweeps : int
        The most boundary sweeps on one level.
    color_space : "opponent" or "rgb"
        The paper compares RGB. Opponent colors weigh hue more and shading less.

    Returns
    -------
    (H, W) int32 labels from 0 without gaps, where `rgb` lives. They are the same on a CPU and a GPU.

    References
    ----------
    "Fast Regions-of-Interest Detection in Whole Slide Histopathology Images", section 3.1.

    Examples
    --------
    >>> int(block_superpixels(np.zeros((32, 48, 3), np.uint8), n_segments=6).max())
    5
    """
    rgb = as_rgb_bytes(rgb)
    height, width = rgb.shape[:2]
    if max(height, width) > MAX_SIDE_PX or height * width > MAX_PIXELS:
        raise UsageError(f"the image may have 65,535 pixels a side and 2^30 in all, not {width} × {height}")
    for name, count in (("n_segments", n_segments), ("max_sweeps", max_sweeps)):
        if not isinstance(count, Integral) or count < 1:
            raise UsageError(f"{name} must be a whole number of at least 1, not {count!r}")
    for name, weight in (("compactness", compactness), ("smoothness", smoothness)):
        if not isinstance(weight, Real) or not 0 <= weight <= MAX_WEIGHT:
            raise UsageError(f"{name} must be a number from 0 to {MAX_WEIGHT}, not {weight!r}")
    if color_space not in ("opponent", "rgb"):
        raise UsageError(f"color_space must be 'opponent' or 'rgb', not {color_space!r}")

    cells = even_cells(height, width, int(n_segments))
    cell_px = max(height / cells.shape[0], width / cells.shape[1])
    blocks = halving_blocks(cell_px) if blocks is None else _checked(blocks)
    energy = Energy.of(cell_px, float(compactness), float(smoothness), color_space == "opponent")
    *_, level = settled_levels(array_module(rgb).ascontiguousarray(rgb), cells, blocks, energy, max_sweeps)
    if level.grid.shape == (height, width):
        return level.labels
    return labels_in(level.labels, level.grid, Box.of_shape(rgb.shape))


def even_cells(height: int, width: int, n_segments: int) -> BlockGrid:
    """About `n_segments` cells, as nearly square as may be."""
    short, long = sorted((height, width))
    across = min(max(round(math.sqrt(n_segments * short / long)), 1), short)
    along = min(max(round(n_segments / across), 1), long)
    return BlockGrid.even((height, width), *((across, along) if height <= width else (along, across)))


def halving_blocks(cell_px: float) -> list[int]:
    coarsest = min(max(round(math.log2(cell_px)) - 1, 0), MAX_BLOCK_PX.bit_length() - 1)
    return [1 << power for power in range(coarsest, -1, -1)]


def settled_levels(
    rgb: Array, cells: BlockGrid, blocks_px: Sequence[int], energy: Energy, sweeps: int
) -> Iterator[BlockLevel]:
    """Each level after its sweeps, with every superpixel refined."""
    level = None
    for block_px in blocks_px:
        level = next_level(rgb, level, block_px) if level else first_level(rgb, cells, block_px)
        settle(level, energy, sweeps)
        yield level


def _checked(blocks: Sequence[int]) -> list[int]:
    sizes = np.ravel(blocks)
    if not (
        sizes.size
        and sizes.dtype.kind in "iu"
        and sizes.min() >= 1
        and sizes.max() <= MAX_BLOCK_PX
        and all(fine < coarse for coarse, fine in pairwise(sizes))
    ):
        raise UsageError(f"blocks must be falling whole numbers from {MAX_BLOCK_PX} to 1, not {blocks!r}")
    return [int(size) for size in sizes]
