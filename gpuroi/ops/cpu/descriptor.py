"""The twin of kernels/descriptor.cu.

Cells are visited row by row, in strips narrow enough for the open superpixels' counters to stay in cache.
Vector code works out which counters each pixel touches, and a loop without branches increments them.
"""

from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import descriptor_formulas as total
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import dot_pairs
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.descriptor import GREY_LEVELS, GREY_WEIGHTS, Superpixels, log_table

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

_CLOSENESS = total.CLOSENESS_ONE // (1 + np.arange(GREY_LEVELS) ** 2)
_spread_pixels = simd.shuffle([3 * (lane // 4) + min(lane % 4, 2) for lane in range(_TILE_BYTES)])


@inlined
def _colors(rgb: HostArray, pixel: int) -> Any:
    """(red, blue) and (green, grey) of 16 pixels, as the 16-bit halves of each lane."""
    loaded = simd.load_within(rgb, 3 * pixel, _TILE_BYTES)
    pixels = simd.bitcast(_spread_pixels(loaded, loaded), np.int32)
    red_blue, green = pixels & 0x00FF00FF, pixels >> 8 & 0xFF
    outer = simd.bitcast(simd.splat(np.int32(GREY_WEIGHTS[0] | GREY_WEIGHTS[2] << 16), _TILE), np.int16)
    grey = dot_pairs(simd.bitcast(red_blue, np.int16), outer) + green * GREY_WEIGHTS[1] + 128
    return red_blue, green | grey >> 8 << 16


@compiled
def _make_keys(
    rgb: HostArray,
    labels: HostArray,
    cell: int,
    row: int,
    wanted: Box,
    left: int,
    right: int,
    keys: HostArray,
) -> None:
    """The keys of one row of cells from `left` to `right`, with a rim of one pixel."""
    height, width = labels.shape
    columns = -(-width // cell)
    first, stop = max(left - 1, 0), min(right + 1, width)
    outside = simd.splat(np.int32(_OUTSIDE), _TILE)
    for line in range(min(cell, height - row * cell) + 2):
        y, at = row * cell + line - 1, line * keys.shape[1] + 1 - left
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
            simd.store(
                touched,
                count + span,
                record + simd.select(_same_label(key, behind), spare, _border_counter(key, behind)),
            )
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
    _add_halves(moments, owner, total.RED, red_blue)
    _add_halves(moments, owner, total.GREEN, green_grey)
    area, sum_y = _add_halves(moments, owner, total.AREA, area_y)
    sum_x, _ = _add_halves(moments, owner, total.X, area_y * x)
    _add_halves(moments, owner, total.XX, (area_y & 0xFFFF) * (x * x) | squares >> 20 << 16)
    moments[owner, total.GREY_SQUARED] += simd.sum_lanes(squares & (1 << 20) - 1)
    moments[owner, total.X] += area * left
    moments[owner, total.Y] += area * top
    moments[owner, total.XX] += (2 * sum_x + area * left) * left
    moments[owner, total.YY] += (2 * sum_y + area * top) * top
    moments[owner, total.XY] += (sum_x + area * left) * top + sum_y * left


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
                    simd.store(pixels, (4 * y + 3) * _TILE, dot_pairs(grey, grey) | y * y << 20)
                    present |= 1 << (key >> _CODE_SHIFT + 1 & 12 | key >> _CODE_SHIFT & 3)
                column = cell_left // cell
                for home_row in range(max(row - 1, wanted.y0), min(row + 2, wanted.y1)):
                    for home_column in range(max(column - 1, wanted.x0), min(column + 2, wanted.x1)):
                        if simd.to_bits(present & 1 << (4 * (home_row & 3) + (home_column & 3)) != 0):
                            owner = home_row % _OPEN_ROWS * _STRIP_CELLS + home_column - wanted.x0
                            tile_left, tile_top = (
                                x - (home_column - 1) * cell,
                                top + (row + 1 - home_row) * cell,
                            )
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
    totals[total.STRAIGHT_CUTS] = straight_cuts = simd.sum_lanes(borders)
    borders = simd.select(simd.iota(np.int32, _CODES) == code, 0, borders)
    totals[total.NEIGHBORS] = simd.count_ones(simd.to_bits(borders != 0))
    totals[total.BORDER] = simd.sum_lanes(borders)
    totals[total.BORDER_SQUARED] = simd.sum_lanes(borders * borders)
    # Each of the six increments of a pixel is a cut, a spare or a pair.
    spare = simd.sum_lanes(simd.load(counters, at + _SPARE, _TILE))
    totals[total.PAIRS] = left = 6 * totals[total.AREA] - straight_cuts - spare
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
    totals[total.SUM], totals[total.SUM_SQUARED] = sums, sums_squared
    totals[total.DIFFERENCE], totals[total.DIFFERENCE_SQUARED] = differences, differences_squared
    totals[total.CLOSENESS], totals[total.ENERGY] = closeness, energy
    totals[total.JOINT_LOGS], totals[total.DIFFERENCE_LOGS] = joint, by_difference
    totals[total.LEVEL_LOGS] = _take_logs(marginals, 0, logs)
    totals[total.SUM_LOGS] = _take_logs(marginals, 64, logs)


@compiled
def _describe(
    start: int,
    stop: int,
    rgb: HostArray,
    labels: HostArray,
    cell: int,
    cells: Box,
    logs: HostArray,
    descriptor: HostArray,
    centers: HostArray,
    areas: HostArray,
) -> None:
    height, width = labels.shape
    counters = np.zeros((_UNWANTED + 1) * _COUNTERS, np.int32)
    moments = np.zeros((_UNWANTED, total.TOTALS), np.int64)
    touched, pixels = np.empty((6 * _TILE + 1) * _TILE, np.uint32), np.empty(4 * _TILE * _TILE, np.int32)
    keys = np.zeros((cell + 2, (_STRIP_CELLS + 2) * cell + 3 * _TILE), np.int32)
    marginals = np.zeros(128, np.int32)
    for x0 in range(cells.x0, cells.x1, _STRIP_CELLS):
        wanted = Box(x0, cells.y0 + start, min(x0 + _STRIP_CELLS, cells.x1), cells.y0 + stop)
        left, right = max(x0 - 1, 0) * cell, min((wanted.x1 + 1) * cell, width)
        for row in range(max(wanted.y0 - 1, 0), wanted.y1 + 1):
            if row * cell < height:
                _make_keys(rgb, labels, cell, row, wanted, left, right, keys)
                _count_row(rgb, cell, row, wanted, left, right, keys, (counters, moments, touched, pixels))
            if row <= wanted.y0:
                continue
            for column in range(x0, wanted.x1):
                record = (row - 1) % _OPEN_ROWS * _STRIP_CELLS + column - x0
                slot = (row - 1 - cells.y0) * (cells.x1 - cells.x0) + column - cells.x0
                totals = moments[record]
                areas[slot] = area = totals[total.AREA]
                if area == 0:
                    descriptor[slot] = 0
                    centers[slot] = 0
                    continue
                _sum_counters(counters, record, (row - 1 & 7) << 3 | column & 7, logs, marginals, totals)
                total.write_descriptor(totals, logs, descriptor, slot)
                centers[slot, 0] = (16 * totals[total.X] + area // 2) // area - 16 * cell
                centers[slot, 1] = (16 * totals[total.Y] + area // 2) // area - 16 * cell
                totals[:] = 0


def describe(rgb: HostArray, labels: HostArray, cell_px: int, cells: Box, result: Superpixels) -> None:
    rgb = rgb.view()
    rgb.flags.writeable = False  # One signature to compile, whatever the caller's array allows.
    slots = (array.reshape(-1, *array.shape[2:]) for array in result)
    in_bands(_describe, cells.height, rgb, labels, cell_px, Box(*map(int, cells)), log_table(cell_px), *slots)
