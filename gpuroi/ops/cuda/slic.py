"""The launcher of kernels/slic.cu."""

from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.slic import SPATIAL_CAP, SUBDIVISIONS

_TILE = 16
_WARPS = 4
_launch = partial(launch, "slic", SUBDIVISIONS=SUBDIVISIONS, SPATIAL_CAP=SPATIAL_CAP, WARPS=_WARPS)


def cluster(lab: Array, cell_px: int, spatial_weight: np.float32, iterations: int) -> tuple[Array, Array]:
    cupy = array_module(lab)
    height, width = lab.shape
    rows, columns = blocks_for(height, cell_px), blocks_for(width, cell_px)
    cells = rows * columns
    tiles = cells * blocks_for(min(cell_px, height), _TILE) * blocks_for(min(cell_px, width), _TILE)
    sums, centers = cupy.zeros((cells, 6), np.uint64), cupy.empty((cells, 8), np.int32)
    choices, colors = cupy.empty(lab.shape, np.uint8), cupy.empty((rows, columns), np.int32)

    grid, block = (blocks_for(tiles, _WARPS),), (32 * _WARPS,)
    image = lab, *map(np.int32, (height, width, cell_px, rows, columns))
    _launch("sum_cells", grid, block, *image, sums)
    for remaining in reversed(range(iterations)):
        _launch("move_centers", (blocks_for(cells, 128),), (128,), sums, np.int32(cells), centers, colors)
        kernel, result = ("assign_and_sum", sums) if remaining else ("assign", choices)
        _launch(kernel, grid, block, *image, spatial_weight, centers, result)
    return choices, colors
