"""Exact outlines along pixel edges, traced tile by tile and joined into one canonical form.

A region is known by its corners: the points where m[y, x] - m[y-1, x] - m[y, x-1] + m[y-1, x-1] of its mask m
is not zero. That sum is linear in m, so the corners of a region's pieces add up to its own, and those on
a cut cancel. Nothing of the tiling is left in the result.
"""

import os
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedPolygon
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, inlined

_LINE = np.int64(1 << 32)
"""A point is `y * _LINE + x`, and a place on a grid line is `line * _LINE + position`."""
_LANES = 64
_WEIGHT_BITS = 3
_WEIGHT_MASK = (1 << _WEIGHT_BITS) - 1


class Pieces(NamedTuple):
    """The 4-connected pieces of one tile."""

    pixels: HostArray
    totals: HostArray
    """Each piece's sum of probabilities."""
    offsets: HostArray
    """Piece i has `corners[offsets[i]:offsets[i + 1]]`, from the top left."""
    corners: "HostArray | _Spooled"
    """Each is `point << _WEIGHT_BITS | weight + 2`, where the weight is that sum of four pixels."""
    top_lefts: HostArray
    rims: tuple[HostArray, ...]
    """Where pieces lie on the top, bottom, left and right edges: rows of (start, stop, piece)."""


class _Spooled:
    """An int64 array in a file, of which slices are read."""

    def __init__(self, array: HostArray, spool: IO[bytes]) -> None:
        self._spool, self._offset = spool, spool.seek(0, os.SEEK_END)
        spool.write(array.data)

    def __getitem__(self, part: slice) -> HostArray:
        self._spool.seek(self._offset + 8 * int(part.start))
        return np.frombuffer(bytearray(self._spool.read(8 * int(part.stop - part.start))), np.int64)


def spooled(pieces: Pieces, spool: IO[bytes]) -> Pieces:
    """The same, with its corners in a file, so that memory does not grow with the slide."""
    return pieces._replace(corners=_Spooled(np.asarray(pieces.corners), spool))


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
            inside = simd.to_bits(
                (values >= np.uint8(level)) & (simd.iota(np.int32, _LANES) < np.int32(width - first))
            )
            edges = inside ^ (inside << 1 | (start >= 0))
            while edges:
                x, edges = first + simd.lowest_bit(edges), edges & edges - 1
                if start >= 0 and count < len(runs):
                    runs[count, 0], runs[count, 1] = y * _LINE + start, y * _LINE + x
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
def _unite(parents: HostArray, first: HostArray, second: HostArray) -> None:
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


