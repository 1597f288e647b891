import numpy as np

from gpuroi.ops.arrays import Array
from gpuroi.ops.cuda.launch import blocks_for, launch

_TILE = 64
_THREADS = 256
_ROWS_PER_READOUT_BLOCK = 16


def dense(values: Array, weights: Array, units: Array) -> None:
    grid = blocks_for(len(values), _TILE), blocks_for(len(weights), _TILE)
    sizes = map(np.int32, (len(values), len(weights), values.shape[1] // 8))
    launch("dense", "dense", grid, (16, 16), values, weights, *sizes, units)


def readout(
    units: Array, biases: Array, weights: Array, offset: int, table: Array, probability: Array
) -> None:
    grid = (blocks_for(len(units), _ROWS_PER_READOUT_BLOCK),)
    sizes = np.int64(offset), *map(np.int32, (*units.shape, len(table)))
    launch("dense", "readout", grid, (_THREADS,), units, biases, weights, table, *sizes, probability)
