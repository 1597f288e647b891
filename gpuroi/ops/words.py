"""Descriptors as small integers, and their nearest words in a codebook."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item

STEPS_PER_DEVIATION = 24
"""The resolution of a standardized value; int8 then holds a little over five standard deviations."""

_THREADS_PER_POINT = 8


def quantize(values: Array, mean: Array, scale: Array) -> Array:
    """`(values - mean) * scale` of float32 (..., D), rounded half up and clipped to int8 from -127."""
    quantized = array_module(values).empty(values.shape, np.int8)
    flat, flat_quantized = values.reshape(-1, len(mean)), quantized.reshape(-1, len(mean))
    if on_device(values):
        arguments = flat, mean, scale, flat.size, len(mean), flat_quantized
        launch("words", "quantize", *thread_per_item(flat.size), *arguments)
    else:
        twin("words").quantize(flat, mean, scale, flat_quantized)
    return quantized


def nearest_words(points: Array, codebook: Array) -> tuple[Array, Array]:
    """For int8 (..., D) points, the nearest of up to 256 int8 words, and the squared distance to it.

    D is a multiple of 4. Ties go to the lower word.
    """
    xp = array_module(points)
    words, distances = xp.empty(points.shape[:-1], np.uint8), xp.empty(points.shape[:-1], np.int32)
    flat, outputs = points.reshape(-1, points.shape[-1]), (words.reshape(-1), distances.reshape(-1))
    if on_device(points):
        arguments = flat, codebook, len(flat), len(codebook), flat.shape[1] // 4, *outputs
        launch("words", "nearest_words", *thread_per_item(len(flat) * _THREADS_PER_POINT), *arguments)
    else:
        twin("words").nearest_words(flat, codebook, *outputs)
    return words, distances
