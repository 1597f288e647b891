"""The launcher of kernels/block_statistics.cu."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.block_statistics import TOTALS
from gpuroi.ops.cuda.launch import blocks_for, launch

_THREADS = 256
_WIDE_BLOCK_PX = 16


def color_type(colors: Array) -> dict[str, int]:
    """The define that tells a kernel that `colors` is the image itself."""
    return {"SINGLE_PIXELS": 1} if colors.dtype == np.uint8 else {}


def block_colors(rgb: Array, y_edges: Array, x_edges: Array) -> Array:
    rows, columns = y_edges.shape[0] - 1, x_edges.shape[0] - 1
    colors = array_module(rgb).empty((rows, columns, 3), np.int32)
    lanes = 32 if rgb.shape[1] >= _WIDE_BLOCK_PX * columns else 1
    grid = (blocks_for(rows * columns * lanes, _THREADS),)
    arguments = rgb, np.int32(rgb.shape[1]), y_edges, x_edges, np.int32(rows), np.int32(columns), colors
    launch("block_statistics", "block_colors", grid, (_THREADS,), *arguments, LANES=lanes)
    return colors


def superpixel_totals(colors: Array, y_edges: Array, x_edges: Array, labels: Array, count: int) -> Array:
    totals = array_module(colors).zeros((count, TOTALS), np.int64)
    arguments = colors, y_edges, x_edges, labels, *map(np.int32, labels.shape), totals
    grid = (blocks_for(labels.size, _THREADS),)
    launch("block_statistics", "add_blocks", grid, (_THREADS,), *arguments, **color_type(colors))
    grid = (blocks_for(count, _THREADS),)
    launch("block_statistics", "set_floors", grid, (_THREADS,), totals, np.int32(count), **color_type(colors))
    return totals
