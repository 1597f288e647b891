"""Smooth outlines between the points of a grid: marching squares, simplified without a change of topology.

A gate is the line from a point inside a region to a neighbor outside it. `tracing` gives the order of the
gates, and the outline crosses each where the interpolated probability meets the threshold. Wherever rings
cross their gates, they are simple and keep apart, and that stays so as long as each shortcut passes through
all of the gates whose crossings it leaves out. So simplifying needs no look at any other ring.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled

TOLERANCE_PX = 0.5
"""In working pixels: how far an outline may pass from a crossing."""
LEAST_AREA_PX = 1
"""A ring around less is dropped."""

_MASK_TOLERANCE_PX = 1.0
"""The same along the tissue's edge, whose own pixels are several times as wide."""
_SHARED_TOLERANCE_PX = 0.08
"""The same beside an earlier class, so that both turn at the same places."""
_GAP_UNITS = 4
"""Between two classes, and the least between an outline and a point of the grid."""
_GATE_PER_MARGIN = 64
_OFF_WHOLE_UNITS = 2
_INTERPOLATED, _MASKED, _SHARED, _BORDER = range(4)
UNCLAIMED = -1


class Grid(NamedTuple):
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
        lengths = abs(np.diff(batch.xy, axis=0))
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
        kind, least, most = _INTERPOLATED, margin, abs(stop - start) - margin - 2 * _GAP_UNITS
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
                kind, best = _MASKED, sign * ((at + (sign < 0)) * tissue_step * UNITS_PER_PX - start)
        best = min(max(best, least), most)
        if kind != _BORDER and (start + sign * best) % UNITS_PER_PX == 0:  # Whole pixels tell of a brush.
            best += _OFF_WHOLE_UNITS if best - _OFF_WHOLE_UNITS < least else -_OFF_WHOLE_UNITS
            best = min(best, most)
        crossings[gate, 0], crossings[gate, 1] = 2 * kind + axis, lines[1 - axis, row + 1]
        crossings[gate, 2], crossings[gate, 3] = start + sign * least, start + sign * best
        crossings[gate, 4] = start + sign * most


@compiled
def _square_off(crossings: HostArray, starts: HostArray, path: HostArray, path_starts: HostArray) -> None:
    """Copy each ring's crossings with their numbers, and close it. It meets the slide's border squarely."""
    count = 0
    for ring in range(len(starts) - 1):
        path_starts[ring], first, last = count, starts[ring], starts[ring + 1] - 1
        for gate in range(first, last + 1):
            before, after = gate - 1 if gate > first else last, gate + 1 if gate < last else first
            is_border = crossings[gate, 0] >> 1 == _BORDER
            is_beside = crossings[before, 0] >> 1 == _BORDER
            if (is_border or is_beside) and (crossings[gate, 0] ^ crossings[before, 0]) & 1:
                path[count, 0], path[count, 1] = 2 * _BORDER + crossings[gate, 0] % 2, crossings[before, 3]
                path[count, 2] = path[count, 3] = path[count, 4] = crossings[gate, 3]
                path[count, 5] = -1
                count += 1
            for column in range(5):
                path[count, column] = crossings[gate, column]
            if is_beside or crossings[after, 0] >> 1 == _BORDER:
                path[count, 2] = path[count, 4] = crossings[gate, 3]
            path[count, 5] = gate
            count += 1
        for column in range(6):
            path[count, column] = path[path_starts[ring], column]
        count += 1
    path_starts[-1] = count


@borrowing
def _point(path: HostArray, at: int, column: int) -> tuple[float, float]:
    along, line = float(path[at, column]), float(path[at, 1])
    return (line, along) if path[at, 0] & 1 else (along, line)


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
    is_shell: HostArray,
    tolerances: HostArray,
    xy: HostArray,
    xy_starts: HostArray,
    crossed: HostArray,
) -> None:
    """From each vertex, go to the furthest crossing in the cone of directions that suit all before it.

    `crossed` gets the place at which each gate is crossed in the end.
    """
    count = 0
    for ring in range(len(starts) - 1):
        xy_starts[ring], vertex, last = count, starts[ring], starts[ring + 1] - 1
        right, left = (2, 4) if is_shell[ring] else (4, 2)
        while True:
            x, y = _point(path, vertex, 3)
            xy[count, 0], xy[count, 1] = x, y
            count += 1
            if vertex == last:
                break
            reached, cone = vertex + 1, (True, 0.0, 0.0, 0.0, 0.0)
            for at in range(vertex + 1, last + 1):
                (dx, dy), (ax, ay), (bx, by) = (
                    _point(path, at, 3),
                    _point(path, at, right),
                    _point(path, at, left),
                )
                dx, dy = dx - x, dy - y
                if at == vertex + 1:
                    cone = True, ax - x, ay - y, bx - x, by - y
                else:
                    if dx * cone[2] >= dy * cone[1] and dx * cone[4] <= dy * cone[3]:
                        reached = at
                    cone = _narrowed(cone, ax - x, ay - y, bx - x, by - y)
                spread = tolerances[path[at, 0] >> 1] / np.sqrt(dx * dx + dy * dy)
                if spread < 1:
                    aside_x, aside_y = -dy * spread, dx * spread
                    cone = _narrowed(cone, dx + aside_x, dy + aside_y, dx - aside_x, dy - aside_y)
                if not cone[0]:
                    break
            dx, dy = _point(path, reached, 3)
            for at in range(vertex + 1, reached + 1):
                if path[at, 5] >= 0:
                    if path[at, 0] & 1:
                        crossed[path[at, 5]] = round(y + (dy - y) * (path[at, 1] - x) / (dx - x))
                    else:
                        crossed[path[at, 5]] = round(x + (dx - x) * (path[at, 1] - y) / (dy - y))
            vertex = reached
    xy_starts[-1] = count


def smoothed(
    batch: TracedBatch, gates: Gates, leads: HostArray, grid: Grid, claims: HostArray | None = None
) -> tuple[TracedBatch, HostArray]:
    """The outlines of what `tracing.joined` gave, and the place along each gate at which they cross it.

    `leads` has a number for each of `gates.points`, which is zero on the outline and positive inside.
    `claims` has the place at which an earlier class crosses a gate from its other end, or UNCLAIMED.
    """
    count, crossings = len(leads), np.empty((len(leads), 5), np.int32)
    claims = np.full(count, UNCLAIMED, np.int32) if claims is None else claims
    on_slide = grid.lines(), grid.counts, float(grid.pitch * UNITS_PER_PX)
    _cross(
        gates.points, leads, claims, *on_slide, grid.tissue, grid.tissue_lines, grid.tissue_step, crossings
    )
    path = np.empty((2 * count + len(gates.starts), 6), np.int32)
    _square_off(crossings, gates.starts, path, path_starts := np.empty_like(gates.starts))
    tolerances = np.array([TOLERANCE_PX, _MASK_TOLERANCE_PX, _SHARED_TOLERANCE_PX, TOLERANCE_PX])
    xy, starts = np.empty((path_starts[-1], 2), np.int32), np.empty_like(path_starts)
    crossed = np.empty(count, np.int32)
    _simplify(path, path_starts, batch.is_shell, tolerances * grid.scale * UNITS_PER_PX, xy, starts, crossed)
    batch = replace(batch, xy=xy[: starts[-1]], starts=starts)
    is_large = abs(batch.ring_areas) >= LEAST_AREA_PX * grid.scale**2
    return batch.where(is_large[batch.shells[:-1]], is_large), crossed
