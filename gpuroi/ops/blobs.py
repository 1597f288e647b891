"""Differences of Gaussians, which peak on what is bright and about 16, or about 10, pixels wide."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.stain_planes import BORDER_PX, PLANES
from gpuroi.ops.transfer import table

SIZES = 2
TAPS = np.array(
    [
        [30, 29, 25, 20, 15, 10, 7, 4, 2, 1],
        [56, 49, 31, 14, 5, 1, 0, 0, 0, 0],
        [98, 62, 16, 1, 0, 0, 0, 0, 0, 0],
    ],
    np.uint16,
)
"""In 256ths, from the middle outwards: Gaussians with σ of 6.8, 3.6 and 2.1 pixels, at every second pixel."""

_SIDE, _BLOCK = 32, (32, 8)


def blobs(planes: Array) -> Array:
    """int16 (size, H / 2, W / 2, plane), in 64ths of a level: the responses at the planes' even pixels."""
    rows, columns = ((side - 2 * BORDER_PX + 1) // 2 for side in planes.shape[:2])
    response = array_module(planes).empty((SIZES, rows, columns, PLANES), np.int16)
    if on_device(planes):
        grid = blocks_for(columns, _SIDE), blocks_for(rows, _SIDE)
        inputs = planes.view(np.uint16), table(planes, TAPS.copy), planes.shape[1], BORDER_PX, rows, columns
        launch("blobs", "blobs", grid, _BLOCK, *inputs, response.view(np.uint32))
    else:
        twin("blobs").blobs(planes, *response)
    return response
