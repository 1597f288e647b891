"""The twin of kernels/texture.cu.

Planes are int16 and carry a replicated border, so that 32 pixels at a time need no edge cases.
"""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import borrowing, compiled, in_bands
from gpuroi.ops.texture import CELL_PX, COHERENCE_BINS, DENSITY, LEVELS, PATTERN_MARGINS, PLANE_BINS

LANES = 32
_BORDER = 2
_red, _green, _blue = (simd.shuffle(range(channel, 48, 3)) for channel in range(3))
_TWO_ROWS = 64
_SPREAD_FLOOR = (26, 15)
_FIRST_BINS = (0, 10, 20, 30, 48, PLANE_BINS)
_COHERENCE_EDGES = np.array([[9, 19, 32, 51, 99], [6, 13, 22, 35, 99], [4, 9, 13, 20, 28]])
_WINDOW_TAPS = np.array([[0, 0, 0, 16, 0, 0, 0], [0, 0, 4, 8, 4, 0, 0], [1, 2, 3, 4, 3, 2, 1]])

_first_row, _second_row = simd.shuffle(range(LANES)), simd.shuffle(range(LANES, 2 * LANES))


def _new_planes(channels: int, height: int, width: int) -> HostArray:
    return np.empty((channels, height + 2 * _BORDER, width + 2 * _BORDER + 2 * LANES), np.int16)


@borrowing
def _row_start(planes: HostArray, channel: int, y: int) -> int:
    return int((channel * planes.shape[1] + y + _BORDER) * planes.shape[2] + _BORDER)


@compiled
def _replicate_border(planes: HostArray, y: int, width: int) -> None:
    """Fill the border beside row `y`, and above or below it if it is the first or the last."""
    last = planes.shape[1] - 1 - _BORDER
    y += _BORDER
    for channel in range(len(planes)):
        row = planes[channel, y]
        row[0] = row[1] = row[_BORDER]
        row[_BORDER + width] = row[_BORDER + width + 1] = row[_BORDER + width - 1]
        for target in range(0 if y == _BORDER else y, last + _BORDER + 1 if y == last else y):
            for x in range(len(row)):
                planes[channel, target, x] = row[x]


@compiled
def _channels(
    start: int, stop: int, rgb: HostArray, width: int, density: HostArray, planes: HostArray
) -> None:
    for y in range(start, stop):
        source = rgb[max(min(y, 2 * rgb.shape[0] - 1 - y), 0)]
        for x in range(0, width, 16):
            if x + 16 <= len(source):
                low, high = simd.load(source, 3 * x, 32), simd.load_within(source, 3 * x + 32, 32)
                red = simd.convert(_red(low, high), np.int32)
                green = simd.convert(_green(low, high), np.int32)
                blue = simd.convert(_blue(low, high), np.int32)
            else:
                at = simd.iota(np.int32, 16) + x
                at = 3 * simd.maximum(simd.minimum(at, 2 * len(source) - 1 - at), 0)
                red = simd.convert(simd.gather(source, at), np.int32)
                green = simd.convert(simd.gather(source, at + 1), np.int32)
                blue = simd.convert(simd.gather(source, at + 2), np.int32)
            red = simd.gather(density, red)
            simd.store(planes, _row_start(planes, 0, y) + x, simd.convert(red, np.int16))
            if len(planes) > 1:
                total = red + simd.gather(density, green) + simd.gather(density, blue) + 154
                share = simd.convert(red + 51 << 12, np.float32) / simd.convert(total, np.float32)
                whole = simd.convert(simd.convert(share, np.int32), np.int16)
                simd.store(planes, _row_start(planes, 1, y) + x, whole)
        _replicate_border(planes, y, width)


@borrowing
def _binomial(values: HostArray, at: int, step: int) -> Any:
    outer = simd.load(values, at - 2 * step, LANES) + simd.load(values, at + 2 * step, LANES)
    inner = simd.load(values, at - step, LANES) + simd.load(values, at + step, LANES)
    return outer + 4 * inner + 6 * simd.load(values, at, LANES)


