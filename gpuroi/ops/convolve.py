"""The layers of an integer convolutional network.

Values are int8 (height, width, channels) from 0 to 127, and are read with their edges replicated. Seven bits
let AVX2 sum two products in 16 bits, so every processor gives the same result.
"""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, array_module, twin
from gpuroi.ops.copies import contiguous

CHANNEL_GROUP = 64
"""Filters come in multiples of this."""


class Filters(NamedTuple):
    """Each gives `sum(weights * values) + bias >> shift`."""

    weights: Array
    """int8 (size, size, channels / 4, filters, 4), for an odd size."""
    biases: Array
    shifts: Array


def _strided(values: Array, stride: int, channels: int) -> Array:
    height, width = (-(-side // stride) for side in values.shape[:2])
    return array_module(values).empty((height, width, channels), np.int8)


def stem(rgb: Array, filters: Filters) -> Array:
    """The rectified filters over (R, G, B, 0) / 2 at every other pixel, then every other 3 × 3 maximum."""
    pooled = _strided(rgb, 4, len(filters.biases))
    twin("convolve", rgb).stem(contiguous(rgb), filters, pooled)
    return pooled


def convolve(
    values: Array,
    filters: Filters,
    stride: int = 1,
    first: int = 0,
    add_to: Array | None = None,
    lowest: int = 0,
) -> Array:
    """The filters centered on every `stride`th pixel from `first`, from `lowest` to 127.

    With `add_to`, they are added to it before that limit, in place.
    """
    filtered = _strided(values, stride, len(filters.biases)) if add_to is None else add_to
    twin("convolve", values).convolve(values, filters, stride, first, add_to is not None, lowest, filtered)
    return filtered


def root_means(values: Array, cell: int) -> Array:
    """`sqrt(127 * mean)` around each cell of 1 or 2 pixels, under a tent that reaches the cells beside it."""
    roots = _strided(values, cell, values.shape[2])
    twin("convolve", values).root_means(values, cell, roots)
    return roots
