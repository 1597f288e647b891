"""What a predicted outline carries through an editor, so that it and its edits can be told later.

QuPath's brush keeps an outline's metadata, which therefore holds a packed copy of it. Merging, subtracting
and splitting keep only the vertices, so some edges bear a stamp: two more vertices, which change no shape.
"""

import base64
from typing import NamedTuple

import numpy as np
import shapely
from imagecodecs import ZstdError, zstd_decode, zstd_encode

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedPolygon
from gpuroi.labels.formats.outline import Geometry
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, inlined

DRIFT_PX = 0.03
"""QuPath holds a polygon as float32, and rounds it to 0.01 px."""
LONG_EDGE_PX = 64
"""Every edge that is this high has a stamp."""

_FIRST, _LEAST_REST = 10, 18
"""The length of a stamp's first edge, and the least that is left after a stamp, in 1 / UNITS_PER_PX."""
TUMOR_STAMP, CLASS_STAMP = 22, 32
"""The length of its second edge. They differ, so that tumor given another class is the user's own."""
LONGEST_STAMP_PX = CLASS_STAMP / UNITS_PER_PX + 2 * DRIFT_PX
_VERTICES_PER_STAMP = 64
_MOST_VERTICES_UNSTAMPED = 5
_LEAST_COSINE = 0.95
_DOWN, _GOES_ON, _BACK = 1, 2, 4
_MOST_BYTES_PER_VERTEX = 16
_MOST_PACKED_BYTES = 100_000_000


@compiled
def _stamp(
    xy: HostArray, starts: HostArray, second: int, stamped: HostArray, stamped_starts: HostArray
) -> None:
    """Stamps are spread along the shell, and are on every edge that may be the border of a --regions outline.

    None is horizontal, as Java's `Area` joins such edges.
    """
    count = 0
    for ring in range(len(starts) - 1):
        stamped_starts[ring] = count
        first, last = starts[ring], starts[ring + 1] - 1
        due, was_slanted = first if ring == 0 else last, False
        for vertex in range(first, last + 1):
            x, y = xy[vertex, 0], xy[vertex, 1]
            stamped[count, 0], stamped[count, 1] = x, y
            count += 1
            if vertex == last or last - first < _MOST_VERTICES_UNSTAMPED or xy[vertex + 1, 1] == y:
                continue
            across, down = xy[vertex + 1, 0] - x, xy[vertex + 1, 1] - y
            if not across:
                was_slanted = False
            if vertex >= due or abs(down) >= LONG_EDGE_PX * UNITS_PER_PX or (across and not was_slanted):
                length = np.hypot(float(across), float(down))
                if length >= _FIRST + second + _LEAST_REST:
                    for along in (_FIRST, _FIRST + second):
                        stamped[count, 0] = x + round(across * along / length)
                        stamped[count, 1] = y + round(down * along / length)
                        count += 1
                    due, was_slanted = max(due, vertex + _VERTICES_PER_STAMP), across != 0
    stamped_starts[-1] = count


def stamped(rings: TracedPolygon, stamp: int = TUMOR_STAMP) -> TracedPolygon:
    xy, starts = np.empty((3 * len(rings.xy), 2), np.int32), np.empty_like(rings.starts)
    _stamp(rings.xy, rings.starts, stamp, xy, starts)
    return rings._replace(xy=xy[: starts[-1]], starts=starts)


@inlined
def _put_varint(data: HostArray, at: int, number: int) -> int:
    while number > 127:
        data[at] = number & 127 | 128
        at, number = at + 1, number >> 7
    data[at] = number
    return at + 1


@compiled
def _put_steps(xy: HostArray, starts: HostArray, data: HostArray) -> int:
    """Varints: the count of rings, where each ends, and the steps to each vertex, mostly along one axis."""
    at = _put_varint(data, 0, len(starts) - 1)
    for ring in range(1, len(starts)):
        at = _put_varint(data, at, starts[ring])
    x = y = 0
    for vertex in range(len(xy)):
        across, down = xy[vertex, 0] - x, xy[vertex, 1] - y
        x, y = x + across, y + down
        if across:
            at = _put_varint(data, at, abs(across) << 3 | (across < 0) * _BACK | (down != 0) * _GOES_ON)
        if down or not across:
            at = _put_varint(data, at, abs(down) << 3 | (down < 0) * _BACK | _DOWN)
    return at


