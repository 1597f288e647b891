"""Resampling on the CPU: rows are mixed first, with whole vectors, and then the columns of that one row."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands
from gpuroi.ops.resample import WEIGHT_BITS, Taps

_SHIFT = 2 * WEIGHT_BITS
_HALF = 1 << _SHIFT - 1
_LANES = 64
_two, _four = simd.shuffle(range(8)), simd.shuffle(range(16))
_for_each_color = simd.shuffle([lane // 4 for lane in range(16)])
_packed = simd.shuffle([min(lane + lane // 3, 15) for lane in range(16)])


@compiled
def _resample_rows(
    start: int, stop: int, source: HostArray, rows: Taps, columns: Taps, result: HostArray
) -> None:
    (first_row, row_weights), (first_column, column_weights) = rows, columns
    (_, across, height, length), width = source.shape, result.shape[1]
    mixed = np.zeros(across * length + _LANES, np.uint32)
    lines, weights = np.empty(row_weights.shape[1], np.int64), np.empty(row_weights.shape[1], np.int32)
    for y in range(start, stop):
        taps = 0
        for tap in range(len(lines)):
            row = first_row[y] + tap
            lines[taps] = (row // height * across * height + row % height) * length
            weights[taps] = row_weights[y, tap]
            taps += weights[taps] > 0
        # What runs past the end of one tile's line is overwritten by the next tile's.
        for tile in range(across):
            for at in range(0, length, _LANES):
                down = simd.splat(np.int32(0), _LANES)
                for tap in range(taps):
                    values = simd.load_within(source, lines[tap] + tile * height * length + at, _LANES)
                    pairs = simd.bitcast(simd.convert(values, np.int32), np.int16)
                    down = simd.dot_words(down, weights[tap], pairs)
                simd.store(mixed, tile * length + at, down)
        # A pixel takes four lanes, of which the last is dropped.
        line = result[y]
        for x in range(0, width, 4):
            a, b = 3 * first_column[x], 3 * first_column[x + 1]
            c, d = 3 * first_column[x + 2], 3 * first_column[x + 3]
            pixels = simd.splat(np.uint32(_HALF), 16)
            for tap in range(column_weights.shape[1]):
                at = 3 * tap
                left = _two(simd.load(mixed, a + at, 4), simd.load(mixed, b + at, 4))
                right = _two(simd.load(mixed, c + at, 4), simd.load(mixed, d + at, 4))
                shares = simd.load(column_weights, (x // 4 * column_weights.shape[1] + tap) * 4, 4)
                pixels += _four(left, right) * _for_each_color(shares, shares)
            colors = simd.convert(pixels >> _SHIFT, np.uint8)
            simd.store_first(line, 3 * x, _packed(colors, colors), 3 * (width - x))


def resample(tiles: HostArray, rows: Taps, columns: Taps, result: HostArray) -> None:
    source = tiles.reshape(*tiles.shape[:3], -1)
    source.flags.writeable = False  # one compiled signature for both kinds of array
    fours = np.arange(len(columns.first) + 3 & -4).reshape(-1, 4).clip(max=len(columns.first) - 1)
    weights = columns.weights[fours].swapaxes(1, 2).astype(np.uint32, order="C")
    in_bands(_resample_rows, len(result), source, rows, Taps(columns.first[fours.ravel()], weights), result)
