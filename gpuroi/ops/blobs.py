"""A difference of Gaussians, which peaks on what is bright and about 16 pixels wide."""

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.stain_planes import BORDER_PX, PLANES
from gpuroi.ops.transfer import table

INNER = np.array([56, 49, 31, 14, 5, 1, 0, 0, 0, 0], np.uint16)
OUTER = np.array([30, 29, 25, 20, 15, 10, 7, 4, 2, 1], np.uint16)
"""In 256ths, from the middle outwards: Gaussians with σ of 3.6 and 6.8 pixels, at every second pixel."""

_SIDE, _BLOCK = 32, (32, 8)


def _taps() -> HostArray:
    return np.stack([INNER, OUTER])


def blobs(planes: Array) -> Array:
    """int16 (H / 2, W / 2, 2), in 64ths of a level: the response at the even pixels of `stain_planes`."""
    rows, columns = ((side - 2 * BORDER_PX + 1) // 2 for side in planes.shape[:2])
    response = array_module(planes).empty((rows, columns, PLANES), np.int16)
    if on_device(planes):
        grid = blocks_for(columns, _SIDE), blocks_for(rows, _SIDE)
        inputs = planes.view(np.uint16), table(planes, _taps), planes.shape[1], BORDER_PX, rows, columns
        launch("blobs", "blobs", grid, _BLOCK, *inputs, response.view(np.uint32))
    else:
        twin("blobs").blobs(planes, response)
    return response
