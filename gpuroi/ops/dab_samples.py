"""The DAB density of one pixel in each small square, for measuring areas by counting points."""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel

SAMPLE_STEP_PX = 4
LEAK = 5
"""DAB that is under a fifth of the hematoxylin is within the error of unmixing, and counts as none."""

SCATTER = 0x9E3779B1, 0x85EBCA6B, 0x2C1B3C6D
"""They hash a square's place to its pixel. A regular grid would beat with regular stripes."""


def dab_samples(rgb: Array, window: Box, squares: Box, amounts: Array) -> Array:
    """uint8 over `squares`, in hundredths. `rgb` holds `window`, and the squares are anchored to the origin.

    `amounts` is int32 (3, 256, 2): what each channel's value adds to hematoxylin and DAB, in thousandths.
    """
    xp = array_module(rgb)
    rgb, samples = xp.ascontiguousarray(rgb), xp.empty(squares.shape, np.uint8)
    if on_device(rgb):
        places = window.x0, window.y0, *window.shape, squares.x0, squares.y0, *squares.shape
        arguments = rgb, amounts, *places, LEAK, *SCATTER, samples
        launch("dab_samples", "dab_samples", *thread_per_pixel(squares.shape), *arguments)
    else:
        twin("dab_samples").dab_samples(rgb, window, squares, amounts, samples)
    return samples
