"""Descriptors as small integers, and their nearest words in a codebook."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, twin

STEPS_PER_DEVIATION = 24
"""The resolution of a standardized value; int8 then holds a little over five standard deviations."""


def quantize(values: Array, mean: Array, scale: Array) -> Array:
    """`(values - mean) * scale` of float32 (..., D), rounded half up and clipped to int8 from -127."""
    quantized = array_module(values).empty(values.shape, np.int8)
    twin("words", values).quantize(
        values.reshape(-1, len(mean)), mean, scale, quantized.reshape(-1, len(mean))
    )
    return quantized


def nearest_words(points: Array, codebook: Array) -> tuple[Array, Array]:
    """For int8 (..., D) points, the nearest of up to 256 int8 words, and the squared distance to it.

    D is a multiple of 4. Ties go to the lower word.
    """
    xp = array_module(points)
    words, distances = xp.empty(points.shape[:-1], np.uint8), xp.empty(points.shape[:-1], np.int32)
    flat = points.reshape(-1, points.shape[-1])
    twin("words", points).nearest_words(flat, codebook, words.reshape(-1), distances.reshape(-1))
    return words, distances
