"""The two layers of an integer network: a matrix product, and the readout into a probability."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch, warp_per_item
from gpuroi.ops.cuda.trials import has_tensor_cores
from gpuroi.ops.transfer import uploaded

UNIT_GROUP = 16
"""Units come in multiples of this."""

PRODUCT_SHIFT = 6
MAX_PRODUCT = 2**28
"""No product may pass this, so that it can still be pooled in 32 bits."""

LOGIT_SHIFT = 22
LOGIT_STEPS = 512
LOGIT_RANGE = 8
"""The readout's table has LOGIT_STEPS entries for each unit of logit from -LOGIT_RANGE to LOGIT_RANGE."""

_TILE, _ROWS_PER_READOUT_BLOCK = 64, 16
_MMA_ROWS, _MMA_WARPS = 64, 4


def dense(values: Array, weights: Array) -> Array:
    """`values @ weights.T >> PRODUCT_SHIFT` as int32, for int8 (..., D) and int16 (units, D). 8 divides D."""
    units = array_module(values).empty((*values.shape[:-1], len(weights)), np.int32)
    matrices = values.reshape(-1, values.shape[-1]), weights, units.reshape(-1, len(weights))
    if on_device(values):
        _launch_dense(has_tensor_cores(_trial, values), *matrices)
    else:
        twin("dense").dense(*matrices)
    return units


def readout(units: Array, biases: Array, weights: Array, offset: int, table: Array) -> Array:
    """uint8 probabilities of int32 (N, units): `table` at `max(units + biases, 0) @ weights + offset`."""
    probability = array_module(units).empty(len(units), np.uint8)
    if on_device(units):
        grid = (blocks_for(len(units), _ROWS_PER_READOUT_BLOCK),)
        inputs = units, biases, weights, table, offset, *units.shape, len(table)
        launch("dense", "readout", grid, (256,), *inputs, probability)
    else:
        twin("dense").readout(units, (biases, weights, offset), table, probability)
    return probability


def _launch_dense(on_tensor_cores: bool, values: Array, weights: Array, units: Array) -> None:
    arguments = values, weights, len(values), len(weights), values.shape[1] // 8, units
    if on_tensor_cores:
        tiles = blocks_for(len(values), _MMA_ROWS) * (len(weights) // UNIT_GROUP)
        launch("tensor_cores", "dense_mma", *warp_per_item(tiles, _MMA_WARPS), *arguments)
    else:
        grid = blocks_for(len(values), _TILE), blocks_for(len(weights), _TILE)
        launch("dense", "dense", grid, (16, 16), *arguments)


def _trial(like: Array, on_tensor_cores: bool) -> Array:
    rng = np.random.default_rng(0)
    drawn = rng.integers(-128, 128, (70, 72), np.int8), rng.integers(-(2**15), 2**15, (32, 72), np.int16)
    values, weights = uploaded(like, *drawn)
    units = array_module(like).empty((len(values), len(weights)), np.int32)
    _launch_dense(on_tensor_cores, values, weights, units)
    return units
