"""The DAB density of one pixel in each small square, for measuring areas by counting points."""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel

SAMPLE_STEP_PX = 4
DAB_WEIGHTS = 9, -62, 125
"""In 64ths, of the densities of red, green and blue. They give 1 for a unit of Ruifrok and Johnston's DAB,
and about 0 for hematoxylin of any hue from blue to purple, so no slide's dyes need estimating."""
LEAK = 5
"""DAB that is under a fifth of the hematoxylin is within the error of unmixing, and counts as none."""
BLACK, GREY, OTHER_DYE, EMPTY = 252, 253, 254, 255
"""The samples that have no density."""
DULL = 256
"""Added to the density of a brown that has much grey or blue in it."""

SCATTER = 0x9E3779B1, 0x85EBCA6B, 0x2C1B3C6D
"""They hash a square's place to its pixel. A regular grid would beat with regular stripes."""


def dab_samples(rgb: Array, window: Box, densities: Array) -> Array:
    """uint16 over the squares of `window`, in hundredths. `rgb` holds the window, which starts at a square.

    `densities` is int32 (3, 256): the optical density of each channel's values, in thousandths.
    """
    xp, squares = array_module(rgb), window.in_cells(SAMPLE_STEP_PX)
    rgb, samples = xp.ascontiguousarray(rgb), xp.empty(squares.shape, np.uint16)
    if on_device(rgb):
        arguments = rgb, densities, *window.shape, squares.x0, squares.y0, LEAK, *SCATTER, samples
        launch("dab_samples", "dab_samples", *thread_per_pixel(squares.shape), *arguments)
    else:
        twin("dab_samples").dab_samples(rgb, squares, densities, samples)
    return samples
