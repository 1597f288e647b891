import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.cuda import tensor_cores
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.transfer import uploaded

_TILE = 64
_THREADS = 256
_ROWS_PER_READOUT_BLOCK = 16


def plain_dense(values: Array, weights: Array, units: Array) -> None:
    grid = blocks_for(len(values), _TILE), blocks_for(len(weights), _TILE)
    sizes = map(np.int32, (len(values), len(weights), values.shape[1] // 8))
    launch("dense", "dense", grid, (16, 16), values, weights, *sizes, units)


def _trial(like: Array, on_tensor_cores: bool) -> Array:
    rng = np.random.default_rng(0)
    drawn = rng.integers(-128, 128, (70, 72), np.int8), rng.integers(-(2**15), 2**15, (32, 72), np.int16)
    values, weights = uploaded(like, *drawn)
    units = array_module(like).empty((len(values), len(weights)), np.int32)
    (tensor_cores.dense if on_tensor_cores else plain_dense)(values, weights, units)
    return units


def dense(values: Array, weights: Array, units: Array) -> None:
    (tensor_cores.dense if tensor_cores.pass_trial(_trial, values) else plain_dense)(values, weights, units)


def readout(
    units: Array, biases: Array, weights: Array, offset: int, table: Array, probability: Array
) -> None:
    grid = (blocks_for(len(units), _ROWS_PER_READOUT_BLOCK),)
    sizes = np.int64(offset), *map(np.int32, (*units.shape, len(table)))
    launch("dense", "readout", grid, (_THREADS,), units, biases, weights, table, *sizes, probability)
