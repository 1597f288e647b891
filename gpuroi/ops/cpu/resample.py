"""Resampling on the CPU: rows are mixed first, with whole vectors, and then the columns of that one row."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, in_bands
from gpuroi.ops.resample import WEIGHT_BITS, Taps

_SHIFT = 2 * WEIGHT_BITS
_HALF = 1 << _SHIFT - 1


@compiled
def _resample_rows(
    start: int,
    stop: int,
    source: HostArray,
    first_row: HostArray,
    row_weights: HostArray,
    first_column: HostArray,
    column_weights: HostArray,
    result: HostArray,
) -> None:
    mixed = np.empty(source.shape[1], np.uint32)
    for y in range(start, stop):
        for i in range(mixed.size):
            mixed[i] = 0
        for tap in range(row_weights.shape[1]):
            weight = row_weights[y, tap]
            if weight:
                line = source[first_row[y] + tap]
                for i in range(mixed.size):
                    mixed[i] += np.uint32(weight) * np.uint32(line[i])
        for x in range(first_column.size):
            red = green = blue = np.uint64(_HALF)
            at = np.uint64(3 * first_column[x])  # unsigned, so that no index is checked for wrapping
            for tap in range(column_weights.shape[1]):
                share = np.uint64(column_weights[x, tap])
                red += share * mixed[at]
                green += share * mixed[at + np.uint64(1)]
                blue += share * mixed[at + np.uint64(2)]
                at += np.uint64(3)
            result[y, x, 0] = red >> np.uint64(_SHIFT)
            result[y, x, 1] = green >> np.uint64(_SHIFT)
            result[y, x, 2] = blue >> np.uint64(_SHIFT)


def resample(rgb: HostArray, rows: Taps, columns: Taps) -> HostArray:
    source = np.ascontiguousarray(rgb).reshape(rgb.shape[0], -1)
    source.flags.writeable = False  # one compiled signature for both kinds of array
    result = np.empty((rows.first.size, columns.first.size, 3), np.uint8)
    in_bands(_resample_rows, rows.first.size, source, *rows, *columns, result)
    return result


def gather(plane: HostArray, rows: HostArray, columns: HostArray) -> HostArray:
    if rows.size > plane.shape[0]:
        return plane.take(columns, axis=1).take(rows, axis=0)
    return plane.take(rows, axis=0).take(columns, axis=1)
