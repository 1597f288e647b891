"""Measuring, thinning, stamping and writing the polygons of a `TracedBatch`, whose arrays these take.

labels/formats/signature.py explains the stamps.
"""

import math
from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled

UNITS_PER_PX = 100
"""QuPath snaps to 0.01 px."""
_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO = b"[],-.0"
FIRST_EDGE, LEAST_REST = 10, 18
"""The length of a stamp's first edge, and the least that is left after a stamp, in 1 / UNITS_PER_PX."""
_SHARPEST_COSINE = 0.9
"""In a sharper tip, a rounded stamp could cross the other edge."""
DOWN, GOES_ON, BACK = 1, 2, 4


@borrowing
def _put_number(text: HostArray, at: int, hundredths: int) -> int:
    if hundredths < 0:
        text[at] = _MINUS
        at += 1
    # Unsigned numbers divide faster, and as indices they need no test for a negative one.
    number, ten = np.uint32(abs(hundredths)), np.uint32(10)
    whole, fraction = np.uint32(number // np.uint32(100)), np.uint32(number % np.uint32(100))
    digits, limit = 1, 10
    while whole >= limit:
        digits, limit = digits + 1, limit * 10
    for place in range(at + digits - 1, at - 1, -1):
        text[np.uint64(place)] = _ZERO + whole % ten
        whole = np.uint32(whole // ten)
    at += digits
    text[at], text[at + 1], text[at + 2] = _POINT, _ZERO + fraction // ten, _ZERO + fraction % ten
    return at + (3 if fraction else 0)


@compiled
def put_polygons(
    text: HostArray, xy: HostArray, starts: HostArray, shells: HostArray, left: int, top: int, ends: HostArray
) -> None:
    at = 0
    for polygon in range(len(ends)):
        for ring in range(shells[polygon], shells[polygon + 1]):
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
        ends[polygon] = at = at - 1


@compiled
def thin_rings(xy: HostArray, starts: HostArray, step: int, kept: HostArray, kept_starts: HostArray) -> None:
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


@compiled
def measure_rings(xy: HostArray, starts: HostArray, measures: HostArray) -> None:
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


@borrowing
def _stepped(across: int, down: int, before: tuple[int, int], length: int, inward: int) -> tuple[int, int]:
    """A point `length` further along an edge than `before`. It is rounded into the polygon, never out."""
    share = length / math.sqrt(across * across + down * down)
    if abs(across) > abs(down):
        x, sign = before[0] + round(across * share), inward if across > 0 else -inward
        return x, sign * math.ceil(sign * x * down / across)
    y, sign = before[1] + round(down * share), -inward if down > 0 else inward
    return sign * math.ceil(sign * y * across / down), y


@compiled
def put_stamps(
    xy: HostArray, starts: HostArray, marks: Any, lengths: tuple[int, int, int, int], outputs: Any
) -> None:
    """Stamps are spread along the rings that are due, and one is on each run of edges that a region cut.

    None is horizontal, as Java's `Area` joins such edges.
    """
    inward, is_due, is_cut = marks
    stamped, stamped_starts = outputs
    (second, apart, least_vertices, long_edge), count = lengths, 0
    for ring in range(len(starts) - 1):
        stamped_starts[ring] = count
        first, last = starts[ring], starts[ring + 1] - 1
        due, is_marked = first if is_due[ring] else last, False
        for vertex in range(first, last + 1):
            x, y = np.int64(xy[vertex, 0]), np.int64(xy[vertex, 1])
            stamped[count, 0], stamped[count, 1] = x, y
            count += 1
            is_marked &= is_cut[vertex]
            if vertex == last or last - first < least_vertices or xy[vertex + 1, 1] == y:
                continue
            across, down = xy[vertex + 1, 0] - x, xy[vertex + 1, 1] - y
            if vertex >= due or abs(down) >= long_edge or (is_cut[vertex] and not is_marked):
                before = vertex - 1 if vertex > first else last - 1
                back_x, back_y = float(xy[before, 0] - x), float(xy[before, 1] - y)
                length = math.sqrt(across * across + down * down)
                cosine = (back_x * across + back_y * down) / (length * math.sqrt(back_x**2 + back_y**2))
                if length >= FIRST_EDGE + second + LEAST_REST and cosine < _SHARPEST_COSINE:
                    at = 0, 0
                    for step in (FIRST_EDGE, second):
                        at = _stepped(across, down, at, step, inward[ring])
                        stamped[count, 0], stamped[count, 1] = x + at[0], y + at[1]
                        count += 1
                    due, is_marked = max(due, vertex + apart), is_cut[vertex]
    stamped_starts[-1] = count


@borrowing
def _put_varint(data: HostArray, at: int, number: int) -> int:
    while number > 127:
        data[at] = number & 127 | 128
        at, number = at + 1, number >> 7
    data[at] = number
    return at + 1


@compiled
def put_steps(xy: HostArray, starts: HostArray, shells: HostArray, data: HostArray, ends: HostArray) -> None:
    """Varints for each polygon: the count of its rings, where each ends, and the steps to each vertex."""
    at = 0
    for polygon in range(len(ends)):
        shell, stop = shells[polygon], shells[polygon + 1]
        at = _put_varint(data, at, stop - shell)
        for ring in range(shell, stop):
            at = _put_varint(data, at, starts[ring + 1] - starts[shell])
        x = y = 0
        for vertex in range(starts[shell], starts[stop]):
            across, down = xy[vertex, 0] - x, xy[vertex, 1] - y
            x, y = x + across, y + down
            if across:
                at = _put_varint(data, at, abs(across) << 3 | (across < 0) * BACK | (down != 0) * GOES_ON)
            if down or not across:
                at = _put_varint(data, at, abs(down) << 3 | (down < 0) * BACK | DOWN)
        ends[polygon] = at
