"""The twin of kernels/descriptor.cu, which has the same steps from a superpixel's totals to its descriptor.

Cells are visited row by row, in strips narrow enough for the open superpixels' counters to stay in cache.
Vector code works out which counters each pixel touches, and a loop without branches increments them.
"""

import math
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.descriptor import GREY_LEVELS, GREY_WEIGHTS, LOG_BITS, Superpixels, log_table

# Sums over pixels. x and y count from the corner of the 3 × 3 cells around the home cell.
RED, BLUE, GREEN, GREY, AREA, Y, X, XY, XX, YY, GREY_SQUARED = range(11)
# Pixel edges that the outline crosses, and how the neighbors share them.
STRAIGHT_CUTS, NEIGHBORS, BORDER, BORDER_SQUARED = range(11, 15)
# Sums over the pairs of adjacent pixels, of their grey levels' sum and difference.
PAIRS, SUM, SUM_SQUARED, DIFFERENCE, DIFFERENCE_SQUARED, CLOSENESS = range(15, 21)
# Sums of count² and of count × log2(count), over the symmetric matrix and its three marginals.
ENERGY, JOINT_LOGS, LEVEL_LOGS, SUM_LOGS, DIFFERENCE_LOGS = range(21, 26)
TOTALS = 26

CLOSENESS_ONE = 1 << 30
_TILE = 16
_TILE_BYTES = 4 * _TILE
_STRIP_CELLS = 64
_OPEN_ROWS = 4
_UNWANTED = _OPEN_ROWS * _STRIP_CELLS
"""The record for the superpixels of other strips and bands."""

# A record's counters: border length by the neighbor's code, then pairs by difference and lower level.
# Increments that count nothing go to spare counters, one a lane, so that they do not wait for each other.
_CODES = 64
_SPARE = _CODES
_MATRIX = _SPARE + _TILE
_COUNTERS = _MATRIX + GREY_LEVELS * GREY_LEVELS

# A pixel's key, from the lowest bit: its grey level, its label's code, its record.
# The code is the home cell's row and column modulo 8, as neighbors are at most 3 cells apart.
_CODE_SHIFT, _RECORD_SHIFT = 5, 11
_OUTSIDE = -1

