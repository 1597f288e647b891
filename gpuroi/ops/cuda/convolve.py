"""The launchers of kernels/convolve.cu, and of the same layers on tensor cores."""

from functools import partial
from typing import Any

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cuda import tensor_cores
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.transfer import uploaded

_launch = partial(launch, "convolve")
_TILE_PIXELS = 128
_THREADS = 256


def _for_each_quad(kernel: str, source: Array, target: Array, *more: np.int32) -> None:
    height, width, channels = target.shape
    grid = blocks_for(width * channels // 4, _THREADS), height
    sizes = map(np.int32, (source.shape[1], len(source), channels // 4, width))
    _launch(kernel, grid, (_THREADS,), source.view(np.uint32), *sizes, *more, target.view(np.uint32))


def plain_stem(rgb: Array, filters: Filters, pooled: Array) -> None:
    xp, (height, width) = array_module(rgb), rgb.shape[:2]
    colors = xp.empty((height, width, 4), np.int8)
    _launch(
        "colors", (blocks_for(height * width, _THREADS),), (_THREADS,), rgb, np.int64(height * width), colors
    )
    filtered = xp.empty((blocks_for(height, 2), blocks_for(width, 2), pooled.shape[2]), np.int8)
    plain_convolve(colors, filters, 2, 0, False, 0, filtered)
    _for_each_quad("maxima", filtered, pooled)


def plain_convolve(
    values: Array,
    filters: Filters,
    stride: int,
    first: int,
    adds: bool,
    lowest: int,
    filtered: Array,
) -> None:
    rows, columns, count = filtered.shape
    height, width, channels = values.shape
    grid = blocks_for(rows * columns, _TILE_PIXELS), count // CHANNEL_GROUP
    sizes = width, height, channels // 4, len(filters.weights), stride, first, columns, rows * columns, lowest
    inputs = values.view(np.int32), *filters, np.bool_(adds)
    _launch("convolve", grid, (16, 16), *inputs, *map(np.int32, sizes), filtered)


def drawn_filters(rng: np.random.Generator, size: int, channels: int, count: int) -> Filters:
    """Few of their results are clamped, which would hide a wrong sum."""
    weights = rng.integers(-127, 128, (size, size, channels // 4, count, 4), np.int8)
    biases = rng.integers(2**16, 2**18, count) - 64 * weights.sum(axis=(0, 1, 2, 4))
    return Filters(weights, biases.astype(np.int32), np.full(count, 11, np.int32))


def _trial(like: Array, on_tensor_cores: bool) -> Array:
    """Two layers on a drawn image. Each has several blocks, the last of them partly outside."""
    rng = np.random.default_rng(0)
    drawn = *drawn_filters(rng, 7, 4, 128), *drawn_filters(rng, 3, 128, 64)
    rgb, *arrays = uploaded(like, rng.integers(0, 256, (70, 30, 3), np.uint8), *drawn)
    pooled, filtered = (array_module(like).empty((18, 8, count), np.int8) for count in (128, 64))
    (tensor_cores.stem if on_tensor_cores else plain_stem)(rgb, Filters(*arrays[:3]), pooled)
    layer = tensor_cores.convolve if on_tensor_cores else plain_convolve
    layer(pooled, Filters(*arrays[3:]), 1, 0, False, -128, filtered)
    return filtered


def stem(rgb: Array, filters: Filters, pooled: Array) -> None:
    fast = len(filters.weights) == tensor_cores.STEM_SIZE and tensor_cores.pass_trial(_trial, rgb)
    (tensor_cores.stem if fast else plain_stem)(rgb, filters, pooled)


def convolve(values: Array, *layer: Any) -> None:
    fast = values.shape[2] % tensor_cores.STEP_CHANNELS == 0 and tensor_cores.pass_trial(_trial, values)
    (tensor_cores.convolve if fast else plain_convolve)(values, *layer)


def root_means(values: Array, cell: int, roots: Array) -> None:
    _for_each_quad("root_means", values, roots, np.int32(cell))