def packed(rings: TracedPolygon) -> str:
    data = np.empty(_MOST_BYTES_PER_VERTEX * len(rings.xy), np.uint8)
    size = _put_steps(rings.xy, rings.starts, data)
    return f"{size}:{base64.b64encode(zstd_encode(data[:size].tobytes(), 1)).decode()}"


def unpacked(text: str) -> Geometry | None:
    """None for the mark of an older release, or for one that was changed."""
    try:
        size, encoded = text.split(":")
        contents = zstd_decode(base64.b64decode(encoded), out=min(int(size), _MOST_PACKED_BYTES))
        data = np.frombuffer(contents, np.uint8).astype(np.int64)
        firsts = np.flatnonzero(np.append(0, data[:-1]) < 128)
        places = np.arange(len(data)) - np.repeat(firsts, np.diff(firsts, append=len(data)))
        numbers = np.add.reduceat((data & 127) << 7 * places, firsts)
        ends, codes = np.split(numbers[1:], [numbers[0]])
        steps = (
            np.where(codes & _BACK, -(codes >> 3), codes >> 3)[:, None] * np.eye(2, dtype=int)[codes & _DOWN]
        )
        shell, *holes = np.split(steps.cumsum(axis=0)[codes & _GOES_ON == 0] / UNITS_PER_PX, ends[:-1])
        return shapely.Polygon(shell, holes)
    except (ValueError, IndexError, ZstdError):
        return None


class Ringed(NamedTuple):
    """The vertices of an area's rings, which run counterclockwise around it. Edge i starts at vertex i."""

    xy: HostArray
    ring: HostArray
    before: HostArray
    after: HostArray
    lengths: HostArray
    stamps: HostArray
    """The middle edge of each stamp."""
    in_stamp: HostArray
    """Whether each vertex is one of a stamp's two."""

    @classmethod
    def of(cls, area: Geometry, stamp: int = TUMOR_STAMP) -> "Ringed":
        rings = shapely.get_rings(shapely.get_parts(shapely.orient_polygons(area)))
        xy, ring = shapely.get_coordinates(rings, return_index=True)
        distinct = np.flatnonzero((ring[1:] == ring[:-1]) & (xy[1:] != xy[:-1]).any(axis=1))
        steps, xy, ring = xy[distinct + 1] - xy[distinct], xy[distinct], ring[distinct]
        after, before = np.arange(len(xy)) + 1, np.empty(len(xy), np.int64)
        after[np.diff(ring, append=-1) != 0] = np.flatnonzero(np.diff(ring, prepend=-1))
        before[after] = np.arange(len(xy))
        lengths = np.hypot(*steps.T)
        middle = np.flatnonzero(abs(lengths - stamp / UNITS_PER_PX) <= DRIFT_PX)
        sides = np.array([before[middle], after[middle]])
        cosines = (steps[sides] * steps[middle]).sum(axis=2) / (lengths[sides] * lengths[middle])
        is_stamp = abs(lengths[sides].min(axis=0) - _FIRST / UNITS_PER_PX) <= DRIFT_PX
        is_stamp &= lengths[sides].max(axis=0) >= _LEAST_REST / UNITS_PER_PX - DRIFT_PX
        stamps, in_stamp = middle[is_stamp & (cosines >= _LEAST_COSINE).all(axis=0)], np.zeros(len(xy), bool)
        in_stamp[stamps] = in_stamp[after[stamps]] = True
        return cls(xy, ring, before, after, lengths, stamps, in_stamp)

    @property
    def is_stamped(self) -> bool:
        """Among thousands of vertices drawn at high zoom, one stamp may be chance."""
        return len(self.stamps) > (len(self.xy) > 8 * _VERTICES_PER_STAMP)
