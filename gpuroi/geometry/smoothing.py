"""Smooth outlines between the points of a grid: marching squares, simplified without a change of topology.

A gate is the line from a point inside a region to a neighbor outside it. `tracing` gives the order of the
gates, and the outline crosses each where the interpolated probability meets the threshold. Wherever rings
cross their gates, they are simple and keep apart, and that stays so as long as each shortcut passes through
all of the gates whose crossings it leaves out. So simplifying needs no look at any other ring.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled

TOLERANCE_PX = 0.6
"""In working pixels: how far an outline may pass from a crossing."""
LEAST_AREA_PX = 1
"""A ring around less is dropped."""

_SHARED_TOLERANCE_PX = 0.08
"""The same beside an earlier class, so that both turn at the same places."""
_GAP_UNITS = 4
"""Between two classes, and the least between an outline and a point of the grid."""
_GATE_PER_MARGIN = 64
_OFF_WHOLE_UNITS = 2
_FREE, _SHARED, _BORDER = range(3)
_KIND, _GATE = 6, 7
UNCLAIMED = -1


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
            own[:] = np.minimum(ideal, side * UNITS_PER_PX - _GAP_UNITS)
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
        _list_gates(batch.xy, batch.starts, batch.is_shell, points, starts := np.empty_like(batch.starts))
        return cls(points, starts)

    @cached_property
    def keys(self) -> HostArray:
        """A number for each, which grows down the slide and is the same from either side."""
        doubled = self.points[:, 0].astype(np.int64) + self.points[:, 1]
        return np.asarray((doubled[:, 1] << 32) + doubled[:, 0])


@compiled
def _list_gates(
    xy: HostArray, starts: HostArray, is_shell: HostArray, points: HostArray, gate_starts: HostArray
) -> None:
    count = 0
    for ring in range(len(starts) - 1):
        gate_starts[ring], inside = count, 0 if is_shell[ring] else 1
        for vertex in range(starts[ring], starts[ring + 1] - 1):
            x, y = xy[vertex, 0], xy[vertex, 1]
            across, down = xy[vertex + 1, 0] - x, xy[vertex + 1, 1] - y
            dx, dy = (across > 0) - (across < 0), (down > 0) - (down < 0)
            for step in range(abs(across + down)):
                mid_x, mid_y = 2 * (x + step * dx) + dx, 2 * (y + step * dy) + dy
                points[count, inside, 0], points[count, inside, 1] = mid_x - dy >> 1, mid_y + dx >> 1
                points[count, 1 - inside, 0], points[count, 1 - inside, 1] = mid_x + dy >> 1, mid_y - dx >> 1
                count += 1
    gate_starts[-1] = count


@compiled
def _cross(
    points: HostArray,
    leads: HostArray,
    claims: HostArray,
    lines: HostArray,
    counts: tuple[int, int],
    pitch: float,
    tissue: HostArray,
    tissue_lines: tuple[HostArray, HostArray],
    tissue_step: int,
    crossings: HostArray,
) -> None:
    """For each gate: its kind and axis, its line, and on that its innermost, best and outermost crossing."""
    margin = max(_GAP_UNITS, int(pitch) // _GATE_PER_MARGIN)
    for gate in range(len(points)):
        axis = int(points[gate, 0, 0] == points[gate, 1, 0])
        inner, outer, row = points[gate, 0, axis], points[gate, 1, axis], points[gate, 0, 1 - axis]
        sign, start, stop = outer - inner, lines[axis, inner + 1], lines[axis, outer + 1]
        kind, least, most = _FREE, margin, abs(stop - start) - margin - 2 * _GAP_UNITS
        ahead, behind = max(float(leads[gate, 0]), 0.0), max(-float(leads[gate, 1]), 0.0)
        share = ahead / (ahead + behind) if ahead + behind else 0.5
        best = round(sign * ((inner + 0.5) * pitch - start) + share * pitch)
        if outer < 0 or outer >= counts[axis]:
            kind, least, most = _BORDER, abs(stop - start), abs(stop - start)
        elif claims[gate] != UNCLAIMED:
            kind, most = _SHARED, abs(claims[gate] - start) - 2
            best = most + 2 - _GAP_UNITS
        else:
            # The zero off the tissue is no probability, so the outline runs where the tissue ends.
            at, last = tissue_lines[axis][inner], tissue_lines[axis][outer]
            beside = tissue_lines[1 - axis][row]
            if not (tissue[last, beside] if axis else tissue[beside, last]):
                while tissue[at, beside] if axis else tissue[beside, at]:
                    at += sign
                best = sign * ((at + (sign < 0)) * tissue_step * UNITS_PER_PX - start)
        best = min(max(best, least), most)
        if kind != _BORDER and (start + sign * best) % UNITS_PER_PX == 0:  # Whole pixels tell of a brush.
            best += _OFF_WHOLE_UNITS if best - _OFF_WHOLE_UNITS < least else -_OFF_WHOLE_UNITS
            best = min(best, most)
        crossings[gate, 0], crossings[gate, 1] = 2 * kind + axis, lines[1 - axis, row + 1]
        crossings[gate, 2], crossings[gate, 3] = start + sign * least, start + sign * best
        crossings[gate, 4] = start + sign * most


@borrowing
def _put(path: HostArray, at: int, kind: int, line: int, places: tuple[int, int, int], gate: int) -> None:
    axis = kind & 1
    for which in range(3):
        path[at, 2 * which + axis], path[at, 2 * which + 1 - axis] = places[which], line
    path[at, _KIND], path[at, _GATE] = kind, gate


@compiled
def _square_off(
    crossings: HostArray, starts: HostArray, is_shell: HostArray, path: HostArray, path_starts: HostArray
) -> None:
    """Each ring's crossings as a closed path, which meets the slide's border squarely.

    A row has the x and y of the best crossing, of the rightmost and of the leftmost, its kind and its gate.
    """
    count = 0
    for ring in range(len(starts) - 1):
        path_starts[ring], first, last = count, starts[ring], starts[ring + 1] - 1
        right, left = (2, 4) if is_shell[ring] else (4, 2)
        for gate in range(first, last + 1):
            before, after = gate - 1 if gate > first else last, gate + 1 if gate < last else first
            kind, best = crossings[gate, 0], crossings[gate, 3]
            is_fixed = kind >> 1 == _BORDER or crossings[before, 0] >> 1 == _BORDER
            if is_fixed and (kind ^ crossings[before, 0]) & 1:
                _put(path, count, kind, crossings[before, 3], (best, best, best), -1)
                count += 1
            is_fixed |= crossings[after, 0] >> 1 == _BORDER
            places = (best, best, best) if is_fixed else (best, crossings[gate, right], crossings[gate, left])
            _put(path, count, kind, crossings[gate, 1], places, gate)
            count += 1
        for column in range(path.shape[1]):
            path[count, column] = path[path_starts[ring], column]
        count += 1
    path_starts[-1] = count


@borrowing
def _narrowed(cone: Any, right_x: float, right_y: float, left_x: float, left_y: float) -> Any:
    """The directions of a cone that pass between two more: whether any is left, and its two sides."""
    is_open, rx, ry, lx, ly = cone
    is_open &= lx * right_y >= ly * right_x
    if rx * right_y < ry * right_x:
        rx, ry = right_x, right_y
    is_open &= rx * left_y <= ry * left_x
    if lx * left_y > ly * left_x:
        lx, ly = left_x, left_y
    return is_open, rx, ry, lx, ly


@compiled
def _simplify(
    path: HostArray,
    starts: HostArray,
    tolerances: HostArray,
    xy: HostArray,
    xy_starts: HostArray,
    crossed: HostArray,
) -> None:
    """From each vertex, go to the furthest crossing in the cone of directions that suit all before it.

    Unless it is empty, `crossed` gets the place at which each gate is crossed in the end.
    """
    count = 0
    for ring in range(len(starts) - 1):
        xy_starts[ring], vertex, last = count, starts[ring], starts[ring + 1] - 1
        while True:
            x, y = xy[count, 0], xy[count, 1] = path[vertex, 0], path[vertex, 1]
            count += 1
            if vertex == last:
                break
            reached = vertex + 1
            row = path[reached]
            cone = True, float(row[2] - x), float(row[3] - y), float(row[4] - x), float(row[5] - y)
            for at in range(vertex + 1, last + 1):
                row = path[np.uint64(at)]
                dx, dy = float(row[0] - x), float(row[1] - y)
                if (dx * cone[2] >= dy * cone[1]) & (dx * cone[4] <= dy * cone[3]):
                    reached = at
                cone = _narrowed(
                    cone, float(row[2] - x), float(row[3] - y), float(row[4] - x), float(row[5] - y)
                )
                length, aside = math.sqrt(dx * dx + dy * dy), tolerances[row[_KIND] >> 1]
                if length > aside:
                    ahead_x, ahead_y, aside_x, aside_y = dx * length, dy * length, -dy * aside, dx * aside
                    cone = _narrowed(
                        cone, ahead_x + aside_x, ahead_y + aside_y, ahead_x - aside_x, ahead_y - aside_y
                    )
                if not cone[0]:
                    break
            for at in range(vertex + 1, reached + 1 if len(crossed) else 0):
                if path[at, _GATE] >= 0:
                    along, start, stop = path[at, _KIND] & 1, path[vertex], path[reached]
                    share = (path[at, 1 - along] - start[1 - along]) / (stop[1 - along] - start[1 - along])
                    crossed[path[at, _GATE]] = round(start[along] + share * (stop[along] - start[along]))
            vertex = reached
    xy_starts[-1] = count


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
    _cross(
        gates.points, leads, claims, *on_slide, grid.tissue, grid.tissue_lines, grid.tissue_step, crossings
    )
    path = np.empty((2 * len(leads) + len(gates.starts), _GATE + 1), np.int32)
    _square_off(crossings, gates.starts, batch.is_shell, path, path_starts := np.empty_like(gates.starts))
    tolerances = np.array([TOLERANCE_PX, _SHARED_TOLERANCE_PX, TOLERANCE_PX])
    xy, starts = np.empty((path_starts[-1], 2), np.int32), np.empty_like(path_starts)
    _simplify(path, path_starts, tolerances * grid.scale * UNITS_PER_PX, xy, starts, crossed)
    batch = replace(batch, xy=xy[: starts[-1]], starts=starts)
    is_large = abs(batch.ring_areas) >= LEAST_AREA_PX * grid.scale**2
    return batch.where(is_large[batch.shells[:-1]], is_large)
