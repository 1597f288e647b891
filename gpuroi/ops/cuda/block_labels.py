"""The launcher of kernels/block_labels.cu."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch

_THREADS = 256


def take_labels(labels: Array, rows: Array, columns: Array) -> Array:
    taken = array_module(labels).empty((rows.size, columns.size), labels.dtype)
    arguments = labels, np.int32(labels.shape[1]), rows, columns, *map(np.int32, taken.shape), taken
    grid = (blocks_for(taken.size, _THREADS),)
    launch("block_labels", "take_labels", grid, (_THREADS,), *arguments, BYTES=int(labels.dtype == np.uint8))
    return taken


def with_neighbors(labels: Array, chosen: Array) -> Array:
    reached = array_module(labels).zeros(chosen.shape, np.uint8)
    arguments = labels, *map(np.int32, labels.shape), chosen, reached
    launch("block_labels", "with_neighbors", (blocks_for(labels.size, _THREADS),), (_THREADS,), *arguments)
    return reached
