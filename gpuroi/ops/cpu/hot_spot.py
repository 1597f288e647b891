"""Of all groups of a point and its nearest, the one with the most positives: exactly, but without trying all.

Seen from one point, let the negatives that rule out a new record lie within a, and the positives that a
record needs reach to b. Then no point within (b - a) / 2 of it can set one, and those are passed over.
Most others need only a count within the last group's radius, which finds too many negatives for a record.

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
_WIDEST_COUNTED = 1 << 14
_TAKEN = 1 << 62


@borrowing
def _first_from(x: HostArray, start: int, stop: int, least: Any) -> int:
    while start < stop:
        middle = (start + stop) // 2
        start, stop = (middle + 1, stop) if x[middle] < least else (start, middle)
    return start


@borrowing
def _bands_near(points: Any, center: int, reach: int) -> Any:
    _, y, band_starts, band_px = points
    return max(y[center] - reach, 0) // band_px, min((y[center] + reach) // band_px + 1, len(band_starts) - 1)


@borrowing
def _span_near(points: Any, center: int, reach: int, band: int) -> Any:
    """Where the band's points that may be within `reach` start and stop. Unsigned, they index faster."""
    x, y, band_starts, band_px = points
    down = max(band * band_px - y[center], y[center] - (band + 1) * band_px, 0)
    across = int(math.sqrt(reach * reach - down * down)) + 1
    start = _first_from(x, band_starts[band], band_starts[band + 1], x[center] - across)
    return np.uint64(start), np.uint64(_first_from(x, start, band_starts[band + 1], x[center] + across))


@borrowing
def _count(points: Any, center: int, reach: int, is_positive: HostArray) -> Any:
    """The points within `reach`, and the positive ones. In 32 bits, so that the loop takes many at once."""
    x, y, limit = points[0], points[1], np.int32(reach * reach)
    own_x, own_y, count, positives = x[center], y[center], np.int32(0), np.int32(0)
    for band in range(*_bands_near(points, center, reach)):
        for other in range(*_span_near(points, center, reach, band)):
            across, down = np.int32(x[other] - own_x), np.int32(y[other] - own_y)
            is_within = np.int32(np.int32(across * across + down * down) <= limit)
            count, positives = (
                np.int32(count + is_within),
                np.int32(positives + (is_within & is_positive[other])),
            )
    return count, positives


@borrowing
def _gather(points: Any, center: int, reach: int, near: HostArray, squares: HostArray) -> Any:
    """List the points within `reach`, in their order, with their squared distances. Gives their number."""
    x, y, count = points[0], points[1], np.uint64(0)
    own_x, own_y = np.int64(x[center]), np.int64(y[center])
    for band in range(*_bands_near(points, center, reach)):
        for other in range(*_span_near(points, center, reach, band)):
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
    best, most, best_square, reach, radius = 0, -1, 0, size, float(size)
    for center in range(total):
        if is_ruled_out[center] or most == size:
            continue
        if radius < _WIDEST_COUNTED:
            count, inside_positives = _count(points, center, int(radius), is_positive)
            # Far from a record, the full search is worth its time: it rules out many more.
            if 0.6 * most < inside_positives <= most and count - inside_positives >= size - most:
                radius *= math.sqrt(math.sqrt(size / count))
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
