"""The launchers of kernels/tensor_cores.cu, and whether a GPU may use them."""

from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.cuda.trials import Trial, passes
from gpuroi.ops.dense import UNIT_GROUP

OLDEST_CAPABILITY = 80
STEM_SIZE = 7
STEP_CHANNELS = 64

_WARPS = 4
_BLOCK = (32, _WARPS)
_TILE_PX = 16
_STEM_COLUMNS, _STEM_ROWS = 32, 16
_DENSE_ROWS = 64
_launch = partial(launch, "tensor_cores")
_DISTRUST = "The tensor cores of %s gave a wrong product, so slower kernels are used."


def pass_trial(trial: Trial, like: Array) -> bool:
    """Whether the GPU has int8 tensor cores that give the plain product's result."""
    return passes(trial, like, _DISTRUST, OLDEST_CAPABILITY)


def stem(rgb: Array, filters: Filters, pooled: Array) -> None:
    rows, columns, count = pooled.shape
    grid = count // CHANNEL_GROUP, blocks_for(columns, _STEM_COLUMNS), blocks_for(rows, _STEM_ROWS)
    sizes = map(np.int32, (rgb.shape[1], len(rgb), columns, rows))
    _launch("stem_mma", grid, _BLOCK, rgb, *filters, *sizes, pooled)


def convolve(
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
    grid = count // CHANNEL_GROUP, blocks_for(columns, _TILE_PX), blocks_for(rows, _TILE_PX)
    sizes = (
        width,
        height,
        channels // STEP_CHANNELS,
        len(filters.weights),
        stride,
        first,
        columns,
        rows,
        lowest,
    )
    inputs = values, *filters, np.bool_(adds)
    _launch("convolve_mma", grid, _BLOCK, *inputs, *map(np.int32, sizes), filtered)


def dense(values: Array, weights: Array, units: Array) -> None:
    warps = blocks_for(len(values), _DENSE_ROWS) * (len(weights) // UNIT_GROUP)
    sizes = map(np.int32, (len(values), len(weights), values.shape[1] // 8))
    _launch("dense_mma", (blocks_for(warps, _WARPS),), _BLOCK, values, weights, *sizes, units)
