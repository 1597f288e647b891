"""How much detail an image has at four scales, around the points of a grid."""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch, warp_per_item

SQUARE_PX = 64
SAMPLE_STEP_PX = 8
OCTAVES = 4


def reach_px(step_px: int) -> int:
    """How far from a point pixels are read."""
    return SQUARE_PX // 2 + (step_px << OCTAVES - 1)


def sharpness(rgb: Array, points: Box, step_px: int) -> Array:
    """int32 (rows, columns, OCTAVES): green's mean squared second difference, in 16ths, across and down.

    The points lie SQUARE_PX apart from the corner of `points`, each in the middle of its square. The
    differences span `step_px`, and twice as much in each further octave. One pixel of every 8 × 8 is a
    sample, in a place that changes so as not to keep in step with JPEG's blocks. Samples whose widest
    difference would leave the image are left out.
    """
    xp, (rows, columns) = array_module(rgb), (blocks_for(side, SQUARE_PX) for side in points.shape)
    rgb, energies = xp.ascontiguousarray(rgb), xp.empty((rows, columns, OCTAVES), np.int32)
    if on_device(rgb):
        grid, block = warp_per_item(columns, 4)
        numbers = *rgb.shape[:2], points.x0, points.y0, step_px, columns
        launch("sharpness", "sharpness", (*grid, rows), block, rgb, *numbers, energies)
    else:
        twin("sharpness").sharpness(rgb, points.x0, points.y0, step_px, energies)
    return energies
