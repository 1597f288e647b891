"""Exact outlines along pixel edges, traced tile by tile and joined into one canonical form.

A region is known by its corners: the points where m[y, x] - m[y-1, x] - m[y, x-1] + m[y-1, x-1] of its mask m
is not zero. That sum is linear in m, so the corners of a region's pieces add up to its own, and those on
a cut cancel. Nothing of the tiling is left in the result.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch, offsets_of
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.tracing import LINE, LINE_BITS, WEIGHT_BITS, runs_of, summed_corners, unite, walk_rings

_BATCH_PIXELS = 1_000_000


class Pieces(NamedTuple):
    """The 4-connected pieces of one tile."""

    pixels: HostArray
    totals: HostArray
    """Each piece's sum of probabilities."""
    offsets: HostArray
    """Piece i has `corners[offsets[i]:offsets[i + 1]]`, from the top left."""
    corners: "HostArray | _Spooled"
    """Each is `point << WEIGHT_BITS | weight + 2`, where the weight is that sum of four pixels."""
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


def connected_runs(mask: HostArray) -> HostArray:
    """(y, start, stop, piece) for each run along a boolean mask's rows. The pieces are 8-connected."""
    runs = runs_of(mask.view(np.uint8), 1)
    runs[:, 2] = parents = np.arange(len(runs))
    longer = runs + np.array([0, 1, 0])  # So that runs which touch at a corner overlap.
    unite(parents, longer, longer + np.array([LINE, LINE, 0]))
    pieces = np.cumsum(parents == runs[:, 2])[parents] - 1
    return np.column_stack([runs[:, 0] // LINE, runs[:, :2] % LINE, pieces])


def _rings(
    corners: HostArray, offsets: HostArray, counts: HostArray, means: HostArray, waiting: HostArray
) -> TracedBatch:
    """Region i has `counts[i]` corners, from `offsets[i]` on."""
    points, partners = np.empty((2, 2 * counts.max()), np.int64)
    xy, starts = np.empty((5 * len(corners) // 2, 2), np.int32), np.empty(len(corners) // 2 + 1, np.int64)
    walk_rings(
        corners, offsets, counts, waiting, points, partners, xy, starts, shells := np.empty_like(offsets)
    )
    return TracedBatch(xy[: starts[shells[-1]]], starts[: shells[-1] + 1], shells, means)


def _side_rim(x: int, y: HostArray, pieces: HostArray) -> HostArray:
    starts, stops = np.diff(y, prepend=-2) != 1, np.diff(y, append=-2) != 1
    return np.stack([x * LINE + y[starts], x * LINE + y[stops] + 1, pieces[starts]], axis=1)


def trace(probability: HostArray, level: int, box: Box) -> Pieces:
    """The pieces where the uint8 `probability`, which covers `box`, is at least `level`."""
    runs = runs_of(probability, level)
    run_totals = runs[:, 2].copy()
    runs[:, :2] += box.y0 * LINE + box.x0
    runs[:, 2] = parents = np.arange(len(runs))
    below = runs + np.array([LINE, LINE, 0])
    unite(parents, runs, below)
    is_root = parents == runs[:, 2]
    pieces = (np.cumsum(is_root) - 1).take(parents)
    runs[:, 2] = below[:, 2] = pieces

    # One sort of plain integers, by piece and then by place in the tile, brings equal corners together.
    y, x0, x1 = runs[:, 0] >> LINE_BITS, runs[:, 0] & LINE - 1, runs[:, 1] & LINE - 1
    x_bits, y_bits = int(box.width).bit_length(), int(box.height).bit_length()
    line, columns = ((pieces << y_bits) + y - box.y0 << x_bits) - box.x0, 1 << x_bits
    left_end, right_end = line + x0 << WEIGHT_BITS, line + x1 << WEIGHT_BITS
    ends = ((left_end, 0, 1), (right_end, 0, -1), (left_end, columns, -1), (right_end, columns, 1))
    local = summed_corners(
        np.concatenate([end + ((down << WEIGHT_BITS) + weight + 2) for end, down, weight in ends])
    )
    owner_and_y = local >> x_bits + WEIGHT_BITS
    owners, corners = owner_and_y >> y_bits, (owner_and_y & (1 << y_bits) - 1) << LINE_BITS + WEIGHT_BITS
    corners += (local & (columns << WEIGHT_BITS) - 1) + (box.y0 * LINE + box.x0 << WEIGHT_BITS)
    offsets = np.searchsorted(owners, np.arange(np.count_nonzero(is_root) + 1))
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


def _roots(tiles: Sequence[Pieces], first_piece: HostArray) -> HostArray:
    """For each piece, the first of all that it is joined to."""
    parents, rims = np.arange(first_piece[-1]), []
    for side in range(4):
        rim = np.concatenate([tile.rims[side] + (0, 0, first_piece[i]) for i, tile in enumerate(tiles)])
        rims.append(rim[np.argsort(rim[:, 0])])
    unite(parents, rims[0], rims[1])
    unite(parents, rims[2], rims[3])
    return parents


def _corners_of(
    pieces: HostArray, sizes: HostArray, tiles: Sequence[Pieces], first_piece: HostArray
) -> HostArray:
    """Those of these pieces, which have `sizes` of them, end to end. Each tile is read once."""
    owners, places = np.searchsorted(first_piece, pieces, "right") - 1, offsets_of(sizes)
    held, sources, count = [], np.empty_like(pieces), 0
    for owner in np.unique(owners).tolist():
        is_own = owners == owner
        starts = tiles[owner].offsets[pieces[is_own] - first_piece[owner]]
        held.append(tiles[owner].corners[starts.min() : (starts + sizes[is_own]).max()])
        sources[is_own], count = starts - starts.min() + count, count + len(held[-1])
    return np.asarray(
        np.concatenate(held).take(np.repeat(sources - places[:-1], sizes) + np.arange(places[-1]))
    )


def joined(tiles: Sequence[Pieces], width: int) -> Iterator[TracedBatch]:
    """The regions of tiles that do not overlap, from the top left, whatever the tiles' shapes and order.

    Their vertices count the pixels of the plane, which is `width` wide. Each ring starts to the right.
    """
    first_piece = offsets_of(np.array([len(tile.pixels) for tile in tiles]))
    if not first_piece[-1]:
        return
    order = np.argsort(np.concatenate([tile.top_lefts for tile in tiles]))
    _, firsts, inverse = np.unique(_roots(tiles, first_piece)[order], return_index=True, return_inverse=True)
    order = order[np.argsort(firsts[inverse], kind="stable")]
    members = offsets_of(np.bincount(inverse)[np.argsort(firsts)])
    pixels, totals = (
        np.add.reduceat(np.concatenate(each)[order], members[:-1])
        for each in zip(*((tile.pixels, tile.totals) for tile in tiles), strict=True)
    )
    sizes = np.concatenate([np.diff(tile.offsets) for tile in tiles])[order]
    # Batches go by pixels, which unlike the corners do not depend on the cuts.
    batches = np.flatnonzero(np.diff(offsets_of(pixels)[:-1] // _BATCH_PIXELS, prepend=-1))
    means, waiting = totals / (255 * pixels), np.full(width + 1, -1)
    for start, stop in pairwise([*batches.tolist(), len(means)]):
        own, pieces = members[start : stop + 1], slice(members[start], members[stop])
        corners = _corners_of(order[pieces], sizes[pieces], tiles, first_piece)
        offsets = offsets_of(sizes[pieces])[own - own[0]]
        counts = np.diff(offsets)
        for region in np.flatnonzero(np.diff(own) > 1).tolist():
            counts[region] = len(summed_corners(corners[offsets[region] : offsets[region + 1]]))
        yield _rings(corners, offsets, counts, means[start:stop], waiting)


def along_pixels(batch: TracedBatch, x_edges: HostArray, y_edges: HostArray) -> TracedBatch:
    """What `joined` gave, on the slide, where its pixels have these edges."""
    x, y = (np.rint(edges * UNITS_PER_PX).astype(np.int32) for edges in (x_edges, y_edges))
    return replace(batch, xy=np.column_stack([x.take(batch.xy[:, 0]), y.take(batch.xy[:, 1])]))


def outline_of(mask: HostArray, x_edges: HostArray, y_edges: HostArray) -> Any:
    """The exact edge of a boolean mask whose pixels have these edges, as a MultiPolygon."""
    batches = joined([trace(mask.view(np.uint8), 1, Box.of_shape(mask.shape))], mask.shape[1])
    parts = [along_pixels(batch, x_edges, y_edges).polygons() for batch in batches]
    return shapely.multipolygons(np.concatenate(parts)) if parts else shapely.MultiPolygon()
