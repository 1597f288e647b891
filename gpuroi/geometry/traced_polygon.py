"""Traced polygons as plain arrays. A slide may have millions of vertices, which Shapely is slow to write."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, inlined

UNITS_PER_PX = 100
"""QuPath snaps to 0.01 px."""

_MOST_BYTES_PER_VERTEX = 32
_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO = b"[],-.0"


@inlined
def _put_number(text: HostArray, at: int, hundredths: int) -> int:
    if hundredths < 0:
        text[at] = _MINUS
        at, hundredths = at + 1, -hundredths
    whole, fraction = hundredths // 100, hundredths % 100
    digits, limit = 1, 10
    while whole >= limit:
        digits, limit = digits + 1, limit * 10
    for place in range(at + digits - 1, at - 1, -1):
        text[place] = _ZERO + whole % 10
        whole //= 10
    at += digits
    if fraction:
        text[at], text[at + 1], text[at + 2] = _POINT, _ZERO + fraction // 10, _ZERO + fraction % 10
        at += 3
    return at


@compiled
def _put_rings(text: HostArray, xy: HostArray, starts: HostArray, left: int, top: int) -> int:
    at = 0
    for ring in range(len(starts) - 1):
        text[at] = _OPEN
        at += 1
        for vertex in range(starts[ring], starts[ring + 1]):
            text[at] = _OPEN
            at = _put_number(text, at + 1, xy[vertex, 0] - left)
            text[at] = _COMMA
            at = _put_number(text, at + 1, xy[vertex, 1] - top)
            text[at], text[at + 1] = _CLOSE, _COMMA
            at += 2
        text[at - 1], text[at] = _CLOSE, _COMMA
        at += 1
    return at - 1


@compiled
def _thin(xy: HostArray, starts: HostArray, step: int, kept: HostArray, kept_starts: HostArray) -> None:
    count = 0
    for ring in range(len(starts) - 1):
        kept_starts[ring] = count
        for vertex in range(starts[ring], starts[ring + 1]):
            x, y = xy[vertex, 0], xy[vertex, 1]
            is_needed = vertex < starts[ring] + 3 or vertex == starts[ring + 1] - 1
            if is_needed or abs(x - kept[count - 1, 0]) + abs(y - kept[count - 1, 1]) >= step:
                kept[count, 0], kept[count, 1] = x, y
                count += 1
    kept_starts[-1] = count


class TracedPolygon(NamedTuple):
    xy: HostArray
    """int32 (n, 2), in 1 / UNITS_PER_PX of a level-0 pixel. Each ring ends on its first vertex."""
    starts: HostArray
    """Ring i is `xy[starts[i]:starts[i + 1]]`. The shell comes first."""
    area: float
    bounds: tuple[float, float, float, float]
    mean_probability: float
    is_stamped: bool = False

    @classmethod
    def of(cls, polygon: Any) -> "TracedPolygon":
        """From a Shapely polygon whose vertices are on that grid already. It has no probability."""
        _, xy, (starts, _) = shapely.to_ragged_array([polygon])
        units = np.rint(xy * UNITS_PER_PX).astype(np.int32)
        return cls(units, starts.astype(np.int64), polygon.area, polygon.bounds, np.nan)

    def as_batch(self) -> "TracedBatch":
        shells = np.array([0, len(self.starts) - 1])
        return TracedBatch(self.xy, self.starts, shells, np.array([self.mean_probability]), self.is_stamped)

    def polygon(self) -> Any:
        return self.as_batch().polygons()[0]

    def geojson(self, origin: tuple[int, int]) -> str:
        text = np.empty(len(self.xy) * _MOST_BYTES_PER_VERTEX, np.uint8)
        length = _put_rings(text, self.xy, self.starts, origin[0] * UNITS_PER_PX, origin[1] * UNITS_PER_PX)
        return f'{{"type":"Polygon","coordinates":[{str(text[:length].data, "ascii")}]}}'


def offsets_of(counts: HostArray) -> HostArray:
    """Where parts of these lengths start when laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


@dataclass(frozen=True)
class TracedBatch:
    """Many polygons in one set of arrays, so that little is done for each of them in Python."""

    xy: HostArray
    starts: HostArray
    """As in `TracedPolygon`."""
    shells: HostArray
    """Polygon i has the rings from `shells[i]` to `shells[i + 1]`."""
    means: HostArray
    is_stamped: bool = False

    def __len__(self) -> int:
        return len(self.means)

    def __iter__(self) -> Iterator[TracedPolygon]:
        shells, firsts = pairwise(self.shells.tolist()), pairwise(self.starts[self.shells].tolist())
        measures = zip(
            self.areas.tolist(), map(tuple, self.bounds.tolist()), self.means.tolist(), strict=True
        )
        for (shell, end), (first, stop), measured in zip(shells, firsts, measures, strict=True):
            starts = self.starts[shell : end + 1] - first
            yield TracedPolygon(self.xy[first:stop], starts, *measured, self.is_stamped)

    @cached_property
    def _ring_measures(self) -> HostArray:
        measures = np.empty((len(self.starts) - 1, 5), np.int64)
        _measure(self.xy, self.starts, measures)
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

    def where(self, stays: HostArray, ring_stays: HostArray | bool = True) -> "TracedBatch":
        """Only these polygons, and of their rings only these, among which is each one's shell."""
        rings = np.repeat(stays, np.diff(self.shells)) & ring_stays
        if rings.all():
            return self
        lengths = np.diff(self.starts)
        xy, starts = self.xy.compress(np.repeat(rings, lengths), axis=0), offsets_of(lengths[rings])
        shells = offsets_of(rings)[self.shells[np.append(stays, True)]]
        return TracedBatch(xy, starts, shells, self.means[stays], self.is_stamped)

    def thinned(self, step_px: float) -> "TracedBatch":
        """With vertices about `step_px` apart, for drawing. They may no longer be valid."""
        xy, starts = np.empty_like(self.xy), np.empty_like(self.starts)
        _thin(self.xy, self.starts, round(step_px * UNITS_PER_PX), xy, starts)
        return replace(self, xy=xy[: starts[-1]], starts=starts)


@compiled
def _measure(xy: HostArray, starts: HostArray, measures: HostArray) -> None:
    """Each ring's bounds, and twice its signed area."""
    for ring in range(len(starts) - 1):
        x0 = x1 = x = np.int64(xy[starts[ring], 0])
        y0 = y1 = y = np.int64(xy[starts[ring], 1])
        doubled = 0
        for vertex in range(starts[ring] + 1, starts[ring + 1]):
            doubled += (x - xy[vertex, 0]) * (y + xy[vertex, 1])
            x, y = np.int64(xy[vertex, 0]), np.int64(xy[vertex, 1])
            x0, y0, x1, y1 = min(x0, x), min(y0, y), max(x1, x), max(y1, y)
        measures[ring, 0], measures[ring, 1], measures[ring, 2], measures[ring, 3] = x0, y0, x1, y1
        measures[ring, 4] = doubled
