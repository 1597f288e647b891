"""The Numba twin of kernels/patch_features.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.patch_planes import color_codes, pattern_codes
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.patch_features import (
    COLOR_BINS,
    COLOR_START,
    COLOR_VALUES,
    FEATURES,
    FULL_SHARE,
    PATTERN_CODES,
    PYRAMID_LEVELS,
    SIFT_START,
)

_PER_LEVEL = 6 * PATTERN_CODES
_PATTERN, _CODE = np.divmod(np.arange(64) % _PER_LEVEL, PATTERN_CODES)
_spread_bytes = simd.shuffle(_PATTERN // 2 + np.arange(64) // 16 * 16)
_NIBBLES, _CODES = ((values << 4 * (_PATTERN % 2)).astype(np.uint8) for values in (15, _CODE))
_spread_channels = simd.shuffle(np.arange(64) // 16 * 17)
_BIN_EDGES = -(-256 * np.arange(COLOR_VALUES + 1) // COLOR_BINS)
_BIN_LOWS, _BIN_WIDTHS = (
    np.tile(values, 4).astype(np.uint8) for values in (_BIN_EDGES[:-1], np.diff(_BIN_EDGES))
)
_STRIP_PX = 384
_COARSEST_PX = 1 << (PYRAMID_LEVELS - 1)
_REACH_PX = 2 * _COARSEST_PX
"""A pattern reads the next pixel of the coarsest level, and the filters below it less than one more."""


@inlined
def _span(spans: HostArray, index: int, level: int) -> tuple[int, int]:
    """The pixels of a pyramid level that a patch touches."""
    return spans[index, 0] >> level, ((spans[index, 1] - 1) >> level) + 1


@inlined
def _per_count(total: int) -> int:
    """What one count adds to a share, with 32 fractional bits."""
    return (FULL_SHARE << 32) // max(total, 1)


@compiled
def _count_patterns(
    codes: HostArray, level: int, rows: HostArray, columns: HostArray, out: HostArray
) -> None:
    """A lane for each bin compares its nibble of a pixel with its code. Four spare lanes spill over."""
    nibbles, wanted = simd.load(_NIBBLES, 0, 64), simd.load(_CODES, 0, 64)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, level)
        for column in range(len(columns)):
            left, right = _span(columns, column, level)
            counts = simd.splat(np.uint16(0), 64)
            for y in range(top, bottom):
                in_line = simd.splat(np.uint8(0), 64)
                for x in range(left, right):
                    pixel = simd.bitcast(simd.splat(codes[np.uint64(y), np.uint64(x)], 16), np.uint8)
                    in_line += simd.convert((_spread_bytes(pixel, pixel) & nibbles) == wanted, np.uint8)
                counts += simd.convert(in_line, np.uint16)
            shares = simd.convert(counts, np.uint64) * _per_count((bottom - top) * (right - left)) >> 32
            at = (row * len(columns) + column) * FEATURES + level * _PER_LEVEL
            simd.store(out, at, simd.convert(shares, np.uint16))


@compiled
def _count_colors(hsd: HostArray, rows: HostArray, columns: HostArray, out: HostArray) -> None:
    """A lane for each bin tests its channel against its range. The moments then replace two spare lanes."""
    lows, widths = simd.load(_BIN_LOWS, 0, 64), simd.load(_BIN_WIDTHS, 0, 64)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, 1)
        for column in range(len(columns)):
            left, right = _span(columns, column, 1)
            counts = simd.splat(np.uint16(0), 64)
            sums = squares = simd.splat(np.uint32(0), 4)
            for y in range(top, bottom):
                in_line = simd.splat(np.uint8(0), 64)
                for x in range(left, right):
                    packed = hsd[np.uint64(y), np.uint64(x)]
                    pixel = simd.bitcast(simd.splat(packed, 16), np.uint8)
                    in_line += simd.convert(_spread_channels(pixel, pixel) - lows < widths, np.uint8)
                    values = simd.convert(simd.bitcast(simd.splat(packed, 1), np.uint8), np.uint32)
                    sums, squares = sums + values, squares + values * values
                counts += simd.convert(in_line, np.uint16)
            area = (bottom - top) * (right - left)
            shares = simd.convert(simd.convert(counts, np.uint64) * _per_count(area) >> 32, np.uint16)
            simd.store(out[row, column], COLOR_START, shares)
            for channel in range(3):
                total, square = np.int64(simd.lane(sums, channel)), np.int64(simd.lane(squares, channel))
                at = COLOR_START + channel * COLOR_VALUES + COLOR_BINS
                out[row, column, at] = total * total // (area * area)
                out[row, column, at + 1] = 4 * (area * square - total * total) // (area * area)


@compiled
def _count_gradients(gradients: HostArray, rows: HostArray, columns: HostArray, out: HostArray) -> None:
    lengths = np.empty((3, 4, 8), np.int32)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, 1)
        for column in range(len(columns)):
            left, right = _span(columns, column, 1)
            lengths[:] = 0
            for y in range(top, bottom):
                lower = int(2 * y >= top + bottom)
                for x in range(left, right):
                    quadrant = np.uint64(2 * lower + (lower ^ (2 * x >= left + right)))  # clockwise
                    for channel in range(3):
                        gradient = gradients[np.uint64(y), channel, np.uint64(x)]
                        lengths[channel, quadrant, gradient & 7] += gradient >> 3
            dominant = longest = 0
            for octant in range(8):
                length = 0
                for channel in range(3):
                    for part in range(4):
                        length += lengths[channel, part, octant]
                if length > longest:
                    dominant, longest = octant, length
            for channel in range(3):
                per_count = _per_count(lengths[channel].sum())
                shares = out[row, column, SIFT_START + 32 * channel :]
                for part in range(4):
                    for octant in range(8):
                        turned = lengths[channel, (part + dominant // 2) & 3, (octant + dominant) & 7]
                        shares[8 * part + octant] = turned * per_count >> 32


def _describe_strips(
    start: int,
    stop: int,
    rgb: HostArray,
    rows: HostArray,
    columns: HostArray,
    features: HostArray,
    per_strip: int,
) -> None:
    for strip in range(start, stop):
        spans, out = (array[strip * per_strip : (strip + 1) * per_strip] for array in (rows, features))
        top = max(spans[0, 0] // _COARSEST_PX * _COARSEST_PX - _REACH_PX, 0)
        pixels = rgb[top : -(-spans[-1, 1] // _COARSEST_PX) * _COARSEST_PX + _REACH_PX]
        spans = spans - np.int32(top)
        for level, codes in enumerate(pattern_codes(pixels)):
            _count_patterns(codes, level, spans, columns, out)
        hsd, gradients = color_codes(pixels)
        _count_colors(hsd, spans, columns, out)
        _count_gradients(gradients, spans, columns, out)


def patch_features(rgb: HostArray, rows: HostArray, columns: HostArray) -> HostArray:
    """In strips, whose planes stay in the cache and reuse each other's memory."""
    features = np.empty((len(rows), len(columns), FEATURES), np.uint16)
    per_strip = max(_STRIP_PX * len(rows) // len(rgb), 1)
    in_bands(_describe_strips, -(-len(rows) // per_strip), rgb, rows, columns, features, per_strip)
    return features
