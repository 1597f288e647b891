"""A quad is four neighboring bytes of a line, whose products one instruction sums."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cpu import simd, winograd
from gpuroi.ops.cpu.filter_groups import FILTERS, PIXELS, add_quads, finish, once_for_each
from gpuroi.ops.cpu.quad_spans import QuadSpans, in_spans
from gpuroi.ops.cpu.threads import borrowing, compiled, in_bands, inlined


@once_for_each
def _grouped_rows(weights: HostArray) -> QuadSpans:
    return in_spans(weights.reshape(len(weights), -1, *weights.shape[3:]))


@once_for_each
def _grouped_colors(weights: HostArray) -> QuadSpans:
    """Without each pixel's fourth byte, a row of the stem's filters is a quad shorter."""
    size, _, _, count, _ = weights.shape
    rows = weights[:, :, 0, :, :3].swapaxes(1, 2).reshape(size, count, -1)
    rows = np.pad(rows, ((0, 0), (0, 0), (0, -rows.shape[2] % 4)))
    return in_spans(rows.reshape(size, count, -1, 4).swapaxes(1, 2))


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


@compiled
def _filter_row(
    lines: HostArray,
    places: HostArray,
    first: int,
    step: int,
    filters: tuple[HostArray, ...],
    adds: bool,
    lowest: int,
    row: HostArray,
) -> None:
    """`first` and `step` are in bytes."""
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
                sums = add_quads(sums, lines, first + x * step, step, weights, places, start, stop)
                start = stop
            shift = simd.load(shifts, group * FILTERS, FILTERS)
            for pixel in range(min(PIXELS, width - x)):
                finish(sums[pixel] >> shift, adds, lowest, row, (x + pixel) * channels + group * FILTERS)


@compiled
def _convolve(
    start: int,
    stop: int,
    values: HostArray,
    filters: tuple[HostArray, ...],
    stride: int,
    first: int,
    adds: bool,
    lowest: int,
    filtered: HostArray,
) -> None:
    _, width, channels = values.shape
    lines = _new_lines(filters[0].shape[1], width, stride, channels)
    places = _places(filters[1], lines)
    for y in range(start, stop):
        _read_lines(values, y * stride + first, 0, lines)
        _filter_row(lines, places, first * channels, stride * channels, filters, adds, lowest, filtered[y])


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
            _filter_row(lines, places, 0, 6, filters, False, 0, rows[row % 3])
        for x in range(pooled.shape[1]):
            for channel in range(0, channels, CHANNEL_GROUP):
                most = simd.splat(np.int8(0), CHANNEL_GROUP)
                for row in range(3):
                    for column in (max(2 * x - 1, 0), 2 * x, min(2 * x + 1, width - 1)):
                        at = (row * width + column) * channels + channel
                        most = simd.maximum(most, simd.load(rows, at, CHANNEL_GROUP))
                simd.store(pooled, (y * pooled.shape[1] + x) * channels + channel, most)


@compiled
def _root_means(start: int, stop: int, values: HostArray, cell: int, roots: HostArray) -> None:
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


def convolve(
    values: HostArray,
    filters: Filters,
    stride: int,
    first: int,
    adds: bool,
    lowest: int,
    filtered: HostArray,
) -> None:
    if stride == 1 and first == 0 and (spread := winograd.spread_weights(filters.weights)).size:
        winograd.convolve(values, filters._replace(weights=spread), adds, lowest, filtered)
        return
    rows = *_grouped_rows(filters.weights), *filters[1:]
    in_bands(_convolve, len(filtered), values, rows, stride, first, adds, lowest, filtered)


def root_means(values: HostArray, cell: int, roots: HostArray) -> None:
    in_bands(_root_means, len(roots), values, cell, roots)
