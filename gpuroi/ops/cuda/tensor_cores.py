"""The launchers of kernels/tensor_cores.cu, and whether a GPU may use them."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.dense import UNIT_GROUP
from gpuroi.ops.device import gpu_label
from gpuroi.ops.transfer import downloaded

OLDEST_CAPABILITY = 80
STEM_SIZE = 7
STEP_CHANNELS = 64

_WARPS = 4
_BLOCK = (32, _WARPS)
_TILE_PX = 16
_STEM_COLUMNS, _STEM_ROWS = 32, 16
_DENSE_ROWS = 64
_launch = partial(launch, "tensor_cores")
_log = logging.getLogger("gpuroi")

Trial = Callable[[Array, bool], Array]
"""Computes one result on an array's GPU, on tensor cores or by the plain product."""
_trying = threading.Lock()
_verdicts: dict[tuple[Trial, ModuleType, int], bool] = {}


def pass_trial(trial: Trial, like: Array) -> bool:
    """Whether the GPU has int8 tensor cores that give the plain product's result. Each is tried once."""
    cupy = array_module(like)
    gpu = cupy.cuda.Device()
    with _trying:
        if (key := (trial, cupy, gpu.id)) not in _verdicts:
            _verdicts[key] = int(gpu.compute_capability) >= OLDEST_CAPABILITY and _agree(trial, like)
        return _verdicts[key]


def _agree(trial: Trial, like: Array) -> bool:
    fast, plain = downloaded(trial(like, True), trial(like, False))
    if not (same := np.array_equal(fast, plain)):
        _log.warning("The tensor cores of %s gave a wrong product, so slower kernels are used.", gpu_label())
    return same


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
