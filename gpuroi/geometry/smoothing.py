"""Smooth outlines between the points of a grid: marching squares, simplified without a change of topology.

A gate is the line from a point inside a region to a neighbor outside it. `tracing` gives the order of the
gates, and the outline crosses each where the interpolated probability meets the threshold. Wherever rings
cross their gates, they are simple and keep apart, and that stays so as long as each shortcut passes through
all of the gates whose crossings it leaves out. So simplifying needs no look at any other ring.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.smoothing import GAP_UNITS, PATH_COLUMNS, cross_gates, list_gates, simplify, square_off

TOLERANCE_PX = 0.6
"""In working pixels: how far an outline may pass from a crossing."""
LEAST_AREA_PX = 1
"""A ring around less is dropped."""

_SHARED_TOLERANCE_PX = 0.08
"""The same beside an earlier class, so that both turn at the same places."""


class MapGrid(NamedTuple):
    """Points in the middle of squares of `step` × `step` working pixels, from the slide's origin on."""

    step: int
    scale: float
    """Level-0 pixels per working pixel."""
    size: tuple[int, int]
    """The slide's width and height."""
    tissue: HostArray
    """A boolean mask. The map is zero at the points that are off it."""
    tissue_step: int
    """Level-0 pixels per pixel of the mask."""
    tissue_lines: tuple[HostArray, HostArray]
    """The mask's column for each column of points, and its row for each row."""

    @property
    def pitch(self) -> float:
        return self.step * self.scale

    @property
    def counts(self) -> tuple[int, int]:
        """Of columns and of rows."""
        return len(self.tissue_lines[0]), len(self.tissue_lines[1])

    def lines(self) -> HostArray:
        """For x and y: the slide's near side, each line of points, and its far side, in the rings' units."""
        lines = np.empty((2, max(self.counts) + 2), np.int64)
        ideal = np.rint((np.arange(lines.shape[1]) - 0.5) * self.pitch * UNITS_PER_PX).clip(0)
        for own, count, side in zip(lines, self.counts, self.size, strict=True):
            own[:] = np.minimum(ideal, side * UNITS_PER_PX - GAP_UNITS)
            own[count + 1 :] = side * UNITS_PER_PX
        return lines


@dataclass(frozen=True)
class Gates:
    """Those of a batch's rings, in order."""

    points: HostArray
    """int32 (n, 2, 2): the x and y of the point inside, and of the one outside, perhaps off the grid."""
    starts: HostArray
    """Of each ring."""

    @classmethod
    def of(cls, batch: TracedBatch) -> "Gates":
        lengths = abs(batch.xy[1:] - batch.xy[:-1])
        lengths[batch.starts[1:-1] - 1] = 0
        points = np.empty((lengths.sum(), 2, 2), np.int32)
        list_gates(batch.xy, batch.starts, batch.is_shell, points, starts := np.empty_like(batch.starts))
        return cls(points, starts)

    @cached_property
    def keys(self) -> HostArray:
        """A number for each, which grows down the slide and is the same from either side."""
        doubled = self.points[:, 0].astype(np.int64) + self.points[:, 1]
        return np.asarray((doubled[:, 1] << 32) + doubled[:, 0])


def smoothed(
    batch: TracedBatch,
    gates: Gates,
    leads: HostArray,
    grid: MapGrid,
    claims: HostArray,
    crossed: HostArray,
) -> TracedBatch:
    """The outlines of what `tracing.joined` gave.

    `leads` has a number for each of `gates.points`, which is zero on the outline and positive inside.
    `claims` has the place at which an earlier class crosses a gate from its other end, or UNCLAIMED.
    `crossed` is empty, or is filled with the place at which these outlines cross each gate.
    """
    on_slide = grid.lines(), grid.counts, float(grid.pitch * UNITS_PER_PX)
    crossings = np.empty((len(leads), 5), np.int32)
    cross_gates(
        gates.points, leads, claims, *on_slide, grid.tissue, grid.tissue_lines, grid.tissue_step, crossings
    )
    path = np.empty((2 * len(leads) + len(gates.starts), PATH_COLUMNS), np.int32)
    square_off(crossings, gates.starts, batch.is_shell, path, path_starts := np.empty_like(gates.starts))
    tolerances = np.array([TOLERANCE_PX, _SHARED_TOLERANCE_PX, TOLERANCE_PX])
    xy, starts = np.empty((path_starts[-1], 2), np.int32), np.empty_like(path_starts)
    simplify(path, path_starts, tolerances * grid.scale * UNITS_PER_PX, xy, starts, crossed)
    batch = replace(batch, xy=xy[: starts[-1]], starts=starts)
    is_large = abs(batch.ring_areas) >= LEAST_AREA_PX * grid.scale**2
    return batch.where(is_large[batch.shells[:-1]], is_large)
