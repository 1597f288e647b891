"""Between superpixels and pixels: painting each one's value, and tallying how much of it was labelled."""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel


def paint(labels: Array, values: Array, box: Box) -> Array:
    """`values[labels[box.slices]]`, for contiguous int32 labels and flat uint8 values."""
    painted = array_module(labels).empty(box.shape, "uint8")
    if on_device(labels):
        place = labels.shape[1], box.x0, box.y0, box.width, box.height
        launch("paint", "paint", *thread_per_pixel(box.shape), labels, values, *place, painted)
    else:
        twin("paint").paint(labels, values, box.x0, box.y0, painted)
    return painted


def tally(labels: Array, box: Box, truth: Array, outlines: Array, count: int) -> Array:
    """int32 (count, 3): each label's pixels with a truth of 0, those with 1, and their highest outline.

    `truth` is uint8 and `outlines` int32, both over `box`.
    """
    tallies = array_module(labels).zeros((count, 3), np.int32)
    if on_device(labels):
        place = labels.shape[1], box.x0, box.y0, box.width, box.height
        launch("paint", "tally", *thread_per_pixel(box.shape), labels, truth, outlines, *place, tallies)
    else:
        twin("paint").tally(labels, box.x0, box.y0, truth, outlines, tallies)
    return tallies
