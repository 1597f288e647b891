"""Exact outlines along pixel edges, traced tile by tile and joined into one canonical form.

A region is known by its corners: the points where m[y, x] - m[y-1, x] - m[y, x-1] + m[y-1, x-1] of its mask m
is not zero. That sum is linear in m, so the corners of a region's pieces add up to its own, and those on
a cut cancel. Nothing of the tiling is left in the result.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, inlined

_LINE = np.int64(1 << 32)
"""A point is `y * _LINE + x`, and a place on a grid line is `line * _LINE + position`."""


class Pieces(NamedTuple):
    """The 4-connected pieces of one tile."""

    pixels: HostArray
    totals: HostArray
    """Each piece's sum of probabilities."""
    offsets: HostArray
    """Piece i has `corners[offsets[i]:offsets[i + 1]]`, from the top left."""
    corners: HostArray
    weights: HostArray
    rims: tuple[HostArray, ...]
    """Where pieces lie on the top, bottom, left and right edges: rows of (start, stop, piece)."""


class Region(NamedTuple):
    polygon: shapely.Polygon
    mean_probability: float


@compiled
def _find_runs(plane: HostArray, level: int, runs: HostArray) -> int:
    """Fill `runs` with (start, stop, sum) as far as it has room, and count them all."""
    height, width = plane.shape
    count = 0
    for y in range(height):
        row = plane[y]
        x = 0
        while x < width:
            while x < width and row[x] < level:
                x += 1
            start, total = x, 0
            while x < width and row[x] >= level:
                total += row[x]
                x += 1
            if x > start:
                if count < len(runs):
                    runs[count, 0], runs[count, 1], runs[count, 2] = y * _LINE + start, y * _LINE + x, total
                count += 1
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


@compiled
def _walk(vertical_partner: HostArray, order: HostArray, rings: HostArray) -> None:
    """List the corners ring by ring. Corners 2k and 2k + 1 are the ends of a horizontal edge."""
    seen = np.zeros(len(order), np.bool_)
    count = ring = 0
    for first in range(0, len(order), 2):
        if seen[first]:
            continue
        corner = first
        while not seen[corner]:
            for end in (corner, corner ^ 1):
                seen[end] = True
                order[count], rings[count] = end, ring
                count += 1
            corner = vertical_partner[corner ^ 1]
        ring += 1


def _summed(groups: HostArray | None, points: HostArray, weights: HostArray) -> tuple[HostArray, HostArray]:
    """Indices of the distinct (group, point) pairs whose weights do not cancel, sorted, and their sums."""
    keys = (points,) if groups is None else (points, groups)
    order = np.lexsort(keys)
    is_first = np.zeros(len(order), bool)
    for key in keys:
        is_first |= np.diff(key[order], prepend=-1) != 0
    firsts = np.flatnonzero(is_first)
    sums = np.add.reduceat(weights[order], firsts, dtype=np.int8)
    return order[firsts[sums != 0]], sums[sums != 0]


def _side_rim(x: int, y: HostArray, pieces: HostArray) -> HostArray:
    starts, stops = np.diff(y, prepend=-2) != 1, np.diff(y, append=-2) != 1
    return np.stack([x * _LINE + y[starts], x * _LINE + y[stops] + 1, pieces[starts]], axis=1)


def trace(probability: HostArray, level: int, box: Box) -> Pieces:
    """The pieces where the uint8 `probability`, which covers `box`, is at least `level`."""
    probability = np.ascontiguousarray(probability)
    runs = np.empty((probability.size // 32, 3), np.int64)
    if (count := _find_runs(probability, level, runs)) > len(runs):
        runs = np.empty((count, 3), np.int64)
        _find_runs(probability, level, runs)
    runs = runs[:count]
    run_totals = runs[:, 2].copy()
    runs[:, :2] += box.y0 * _LINE + box.x0
    runs[:, 2] = parents = np.arange(count)
    below = runs + np.array([_LINE, _LINE, 0])
    _unite(parents, runs, below)
    roots, pieces = np.unique(parents, return_inverse=True)
    runs[:, 2] = below[:, 2] = pieces

    points = np.concatenate([runs[:, 0], below[:, 1], runs[:, 1], below[:, 0]])
    owners = np.tile(pieces, 4)
    kept, weights = _summed(owners, points, np.repeat(np.array([1, -1], np.int8), 2 * count))
    y, x0 = np.divmod(runs[:, 0], _LINE)
    left, right = x0 == box.x0, runs[:, 1] % _LINE == box.x1
    return Pieces(
        pixels=np.bincount(pieces, runs[:, 1] - runs[:, 0]).astype(np.int64),
        totals=np.bincount(pieces, run_totals).astype(np.int64),
        offsets=np.searchsorted(owners[kept], np.arange(len(roots) + 1)),
        corners=points[kept],
        weights=weights,
        rims=(
            runs[y == box.y0],
            below[y == box.y1 - 1],
            _side_rim(box.x0, y[left], pieces[left]),
            _side_rim(box.x1, y[right], pieces[right]),
        ),
    )


def _polygon(corners: HostArray, weights: HostArray, x_edges: HostArray, y_edges: HostArray) -> Any:
    """The polygon with these sorted corners: the shell first, and each ring from its top left corner."""
    copies = np.abs(weights)
    y, x = np.divmod(np.repeat(corners, copies), _LINE)
    # Where a region touches itself diagonally, two edges of each direction meet. Pairing them around
    # the two outside pixels leaves every ring simple.
    rank = np.arange(len(x))
    by_column = np.lexsort((np.where(np.repeat(weights, copies) == 2, -rank, rank), y, x))
    partner = np.empty_like(rank)
    partner[by_column] = by_column[rank ^ 1]
    order, rings = np.empty_like(rank), np.empty_like(rank)
    _walk(partner, order, rings)
    shell, *holes = shapely.linearrings(x_edges[x[order]], y_edges[y[order]], indices=rings)
    return shapely.polygons(shell, holes or None)


def pixel_edges(count: int, scale: float, size: int) -> HostArray:
    """Where the edges of `count` working pixels lie on a side of `size` level-0 pixels.

    They are rounded to 0.01, as QuPath would, and still increase strictly, so every outline stays valid.
    """
    edges = np.round(np.arange(count + 1) * scale, 2)
    return np.append(np.minimum(edges[:-1], round(size - 0.01, 2)), min(edges[-1], size))


def join(tiles: Sequence[Pieces], x_edges: HostArray, y_edges: HostArray) -> Iterator[Region]:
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

    spans = [(tile, piece) for tile in tiles for piece in range(len(tile.pixels))]
    top_lefts = np.concatenate([tile.corners[tile.offsets[:-1]] for tile in tiles])
    members: dict[int, list[tuple[Pieces, int]]] = {}
    for index in np.argsort(top_lefts).tolist():
        members.setdefault(parents[index], []).append(spans[index])
    for pieces in members.values():
        parts = [(tile, slice(tile.offsets[piece], tile.offsets[piece + 1])) for tile, piece in pieces]
        corners = np.concatenate([tile.corners[part] for tile, part in parts])
        weights = np.concatenate([tile.weights[part] for tile, part in parts])
        if len(pieces) > 1:
            kept, weights = _summed(None, corners, weights)
            corners = corners[kept]
        total = sum(int(tile.totals[piece]) for tile, piece in pieces)
        pixels = sum(int(tile.pixels[piece]) for tile, piece in pieces)
        yield Region(_polygon(corners, weights, x_edges, y_edges), total / (255 * pixels))
