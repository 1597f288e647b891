"""The twin of kernels/convolve.cu.

3 × 3 layers take a quarter of the multiplications by Winograd's F(4 × 4, 3 × 3), in exact integers, after
Lavin and Gray (CVPR 2016). Each patch of 6 × 6 pixels, and each filter, is spread into 36 points, where
convolving is multiplying; the products are gathered into 4 × 4 results. The filters' fractions are cleared,
so a result comes out 9 × 64 times too large, modulo 2^32. The 9 has an inverse, and the 64 costs six bits.
"""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.convolve import CHANNEL_GROUP, STEM_LAYER, Filters, Layer
from gpuroi.ops.cpu import filter_groups, simd
from gpuroi.ops.cpu.filter_groups import FILTERS, PIXELS, add_pairs, add_quads, aligned_words, once_for_each
from gpuroi.ops.cpu.threads import banded, borrowing, compiled, in_bands, inlined

# 24 times Lavin and Gray's G. The last row lacks a factor of 4, which would not fit 16 bits.
_SPREAD_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]])
_NINTH = pow(9, -1, 2**32)
_LARGEST_SUM = 2**25 - 1
_POINTS = 36
_CHANNELS = simd.REGISTER_BYTES // 2
_WORDS = _CHANNELS // 2
_BATCH = 4 * PIXELS
"""Patches whose points stay in the cache while the weights pass by."""


@once_for_each
def _spread_weights(weights: HostArray) -> HostArray:
    """What `_by_winograd` takes for these `Filters.weights`. Empty for those that it cannot take."""
    size, _, quads, count, _ = weights.shape
    largest = 127 * np.abs(weights, dtype=np.int32).sum(axis=(0, 1, 2, 4)).max()
    if size != 3 or 4 * quads % _CHANNELS or largest > _LARGEST_SUM:
        return np.empty(0, np.int16)
    pairs = weights.view(np.int16).swapaxes(3, 4).copy().view(np.int8).reshape(9, -1)
    points = np.kron(_SPREAD_FILTER, _SPREAD_FILTER).astype(np.float32) @ pairs
    return filter_groups.grouped(points.astype(np.int16).reshape(_POINTS, 2 * quads, count, 2))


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
                widened = simd.convert(simd.load(values, pixel, _CHANNELS), np.int16)
                simd.store(scratch, at + row * line, widened)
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
def _by_winograd(
    start: int, stop: int, values: HostArray, filters: Any, layer: Layer, filtered: HostArray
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
                    sums = add_pairs(sums, points, at * pairs, _POINTS * pairs, weights, (taps, pairs), ahead)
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
                            _finish(total >> shift, layer, filtered, at)


@once_for_each
def _grouped_rows(weights: HostArray) -> filter_groups.QuadSpans:
    return filter_groups.in_spans(weights.reshape(len(weights), -1, *weights.shape[3:]))


@once_for_each
def _grouped_colors(weights: HostArray) -> filter_groups.QuadSpans:
    """Without each pixel's fourth byte, a row of the stem's filters is a quad shorter."""
    size, _, _, count, _ = weights.shape
    rows = weights[:, :, 0, :, :3].swapaxes(1, 2).reshape(size, count, -1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % 4)))
    return filter_groups.in_spans(rows.reshape(size, count, -1, 4).swapaxes(1, 2))


@inlined
def _new_lines(size: int, width: int, stride: int, channels: int) -> HostArray:
    return np.zeros((size, (width + size + PIXELS * stride) * channels + CHANNEL_GROUP), np.int8)


@inlined
def _places(quads: HostArray, lines: HostArray) -> HostArray:
    places = np.empty(len(quads), np.int64)
    for row in range(len(quads)):
        places[row] = quads[row, 0] * lines.shape[1] + 4 * quads[row, 1]
    return places


@borrowing
def _read_lines(values: HostArray, middle: int, shift: int, lines: HostArray) -> None:
    """The rows around `middle`, shifted right, with their edges replicated."""
    (height, width, channels), size = values.shape, len(lines)
    reach, length = size // 2, width * channels
    for dy in range(size):
        source = min(max(middle + dy - reach, 0), height - 1) * length
        line = dy * lines.shape[1] + reach * channels
        for at in range(0, length, CHANNEL_GROUP):
            simd.store(lines, line + at, simd.load_within(values, source + at, CHANNEL_GROUP) >> shift)
        for at in range((reach + 1) * channels):
            lines[dy, at] = lines[dy, reach * channels + at % channels]
            lines[dy, reach * channels + length + at] = lines[dy, (reach - 1) * channels + length + at]


@borrowing
def _finish(value: Any, layer: Layer, filtered: HostArray, at: int) -> None:
    if layer.adds:
        value = value + simd.convert(simd.load(filtered, at, FILTERS), np.int32)
    # With these limits, clamping is part of the instruction that narrows.
    narrowed = simd.convert(simd.minimum(simd.maximum(value, -128), 127), np.int8)
    simd.store(filtered, at, simd.maximum(narrowed, layer.lowest))


