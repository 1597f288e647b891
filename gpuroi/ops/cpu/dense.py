from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import dot_pairs
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.dense import LOGIT_SHIFT, PRODUCT_SHIFT

_ROWS = 8


def paired(matrix: HostArray) -> HostArray:
    """A (D, N) matrix as int16 (N / 16, D / 2, 16, 2), the order in which `dot_pairs` takes it."""
    groups = matrix.reshape(len(matrix) // 2, 2, -1, 16).transpose(2, 0, 3, 1)
    return np.ascontiguousarray(groups, np.int16)


@inlined
def splat_pair(pair: Any) -> Any:
    """Two int16, held in one int32, 16 times over."""
    return simd.bitcast(simd.splat(pair, 16), np.int16)


@compiled
def _dense(start: int, stop: int, values: HostArray, weights: HostArray, units: HostArray) -> None:
    """Eight rows at a time share each load of the weights."""
    block = np.zeros((_ROWS, values.shape[1]), np.int16)
    pairs = block.view(np.int32)
    for first in range(start * _ROWS, stop * _ROWS, _ROWS):
        rows = min(_ROWS, len(values) - first)
        for row in range(rows):
            source, target = values[first + row], block[row]
            for index in range(len(target)):
                target[index] = source[index]
        for group in range(len(weights)):
            a = b = c = d = e = f = g = h = simd.splat(np.int32(0), 16)
            for pair in range(pairs.shape[1]):
                column = simd.load(weights, (group * pairs.shape[1] + pair) * 32, 32)
                a = a + dot_pairs(column, splat_pair(pairs[0, pair]))
                b = b + dot_pairs(column, splat_pair(pairs[1, pair]))
                c = c + dot_pairs(column, splat_pair(pairs[2, pair]))
                d = d + dot_pairs(column, splat_pair(pairs[3, pair]))
                e = e + dot_pairs(column, splat_pair(pairs[4, pair]))
                f = f + dot_pairs(column, splat_pair(pairs[5, pair]))
                g = g + dot_pairs(column, splat_pair(pairs[6, pair]))
                h = h + dot_pairs(column, splat_pair(pairs[7, pair]))
            sums = (a, b, c, d, e, f, g, h)
            for row in range(rows):
                simd.store(units, (first + row) * units.shape[1] + 16 * group, sums[row] >> PRODUCT_SHIFT)


@compiled
def _readout(
    start: int,
    stop: int,
    units: HostArray,
    biases: HostArray,
    weights: HostArray,
    offset: int,
    table: HostArray,
    probability: HostArray,
) -> None:
    for row in range(start, stop):
        logit = offset
        for unit in range(len(biases)):
            logit += max(np.int64(units[row, unit]) + biases[unit], 0) * weights[unit]
        probability[row] = table[min(max((logit >> LOGIT_SHIFT) + len(table) // 2, 0), len(table) - 1)]


def dense(values: HostArray, weights: HostArray, units: HostArray) -> None:
    in_bands(_dense, -(-len(values) // _ROWS), values, paired(weights.T), units)


def readout(
    units: HostArray,
    biases: HostArray,
    weights: HostArray,
    offset: int,
    table: HostArray,
    probability: HostArray,
) -> None:
    in_bands(_readout, len(units), units, biases, weights, offset, table, probability)