_CLOSENESS = CLOSENESS_ONE // (1 + np.arange(GREY_LEVELS) ** 2)
_spread_pixels = simd.shuffle([3 * (lane // 4) + min(lane % 4, 2) for lane in range(_TILE_BYTES)])


@inlined
def _covariance(count: int, first: int, second: int, product: int) -> float:
    return (count * product - first * second) / (count * count)


@inlined
def _entropy(count: int, count_logs: int, logs: HostArray) -> float:
    return float(count * logs[count] - count_logs) / (count << LOG_BITS)


@inlined
def _exp(x: float) -> float:
    """For -10 <= x <= 0, from + and × alone: the two devices' libraries round differently."""
    t = x / 128
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(7):
        power *= power
    return power


@compiled
def _write_descriptor(totals: HostArray, logs: HostArray, out: HostArray, slot: int) -> None:
    area, pairs = totals[AREA], totals[PAIRS]
    out[slot, 0] = totals[RED] / area
    out[slot, 1] = totals[GREEN] / area
    out[slot, 2] = totals[BLUE] / area
    out[slot, 3] = totals[GREY] / area
    out[slot, 4] = _covariance(area, totals[GREY], totals[GREY], totals[GREY_SQUARED])

    if pairs == 0:
        # A single pixel counts as a flat patch.
        for feature in range(5, 18):
            out[slot, feature] = 0
        out[slot, 5] = out[slot, 7] = out[slot, 9] = 1
        out[slot, 10] = 2 * (totals[GREY] * GREY_LEVELS >> 8)
    else:
        contrast = totals[DIFFERENCE_SQUARED] / pairs
        sum_variance = _covariance(pairs, totals[SUM], totals[SUM], totals[SUM_SQUARED])
        spread = sum_variance + contrast
        entropy = _entropy(2 * pairs, totals[JOINT_LOGS], logs)
        level_entropy = _entropy(2 * pairs, totals[LEVEL_LOGS], logs)
        information = max(2 * level_entropy - entropy, 0.0)
        out[slot, 5] = totals[ENERGY] / (4 * pairs * pairs)
        out[slot, 6] = contrast
        out[slot, 7] = (sum_variance - contrast) / spread if spread > 0 else 1.0
        out[slot, 8] = spread / 4
        out[slot, 9] = totals[CLOSENESS] / (pairs * CLOSENESS_ONE)
        out[slot, 10] = totals[SUM] / pairs
        out[slot, 11] = sum_variance
        out[slot, 12] = _entropy(pairs, totals[SUM_LOGS], logs)
        out[slot, 13] = entropy
        out[slot, 14] = _covariance(pairs, totals[DIFFERENCE], totals[DIFFERENCE], totals[DIFFERENCE_SQUARED])
        out[slot, 15] = _entropy(pairs, totals[DIFFERENCE_LOGS], logs)
        out[slot, 16] = (0 - information) / level_entropy if level_entropy > 0 else 0.0
        out[slot, 17] = math.sqrt(1 - _exp(-2 * information))

    # Crofton's formula. Each of a pixel's eight neighbors is either one end of a pair or a cut.
    diagonal_cuts = 8 * area - 2 * pairs - totals[STRAIGHT_CUTS]
    perimeter = (totals[STRAIGHT_CUTS] + diagonal_cuts * math.sqrt(0.5)) * (np.pi / 8)
    xx = _covariance(area, totals[X], totals[X], totals[XX])
    xy = _covariance(area, totals[X], totals[Y], totals[XY])
    yy = _covariance(area, totals[Y], totals[Y], totals[YY])
    axes_gap = math.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)
    out[slot, 18] = 4 * np.pi * area / (perimeter * perimeter)
    out[slot, 19] = math.sqrt(2 * axes_gap / (xx + yy + axes_gap)) if area > 1 else 0.0
    out[slot, 20] = area
    out[slot, 21] = perimeter
    out[slot, 22] = totals[NEIGHBORS]
    neighbors = max(totals[NEIGHBORS], 1)
    out[slot, 23] = _covariance(neighbors, totals[BORDER], totals[BORDER], totals[BORDER_SQUARED])


@inlined
def _colors(rgb: HostArray, pixel: int) -> Any:
    """(red, blue) and (green, grey) of 16 pixels, as the 16-bit halves of each lane."""
    loaded = simd.load_within(rgb, 3 * pixel, _TILE_BYTES)
    pixels = simd.bitcast(_spread_pixels(loaded, loaded), np.int32)
    red_blue, green = pixels & 0x00FF00FF, pixels >> 8 & 0xFF
    outer = simd.bitcast(simd.splat(np.int32(GREY_WEIGHTS[0] | GREY_WEIGHTS[2] << 16), _TILE), np.int16)
    grey = simd.dot_pairs(simd.bitcast(red_blue, np.int16), outer) + green * GREY_WEIGHTS[1] + 128
    return red_blue, green | grey >> 8 << 16


@compiled
def _make_keys(
    rgb: HostArray, labels: HostArray, cell: int, row: int, wanted: Box, span: range, keys: HostArray
) -> None:
    """The keys of one row of cells over a `span` of x, with a rim of one pixel."""
    height, width = labels.shape
    columns = -(-width // cell)
    first, stop = max(span.start - 1, 0), min(span.stop + 1, width)
    outside = simd.splat(np.int32(_OUTSIDE), _TILE)
    for line in range(min(cell, height - row * cell) + 2):
        y, at = row * cell + line - 1, line * keys.shape[1] + 1 - span.start
        if not 0 <= y < height:
            keys[line] = _OUTSIDE
            continue
        keys[line, 0] = _OUTSIDE
        own_row = y // cell
        for x in range(first, stop, _TILE):
            offset = simd.load_within(labels, y * width + x, _TILE) - own_row * columns
            up, down = offset < 0, offset >= columns
            home_row = simd.convert(down, np.int32) - simd.convert(up, np.int32) + own_row
            home_column = simd.select(up, offset + columns, simd.select(down, offset - columns, offset))
            is_wanted = (home_row >= wanted.y0) & (home_row < wanted.y1)
            is_wanted &= (home_column >= wanted.x0) & (home_column < wanted.x1)
            record = (home_row & _OPEN_ROWS - 1) * _STRIP_CELLS + home_column - wanted.x0
            code = (home_row & 7) << 3 | home_column & 7
            level = _colors(rgb, y * width + x)[1] >> 24 - _CODE_SHIFT
            key = simd.select(is_wanted, record, _UNWANTED) << _RECORD_SHIFT | code << _CODE_SHIFT | level
            simd.store(keys, at + x, key)
        simd.store(keys, at + stop, outside)


@inlined
def _border_counter(key: Any, other: Any) -> Any:
    """The image's edge is counted under the label's own code."""
    return simd.select(other == _OUTSIDE, key, other) >> _CODE_SHIFT & _CODES - 1


@inlined
def _counter(key: Any, other: Any, otherwise: Any) -> Any:
    level, other_level = key & GREY_LEVELS - 1, other & GREY_LEVELS - 1
    low = simd.minimum(level, other_level)
    pair = (simd.maximum(level, other_level) - low) * GREY_LEVELS + low + _MATRIX
    return simd.select(_same_label(key, other), pair, otherwise)


@inlined
def _same_label(key: Any, other: Any) -> Any:
    return simd.bitcast(key ^ other, np.uint32) < GREY_LEVELS


@inlined
def _count_pairs(
    keys: HostArray, corner: int, lines: int, span: int, touched: HostArray, counters: HostArray
) -> None:
    """Each pixel counts its pairs to the right and below, and its borders on all four sides."""
    pitch, spare = keys.shape[1], simd.iota(np.int32, _TILE) + _SPARE
    count = 0
    for y in range(lines):
        at = corner + y * pitch
        key = simd.load(keys, at, _TILE)
        record = (key >> _RECORD_SHIFT) * _COUNTERS
        for step in (1, pitch):
            ahead, behind = simd.load(keys, at + step, _TILE), simd.load(keys, at - step, _TILE)
            simd.store(touched, count, record + _counter(key, ahead, _border_counter(key, ahead)))
            border = simd.select(_same_label(key, behind), spare, _border_counter(key, behind))
            simd.store(touched, count + span, record + border)
            count += 2 * span
        for step in (pitch - 1, pitch + 1):
            simd.store(touched, count, record + _counter(key, simd.load(keys, at + step, _TILE), spare))
            count += span
    for i in range(0, count, 6):
        for j in range(6):
            counters[touched[np.uint64(i + j)]] += 1


@inlined
def _add_halves(moments: HostArray, record: int, field: int, columns: Any) -> tuple[Any, Any]:
    packed = np.int64(simd.sum_lanes(columns))
    low, high = packed & 0xFFFF, packed >> 16 & 0xFFFF
    moments[record, field] += low
    moments[record, field + 1] += high
    return low, high


@inlined
def _add_moments(pixels: HostArray, lines: int, owner: int, left: int, top: int, moments: HostArray) -> None:
    """Add the pixels of one superpixel in a tile whose corner is at (left, top) for that superpixel."""
    red_blue = green_grey = squares = area_y = simd.splat(np.int32(0), _TILE)
    for y in range(lines):
        at = 4 * _TILE * y
        mine = simd.load(pixels, at, _TILE) == owner
        red_blue = simd.select(mine, red_blue + simd.load(pixels, at + _TILE, _TILE), red_blue)
        green_grey = simd.select(mine, green_grey + simd.load(pixels, at + 2 * _TILE, _TILE), green_grey)
        squares = simd.select(mine, squares + simd.load(pixels, at + 3 * _TILE, _TILE), squares)
        area_y = simd.select(mine, area_y + (1 | y << 16), area_y)
    x = simd.iota(np.int32, _TILE)
    _add_halves(moments, owner, RED, red_blue)
    _add_halves(moments, owner, GREEN, green_grey)
    area, sum_y = _add_halves(moments, owner, AREA, area_y)
    sum_x, _ = _add_halves(moments, owner, X, area_y * x)
    _add_halves(moments, owner, XX, (area_y & 0xFFFF) * (x * x) | squares >> 20 << 16)
    moments[owner, GREY_SQUARED] += simd.sum_lanes(squares & (1 << 20) - 1)
    moments[owner, X] += area * left
    moments[owner, Y] += area * top
    moments[owner, XX] += (2 * sum_x + area * left) * left
    moments[owner, YY] += (2 * sum_y + area * top) * top
    moments[owner, XY] += (sum_x + area * left) * top + sum_y * left


@compiled
def _count_row(
    rgb: HostArray, cell: int, row: int, wanted: Box, left: int, right: int, keys: HostArray, scratch: Any
) -> None:
    counters, moments, touched, pixels = scratch
    height, width, _ = rgb.shape
    cell_height = min(cell, height - row * cell)
    for top in range(0, cell_height, _TILE):
        lines = min(_TILE, cell_height - top)
        for cell_left in range(left, right, cell):
            cell_right = min(cell_left + cell, width)
            for x in range(cell_left, cell_right, _TILE):
                corner, span = (top + 1) * keys.shape[1] + x - left + 1, min(_TILE, cell_right - x)
                _count_pairs(keys, corner, lines, span, touched, counters)

                inside, present = simd.iota(np.int32, _TILE) < span, simd.splat(np.int32(0), _TILE)
                for y in range(lines):
                    key = simd.load(keys, corner + y * keys.shape[1], _TILE)
                    red_blue, green_grey = _colors(rgb, (row * cell + top + y) * width + x)
                    grey = simd.bitcast(green_grey >> 16, np.int16)
                    simd.store(pixels, 4 * _TILE * y, simd.select(inside, key >> _RECORD_SHIFT, _UNWANTED))
                    simd.store(pixels, (4 * y + 1) * _TILE, red_blue)
                    simd.store(pixels, (4 * y + 2) * _TILE, green_grey)
                    simd.store(pixels, (4 * y + 3) * _TILE, simd.dot_pairs(grey, grey) | y * y << 20)
                    present |= 1 << (key >> _CODE_SHIFT + 1 & 12 | key >> _CODE_SHIFT & 3)
                column = cell_left // cell
                for home_row in range(max(row - 1, wanted.y0), min(row + 2, wanted.y1)):
                    for home_column in range(max(column - 1, wanted.x0), min(column + 2, wanted.x1)):
                        if simd.to_bits(present & 1 << (4 * (home_row & 3) + (home_column & 3)) != 0):
                            owner = home_row % _OPEN_ROWS * _STRIP_CELLS + home_column - wanted.x0
                            tile_left = x - (home_column - 1) * cell
                            tile_top = top + (row + 1 - home_row) * cell
                            _add_moments(pixels, lines, owner, tile_left, tile_top, moments)


@inlined
def _take_logs(counts: HostArray, first: int, logs: HostArray) -> int:
    """The sum of count × log(count) over 64 counts, which are cleared."""
    used, result = simd.to_bits(simd.load(counts, first, 64) != 0), 0
    while used:
        count = counts[np.uint64(first + simd.lowest_bit(used))]
        result += count * logs[np.uint32(count)]
        used &= used - 1
    simd.store(counts, first, simd.splat(np.int32(0), 64))
    return result


@compiled
def _sum_counters(
    counters: HostArray, record: int, code: int, logs: HostArray, marginals: HostArray, totals: HostArray
) -> None:
    """Fill the totals that come from a record's counters, and clear those."""
    at, zeros = record * _COUNTERS, simd.splat(np.int32(0), GREY_LEVELS)
    borders = simd.load(counters, at, _CODES)
    totals[STRAIGHT_CUTS] = straight_cuts = simd.sum_lanes(borders)
    borders = simd.select(simd.iota(np.int32, _CODES) == code, 0, borders)
    totals[NEIGHBORS] = simd.count_ones(simd.to_bits(borders != 0))
    totals[BORDER] = simd.sum_lanes(borders)
    totals[BORDER_SQUARED] = simd.sum_lanes(borders * borders)
    # Each of the six increments of a pixel is a cut, a spare or a pair.
    spare = simd.sum_lanes(simd.load(counters, at + _SPARE, _TILE))
    totals[PAIRS] = left = 6 * totals[AREA] - straight_cuts - spare
    simd.store(counters, at, simd.splat(np.int32(0), _CODES))
    simd.store(counters, at + _SPARE, simd.splat(np.int32(0), _TILE))

    sums = sums_squared = differences = differences_squared = closeness = energy = joint = by_difference = 0
    for difference in range(GREY_LEVELS):
        if left == 0:
            break
        line = at + _MATRIX + difference * GREY_LEVELS
        used, pairs = simd.to_bits(simd.load(counters, line, GREY_LEVELS) != 0), 0
        while used:
            low = simd.lowest_bit(used)
            used &= used - 1
            count, level_sum = counters[np.uint64(line + low)], 2 * low + difference
            # In the symmetric matrix a pair stands in two entries, or twice in one on the diagonal.
            entry = count if difference else 2 * count
            energy += 2 * count * entry
            joint += 2 * count * logs[np.uint64(entry)]
            pairs += count
            sums += count * level_sum
            sums_squared += count * level_sum * level_sum
            marginals[np.uint64(low)] += count
            marginals[np.uint64(low + difference)] += count
            marginals[np.uint64(64 + level_sum)] += count
        simd.store(counters, line, zeros)
        left -= pairs
        differences += pairs * difference
        differences_squared += pairs * difference * difference
        closeness += pairs * _CLOSENESS[difference]
        by_difference += pairs * logs[pairs]
    totals[SUM], totals[SUM_SQUARED] = sums, sums_squared
    totals[DIFFERENCE], totals[DIFFERENCE_SQUARED] = differences, differences_squared
    totals[CLOSENESS], totals[ENERGY] = closeness, energy
    totals[JOINT_LOGS], totals[DIFFERENCE_LOGS] = joint, by_difference
    totals[LEVEL_LOGS] = _take_logs(marginals, 0, logs)
    totals[SUM_LOGS] = _take_logs(marginals, 64, logs)


@compiled
def _describe(
    start: int, stop: int, rgb: HostArray, labels: HostArray, cell: int, cells: Box, logs: HostArray, out: Any
) -> None:
    descriptor, centers, areas = out
    height, width = labels.shape
    counters = np.zeros((_UNWANTED + 1) * _COUNTERS, np.int32)
    moments = np.zeros((_UNWANTED, TOTALS), np.int64)
    touched, pixels = np.empty((6 * _TILE + 1) * _TILE, np.uint32), np.empty(4 * _TILE * _TILE, np.int32)
    keys = np.zeros((cell + 2, (_STRIP_CELLS + 2) * cell + 3 * _TILE), np.int32)
    marginals = np.zeros(128, np.int32)
    for x0 in range(cells.x0, cells.x1, _STRIP_CELLS):
        wanted = Box(x0, cells.y0 + start, min(x0 + _STRIP_CELLS, cells.x1), cells.y0 + stop)
        left, right = max(x0 - 1, 0) * cell, min((wanted.x1 + 1) * cell, width)
        for row in range(max(wanted.y0 - 1, 0), wanted.y1 + 1):
            if row * cell < height:
                _make_keys(rgb, labels, cell, row, wanted, range(left, right), keys)
                _count_row(rgb, cell, row, wanted, left, right, keys, (counters, moments, touched, pixels))
            if row <= wanted.y0:
                continue
            for column in range(x0, wanted.x1):
                record = (row - 1) % _OPEN_ROWS * _STRIP_CELLS + column - x0
                slot = (row - 1 - cells.y0) * (cells.x1 - cells.x0) + column - cells.x0
                totals = moments[record]
                areas[slot] = area = totals[AREA]
                if area == 0:
                    descriptor[slot] = 0
                    centers[slot] = 0
                    continue
                _sum_counters(counters, record, (row - 1 & 7) << 3 | column & 7, logs, marginals, totals)
                _write_descriptor(totals, logs, descriptor, slot)
                centers[slot, 0] = (16 * totals[X] + area // 2) // area - 16 * cell
                centers[slot, 1] = (16 * totals[Y] + area // 2) // area - 16 * cell
                totals[:] = 0


def describe(rgb: HostArray, labels: HostArray, cell_px: int, cells: Box, result: Superpixels) -> None:
    rgb = rgb.view()
    rgb.flags.writeable = False  # One signature to compile, whatever the caller's array allows.
    slots = tuple(array.reshape(-1, *array.shape[2:]) for array in result)
    in_bands(_describe, cells.height, rgb, labels, cell_px, Box(*map(int, cells)), log_table(cell_px), slots)
