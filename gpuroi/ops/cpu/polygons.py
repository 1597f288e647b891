"""Measuring, thinning and writing the polygons of a `TracedBatch`, whose arrays these take."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled

UNITS_PER_PX = 100
"""QuPath snaps to 0.01 px."""
_OPEN, _CLOSE, _COMMA, _MINUS, _POINT, _ZERO = b"[],-.0"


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
