"""The layers of an integer convolutional network.

Values are int8 (height, width, channels) from 0 to 127, and are read with their edges replicated. Seven bits
let AVX2 sum two products in 16 bits, so every processor gives the same result.

A GPU runs kernels/convolve.cu, or the same layers of kernels/tensor_cores.cu.
"""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.copies import contiguous
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item
from gpuroi.ops.cuda.trials import has_tensor_cores
from gpuroi.ops.transfer import uploaded

CHANNEL_GROUP = 64
"""Filters come in multiples of this."""

_THREADS, _TILE_PIXELS = 256, 128
_MMA_BLOCK, _MMA_CHANNELS, _MMA_TILE_PX = (32, 4), 64, 16
_MMA_STEM_SIZE, _MMA_STEM_COLUMNS, _MMA_STEM_ROWS = 7, 32, 16


class Filters(NamedTuple):
    """Each gives `sum(weights * values) + bias >> shift`."""

    weights: Array
    """int8 (size, size, channels / 4, filters, 4), for an odd size."""
    biases: Array
    shifts: Array


class Layer(NamedTuple):
    """How filters are applied, as `convolve` describes it."""

    stride: int = 1
    first: int = 0
    adds: bool = False
    lowest: int = 0


STEM_LAYER = Layer(stride=2)


def _strided(values: Array, stride: int, channels: int) -> Array:
    height, width = (-(-side // stride) for side in values.shape[:2])
    return array_module(values).empty((height, width, channels), np.int8)


def stem(rgb: Array, filters: Filters) -> Array:
    """The rectified filters over (R, G, B, 0) / 2 at every other pixel, then every other 3 × 3 maximum."""
    pooled = _strided(rgb, 4, len(filters.biases))
    if on_device(rgb):
        on_tensor_cores = len(filters.weights) == _MMA_STEM_SIZE and has_tensor_cores(_trial, rgb)
        _launch_stem(on_tensor_cores, contiguous(rgb), filters, pooled)
    else:
        twin("convolve").stem(contiguous(rgb), filters, pooled)
    return pooled


def convolve(
    values: Array,
    filters: Filters,
    stride: int = 1,
    first: int = 0,
    add_to: Array | None = None,
    lowest: int = 0,
) -> Array:
    """The filters centered on every `stride`th pixel from `first`, from `lowest` to 127.

    With `add_to`, they are added to it before that limit, in place.
    """
    filtered = _strided(values, stride, len(filters.biases)) if add_to is None else add_to
    inputs = values, filters, Layer(stride, first, add_to is not None, lowest), filtered
    if on_device(values):
        _launch_convolve(not values.shape[2] % _MMA_CHANNELS and has_tensor_cores(_trial, values), *inputs)
    else:
        twin("convolve").convolve(*inputs)
    return filtered


def root_means(values: Array, cell: int) -> Array:
    """`sqrt(127 * mean)` around each cell of 1 or 2 pixels, under a tent that reaches the cells beside it."""
    roots = _strided(values, cell, values.shape[2])
    if on_device(values):
        _launch_per_quad("root_means", values, roots, cell)
    else:
        twin("convolve").root_means(values, cell, roots)
    return roots


def _launch_per_quad(kernel: str, source: Array, target: Array, *more: int) -> None:
    height, width, channels = target.shape
    grid = blocks_for(width * channels // 4, _THREADS), height
    sizes = source.shape[1], len(source), channels // 4, width, *more
    launch("convolve", kernel, grid, (_THREADS,), source.view(np.uint32), *sizes, target.view(np.uint32))


def _launch_stem(on_tensor_cores: bool, rgb: Array, filters: Filters, pooled: Array) -> None:
    (height, width, _), (rows, columns, count) = rgb.shape, pooled.shape
    if on_tensor_cores:
        tiles = blocks_for(columns, _MMA_STEM_COLUMNS), blocks_for(rows, _MMA_STEM_ROWS)
        arguments = rgb, *filters, width, height, columns, rows, pooled
        launch("tensor_cores", "stem_mma", (count // CHANNEL_GROUP, *tiles), _MMA_BLOCK, *arguments)
    else:
        colors, filtered = _strided(rgb, 1, 4), _strided(rgb, 2, count)
        launch("convolve", "colors", *thread_per_item(height * width), rgb, height * width, colors)
        _launch_convolve(False, colors, filters, STEM_LAYER, filtered)
        _launch_per_quad("maxima", filtered, pooled)


def _launch_convolve(
    on_tensor_cores: bool, values: Array, filters: Filters, layer: Layer, filtered: Array
) -> None:
    (height, width, channels), (rows, columns, count) = values.shape, filtered.shape
    stride, first, adds, lowest = layer
    groups, placing = count // CHANNEL_GROUP, (len(filters.weights), stride, first, columns)
    if on_tensor_cores:
        grid = groups, blocks_for(columns, _MMA_TILE_PX), blocks_for(rows, _MMA_TILE_PX)
        inputs = values, *filters, adds, width, height, channels // _MMA_CHANNELS
        launch("tensor_cores", "convolve_mma", grid, _MMA_BLOCK, *inputs, *placing, rows, lowest, filtered)
    else:
        tiles, outputs = blocks_for(rows * columns, _TILE_PIXELS), (rows * columns, lowest, filtered)
        inputs = values.view(np.int32), *filters, adds, width, height, channels // 4
        launch("convolve", "convolve", (tiles, groups), (16, 16), *inputs, *placing, *outputs)


def drawn_filters(rng: np.random.Generator, size: int, channels: int, count: int) -> Filters:
    """Random filters. Few of their results are clamped, which would hide a wrong sum."""
    weights = rng.integers(-127, 128, (size, size, channels // 4, count, 4), np.int8)
    biases = rng.integers(2**16, 2**18, count) - 64 * weights.sum(axis=(0, 1, 2, 4))
    return Filters(weights, biases.astype(np.int32), np.full(count, 11, np.int32))


def _trial(like: Array, on_tensor_cores: bool) -> Array:
    """Two layers on a drawn image. Each has several blocks, the last of them partly outside."""
    rng = np.random.default_rng(0)
    drawn = *drawn_filters(rng, 7, 4, 128), *drawn_filters(rng, 3, 128, 64)
    rgb, *arrays = uploaded(like, rng.integers(0, 256, (70, 30, 3), np.uint8), *drawn)
    pooled, filtered = _strided(rgb, 4, 128), _strided(rgb, 4, 64)
    _launch_stem(on_tensor_cores, rgb, Filters(*arrays[:3]), pooled)
    _launch_convolve(on_tensor_cores, pooled, Filters(*arrays[3:]), Layer(lowest=-128), filtered)
    return filtered
