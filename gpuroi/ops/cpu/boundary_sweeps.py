"""The Numba twin of kernels/boundary_sweeps.cu."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.blocks import AREA, BLUE, FLOOR, GREEN, RED, TWICE_X, TWICE_Y
from gpuroi.ops.boundary_sweeps import (
    COLOR_WEIGHT,
    MAY_LEAVE,
    MEAN_STEPS,
    PENDING,
    VISITED,
    BlockLevel,
    Energy,
)
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.blocks import add_block
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined

_EVERY_OTHER_BIT = 0x5555555555555555
_MOVABLE = 5
"""Where a superpixel's row of `means`, after color and position, keeps whether it is movable."""


@inlined
def _at(array: HostArray, index: int) -> int:
    """`array[index]` without Numba's test for a negative index."""
    return array[np.uint64(index)]  # type: ignore[no-any-return]


@compiled
def _mark_boundaries(start: int, stop: int, labels: HostArray, state: HostArray) -> None:
    rows, columns = labels.shape
    for row in range(start, stop):
        above, line, below = labels[max(row - 1, 0)], labels[row], labels[min(row + 1, rows - 1)]
        marks = state[row + 1, 1:]
        for column in range(columns):
            marks[column] = (line[column] != above[column]) | (line[column] != below[column])
        for column in range(columns - 1):
            marks[column] |= line[column] != line[column + 1]
        for column in range(columns - 1):
            marks[column + 1] |= line[column] != line[column + 1]


@inlined
def _on_axes(red: int, green: int, blue: int, opponent: bool) -> tuple[int, int, int]:
    if opponent:
        return 4 * (red + 2 * green + blue), 40 * (red - green), 20 * (red + green - 2 * blue)
    return MEAN_STEPS * red, MEAN_STEPS * green, MEAN_STEPS * blue


