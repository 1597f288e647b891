from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.filter_groups import FILTERS, PIXELS, add_pairs, grouped
from gpuroi.ops.cpu.threads import banded, compiled, in_bands
from gpuroi.ops.dense import LOGIT_SHIFT, PRODUCT_SHIFT


@compiled
def _dense(start: int, stop: int, values: HostArray, weights: HostArray, units: HostArray) -> None:
    """Several rows at a time share each load of the weights."""
    block, count = np.zeros((PIXELS, values.shape[1]), np.int16), units.shape[1]
    words, pairs, zero = block.view(np.int32), weights.shape[2], simd.splat(np.int32(0), FILTERS)
    for first in range(start * PIXELS, stop * PIXELS, PIXELS):
        rows = min(PIXELS, len(values) - first)
        for row in range(rows):
            source, target = values[first + row], block[row]
            for index in range(len(target)):
                target[index] = source[index]
        for group in range(len(weights)):
            sums = zero, zero, zero, zero, zero, zero
            sums = add_pairs(sums, words, 0, pairs, weights, (group * pairs, pairs), 0)
            for row in range(rows):
                at = (first + row) * count + group * FILTERS
                simd.store_first(units, at, sums[row] >> PRODUCT_SHIFT, count - group * FILTERS)


@banded
def readout(
    start: int, stop: int, units: HostArray, layer: Any, table: HostArray, probability: HostArray
) -> None:
    biases, weights, offset = layer
    for row in range(start, stop):
        logit = offset
        for unit in range(len(biases)):
            logit += max(np.int64(units[row, unit]) + biases[unit], 0) * weights[unit]
        probability[row] = table[min(max((logit >> LOGIT_SHIFT) + len(table) // 2, 0), len(table) - 1)]


def dense(values: HostArray, weights: HostArray, units: HostArray) -> None:
    padded = np.pad(weights, ((0, -len(weights) % FILTERS), (0, 0)))
    in_pairs = grouped(padded.reshape(1, len(padded), -1, 2).swapaxes(1, 2))
    in_bands(_dense, -(-len(values) // PIXELS), values, in_pairs, units)
