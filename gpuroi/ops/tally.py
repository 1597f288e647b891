"""How much of each superpixel was labelled, and by which outline."""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, twin


def tally(labels: Array, box: Box, truth: Array, outlines: Array, count: int) -> Array:
    """int32 (count, 3): each label's pixels with a truth of 0, those with 1, and their highest outline.

    `truth` is uint8 and `outlines` int32, both over `box`.
    """
    tallies = array_module(labels).zeros((count, 3), np.int32)
    twin("tally", labels).tally(labels, box, truth, outlines, tallies)
    return tallies
