"""The twin of kernels/block_labels.cu and kernels/block_statistics.cu."""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.blocks import AREA, BLUE, GREEN, RED, TWICE_X, TWICE_Y
from gpuroi.ops.cpu.threads import banded, borrowing, compiled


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


@borrowing
def add_block(totals: HostArray, label: int, sign: int, blocks: Any, row: int, column: int) -> None:
    colors, y_edges, x_edges = blocks
    top, bottom, left, right = y_edges[row], y_edges[row + 1], x_edges[column], x_edges[column + 1]
    area = sign * (bottom - top) * (right - left)
    totals[label, AREA] += area
    totals[label, RED] += sign * colors[row, column, 0]
    totals[label, GREEN] += sign * colors[row, column, 1]
    totals[label, BLUE] += sign * colors[row, column, 2]
    totals[label, TWICE_X] += area * (left + right)
    totals[label, TWICE_Y] += area * (top + bottom)


@compiled
def add_blocks(blocks: Any, labels: HostArray, totals: HostArray) -> None:
    for row in range(labels.shape[0]):
        for column in range(labels.shape[1]):
            add_block(totals, labels[row, column], 1, blocks, row, column)
