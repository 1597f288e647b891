"""Two smooth planes from an image's colors, in which nuclei are bright."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch

PLANES = 2
BORDER_PX = 32
"""The planes go on this far around the image, so that what reads them checks no bounds."""

_SIDE_PX, _BLOCK = 32, (32, 8)


def stain_planes(rgb: Array, table: Array) -> Array:
    """uint8 (H + 64, W + 64, 2): `table[red, blue]`, which is 0 around the image, under a 5 × 5 binomial."""
    xp = array_module(rgb)
    planes = xp.empty((rgb.shape[0] + 2 * BORDER_PX, rgb.shape[1] + 2 * BORDER_PX, PLANES), np.uint8)
    rgb = xp.ascontiguousarray(rgb)
    if on_device(rgb):
        grid = blocks_for(planes.shape[1], _SIDE_PX), blocks_for(planes.shape[0], _SIDE_PX)
        arguments = rgb, table.view(np.uint16), *rgb.shape[:2], BORDER_PX, planes.view(np.uint16)
        launch("stain_planes", "stain_planes", grid, _BLOCK, *arguments)
    else:
        twin("stain_planes").stain_planes(rgb, table.view(np.uint16).ravel(), planes)
    return planes
