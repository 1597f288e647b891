"""Traced polygons as plain arrays. A slide may have millions of vertices, which Shapely is slow to write."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import shapely

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.polygons import UNITS_PER_PX as UNITS_PER_PX
from gpuroi.ops.cpu.polygons import measure_rings, put_polygons, thin_rings

_MOST_BYTES_PER_VERTEX = 32


def offsets_of(counts: HostArray) -> HostArray:
    """Where parts of these lengths start when laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def cut_up(data: HostArray, ends: HostArray) -> list[bytes]:
    whole = data[: ends.max(initial=0)].tobytes()
    return [whole[start:stop] for start, stop in pairwise([0, *ends.tolist()])]


@dataclass(frozen=True)
class TracedBatch:
    """Many polygons in one set of arrays, so that little is done for each of them in Python."""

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
        return cls(
            np.rint(xy * UNITS_PER_PX).astype(np.int32), starts, shells, np.full(len(polygons), np.nan)
        )

    @classmethod
    def together(cls, batches: Sequence["TracedBatch"]) -> "TracedBatch":
        if len(batches) == 1:
            return batches[0]
        parts = [
            (own.xy, np.diff(own.starts), np.diff(own.shells), own.means) for own in (cls.of([]), *batches)
        ]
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
