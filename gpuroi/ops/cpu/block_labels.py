"""The Numba twin of kernels/block_labels.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded, compiled


@banded
def take_labels(
    start: int, stop: int, labels: HostArray, rows: HostArray, columns: HostArray, taken: HostArray
) -> None:
    for y in range(start, stop):
        source, line = labels[rows[y]], taken[y]
        if y > start and rows[y] == rows[y - 1]:
            above = taken[y - 1]
            for x in range(len(columns)):
                line[x] = above[x]
        else:
            for x in range(len(columns)):
                line[x] = source[np.uint32(columns[x])]


@compiled
def with_neighbors(labels: HostArray, chosen: HostArray, reached: HostArray) -> None:
    rows, columns = labels.shape
    for row in range(rows):
        line, next_line = labels[row], labels[min(row + 1, rows - 1)]
        for column in range(columns):
            own, right, below = line[column], line[min(column + 1, columns - 1)], next_line[column]
            if (own != right) | (own != below):
                reached[own] |= chosen[right] | chosen[below]
                reached[right] |= chosen[own]
                reached[below] |= chosen[own]
