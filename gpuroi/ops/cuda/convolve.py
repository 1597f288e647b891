from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cuda.launch import blocks_for, launch

_launch = partial(launch, "convolve")
_TILE_PIXELS = 128
_THREADS = 256


def _for_each_quad(kernel: str, source: Array, target: Array, *more: np.int32) -> None:
    height, width, channels = target.shape
    grid = blocks_for(width * channels // 4, _THREADS), height
    sizes = map(np.int32, (source.shape[1], len(source), channels // 4, width))
    _launch(kernel, grid, (_THREADS,), source.view(np.uint32), *sizes, *more, target.view(np.uint32))


def stem(rgb: Array, filters: Filters, pooled: Array) -> None:
    xp, (height, width) = array_module(rgb), rgb.shape[:2]
    colors = xp.empty((height, width, 4), np.int8)
    _launch(
        "colors", (blocks_for(height * width, _THREADS),), (_THREADS,), rgb, np.int64(height * width), colors
    )
    filtered = xp.empty((blocks_for(height, 2), blocks_for(width, 2), pooled.shape[2]), np.int8)
    convolve(colors, filters, 2, 0, None, 0, filtered)
    _for_each_quad("maxima", filtered, pooled)


def convolve(
    values: Array,
    filters: Filters,
    stride: int,
    first: int,
    added: Array | None,
    lowest: int,
    filtered: Array,
) -> None:
    rows, columns, count = filtered.shape
    height, width, channels = values.shape
    grid = blocks_for(rows * columns, _TILE_PIXELS), count // CHANNEL_GROUP
    sizes = width, height, channels // 4, len(filters.weights), stride, first, columns, rows * columns, lowest
    inputs = values.view(np.int32), *filters, 0 if added is None else added
    _launch("convolve", grid, (16, 16), *inputs, *map(np.int32, sizes), filtered)


def root_means(values: Array, cell: int, roots: Array) -> None:
    _for_each_quad("root_means", values, roots, np.int32(cell))
