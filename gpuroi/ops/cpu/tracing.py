"""The loops of geometry/tracing.py: from a plane to runs, and from corners to rings."""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import borrowing, compiled, inlined

LINE_BITS = 32
LINE = np.int64(1 << LINE_BITS)
"""A point is `y * LINE + x`, and a place on a grid line is `line * LINE + position`."""
_LANES = 64
WEIGHT_BITS = 3
_WEIGHT_MASK = (1 << WEIGHT_BITS) - 1


@inlined
def _sum(values: HostArray) -> Any:
    total = np.uint32(0)
    for index in range(len(values)):
        total = np.uint32(total + values[index])
    return total


@compiled
def _find_runs(plane: HostArray, level: int, runs: HostArray) -> int:
    """Fill `runs` with (start, stop, sum) as far as it has room, and count them all."""
    height, width = plane.shape
    count = 0
    for y in range(height):
        start = -1
        for first in range(0, width + 1, _LANES):
            values = simd.load_within(plane, y * width + first, _LANES)
            in_row = simd.iota(np.int32, _LANES) < np.int32(width - first)
            inside = simd.to_bits((values >= np.uint8(level)) & in_row)
            edges = inside ^ (inside << 1 | (start >= 0))
            while edges:
                x, edges = first + simd.lowest_bit(edges), edges & edges - 1
                if start >= 0 and count < len(runs):
                    runs[count, 0], runs[count, 1] = y * LINE + start, y * LINE + x
                    runs[count, 2] = _sum(plane[y, start:x])
                count, start = count + (start >= 0), -1 if start >= 0 else x
    return count


@inlined
def _root(parents: HostArray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@compiled
def unite(parents: HostArray, first: HostArray, second: HostArray) -> None:
    """Join the nodes of overlapping (start, stop, node) rows, which are sorted, under their lowest node."""
    i = j = 0
    while i < len(first) and j < len(second):
        if first[i, 0] < second[j, 1] and second[j, 0] < first[i, 1]:
            one, other = _root(parents, first[i, 2]), _root(parents, second[j, 2])
            parents[max(one, other)] = min(one, other)
        if first[i, 1] < second[j, 1]:
            i += 1
        else:
            j += 1
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]


def runs_of(plane: HostArray, level: int) -> HostArray:
    """(start, stop, sum) for each run of pixels that are at least `level`, along the rows."""
    plane, runs = np.ascontiguousarray(plane), np.empty((plane.size // 32, 3), np.int64)
    if (count := _find_runs(plane, level, runs)) > len(runs):
        runs = np.empty((count, 3), np.int64)
        _find_runs(plane, level, runs)
    return runs[:count]


@compiled
def _cancel(corners: HostArray) -> int:
    """Add up the weights of each point's corners, which are sorted, and keep those that are not zero."""
    count = weight = 0
    for index in range(len(corners)):
        point = corners[index] >> WEIGHT_BITS
        weight += (corners[index] & _WEIGHT_MASK) - 2
        if index == len(corners) - 1 or corners[index + 1] >> WEIGHT_BITS != point:
            if weight:
                corners[count] = point << WEIGHT_BITS | weight + 2
                count += 1
            weight = 0
    return count


def summed_corners(corners: HostArray) -> HostArray:
    corners.sort()
    return corners[: _cancel(corners)]


@borrowing
def _pair(corners: HostArray, waiting: HostArray, points: HostArray, partners: HostArray) -> int:
    """List the ends of edges, so that 2k and 2k + 1 share a row's edge and `partners` a column's.

    `waiting` has, for each column, the end whose partner is still to come, or -1.
    """
    count = 0
    for corner in corners:
        point, weight = corner >> WEIGHT_BITS, (corner & _WEIGHT_MASK) - 2
        x, ends = point % LINE, abs(weight)
        for turn in range(ends):
            # Where a region touches itself diagonally, four edges meet. Pairing them around the two
            # outside pixels leaves every ring simple.
            end = count + (1 - turn if weight == 2 else turn)
            points[end] = point
            if waiting[x] < 0:
                waiting[x] = end
            else:
                partners[end], partners[waiting[x]] = waiting[x], end
                waiting[x] = -1
        count += ends
    return count


@compiled
def walk_rings(corners: HostArray, offsets: HostArray, counts: HostArray, scratch: Any, outputs: Any) -> None:
    """Fill `xy`, `starts` and `shells` with the rings of each region's corners, each from its top left."""
    waiting, points, partners = scratch
    xy, starts, shells = outputs
    count = rings = 0
    for region in range(len(offsets) - 1):
        shells[region] = rings
        ends = _pair(corners[offsets[region] : offsets[region] + counts[region]], waiting, points, partners)
        for first in range(0, ends, 2):
            if points[first] < 0:
                continue
            starts[rings], end = count, first
            while points[end] >= 0:
                for along in (end, end ^ 1):
                    xy[count, 0], xy[count, 1] = points[along] % LINE, points[along] // LINE
                    points[along] = -1
                    count += 1
                end = partners[end ^ 1]
            xy[count, 0], xy[count, 1] = xy[starts[rings], 0], xy[starts[rings], 1]
            count, rings = count + 1, rings + 1
    starts[rings], shells[-1] = count, rings
