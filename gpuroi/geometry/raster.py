"""From polygons to pixels. A pixel is inside if its center is, whichever box is asked for."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray

_LINE = 1 << 24
"""Longer than any row or column."""


class Crossings(NamedTuple):
    """Where a row of pixel centers enters or leaves the polygons: the first column beyond each edge."""

    rows: HostArray
    columns: HostArray

    def fill(self, box: Box, value: int = 1) -> HostArray:
        """uint8 over `box`, whose rows must be those that the crossings were found for."""
        at = np.sort((self.rows - box.y0) * box.width + np.clip(self.columns - box.x0, 0, box.width))
        lengths = np.diff(at, prepend=0, append=box.width * box.height)
        return np.repeat((np.arange(lengths.size) % 2 * value).astype(np.uint8), lengths).reshape(box.shape)


class Edges:
    """The edges of polygons that do not overlap, on a grid of `scale` level-0 pixels."""

    def __init__(self, polygons: Any, scale: float) -> None:
        parts, owner = shapely.get_parts(polygons, return_index=True)
        rings, part = shapely.get_rings(parts, return_index=True)
        xy, ring = shapely.get_coordinates(rings, return_index=True)
        xy = xy / scale - 0.5
        row = np.ceil(xy[:, 1]).astype(np.int64)
        crosses = np.flatnonzero((ring[1:] == ring[:-1]) & (row[1:] != row[:-1]))
        rising = row[crosses + 1] < row[crosses]
        top, bottom = crosses + rising, crosses + ~rising  # an edge that two polygons share rounds alike
        self._first_row, self._end_row = row[top], row[bottom]
        self._owner = owner[part[ring[crosses]]]
        self._x, self._y = xy[top].T
        self._slope = (xy[bottom, 0] - self._x) / (xy[bottom, 1] - self._y)

    def crossings(self, y0: int, y1: int) -> Crossings:
        return self._crossings(y0, y1)[0]

    def paint(self, plane: HostArray, box: Box, colors: HostArray) -> None:
        """Each polygon in its color, over `box`. Here they may overlap, and the later one wins."""
        (rows, columns), edges = self._crossings(box.y0, box.y1)
        owners, columns = self._owner[edges], np.clip(columns - box.x0, 0, box.width)
        enter, leave = np.lexsort((columns, rows, owners)).reshape(-1, 2).T
        runs = rows[enter] - box.y0, columns[enter], columns[leave], colors[owners[enter]]
        for row, start, stop, color in zip(*(each.tolist() for each in runs), strict=True):
            plane[row, start:stop] = color

    def _crossings(self, y0: int, y1: int) -> tuple[Crossings, HostArray]:
        """With the edge of each."""
        edges = np.flatnonzero((self._first_row < y1) & (self._end_row > y0))
        first = np.maximum(self._first_row[edges], y0)
        counts = np.minimum(self._end_row[edges], y1) - first
        rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        edges = np.repeat(edges, counts)
        columns = np.ceil(self._x[edges] + (rows - self._y[edges]) * self._slope[edges])
        return Crossings(rows, columns.astype(np.int64)), edges


class BatchedEdges:
    """`Edges` of batches of polygons that stay on disk. Asked from the top down, it reads each only once."""

    def __init__(self, batches: Sequence[Any], spans: HostArray, scale: float) -> None:
        self._batches, self._scale = batches, scale
        self._tops, self._bottoms = spans.T / scale
        self._near: dict[int, Edges] = {}

    def crossings(self, y0: int, y1: int) -> Crossings:
        near = np.flatnonzero((self._tops <= y1) & (self._bottoms >= y0)).tolist()
        self._near = {at: self._near.get(at) or Edges(self._batches[at], self._scale) for at in near}
        found = [edges.crossings(y0, y1) for edges in self._near.values()]
        return Crossings(*np.hstack([np.empty((2, 0), np.int64), *found]))


def vertical_spans(batches: Sequence[Any]) -> HostArray:
    """The top and the bottom of each batch of polygons."""
    return np.reshape([shapely.total_bounds(batch)[1::2] for batch in batches], (-1, 2))


def _run_ends(polygons: Any, scale: float) -> HostArray:
    """Where the polygons' runs of pixels start and stop, in turn, with all rows laid end to end."""
    rows, columns = Edges(polygons, scale).crossings(0, _LINE)
    return np.sort(rows * _LINE + columns)


def shares_covered(areas: Sequence[Any], batches: Iterable[Any], scale: float) -> HostArray:
    """The share of each area's pixels that lie in the batches' polygons. No pixel is ever drawn."""
    if not len(areas):
        return np.empty(0)
    each = [_run_ends(area, scale) for area in areas]
    ends, owners = np.concatenate(each), np.repeat(np.arange(len(each)), [len(own) // 2 for own in each])
    covered = np.zeros(len(owners))
    for polygons in batches:
        if len(theirs := _run_ends(polygons, scale)):
            pixels_before = np.cumsum(np.diff(theirs, prepend=theirs[0]) * (np.arange(len(theirs)) % 2))
            covered += np.diff(np.interp(ends, theirs, pixels_before))[::2]
    totals, inside = (np.bincount(owners, own, len(each)) for own in (np.diff(ends)[::2], covered))
    return np.asarray(inside / totals.clip(1))
