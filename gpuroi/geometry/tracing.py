"""Exact outlines along pixel edges, traced tile by tile and joined into one canonical form.

A region is known by its corners: the points where m[y, x] - m[y-1, x] - m[y, x-1] + m[y-1, x-1] of its mask m
is not zero. That sum is linear in m, so the corners of a region's pieces add up to its own, and those on
a cut cancel. Nothing of the tiling is left in the result.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.polygons import UNITS_PER_PX as UNITS_PER_PX
from gpuroi.ops.cpu.polygons import measure_rings, put_polygons, thin_rings
from gpuroi.ops.cpu.tracing import LINE, LINE_BITS, WEIGHT_BITS, runs_of, summed_corners, unite, walk_rings

_MOST_BYTES_PER_VERTEX = 32
BATCH_PIXELS = 1_000_000


def offsets_of(counts: HostArray) -> HostArray:
    """Where parts of these lengths start when laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def cut_up(data: HostArray, ends: HostArray) -> list[bytes]:
    whole = data[: ends.max(initial=0)].tobytes()
    return [whole[start:stop] for start, stop in pairwise([0, *ends.tolist()])]


@dataclass(frozen=True)
class TracedBatch:
    """Many polygons in one set of arrays, since Shapely is slow with a slide's millions of vertices."""

    xy: HostArray
    """int32 (n, 2), in 1 / UNITS_PER_PX of a level-0 pixel. Each ring ends on its first vertex."""
    starts: HostArray
    """Ring i is `xy[starts[i]:starts[i + 1]]`."""
    shells: HostArray
    """Polygon i has the rings from `shells[i]` to `shells[i + 1]`, of which the first is its shell."""
    means: HostArray
    """Each polygon's mean probability."""
    is_stamped: bool = False

    @classmethod
    def of(cls, polygons: Sequence[Any]) -> "TracedBatch":
        """From Shapely polygons whose vertices are on that grid already. They have no probability."""
        xy, offsets = np.empty((0, 2)), np.zeros((2, 1))
        if len(polygons):
            _, xy, offsets = shapely.to_ragged_array(polygons)
        starts, shells = (own.astype(np.int64) for own in offsets)
        in_units = np.rint(xy * UNITS_PER_PX).astype(np.int32)
        return cls(in_units, starts, shells, np.full(len(polygons), np.nan))

    @classmethod
    def together(cls, batches: Sequence["TracedBatch"]) -> "TracedBatch":
        if len(batches) == 1:
            return batches[0]
        batches = cls.of([]), *batches  # So that there is at least one.
        parts = [(own.xy, np.diff(own.starts), np.diff(own.shells), own.means) for own in batches]
        xy, lengths, rings, means = map(np.concatenate, zip(*parts, strict=True))
        return cls(xy, offsets_of(lengths), offsets_of(rings), means)

    def __len__(self) -> int:
        return len(self.means)

    @cached_property
    def _ring_measures(self) -> HostArray:
        measures = np.empty((len(self.starts) - 1, 5), np.int64)
        measure_rings(self.xy, self.starts, measures)
        return measures

    @property
    def is_shell(self) -> HostArray:
        """For each ring."""
        flags = np.zeros(len(self.starts) - 1, bool)
        flags[self.shells[:-1]] = True
        return flags

    @property
    def ring_areas(self) -> HostArray:
        """In level-0 pixels; positive for a ring that runs clockwise on the screen."""
        return np.asarray(self._ring_measures[:, 4] / (2 * UNITS_PER_PX**2))

    @property
    def areas(self) -> HostArray:
        doubled = abs(self._ring_measures[:, 4]) * np.where(self.is_shell, 1, -1)
        return np.asarray(np.add.reduceat(doubled, self.shells[:-1]) / (2 * UNITS_PER_PX**2))

    @property
    def bounds(self) -> HostArray:
        return np.asarray(self._ring_measures[self.shells[:-1], :4] / UNITS_PER_PX)

    def polygons(self) -> HostArray:
        """For Shapely."""
        if not len(self):
            return np.empty(0, object)
        kind, offsets = shapely.GeometryType.POLYGON, (self.starts, self.shells)
        return np.asarray(shapely.from_ragged_array(kind, self.xy / UNITS_PER_PX, offsets))

    def coordinates(self, origin: tuple[int, int]) -> list[bytes]:
        """Each polygon's rings as GeoJSON has them, without the brackets around them all."""
        text, ends = np.empty(len(self.xy) * _MOST_BYTES_PER_VERTEX, np.uint8), np.empty(len(self), np.int64)
        left, top = (edge * UNITS_PER_PX for edge in origin)
        put_polygons(text, self.xy, self.starts, self.shells, left, top, ends)
        return cut_up(text, ends)

    def where(self, stays: HostArray, ring_stays: HostArray | bool = True) -> "TracedBatch":
        """Only these polygons, and of their rings only these, among which is each one's shell."""
        rings = np.repeat(stays, np.diff(self.shells)) & ring_stays
        if rings.all():
            return self
        if not rings.any():
            return self.of([])
        lengths = np.diff(self.starts)
        xy, starts = self.xy.compress(np.repeat(rings, lengths), axis=0), offsets_of(lengths[rings])
        shells = offsets_of(rings)[self.shells[np.append(stays, True)]]
        return TracedBatch(xy, starts, shells, self.means[stays], self.is_stamped)

    def near(self, bounds: Sequence[float]) -> "TracedBatch":
        """Only the rings whose own bounds reach into these."""
        own = self._ring_measures[:, :4] / UNITS_PER_PX
        reaches = np.asarray(((own[:, :2] < bounds[2:]) & (own[:, 2:] > bounds[:2])).all(axis=1))
        return self.where(reaches[self.shells[:-1]], reaches)

    def thinned(self, step_px: float) -> "TracedBatch":
        """With vertices about `step_px` apart, for drawing. They may no longer be valid."""
        xy, starts = np.empty_like(self.xy), np.empty_like(self.starts)
        thin_rings(self.xy, self.starts, round(step_px * UNITS_PER_PX), xy, starts)
        return replace(self, xy=xy[: starts[-1]], starts=starts)


class PolygonBatches(Sequence[Any]):
    """Batches as Shapely's polygons, which are made when they are asked for."""

    def __init__(self, batches: Sequence[TracedBatch]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: Any) -> Any:
        return self._batches[index].polygons()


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
    shells = np.empty_like(offsets)
    walk_rings(corners, offsets, counts, (waiting, points, partners), (xy, starts, shells))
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
    weighted = [end + ((down << WEIGHT_BITS) + weight + 2) for end, down, weight in ends]
    local = summed_corners(np.concatenate(weighted))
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
    wanted = np.repeat(sources - places[:-1], sizes) + np.arange(places[-1])
    return np.asarray(np.concatenate(held).take(wanted))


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
    pixels = np.add.reduceat(np.concatenate([tile.pixels for tile in tiles])[order], members[:-1])
    totals = np.add.reduceat(np.concatenate([tile.totals for tile in tiles])[order], members[:-1])
    sizes = np.concatenate([np.diff(tile.offsets) for tile in tiles])[order]
    # Batches go by pixels, which unlike the corners do not depend on the cuts.
    batches = np.flatnonzero(np.diff(offsets_of(pixels)[:-1] // BATCH_PIXELS, prepend=-1))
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
