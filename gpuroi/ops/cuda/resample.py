"""Launches kernels/resample.cu."""

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.resample import WEIGHT_BITS, Taps

_BLOCK = (64, 4)


def _grid(height: int, width: int) -> tuple[int, int]:
    return blocks_for(width, _BLOCK[0]), blocks_for(height, _BLOCK[1])


def resample(rgb: Array, rows: Taps, columns: Taps) -> Array:
    cupy = array_module(rgb)
    (height, row_taps), (width, column_taps) = rows.weights.shape, columns.weights.shape
    result = cupy.empty((height, width, 3), np.uint8)
    tables = [cupy.asarray(table) for table in (*rows, *columns)]
    sizes = [np.int32(size) for size in (rgb.shape[1], row_taps, column_taps, height, width)]
    arguments = (cupy.ascontiguousarray(rgb), *tables, *sizes, result)
    launch("resample", "resample", _grid(height, width), _BLOCK, *arguments, WEIGHT_BITS=WEIGHT_BITS)
    return result


def gather(plane: Array, rows: HostArray, columns: HostArray) -> Array:
    cupy = array_module(plane)
    result = cupy.empty((rows.size, columns.size), np.uint8)
    sizes = [np.int32(size) for size in (plane.shape[1], *result.shape)]
    arguments = (cupy.ascontiguousarray(plane), cupy.asarray(rows), cupy.asarray(columns), *sizes, result)
    launch("resample", "gather", _grid(*result.shape), _BLOCK, *arguments, WEIGHT_BITS=WEIGHT_BITS)
    return result
