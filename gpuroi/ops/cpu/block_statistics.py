"""The Numba twin of kernels/block_statistics.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.block_statistics import AREA, BLUE, GREEN, RED, TWICE_X, TWICE_Y
from gpuroi.ops.cpu.threads import banded, compiled, inlined


@banded
def block_colors(
    start: int, stop: int, rgb_rows: HostArray, y_edges: HostArray, x_edges: HostArray, colors: HostArray
) -> None:
    down = np.empty(rgb_rows.shape[1], np.int32)
    for row in range(start, stop):
        down[:] = 0
        for y in range(y_edges[row], y_edges[row + 1]):
            line = rgb_rows[y]
            for at in range(len(down)):
                down[at] += line[at]
        for column in range(colors.shape[1]):
            red = green = blue = 0
            for x in range(x_edges[column], x_edges[column + 1]):
                red += down[np.uint64(3 * x)]
                green += down[np.uint64(3 * x + 1)]
                blue += down[np.uint64(3 * x + 2)]
            colors[row, column, 0], colors[row, column, 1], colors[row, column, 2] = red, green, blue


@inlined
def add_block(
    totals: HostArray,
    label: int,
    sign: int,
    colors: HostArray,
    y_edges: HostArray,
    x_edges: HostArray,
    row: int,
    column: int,
) -> None:
    top, bottom, left, right = y_edges[row], y_edges[row + 1], x_edges[column], x_edges[column + 1]
    area = sign * (bottom - top) * (right - left)
    totals[label, AREA] += area
    totals[label, RED] += sign * colors[row, column, 0]
    totals[label, GREEN] += sign * colors[row, column, 1]
    totals[label, BLUE] += sign * colors[row, column, 2]
    totals[label, TWICE_X] += area * (left + right)
    totals[label, TWICE_Y] += area * (top + bottom)


@compiled
def add_blocks(
    colors: HostArray, y_edges: HostArray, x_edges: HostArray, labels: HostArray, totals: HostArray
) -> None:
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            add_block(totals, labels[row, column], 1, colors, y_edges, x_edges, row, column)