@compiled
def _update_means(totals: HostArray, opponent: bool, stale: HostArray, means: HostArray) -> None:
    for label in range(len(totals)):
        if stale[label]:
            stale[label] = False
            total = totals[label]
            first, second, third = _on_axes(total[RED], total[GREEN], total[BLUE], opponent)
            sums = first, second, third, MEAN_STEPS // 2 * total[TWICE_X], MEAN_STEPS // 2 * total[TWICE_Y]
            # Exact: the quotient of two integers below 2**53 never rounds to a whole number.
            for index in range(5):
                means[label, index] = np.floor((sums[index] + total[AREA] // 2) / total[AREA])


@inlined
def _cost(means: HostArray, label: int, block: tuple[int, ...], position_weight: int) -> int:
    """The block's energy about the means of `label`, less a part that is the same for every label."""
    area, first, second, third, x, y = block
    at = 8 * label
    a, b, c = _at(means, at), _at(means, at + 1), _at(means, at + 2)
    dx, dy = _at(means, at + 3) - x, _at(means, at + 4) - y
    color = area * (a * a + b * b + c * c) - 2 * (a * first + b * second + c * third)
    return COLOR_WEIGHT * color + position_weight * area * (dx * dx + dy * dy)


@inlined
def _shared(label: int, sides: tuple[int, ...], width: int, height: int) -> int:
    north, east, south, west = sides
    return width * ((north == label) + (south == label)) + height * ((east == label) + (west == label))


@compiled
def _propose(
    start: int, stop: int, phase: int, flat: Any, energy: Energy, moves: HostArray, move_counts: HostArray
) -> None:
    """List the (column, new label) of every block that would move, for each row of the phase."""
    y_edges, x_edges, colors, labels, state, means = flat
    position_weight, boundary_weight, opponent = energy
    rows, columns = len(y_edges) - 1, len(x_edges) - 1
    for phase_row in range(start, stop):
        row = 2 * phase_row + phase // 2
        count = 0
        top, bottom = y_edges[row], y_edges[row + 1]
        up, down = -columns * (row > 0), columns * (row < rows - 1)
        marks = state[row + 1]
        for first in range(phase % 2, columns, 64):
            pending = simd.to_bits((simd.load(marks, first + 1, 64) & PENDING) != 0) & _EVERY_OTHER_BIT
            while pending:
                column = first + simd.lowest_bit(pending)
                pending &= pending - 1
                if column >= columns:
                    break
                at = row * columns + column
                own = _at(labels, at)
                marks[np.uint64(column + 1)] &= VISITED
                back, on = -1 * (column > 0), 1 * (column < columns - 1)
                north, east = _at(labels, at + up), _at(labels, at + on)
                south, west = _at(labels, at + down), _at(labels, at + back)
                untried = (north != own) | (east != own) << 1 | (south != own) << 2 | (west != own) << 3
                if not untried or not _at(means, 8 * own + _MOVABLE):
                    continue
                marks[np.uint64(column + 1)] = VISITED
                if not (up and down and back and on):
                    north, east = north if up else -1, east if on else -1
                    south, west = south if down else -1, west if back else -1
                # Beyond the image a corner repeats a side, and counts only where both of its sides do.
                ring = (north == own) | (east == own) << 2 | (south == own) << 4 | (west == own) << 6
                ring |= (_at(labels, at + up + on) == own) << 1 | (_at(labels, at + down + on) == own) << 3
                ring |= (_at(labels, at + down + back) == own) << 5
                ring |= (_at(labels, at + up + back) == own) << 7
                if not _at(MAY_LEAVE, ring):
                    continue

                left, right = _at(x_edges, column), _at(x_edges, column + 1)
                width, height = right - left, bottom - top
                red, green, blue = _at(colors, 3 * at), _at(colors, 3 * at + 1), _at(colors, 3 * at + 2)
                color = _on_axes(np.int64(red), np.int64(green), np.int64(blue), opponent)  # type: ignore[arg-type]
                x, y = MEAN_STEPS // 2 * (left + right), MEAN_STEPS // 2 * (top + bottom)
                block = width * height, color[0], color[1], color[2], x, y
                sides = north, east, south, west
                lowest = _cost(means, own, block, position_weight)
                lowest -= boundary_weight * _shared(own, sides, width, height)
                best = -1
                while untried:
                    other = south if untried & 4 else west
                    other = east if untried & 2 else other
                    other = north if untried & 1 else other
                    tried = (north == other) | (east == other) << 1 | (south == other) << 2
                    untried &= ~(tried | (west == other) << 3)
                    cost = _cost(means, other, block, position_weight)
                    cost -= boundary_weight * _shared(other, sides, width, height)
                    better = (cost < lowest) | ((cost == lowest) & (other < best))
                    better &= _at(means, 8 * other + _MOVABLE) != 0
                    lowest, best = cost if better else lowest, other if better else best
                moves[phase_row, np.uint64(count), 0], moves[phase_row, np.uint64(count), 1] = column, best
                count += best >= 0
        move_counts[phase_row] = count


@compiled
def _apply(phase: int, level: Any, moves: HostArray, move_counts: HostArray, stale: HostArray) -> int:
    """Make the moves that the size floor allows, and count them."""
    y_edges, x_edges, colors, labels, totals, state = level
    slack = np.empty(len(totals), np.int64)
    for label in range(len(totals)):
        slack[label] = totals[label, AREA] - totals[label, FLOOR]
    for phase_row in range(len(move_counts)):
        row = 2 * phase_row + phase // 2
        for move in range(move_counts[phase_row]):
            column = moves[phase_row, move, 0]
            area = (y_edges[row + 1] - y_edges[row]) * (x_edges[column + 1] - x_edges[column])
            slack[labels[row, column]] -= area
    moved = 0
    for phase_row in range(len(move_counts)):
        row = 2 * phase_row + phase // 2
        for move in range(move_counts[phase_row]):
            column, new = moves[phase_row, move, 0], moves[phase_row, move, 1]
            old = labels[row, column]
            if slack[old] < 0:
                continue
            labels[row, column] = new
            add_block(totals, old, -1, (colors, y_edges, x_edges), row, column)
            add_block(totals, new, 1, (colors, y_edges, x_edges), row, column)
            stale[old] = stale[new] = True
            for dy in range(3):
                for dx in range(3):
                    state[np.uint64(row + dy), np.uint64(column + dx)] |= PENDING * (dy != 1 or dx != 1)
            moved += 1
    return moved


def phases(level: BlockLevel, energy: Energy, sweeps: int, movable: HostArray) -> Iterator[None]:
    _, y_edges, x_edges, colors, labels, totals, state = level
    rows, columns = labels.shape
    in_bands(_mark_boundaries, rows, labels, state)
    means = np.zeros((len(totals), 8), np.int32)
    means[:, _MOVABLE] = movable
    stale = np.ones(len(totals), np.bool_)
    moves = np.empty(((rows + 1) // 2, (columns + 1) // 2, 2), np.int32)
    flat = y_edges, x_edges, colors.reshape(-1), labels.reshape(-1), state, means.reshape(-1)
    for _ in range(sweeps):
        moved = 0
        for phase in range(4):
            _update_means(totals, energy.opponent, stale, means)
            move_counts = np.empty((rows + 1 - phase // 2) // 2, np.int32)
            in_bands(_propose, len(move_counts), phase, flat, energy, moves, move_counts)
            moved += _apply(phase, level[1:], moves, move_counts, stale)
            yield
        if not moved:
            return
