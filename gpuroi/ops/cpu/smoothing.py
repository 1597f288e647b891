"""The loops of jobs/predict/outlining.py, which explains gates and crossings."""

import math
from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.polygons import UNITS_PER_PX
from gpuroi.ops.cpu.threads import borrowing, compiled

GAP_UNITS = 4
"""Between two classes, and the least between an outline and a point of the grid."""
_GATE_PER_MARGIN = 64
_OFF_WHOLE_UNITS = 2
_FREE, _SHARED, _BORDER = range(3)
_KIND, _GATE, PATH_COLUMNS = 6, 7, 8
UNCLAIMED = -1


@compiled
def list_gates(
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
def cross_gates(
    points: HostArray, leads: HostArray, claims: HostArray, grid: Any, crossings: HostArray
) -> None:
    """For each gate: its kind and axis, its line, and on that its innermost, best and outermost crossing."""
    lines, counts, pitch, tissue, tissue_lines, tissue_step = grid
    margin = max(GAP_UNITS, int(pitch) // _GATE_PER_MARGIN)
    for gate in range(len(points)):
        axis = int(points[gate, 0, 0] == points[gate, 1, 0])
        inner, outer, row = points[gate, 0, axis], points[gate, 1, axis], points[gate, 0, 1 - axis]
        sign, start, stop = outer - inner, lines[axis, inner + 1], lines[axis, outer + 1]
        kind, least, most = _FREE, margin, abs(stop - start) - margin - 2 * GAP_UNITS
        ahead, behind = max(float(leads[gate, 0]), 0.0), max(-float(leads[gate, 1]), 0.0)
        share = ahead / (ahead + behind) if ahead + behind else 0.5
        best = round(sign * ((inner + 0.5) * pitch - start) + share * pitch)
        if outer < 0 or outer >= counts[axis]:
            kind, least, most = _BORDER, abs(stop - start), abs(stop - start)
        elif claims[gate] != UNCLAIMED:
            kind, most = _SHARED, abs(claims[gate] - start) - 2
            best = most + 2 - GAP_UNITS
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
def square_off(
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
def simplify(
    path: HostArray, starts: HostArray, tolerances: HostArray, outputs: Any, crossed: HostArray
) -> None:
    """From each vertex, go to the furthest crossing in the cone of directions that suit all before it.

    Unless it is empty, `crossed` gets the place at which each gate is crossed in the end.
    """
    xy, xy_starts = outputs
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
                right_x, right_y = float(row[2] - x), float(row[3] - y)
                cone = _narrowed(cone, right_x, right_y, float(row[4] - x), float(row[5] - y))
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