def _runs_of(plane: HostArray, level: int) -> HostArray:
    plane, runs = np.ascontiguousarray(plane), np.empty((plane.size // 32, 3), np.int64)
    if (count := _find_runs(plane, level, runs)) > len(runs):
        runs = np.empty((count, 3), np.int64)
        _find_runs(plane, level, runs)
    return runs[:count]


def connected_runs(mask: HostArray) -> HostArray:
    """(y, start, stop, piece) for each run along a boolean mask's rows. The pieces are 8-connected."""
    runs = _runs_of(mask.view(np.uint8), 1)
    runs[:, 2] = parents = np.arange(len(runs))
    longer = runs + np.array([0, 1, 0])  # So that runs which touch at a corner overlap.
    _unite(parents, longer, longer + np.array([_LINE, _LINE, 0]))
    pieces = np.cumsum(parents == runs[:, 2])[parents] - 1
    return np.column_stack([runs[:, 0] // _LINE, runs[:, :2] % _LINE, pieces])


@compiled
def _cancel(corners: HostArray) -> int:
    """Add up the weights of each point's corners, which are sorted, and keep those that are not zero."""
    count = weight = 0
    for index in range(len(corners)):
        point = corners[index] >> _WEIGHT_BITS
        weight += (corners[index] & _WEIGHT_MASK) - 2
        if index == len(corners) - 1 or corners[index + 1] >> _WEIGHT_BITS != point:
            if weight:
                corners[count] = point << _WEIGHT_BITS | weight + 2
                count += 1
            weight = 0
    return count


def _summed(corners: HostArray) -> HostArray:
    corners.sort()
    return corners[: _cancel(corners)]


@compiled
def _pair(corners: HostArray, waiting: HostArray, points: HostArray, partners: HostArray) -> int:
    """List the ends of edges, so that 2k and 2k + 1 share a row's edge and `partners` a column's.

    `waiting` has, for each column, the end whose partner is still to come, or -1.
    """
    count = 0
    for corner in corners:
        point, weight = corner >> _WEIGHT_BITS, (corner & _WEIGHT_MASK) - 2
        x, ends = point % _LINE, abs(weight)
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
def _walk(
    points: HostArray,
    partners: HostArray,
    x_edges: HostArray,
    y_edges: HostArray,
    xy: HostArray,
    starts: HostArray,
) -> tuple[int, int]:
    """Fill `xy` and `starts` with the rings, each from its top left. Return their number and the area."""
    count = rings = area = 0
    for first in range(0, len(points), 2):
        if points[first] < 0:
            continue
        starts[rings], end, enclosed = count, first, 0
        while points[end] >= 0:
            y = y_edges[points[end] // _LINE]
            for along in (end, end ^ 1):
                xy[count, 0], xy[count, 1] = x_edges[points[along] % _LINE], y
                points[along] = -1
                count += 1
            enclosed += y * (xy[count - 2, 0] - xy[count - 1, 0])
            end = partners[end ^ 1]
        xy[count, 0], xy[count, 1] = xy[starts[rings], 0], xy[starts[rings], 1]
        area += -enclosed if rings else enclosed
        count, rings = count + 1, rings + 1
    starts[rings] = count
    return rings, area


def _rings(
    corners: HostArray, x_edges: HostArray, y_edges: HostArray, waiting: HostArray, mean: float
) -> TracedPolygon:
    points, partners = np.empty((2, 2 * len(corners)), np.int64)
    ends = _pair(corners, waiting, points, partners)
    xy, starts = np.empty((ends + ends // 4, 2), np.int32), np.empty(ends // 4 + 1, np.int64)
    count, area = _walk(points[:ends], partners, x_edges, y_edges, xy, starts)
    x, y = xy[: starts[1]].T
    x0, y0, x1, y1 = (int(edge) / UNITS_PER_PX for edge in (x.min(), y[0], x.max(), y.max()))
    return TracedPolygon(
        xy[: starts[count]], starts[: count + 1], area / UNITS_PER_PX**2, (x0, y0, x1, y1), mean
    )


def _side_rim(x: int, y: HostArray, pieces: HostArray) -> HostArray:
    starts, stops = np.diff(y, prepend=-2) != 1, np.diff(y, append=-2) != 1
    return np.stack([x * _LINE + y[starts], x * _LINE + y[stops] + 1, pieces[starts]], axis=1)


def trace(probability: HostArray, level: int, box: Box) -> Pieces:
    """The pieces where the uint8 `probability`, which covers `box`, is at least `level`."""
    runs = _runs_of(probability, level)
    run_totals = runs[:, 2].copy()
    runs[:, :2] += box.y0 * _LINE + box.x0
    runs[:, 2] = parents = np.arange(len(runs))
    below = runs + np.array([_LINE, _LINE, 0])
    _unite(parents, runs, below)
    roots, pieces = np.unique(parents, return_inverse=True)
    runs[:, 2] = below[:, 2] = pieces

    # One sort of plain integers, by piece and then by place in the tile, brings equal corners together.
    (y, x0), x1 = np.divmod(runs[:, 0], _LINE), runs[:, 1] % _LINE
    columns, rows = box.width + 1, box.height + 1
    line = (pieces * rows + y - box.y0) * columns - box.x0
    ends = ((x0, 1), (x1, -1), (x0 + columns, -1), (x1 + columns, 1))
    local = _summed(np.concatenate([(line + x) << _WEIGHT_BITS | weight + 2 for x, weight in ends]))
    owner_and_y, x = np.divmod(local >> _WEIGHT_BITS, columns)
    owners, corner_y = np.divmod(owner_and_y, rows)
    corners = ((corner_y + box.y0) * _LINE + x + box.x0) << _WEIGHT_BITS | local & _WEIGHT_MASK
    offsets = np.searchsorted(owners, np.arange(len(roots) + 1))
    left, right = x0 == box.x0, x1 == box.x1
    return Pieces(
        pixels=np.bincount(pieces, x1 - x0).astype(np.int64),
        totals=np.bincount(pieces, run_totals).astype(np.int64),
        offsets=offsets,
        corners=corners,
        top_lefts=corners[offsets[:-1]],
        rims=(
            runs[y == box.y0],
            below[y == box.y1 - 1],
            _side_rim(box.x0, y[left], pieces[left]),
            _side_rim(box.x1, y[right], pieces[right]),
        ),
    )


def pixel_edges(count: int, scale: float, size: int) -> HostArray:
    """Where the edges of `count` working pixels lie on a side of `size` level-0 pixels.

    They are rounded to 0.01, as QuPath would, and still increase strictly, so every outline stays valid.
    """
    edges = np.round(np.arange(count + 1) * scale, 2)
    return np.append(np.minimum(edges[:-1], round(size - 0.01, 2)), min(edges[-1], size))


def join(tiles: Sequence[Pieces], x_edges: HostArray, y_edges: HostArray) -> Iterator[TracedPolygon]:
    """The regions of tiles that do not overlap, from the top left, whatever the tiles' shapes and order."""
    if not tiles:
        return
    first_piece = np.cumsum([0] + [len(tile.pixels) for tile in tiles])
    parents = np.arange(first_piece[-1])
    rims = []
    for side in range(4):
        rim = np.concatenate([tile.rims[side] + (0, 0, first_piece[i]) for i, tile in enumerate(tiles)])
        rims.append(rim[np.argsort(rim[:, 0])])
    _unite(parents, rims[0], rims[1])
    _unite(parents, rims[2], rims[3])

    owners = np.repeat(np.arange(len(tiles)), np.diff(first_piece))
    members: dict[int, list[tuple[Pieces, int]]] = {}
    for index in np.argsort(np.concatenate([tile.top_lefts for tile in tiles])).tolist():
        owner = owners[index]
        members.setdefault(parents[index], []).append((tiles[owner], index - first_piece[owner]))
    x_edges, y_edges = (np.rint(edges * UNITS_PER_PX).astype(np.int64) for edges in (x_edges, y_edges))
    waiting = np.full(len(x_edges), -1)
    for pieces in members.values():
        parts = [tile.corners[tile.offsets[piece] : tile.offsets[piece + 1]] for tile, piece in pieces]
        corners = _summed(np.concatenate(parts)) if len(parts) > 1 else parts[0]
        total = sum(int(tile.totals[piece]) for tile, piece in pieces)
        pixels = sum(int(tile.pixels[piece]) for tile, piece in pieces)
        yield _rings(corners, x_edges, y_edges, waiting, total / (255 * pixels))
