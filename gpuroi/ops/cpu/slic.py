"""The twin of kernels/slic.cu: k-means over color and position, in tiles of up to 16 × 16 pixels of one cell.

A score is 16 times the squared distance, less the pixel's own squared color, with the choice in the four
low bits. The color part is then a dot product, and one minimum picks the center and breaks ties.
"""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.slic import SPATIAL_CAP, SUBDIVISIONS

_TILE = 16
_NO_CHOICE = 15
_AHEAD_PX = 64
"""How far ahead to prefetch: the processor does not follow sixteen lines at once by itself."""

# Sums and centers are records of 8. Positions count from the corner of the 3 × 3 cells around the home cell.
_RECORD = 8
_L, _B, _A, _Y, _COUNT, _X = range(6)
_LB_FACTORS, _A_FACTOR, _SQUARED = _L, _A, _B

_firsts = simd.shuffle([lane + 16 * odd for lane in range(0, 16, 2) for odd in (0, 1)])
_seconds = simd.shuffle([lane + 16 * odd for lane in range(1, 16, 2) for odd in (0, 1)])
_first_pairs = simd.shuffle([4 * (lane // 4) + (0, 1, 16, 17)[lane % 4] for lane in range(16)])
_second_pairs = simd.shuffle([4 * (lane // 4) + (2, 3, 18, 19)[lane % 4] for lane in range(16)])
_swap_halves = simd.shuffle([lane ^ 8 for lane in range(16)])
_first_quarter, _second_quarter = simd.shuffle(range(4)), simd.shuffle(range(4, 8))


@inlined
def _halves(pixels: Any) -> Any:
    """(L, b) and (a, 0), as the 16-bit halves of each lane."""
    return pixels & 0x00FF00FF, pixels >> 8 & 0xFF


@inlined
def _add_record(sums: HostArray, record: int, columns: Any, left: int, top: int) -> None:
    """Add a tile's column sums: (L, b), and (a, y) with the count in the five top bits."""
    lb, ay = columns
    count = ay >> 27 & 31
    x = simd.bitcast(simd.iota(np.int32, _TILE) << 16, np.int16)
    nx = count | simd.bitcast(simd.bitcast(count << 16, np.int16) * x, np.int32)
    ay &= (1 << 27) - 1
    both, rest = _firsts(lb, ay) + _seconds(lb, ay), _firsts(nx, nx) + _seconds(nx, nx)
    total = _first_pairs(both, rest) + _second_pairs(both, rest)
    total += _swap_halves(total, total)
    fields = simd.bitcast(_first_quarter(total, total) + _second_quarter(total, total), np.uint16)
    pixels, field = np.int64(simd.lane(fields, _COUNT)), simd.iota(np.int64, _RECORD)
    added = simd.load(sums, record * _RECORD, _RECORD) + simd.convert(fields, np.int64)
    added = simd.select(field == _X, added + pixels * left, added)
    simd.store(sums, record * _RECORD, simd.select(field == _Y, added + pixels * top, added))


@inlined
def _spatial(first_px: int, center: int, weight: float) -> Any:
    steps = simd.iota(np.int32, _TILE) * SUBDIVISIONS + (first_px * SUBDIVISIONS - center)
    distance = simd.convert(steps, np.float32)
    return simd.convert(simd.minimum(distance * distance * weight, SPATIAL_CAP), np.int32) << 4


@inlined
def _candidate(tile: Any, down: int, across: int) -> Any:
    """One center's color factors and scores by column. Its scores by row go to `by_row`."""
    centers, by_row, row, column, left, top, cell, weight = tile
    slot = 3 * down + across
    # Beyond the grid, the nearest center stands in a second time.
    down = min(max(down, 1 - row), centers.shape[0] - row)
    across = min(max(across, 1 - column), centers.shape[1] - column)
    record = (row + down - 1) * centers.shape[1] + column + across - 1
    center = simd.load(centers, record * _RECORD, _RECORD)
    constant = simd.lane(center, _SQUARED) + 4 * down + across
    row_scores = _spatial(top + (2 - down) * cell, simd.lane(center, _Y), weight) + constant
    simd.store(by_row, slot * _TILE, row_scores)
    return (
        simd.bitcast(simd.splat(simd.lane(center, _LB_FACTORS), _TILE), np.int16),
        simd.bitcast(simd.splat(simd.lane(center, _A_FACTOR), _TILE), np.int16),
        _spatial(left + (2 - across) * cell, simd.lane(center, _X), weight),
    )


@inlined
def _three_candidates(tile: Any, down: int) -> Any:
    return _candidate(tile, down, 0), _candidate(tile, down, 1), _candidate(tile, down, 2)


@inlined
def _score(candidate: Any, lb: Any, a: Any, row_score: int) -> Any:
    return candidate[2] + row_score + simd.dot_pairs(lb, candidate[0]) + simd.dot_pairs(a, candidate[1])


@inlined
def _best_of_three(candidates: Any, lb: Any, a: Any, by_row: HostArray, at: int) -> Any:
    first = _score(candidates[0], lb, a, by_row[np.uint64(at)])
    second = _score(candidates[1], lb, a, by_row[np.uint64(at + _TILE)])
    third = _score(candidates[2], lb, a, by_row[np.uint64(at + 2 * _TILE)])
    return simd.minimum(simd.minimum(first, second), third)


@inlined
def _added(columns: Any, mine: Any, lb: Any, ay: Any) -> Any:
    return simd.select(mine, columns[0] + lb, columns[0]), simd.select(mine, columns[1] + ay, columns[1])


@inlined
def _added_to_three(three: Any, choice: Any, down: int, lb: Any, ay: Any) -> Any:
    return (
        _added(three[0], choice == 4 * down, lb, ay),
        _added(three[1], choice == 4 * down + 1, lb, ay),
        _added(three[2], choice == 4 * down + 2, lb, ay),
    )


@inlined
def _add_three_records(sums: HostArray, record: int, three: Any, left: int, top: int, cell: int) -> None:
    _add_record(sums, record, three[0], left + 2 * cell, top)
    _add_record(sums, record + 1, three[1], left + cell, top)
    _add_record(sums, record + 2, three[2], left, top)


@compiled
def _visit_cells(
    start: int, stop: int, lab: HostArray, cell: int, weight: float, state: Any, first: bool, last: bool
) -> None:
    """Assign the pixels of some rows of cells; at `first`, to their own cell. Add them up unless `last`.

    `sums[row, down]` is what that row gives to the centers of row + down - 1, so bands share nothing.
    """
    centers, sums, choices = state
    height, width = lab.shape
    by_row, picked = np.empty(9 * _TILE, np.int32), np.empty(_TILE * _TILE, np.int32)
    zero = simd.splat(np.int32(0), _TILE)
    nothing = ((zero, zero), (zero, zero), (zero, zero))
    pitch = sums.shape[2]
    for row in range(start, stop):
        if not last:
            for record in range(3 * row * pitch, 3 * (row + 1) * pitch):
                simd.store(sums, record * _RECORD, simd.splat(np.int64(0), _RECORD))
        cell_height = min(cell, height - row * cell)
        for top in range(0, cell_height, _TILE):
            lines = min(_TILE, cell_height - top)
            for column in range(centers.shape[1]):
                cell_width = min(cell, width - column * cell)
                for left in range(0, cell_width, _TILE):
                    corner = (row * cell + top) * width + column * cell + left
                    inside = simd.iota(np.int32, _TILE) < cell_width - left
                    record = 3 * row * pitch + column
                    if first:
                        own = (zero, zero)
                        for y in range(lines):
                            simd.prefetch(lab, corner + y * width + _AHEAD_PX)
                            lb, a = _halves(simd.load_within(lab, corner + y * width, _TILE))
                            own = _added(own, inside, lb, a | (y << 16 | 1 << 27))
                        _add_record(sums, record + pitch + 1, own, left + cell, top + cell)
                        continue

                    tile = (centers, by_row, row, column, left, top, cell, weight)
                    above = _three_candidates(tile, 0)
                    level = _three_candidates(tile, 1)
                    below = _three_candidates(tile, 2)
                    for y in range(lines):
                        simd.prefetch(lab, corner + y * width + _AHEAD_PX)
                        lb, a = _halves(simd.load_within(lab, corner + y * width, _TILE))
                        lb16, a16 = simd.bitcast(lb << 6, np.int16), simd.bitcast(a << 6, np.int16)
                        best = _best_of_three(above, lb16, a16, by_row, y)
                        best = simd.minimum(best, _best_of_three(level, lb16, a16, by_row, y + 3 * _TILE))
                        best = simd.minimum(best, _best_of_three(below, lb16, a16, by_row, y + 6 * _TILE))
                        simd.store(picked, y * _TILE, simd.select(inside, best & 15, _NO_CHOICE))
                    if last:
                        # Whatever passes the cell's edge is written again by the next cell.
                        room = width - column * cell - left
                        for y in range(lines):
                            line = simd.convert(simd.load(picked, y * _TILE, _TILE), np.uint8)
                            simd.store_first(choices, corner + y * width, line, room)
                        continue

                    upper = middle = lower = nothing
                    for y in range(lines):
                        lb, a = _halves(simd.load_within(lab, corner + y * width, _TILE))
                        choice, ay = simd.load(picked, y * _TILE, _TILE), a | (y << 16 | 1 << 27)
                        upper = _added_to_three(upper, choice, 0, lb, ay)
                        middle = _added_to_three(middle, choice, 1, lb, ay)
                        lower = _added_to_three(lower, choice, 2, lb, ay)
                    _add_three_records(sums, record, upper, left, top + 2 * cell, cell)
                    _add_three_records(sums, record + pitch, middle, left, top + cell, cell)
                    _add_three_records(sums, record + 2 * pitch, lower, left, top, cell)


@compiled
def _move_centers(start: int, stop: int, sums: HostArray, centers: HostArray, colors: HostArray) -> None:
    rows, columns, _ = centers.shape
    scale = simd.splat(np.int64(SUBDIVISIONS), _RECORD)
    scale = simd.select(simd.iota(np.int64, _RECORD) == _L, SUBDIVISIONS // 2, scale)  # L is stored doubled.
    for row in range(start, stop):
        for column in range(columns):
            total = simd.splat(np.int64(0), _RECORD)
            for source in range(max(row - 1, 0), min(row + 2, rows)):
                record = (3 * source + row + 1 - source) * sums.shape[2] + column + 1
                total += simd.load(sums, record * _RECORD, _RECORD)
            count = simd.lane(total, _COUNT)
            if count == 0:
                continue
            # The integer quotient, exactly: both numbers are far below 2^53.
            mean = simd.convert(simd.convert(total * scale + count // 2, np.float64) / count, np.int32)
            lightness, a, b = simd.lane(mean, _L), simd.lane(mean, _A), simd.lane(mean, _B)
            simd.store(centers, (row * columns + column) * _RECORD, mean)
            centers[row, column, _LB_FACTORS] = (-4 * lightness & 0xFFFF) | (-8 * b) << 16
            centers[row, column, _A_FACTOR] = -8 * a & 0xFFFF
            centers[row, column, _SQUARED] = (lightness * lightness + a * a + b * b) << 4
            colors[row, column] = lightness + 4 >> 3 | (a + 8 >> 4) << 8 | (b + 8 >> 4) << 16


def cluster(lab: HostArray, cell_px: int, weight: float, iterations: int) -> tuple[HostArray, HostArray]:
    """Each pixel's choice, and each center's packed color."""
    rows, columns = (-(-size // cell_px) for size in lab.shape)
    centers = np.empty((rows, columns, _RECORD), np.int32)
    sums = np.empty((rows, 3, columns + 2, _RECORD), np.int64)
    choices, colors = np.empty(lab.shape, np.uint8), np.empty((rows, columns), np.int32)
    for step in range(iterations + 1):
        last = step == iterations
        in_bands(_visit_cells, rows, lab, cell_px, weight, (centers, sums, choices), step == 0, last)
        if not last:
            in_bands(_move_centers, rows, sums, centers, colors)
    return choices, colors
