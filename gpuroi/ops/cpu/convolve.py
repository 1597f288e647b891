"""A quad is four channels of one pixel, held in one int32."""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.convolve import CHANNEL_GROUP, Filters
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import REGISTER_BYTES, dot_quads
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined

# The sums of this many filters at six pixels just fit the registers.
_FILTERS = 64 if REGISTER_BYTES == 64 else 16
_FILTER_BYTES = 4 * _FILTERS
_PIXELS = 6


def _grouped(filters: Filters) -> tuple[HostArray, HostArray, HostArray]:
    """The weights as (groups, size, quads in a row, bytes), so that each group is read straight through."""
    size, count = len(filters.weights), len(filters.biases)
    groups = filters.weights.reshape(size, -1, count // _FILTERS, _FILTER_BYTES).transpose(2, 0, 1, 3)
    # A load that straddles two cache lines costs two.
    memory = np.empty(groups.size + 64, np.int8)
    aligned = memory[-memory.ctypes.data % 64 :][: groups.size].reshape(groups.shape)
    aligned[:] = groups
    return aligned, filters.biases, filters.shifts


@inlined
def _new_lines(size: int, width: int, stride: int, quads: int) -> HostArray:
    return np.zeros((size, (width + size + _PIXELS * stride) * quads), np.int32)


@inlined
def _replicate_ends(line: HostArray, reach: int, width: int, quads: int) -> None:
    for x in range(reach + 1):
        for quad in range(quads):
            line[x * quads + quad] = line[reach * quads + quad]
            line[(reach + width + x) * quads + quad] = line[(reach + width - 1) * quads + quad]


@inlined
def _quad(lines: HostArray, at: int) -> Any:
    return simd.lane(simd.load(lines, at, 1), 0)


@compiled
def _filter_row(
    lines: HostArray,
    first: int,
    step: int,
    filters: tuple[HostArray, HostArray, HostArray],
    added: HostArray,
    lowest: int,
    row: HostArray,
) -> None:
    """`first` and `step` are in quads. `added` is like `row`, or empty."""
    weights, biases, shifts = filters
    groups, size, run = weights.shape[:3]
    width, channels = row.shape
    for group in range(groups):
        for x in range(0, width, _PIXELS):
            a = b = c = d = e = f = simd.load(biases, group * _FILTERS, _FILTERS)
            for dy in range(size):
                start = dy * lines.shape[1] + first + x * step
                for quad in range(run):
                    taps = simd.load(
                        weights, ((group * size + dy) * run + quad) * _FILTER_BYTES, _FILTER_BYTES
                    )
                    a = dot_quads(a, _quad(lines, start + quad), taps)
                    b = dot_quads(b, _quad(lines, start + quad + step), taps)
                    c = dot_quads(c, _quad(lines, start + quad + 2 * step), taps)
                    d = dot_quads(d, _quad(lines, start + quad + 3 * step), taps)
                    e = dot_quads(e, _quad(lines, start + quad + 4 * step), taps)
                    f = dot_quads(f, _quad(lines, start + quad + 5 * step), taps)
            sums, shift = (a, b, c, d, e, f), simd.load(shifts, group * _FILTERS, _FILTERS)
            for pixel in range(min(_PIXELS, width - x)):
                at, value = (x + pixel) * channels + group * _FILTERS, sums[pixel] >> shift
                if len(added):
                    value = value + simd.convert(simd.load(added, at, _FILTERS), np.int32)
                simd.store(row, at, simd.convert(simd.minimum(simd.maximum(value, lowest), 127), np.int8))


@compiled
def _convolve(
    start: int,
    stop: int,
    values: HostArray,
    filters: tuple[HostArray, HostArray, HostArray],
    stride: int,
    first: int,
    added: HostArray,
    lowest: int,
    filtered: HostArray,
) -> None:
    height, width, quads = values.shape
    size = filters[0].shape[1]
    lines = _new_lines(size, width, stride, quads)
    for y in range(start, stop):
        for dy in range(size):
            source = values[min(max(y * stride + first + dy - size // 2, 0), height - 1)].reshape(-1)
            target = lines[dy, size // 2 * quads :]
            for at in range(len(source)):
                target[at] = source[at]
            _replicate_ends(lines[dy], size // 2, width, quads)
        _filter_row(lines, first * quads, stride * quads, filters, added[y], lowest, filtered[y])


_spread_to_quads = simd.shuffle(3 * (byte // 4) + byte % 4 for byte in range(64))


@inlined
def _read_colors(source: HostArray, line: HostArray, reach: int) -> None:
    for x in range(0, len(source), 16):
        colors = simd.load_within(source, 3 * x, 64)
        quads = simd.bitcast(_spread_to_quads(colors, colors), np.int32)
        simd.store(line, reach + x, quads >> 1 & 0x7F7F7F)
    _replicate_ends(line, reach, len(source), 1)


@compiled
def _stem(
    start: int, stop: int, rgb: HostArray, filters: tuple[HostArray, HostArray, HostArray], pooled: HostArray
) -> None:
    """The filtered image is the network's largest, so only three of its rows exist at a time."""
    size, channels = filters[0].shape[1], pooled.shape[2]
    height, width = (len(rgb) + 1) // 2, (rgb.shape[1] + 1) // 2
    lines = _new_lines(size, rgb.shape[1] + 16, 2, 1)
    rows = np.empty((3, width, channels), np.int8)
    for y in range(start, stop):
        for row in range(2 * y - (y == start), 2 * y + 2):
            top = 2 * min(max(row, 0), height - 1) - size // 2
            for dy in range(size):
                _read_colors(rgb[min(max(top + dy, 0), len(rgb) - 1)], lines[dy], size // 2)
            _filter_row(lines, 0, 2, filters, rows[0, :0], 0, rows[row % 3])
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
    in_bands(_stem, len(pooled), rgb, _grouped(filters), pooled)


def convolve(
    values: HostArray,
    filters: Filters,
    stride: int,
    first: int,
    added: HostArray | None,
    lowest: int,
    filtered: HostArray,
) -> None:
    if added is None:
        added = np.empty((len(filtered), 0, 0), np.int8)
    quads = values.view(np.int32)
    in_bands(_convolve, len(filtered), quads, _grouped(filters), stride, first, added, lowest, filtered)


def root_means(values: HostArray, cell: int, roots: HostArray) -> None:
    in_bands(_root_means, len(roots), values, cell, roots)
