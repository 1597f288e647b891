"""3 × 3 convolutions with a quarter of the multiplications: Winograd's F(4 × 4, 3 × 3), in exact integers.

After Lavin and Gray (CVPR 2016). Each patch of 6 × 6 pixels, and each filter, is spread into 36 points, where
convolving is multiplying; the products are gathered into 4 × 4 results. The filters' fractions are cleared,
so a result comes out 9 × 64 times too large, modulo 2^32. The 9 has an inverse, and the 64 costs six bits.
"""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.convolve import Filters
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import REGISTER_BYTES
from gpuroi.ops.cpu.filter_groups import (
    FILTERS,
    PIXELS,
    add_pairs,
    aligned_words,
    finish,
    grouped,
    once_for_each,
)
from gpuroi.ops.cpu.threads import borrowing, compiled, in_bands

# 24 times Lavin and Gray's G. The last row lacks a factor of 4, which would not fit 16 bits.
_SPREAD_FILTER = np.array(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], np.float32
)
_NINTH = pow(9, -1, 2**32)
_LARGEST_SUM = 2**25 - 1
_POINTS = 36
_CHANNELS = REGISTER_BYTES // 2
_WORDS = _CHANNELS // 2
_BATCH = 4 * PIXELS
"""Patches whose points stay in the cache while the weights pass by."""


@once_for_each
def spread_weights(weights: HostArray) -> HostArray:
    """What `convolve` takes for these `Filters.weights`. Empty for those that it cannot take."""
    size, _, quads, count, _ = weights.shape
    largest = 127 * np.abs(weights, dtype=np.int32).sum(axis=(0, 1, 2, 4)).max()
    if size != 3 or 4 * quads % _CHANNELS or largest > _LARGEST_SUM:
        return np.empty(0, np.int16)
    pairs = weights.view(np.int16).swapaxes(3, 4).copy().view(np.int8).reshape(9, -1)
    points = np.kron(_SPREAD_FILTER, _SPREAD_FILTER) @ pairs
    return grouped(points.astype(np.int16).reshape(_POINTS, 2 * quads, count, 2))


@borrowing
def _shorts(words: HostArray, at: int) -> Any:
    return simd.bitcast(simd.load(words, at, _WORDS), np.int16)


@borrowing
def _spread(words: HostArray, at: int, step: int, points: HostArray, to: int, spacing: int) -> None:
    """Six vectors, `step` apart, into six that are `spacing` apart."""
    a, b, c = _shorts(words, at), _shorts(words, at + step), _shorts(words, at + 2 * step)
    d, e, f = _shorts(words, at + 3 * step), _shorts(words, at + 4 * step), _shorts(words, at + 5 * step)
    even, odd, near_even, near_odd = e - (c << 2), d - (b << 2), e - c, d - b
    simd.store(points, to, ((a - c) << 2) + near_even)
    simd.store(points, to + spacing, even + odd)
    simd.store(points, to + 2 * spacing, even - odd)
    simd.store(points, to + 3 * spacing, near_even + (near_odd << 1))
    simd.store(points, to + 4 * spacing, near_even - (near_odd << 1))
    simd.store(points, to + 5 * spacing, f - d - (near_odd << 2))


@borrowing
def _spread_patch(
    values: HostArray, top: int, left: int, scratch: HostArray, points: HostArray, first: int
) -> None:
    """`points` are words of two channels, (36, pairs) from `first`."""
    height, width, channels = values.shape
    pairs, line = channels // 2, 6 * _WORDS
    for channel in range(0, channels, _CHANNELS):
        for column in range(6):
            x, at = min(max(left + column, 0), width - 1), column * _WORDS
            for row in range(6):
                pixel = (min(max(top + row, 0), height - 1) * width + x) * channels + channel
                simd.store(
                    scratch, at + row * line, simd.convert(simd.load(values, pixel, _CHANNELS), np.int16)
                )
            _spread(scratch, at, line, scratch, at, line)
        for row in range(6):
            _spread(scratch, row * line, _WORDS, points, first + 6 * row * pairs + channel // 2, pairs)


@borrowing
def _gathered(points: HostArray, at: int, step: int) -> Any:
    b, c = simd.load(points, at + step, FILTERS), simd.load(points, at + 2 * step, FILTERS)
    near_even, near_odd = b + c, b - c
    d, e = simd.load(points, at + 3 * step, FILTERS), simd.load(points, at + 4 * step, FILTERS)
    far_even, far_odd = d + e, d - e
    return (
        near_even + far_even + simd.load(points, at, FILTERS),
        near_odd + (far_odd << 1),
        near_even + (far_even << 2),
        near_odd + (far_odd << 3) + (simd.load(points, at + 5 * step, FILTERS) << 2),
    )


@compiled
def _convolve_batches(
    start: int,
    stop: int,
    values: HostArray,
    filters: tuple[HostArray, HostArray, HostArray],
    adds: bool,
    lowest: int,
    filtered: HostArray,
) -> None:
    weights, biases, shifts = filters
    height, width, count = filtered.shape
    pairs, across = weights.shape[2], (width + 3) // 4
    patches = across * ((height + 3) // 4)
    points, products = aligned_words(_BATCH * _POINTS * pairs), aligned_words(_BATCH * _POINTS * FILTERS)
    scratch, zero = aligned_words(_POINTS * FILTERS), simd.splat(np.int32(0), FILTERS)
    for first in range(start * _BATCH, stop * _BATCH, _BATCH):
        batch = min(_BATCH, patches - first)
        for patch in range(batch):
            top, left = 4 * ((first + patch) // across), 4 * ((first + patch) % across)
            _spread_patch(values, top - 1, left - 1, scratch, points, patch * _POINTS * pairs)
        for group in range(len(weights)):
            for point in range(_POINTS):
                for patch in range(0, batch, PIXELS):
                    at, taps = patch * _POINTS + point, (group * _POINTS + point) * pairs
                    sums = zero, zero, zero, zero, zero, zero
                    ahead = taps + pairs + patch * pairs // _BATCH
                    sums = add_pairs(sums, points, at * pairs, _POINTS * pairs, weights, taps, pairs, ahead)
                    for each in range(PIXELS):
                        simd.store(products, (at + each * _POINTS) * FILTERS, sums[each])
            bias = simd.load(biases, group * FILTERS, FILTERS)
            shift = simd.load(shifts, group * FILTERS, FILTERS)
            for patch in range(batch):
                top, left = 4 * ((first + patch) // across), 4 * ((first + patch) % across)
                for column in range(6):
                    rows = _gathered(products, (patch * _POINTS + column) * FILTERS, 6 * FILTERS)
                    for row in range(4):
                        simd.store(scratch, (6 * row + column) * FILTERS, rows[row])
                for row in range(min(4, height - top)):
                    results = _gathered(scratch, 6 * row * FILTERS, FILTERS)
                    for column in range(4):
                        if left + column < width:
                            at = ((top + row) * width + left + column) * count + group * FILTERS
                            total = (results[column] * _NINTH >> 6) + bias
                            finish(total >> shift, adds, lowest, filtered, at)


def convolve(values: HostArray, filters: Filters, adds: bool, lowest: int, filtered: HostArray) -> None:
    """The filters' weights are from `spread_weights`."""
    patches = -(-len(filtered) // 4) * -(-filtered.shape[1] // 4)
    in_bands(_convolve_batches, -(-patches // _BATCH), values, tuple(filters), adds, lowest, filtered)