@compiled
def _smooth(start: int, stop: int, planes: HostArray, width: int, smooth: HostArray, half: HostArray) -> None:
    """Two rows of `smooth`, and from them one row of the next level."""
    stride = planes.shape[2]
    line = np.zeros(stride, np.int32)
    ones = simd.splat(np.int16(1), LANES)
    for pair in range(start, stop):
        for y in range(2 * pair, 2 * pair + 2):
            for channel in range(len(planes)):
                row = _row_start(planes, channel, y)
                for x in range(0, width + 2 * _BORDER, LANES):
                    down = simd.bitcast(_binomial(planes, row - _BORDER + x, stride), np.uint16)
                    simd.store(line, x, simd.convert(down, np.int32))
                for x in range(0, width, LANES):
                    # One rounding for both passes: a quarter turn of the image then changes no value.
                    across = _binomial(line, _BORDER + x, 1) + 128 >> 8
                    simd.store(smooth, row + x, simd.convert(across, np.int16))
            _replicate_border(smooth, y, width)
        for channel in range(len(planes)):
            row = _row_start(smooth, channel, 2 * pair)
            for x in range(0, width, LANES):
                columns = simd.load(smooth, row + x, LANES) + simd.load(smooth, row + stride + x, LANES)
                mean = simd.dot_pairs(columns, ones) + 2 >> 2
                simd.store(half, _row_start(half, channel, pair) + x // 2, simd.convert(mean, np.int16))
        _replicate_border(half, pair, width // 2)


def _pyramid(rgb: HostArray, channels: int, height: int, width: int) -> list[list[HostArray]]:
    """The planes of each level, and their smoothed copies. The image is mirrored to fill the size."""
    planes = [_new_planes(channels, height >> level, width >> level) for level in range(LEVELS + 1)]
    smooth = [np.empty_like(level) for level in planes[:LEVELS]]
    in_bands(_channels, height, rgb, width, DENSITY, planes[0])
    for level, half in enumerate(planes[1:]):
        in_bands(_smooth, height >> level + 1, planes[level], width >> level, smooth[level], half)
    return [planes, smooth]


@compiled
def _moments(start: int, stop: int, level_1: HostArray, moments: HostArray) -> None:
    for row in range(start, stop):
        for channel in range(len(moments)):
            for column in range(moments.shape[2]):
                total = squares = simd.splat(np.int32(0), 8)
                for y in range(8 * row, 8 * row + 8):
                    at = _row_start(level_1, channel, y) + 8 * column
                    value = simd.convert(simd.load(level_1, at, 8), np.int32)
                    total, squares = total + value, squares + value * value
                moments[channel, row, column, 0] = simd.sum_lanes(total)
                moments[channel, row, column, 1] = simd.sum_lanes(squares)


@compiled
def _window_sums(values: HostArray, row: int, taps: HostArray, sums: HostArray) -> None:
    """The four int32 values of each cell of a row, weighted over the 7 × 7 cells around it, as int64."""
    rows, columns = values.shape[:2]
    down = np.zeros((columns + 6, 4), np.int64)
    for dy in range(7):
        line = min(max(row + dy - 3, 0), rows - 1) * columns
        for at in range(len(down) if taps[dy] else 0):
            cell = simd.convert(simd.load(values, 4 * (line + min(max(at - 3, 0), columns - 1)), 4), np.int64)
            simd.store(down, 4 * at, simd.load(down, 4 * at, 4) + cell * taps[dy])
    for column in range(columns):
        total = simd.splat(np.int64(0), 4)
        for dx in range(7):
            total = total + simd.load(down, 4 * (column + dx), 4) * taps[dx]
        simd.store(sums, 4 * column, total)


@compiled
def _contrast(start: int, stop: int, moments: HostArray, contrast: HostArray) -> None:
    """Each cell's local mean, and the unit of its thresholds: 0.32 standard deviations."""
    sums = np.empty((moments.shape[2], 4), np.int64)
    for channel in range(len(moments)):
        for row in range(start, stop):
            _window_sums(moments[channel], row, _WINDOW_TAPS[2], sums)
            for column in range(len(sums)):
                total, squares = sums[column, 0], sums[column, 1]
                spread = int(np.sqrt(np.float32(((squares << 14) - total * total) >> 28)))
                contrast[channel, row, column, 0] = total >> 14
                contrast[channel, row, column, 1] = (spread + _SPREAD_FLOOR[channel]) * 41 >> 7


@borrowing
def _bit(mask: Any) -> Any:
    return simd.convert(mask, np.int16)


@borrowing
def _length(x: Any, y: Any) -> Any:
    """Within 7% of the Euclidean length."""
    x, y = simd.absolute(x), simd.absolute(y)
    return simd.maximum(x, y) + (3 * simd.minimum(x, y) >> 3)


@borrowing
def _uniform(bits: Any) -> Any:
    turned = bits << 1 | bits >> 7
    return simd.select(simd.count_ones(bits ^ turned) <= 2, simd.count_ones(bits), 9)


@borrowing
def uniform_patterns(planes: HostArray, at: int, margin: int) -> Any:
    """uint8 codes from 0 to 9, of the 8 neighbors that are above, well above and well below each pixel."""
    stride = planes.shape[2]
    center = simd.load(planes, at, LANES)
    above = well_above = well_below = simd.splat(np.uint8(0), LANES)
    for offset in (-stride - 1, -stride, 1 - stride, 1, stride + 1, stride, stride - 1, -1):
        difference = simd.load(planes, at + offset, LANES) - center
        above = above + above + simd.convert(difference > 0, np.uint8)
        well_above = well_above + well_above + simd.convert(difference > margin, np.uint8)
        well_below = well_below + well_below + simd.convert(difference < -margin, np.uint8)
    return _uniform(above), _uniform(well_above), _uniform(well_below)


@borrowing
def _shape_codes(smooth: HostArray, at: int, mean: Any, unit: Any) -> Any:
    """The blob code, the edge code and the gradient."""
    stride = smooth.shape[2]
    center = simd.load(smooth, at, LANES)
    left, right = simd.load(smooth, at - 1, LANES), simd.load(smooth, at + 1, LANES)
    up, down = simd.load(smooth, at - stride, LANES), simd.load(smooth, at + stride, LANES)
    falling = simd.load(smooth, at - stride - 1, LANES) + simd.load(smooth, at + stride + 1, LANES)
    rising = simd.load(smooth, at - stride + 1, LANES) + simd.load(smooth, at + stride - 1, LANES)
    trace = 4 * (left + right + up + down - 4 * center)
    anisotropy = _length(4 * (left + right - up - down), 2 * (falling - rising))
    blob = _bit(trace > -6 * unit) + _bit(trace > -3 * unit) + _bit(trace > -unit)
    blob = 3 * (blob + _bit(trace > unit) + _bit(trace > 3 * unit))
    blob = blob + _bit(anisotropy > unit + (unit >> 2)) + _bit(anisotropy > 3 * unit)
    slope, value = 2 * _length(right - left, down - up), center - mean
    edge = 4 * (_bit(slope > unit + (unit >> 2)) + _bit(2 * slope > 5 * unit) + _bit(slope > 5 * unit))
    edge = edge + _bit(value > -2 * unit) + _bit(value > 0) + _bit(value > 3 * unit)
    return simd.convert(blob + 30, np.uint8), simd.convert(edge + 48, np.uint8), right - left, down - up


@borrowing
def _add_widened(sums: HostArray, at: int, values: Any) -> None:
    simd.store(sums, at, simd.load(sums, at, LANES) + simd.convert(values, np.int32))


@borrowing
def _count_by_comparing(
    codes: HostArray, level: int, lanes: int, counts: HostArray, first: int, bins: int
) -> None:
    """For cells of 16 or 8 px: compare 64 codes at a time with each bin, and count the hits."""
    for kind in range(len(codes)):
        at = kind * CELL_PX * LANES
        for code in range(_FIRST_BINS[kind], _FIRST_BINS[kind + 1]):
            hits = simd.splat(np.uint8(0), _TWO_ROWS)
            for pair in range(CELL_PX // 2 >> level):
                hits = simd.select(simd.load(codes, at + pair * _TWO_ROWS, _TWO_ROWS) == code, hits + 1, hits)
            words = simd.bitcast(_first_row(hits, hits) + _second_row(hits, hits), np.uint64)
            eights = words * 0x0101010101010101 >> 56  # It gathers the sum of eight bytes in the highest.
            if level == 0:
                counts[np.uint64(first + code)] = simd.lane(eights, 0) + simd.lane(eights, 1)
                if lanes > CELL_PX:
                    counts[np.uint64(first + bins + code)] = simd.lane(eights, 2) + simd.lane(eights, 3)
            else:
                for cell in range(4):
                    if 8 * cell < lanes:
                        counts[np.uint64(first + cell * bins + code)] = simd.lane(eights * 4, cell)


@borrowing
def _count_one_by_one(
    codes: HostArray, level: int, lanes: int, counts: HostArray, first: int, bins: int
) -> None:
    # A level with fewer pixels in a cell counts each of them for more.
    weight = np.uint16(1 << 2 * level)
    for y in range(CELL_PX >> level):
        for lane in range(lanes):
            cell = first + (lane >> 4 - level) * bins
            for kind in range(len(_FIRST_BINS) - 1):
                counts[np.uint64(cell + codes[kind, y, lane])] += weight


@compiled
def _count(
    start: int, stop: int, images: Any, level: int, plane: int, contrast: HostArray, outputs: Any
) -> None:
    planes, smooth = images
    counts, directions = outputs
    shift = 4 - level
    side, (_, columns, bins) = 1 << shift, counts.shape
    width = columns * side
    local = np.zeros((2, width + LANES), np.int16)
    column_sums = np.zeros((3, width + LANES), np.int32)
    codes = np.empty((len(_FIRST_BINS) - 1, CELL_PX, LANES), np.uint8)
    flat_counts, sums_stride = counts.reshape(-1), column_sums.shape[1]
    for row in range(start, stop):
        for channel in range(len(planes)):
            for x in range(width):
                local[0, x] = contrast[channel, row, x >> shift, 0]
                local[1, x] = contrast[channel, row, x >> shift, 1]
            for x in range(0, width, LANES):
                mean, unit = simd.load(local, x, LANES), simd.load(local, sums_stride + x, LANES)
                for y in range(side):
                    at = _row_start(planes, channel, row * side + y) + x
                    above, well_above, well_below = uniform_patterns(planes, at, PATTERN_MARGINS[channel])
                    blob, edge, gx, gy = _shape_codes(smooth, at, mean, unit)
                    for kind, code in enumerate((above, well_above + 10, well_below + 20, blob, edge)):
                        simd.store(codes, (kind * CELL_PX + y) * LANES, code)
                    if channel == 0:
                        _add_widened(column_sums, x, simd.absolute(gx) - simd.absolute(gy))
                        diagonal = simd.absolute(gx + gy) - simd.absolute(gx - gy)
                        _add_widened(column_sums, sums_stride + x, diagonal)
                        _add_widened(column_sums, 2 * sums_stride + x, _length(gx, gy))
                first = (row * columns + (x >> shift)) * bins + (channel * LEVELS + plane) * PLANE_BINS
                if level <= 1:
                    _count_by_comparing(codes, level, min(LANES, width - x), flat_counts, first, bins)
                else:
                    _count_one_by_one(codes, level, min(LANES, width - x), flat_counts, first, bins)
        for part in range(3):
            for x in range(width):
                directions[level, row, x >> shift, part] += column_sums[part, x]
                column_sums[part, x] = 0


@compiled
def _coherence(start: int, stop: int, first_level: int, directions: HostArray, counts: HostArray) -> None:
    sums = np.empty((counts.shape[1], 4), np.int64)
    for level in range(first_level, LEVELS):
        for row in range(start, stop):
            for window in range(3):
                _window_sums(directions[level], row, _WINDOW_TAPS[window], sums)
                for column in range(len(sums)):
                    straight, length = abs(sums[column, 0]) >> 4, sums[column, 2] >> 4
                    diagonal = abs(sums[column, 1]) * 181 >> 12
                    aligned = straight * straight + diagonal * diagonal << 12
                    code = counts.shape[2] - (LEVELS - level) * COHERENCE_BINS + 5 * window
                    for edge in _COHERENCE_EDGES[window]:
                        code += aligned > (edge * length) ** 2
                    counts[row, column, code] = 256


@compiled
def _finish(start: int, stop: int, counts: HostArray, histograms: HostArray) -> None:
    rows, columns, bins = counts.shape
    shares = np.empty(bins, np.uint16)
    for row in range(start, stop):
        for column in range(columns):
            for first in range(0, bins, COHERENCE_BINS):
                total = simd.splat(np.uint16(0), COHERENCE_BINS)
                for dy in range(-1, 2):
                    line = min(max(row + dy, 0), rows - 1) * columns
                    for dx in range(-1, 2):
                        cell = line + min(max(column + dx, 0), columns - 1)
                        own = simd.load(counts, cell * bins + first, COHERENCE_BINS)
                        total += own << 2 - dy * dy - dx * dx
                simd.store(shares, first, total)
            roots = histograms[row, column]
            for index in range(bins):
                root = np.sqrt(np.float32(shares[index]))
                roots[index] = np.int32(root * np.float32(127 / 64) + np.float32(0.5))


def texture(rgb: HostArray, channels: int, first_level: int, histograms: HostArray) -> None:
    rows, columns = histograms.shape[:2]
    planes, smooth = _pyramid(rgb, channels, rows * CELL_PX, columns * CELL_PX)
    moments = np.zeros((channels, rows, columns, 4), np.int32)
    contrast = np.empty((channels, rows, columns, 2), np.int16)
    in_bands(_moments, rows, planes[1], moments)
    in_bands(_contrast, rows, moments, contrast)
    counts = np.zeros(histograms.shape, np.uint16)
    directions = np.zeros((LEVELS, rows, columns, 4), np.int32)
    for plane, level in enumerate(range(first_level, LEVELS)):
        in_bands(_count, rows, (planes[level], smooth[level]), level, plane, contrast, (counts, directions))
    in_bands(_coherence, rows, first_level, directions, counts)
    in_bands(_finish, rows, counts, histograms)
