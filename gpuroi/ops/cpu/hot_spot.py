"""Of all groups of a point and its nearest, the one with the most positives: exactly, but without trying all.

Seen from one point, let the negatives that rule out a new record lie within a, and the positives that a
record needs reach to b. Then no point within (b - a) / 2 of it can set one, and those are passed over.

Points lie in bands from the top down, and from left to right within each. Every tie goes to the earlier.
"""

import math
from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled

_RINGS = 256
"""Neighbors are counted in at most so many rings of equal area."""
_GROWTH, _FURTHEST = 1.1, 3.0
"""The next search goes a little further than this one needed to, and at most so many radii of its group."""
_TAKEN = 1 << 62


@borrowing
def _first_from(x: HostArray, start: int, stop: int, least: Any) -> int:
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if x[middle] < least else (start, middle)
    return start


@borrowing
def _gather(points: Any, center: int, reach: int, near: HostArray, squares: HostArray) -> Any:
    """List the points within `reach`, in their order, with their squared distances. Gives their number."""
    x, y, band_starts, band_px = points
    own_x, own_y, count = np.int64(x[center]), np.int64(y[center]), np.uint64(0)
    last_band = min((own_y + reach) // band_px, len(band_starts) - 2)
    for band in range(max(own_y - reach, 0) // band_px, last_band + 1):
        down = max(band * band_px - own_y, own_y - (band + 1) * band_px, 0)
        across = int(math.sqrt(reach * reach - down * down)) + 1
        start = _first_from(x, band_starts[band], band_starts[band + 1], own_x - across)
        stop = _first_from(x, start, band_starts[band + 1], own_x + across)
        for other in range(np.uint64(start), np.uint64(stop)):  # Unsigned indices need no test of their sign.
            square = (x[other] - own_x) ** 2 + (y[other] - own_y) ** 2
            near[count], squares[count] = other, square
            count += np.uint64(square <= reach * reach)
    return np.int64(count)


@borrowing
def _ring_reaching(counts: HostArray, wanted: int) -> int:
    """The first ring by which the counts add up to `wanted`, or the one after the last."""
    for ring in range(len(counts)):
        wanted -= counts[ring]
        if wanted <= 0:
            return ring
    return len(counts)


@borrowing
def _nearest_in_ring(found: Any, ring: int, shift: int, wanted: int, is_positive: HostArray) -> Any:
    """The positives among a ring's `wanted` nearest, and the last one's squared distance. Spoils `found`."""
    near, squares, count = found
    in_ring = positives = square = 0
    for at in range(count):
        if squares[at] >> shift == ring:
            near[in_ring], squares[in_ring] = near[at], squares[at]
            in_ring += 1
    for _ in range(wanted):
        nearest = 0
        for at in range(in_ring):
            nearest = at if squares[at] < squares[nearest] else nearest
        positives += is_positive[near[nearest]]
        square, squares[nearest] = squares[nearest], _TAKEN
    return positives, square


@compiled
def hottest_group(points: Any, is_positive: HostArray, size: int) -> tuple[int, int, float]:
    """Its center, its positives and its radius. There must be at least `size` points.

    `points` holds x, y, where each band starts and the last one ends, and a band's height.
    """
    total = len(is_positive)
    near, squares = np.empty(total + 1, np.uint32), np.empty(total + 1, np.int64)
    is_ruled_out, counts = np.zeros(total, np.uint8), np.empty((3, _RINGS), np.int64)
    negatives, positives, both = counts[0], counts[1], counts[2]
    best, most, best_square, reach = 0, -1, 0, size
    for center in range(total):
        if is_ruled_out[center] or most == size:
            continue
        while True:
            count = _gather(points, center, reach, near, squares)
            if count >= size:
                break
            reach += reach // 3 + 1
        shift = 0
        while reach * reach >> shift >= _RINGS:
            shift += 1
        counts[:] = 0
        for at in range(count):
            counts[is_positive[near[at]], np.uint64(squares[at] >> shift)] += 1
        for ring in range(_RINGS):
            both[ring] = negatives[ring] + positives[ring]
        last = _ring_reaching(both, size)
        inner = math.sqrt(_ring_reaching(negatives, size - most) + 1 << shift)
        outer = min(math.sqrt(_ring_reaching(positives, most + 1) << shift), reach)
        if inner <= outer:
            spared = int(((outer - inner) / 2) ** 2)
            for at in range(count):
                if squares[at] < spared:
                    is_ruled_out[near[at]] = 1
        else:
            inside = inside_positives = 0
            for ring in range(last):
                inside, inside_positives = inside + both[ring], inside_positives + positives[ring]
            more, square = _nearest_in_ring((near, squares, count), last, shift, size - inside, is_positive)
            if inside_positives + more > most:
                best, most, best_square = center, inside_positives + more, square
        radius = math.sqrt(last + 1 << shift)
        reach = int(_GROWTH * min(max(outer, radius), _FURTHEST * radius)) + 1
    return best, most, math.sqrt(best_square)