@compiled
def _filter_row(
    lines: HostArray, places: HostArray, pixel_bytes: int, filters: Any, layer: Layer, row: HostArray
) -> None:
    first, step = layer.first * pixel_bytes, layer.stride * pixel_bytes
    weights, _, stops, biases, shifts = filters
    groups, size, run = weights.shape[:3]
    width, channels = row.shape
    for group in range(groups):
        for x in range(0, width, PIXELS):
            bias = simd.load(biases, group * FILTERS, FILTERS)
            sums = bias, bias, bias, bias, bias, bias
            start = group * size * run
            while start < (group + 1) * size * run:
                stop = stops[np.uint64(start)]
                sums = add_quads(sums, lines, first + x * step, step, weights, places, range(start, stop))
                start = stop
            shift = simd.load(shifts, group * FILTERS, FILTERS)
            for pixel in range(min(PIXELS, width - x)):
                _finish(sums[pixel] >> shift, layer, row, (x + pixel) * channels + group * FILTERS)


@compiled
def _convolve(
    start: int, stop: int, values: HostArray, filters: Any, layer: Layer, filtered: HostArray
) -> None:
    _, width, channels = values.shape
    lines = _new_lines(filters[0].shape[1], width, layer.stride, channels)
    places = _places(filters[1], lines)
    for y in range(start, stop):
        _read_lines(values, y * layer.stride + layer.first, 0, lines)
        _filter_row(lines, places, channels, filters, layer, filtered[y])


@compiled
def _stem(start: int, stop: int, rgb: HostArray, filters: tuple[HostArray, ...], pooled: HostArray) -> None:
    """The filtered image is the network's largest, so only three of its rows exist at a time."""
    size, channels = filters[0].shape[1], pooled.shape[2]
    height, width = (len(rgb) + 1) // 2, (rgb.shape[1] + 1) // 2
    lines = _new_lines(size, rgb.shape[1], 2, 3)
    rows, places = np.empty((3, width, channels), np.int8), _places(filters[1], lines)
    for y in range(start, stop):
        for row in range(2 * y - (y == start), 2 * y + 2):
            _read_lines(rgb, 2 * min(max(row, 0), height - 1), 1, lines)
            _filter_row(lines, places, 3, filters, STEM_LAYER, rows[row % 3])
        for x in range(pooled.shape[1]):
            for channel in range(0, channels, CHANNEL_GROUP):
                most = simd.splat(np.int8(0), CHANNEL_GROUP)
                for row in range(3):
                    for column in (max(2 * x - 1, 0), 2 * x, min(2 * x + 1, width - 1)):
                        at = (row * width + column) * channels + channel
                        most = simd.maximum(most, simd.load(rows, at, CHANNEL_GROUP))
                simd.store(pooled, (y * pooled.shape[1] + x) * channels + channel, most)


@banded
def root_means(start: int, stop: int, values: HostArray, cell: int, roots: HostArray) -> None:
    height, width, channels = values.shape
    tent = 2 * cell
    for y in range(start, stop):
        for x in range(roots.shape[1]):
            for channel in range(0, channels, CHANNEL_GROUP):
                total = simd.splat(np.int16(0), CHANNEL_GROUP)
                for dy in range(1 - tent, tent):
                    line = min(max((y + 1) * cell - 1 + dy, 0), height - 1) * width
                    for dx in range(1 - tent, tent):
                        at = (line + min(max((x + 1) * cell - 1 + dx, 0), width - 1)) * channels + channel
                        value = simd.convert(simd.load(values, at, CHANNEL_GROUP), np.int16)
                        total = total + value * ((tent - abs(dy)) * (tent - abs(dx)))
                root = simd.sqrt(simd.convert(total, np.float32) * (127 / tent**4)) + 0.5
                at = (y * roots.shape[1] + x) * channels + channel
                simd.store(roots, at, simd.convert(simd.convert(root, np.int32), np.int8))


def stem(rgb: HostArray, filters: Filters, pooled: HostArray) -> None:
    in_bands(_stem, len(pooled), rgb, (*_grouped_colors(filters.weights), *filters[1:]), pooled)


def convolve(values: HostArray, filters: Filters, layer: Layer, filtered: HostArray) -> None:
    if layer.stride == 1 and layer.first == 0 and (spread := _spread_weights(filters.weights)).size:
        patches = -(-len(filtered) // 4) * -(-filtered.shape[1] // 4)
        in_bands(_by_winograd, -(-patches // _BATCH), values, (spread, *filters[1:]), layer, filtered)
    else:
        rows = *_grouped_rows(filters.weights), *filters[1:]
        in_bands(_convolve, len(filtered), values, rows, layer, filtered)
