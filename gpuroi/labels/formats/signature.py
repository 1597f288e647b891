"""What a predicted outline carries through an editor, so that it and its edits can be told later.

QuPath's brush keeps an outline's metadata, which therefore holds a packed copy of it. Merging, subtracting
and splitting keep only the vertices, so some edges bear a stamp: two more vertices, within 0.01 px of it.
"""

import math
from binascii import a2b_base64, b2a_base64
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from imagecodecs import ZstdError, zstd_decode, zstd_encode

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch, cut_up
from gpuroi.labels.formats.grid_lines import on_lines
from gpuroi.labels.formats.outline import Geometry
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import borrowing, compiled
from gpuroi.settings.classes import TUMOR_CLASS

DRIFT_PX = 0.03
"""QuPath holds a polygon as float32, and rounds it to 0.01 px."""
LONG_EDGE_PX = 64
"""Every edge of a staircase that is this high has a stamp."""

_FIRST, _LEAST_REST = 10, 18
"""The length of a stamp's first edge, and the least that is left after a stamp, in 1 / UNITS_PER_PX."""
TUMOR_STAMP, CLASS_STAMP = 22, 32
"""The length of its second edge. They differ, so that tumor given another class is the user's own."""
LONGEST_STAMP_PX = CLASS_STAMP / UNITS_PER_PX + 2 * DRIFT_PX
_VERTICES_PER_STAMP, _SMOOTH_VERTICES_PER_STAMP = 64, 24
_MOST_VERTICES_UNSTAMPED = 5
_LEAST_COSINE = 0.95
_SHARPEST_COSINE = 0.9
"""In a sharper tip, a rounded stamp could cross the other edge."""
_DOWN, _GOES_ON, _BACK = 1, 2, 4
_MOST_BYTES_PER_VERTEX = 16
_MOST_BYTES_PER_STEP = 3
_MOST_PACKED_BYTES = 100_000_000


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
def _stamp(
    xy: HostArray,
    starts: HostArray,
    inward: HostArray,
    is_due: HostArray,
    is_cut: HostArray,
    lengths: tuple[int, int, int, int],
    stamped: HostArray,
    stamped_starts: HostArray,
) -> None:
    """Stamps are spread along the rings that are due, and one is on each run of edges that a region cut.

    None is horizontal, as Java's `Area` joins such edges.
    """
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
                if length >= _FIRST + second + _LEAST_REST and cosine < _SHARPEST_COSINE:
                    at = 0, 0
                    for step in (_FIRST, second):
                        at = _stepped(across, down, at, step, inward[ring])
                        stamped[count, 0], stamped[count, 1] = x + at[0], y + at[1]
                        count += 1
                    due, is_marked = max(due, vertex + apart), is_cut[vertex]
    stamped_starts[-1] = count


def stamp_of(label: str) -> int:
    return TUMOR_STAMP if label == TUMOR_CLASS else CLASS_STAMP


def stamped(
    batch: TracedBatch, stamp: int, pitch: float | None = None, may_be_cut: bool = True
) -> TracedBatch:
    """With stamps. Smooth outlines come with the `pitch` of their grid, and others are steps."""
    is_due, is_cut = batch.is_shell | bool(pitch), np.zeros(len(batch.xy), bool)
    if pitch:
        lengths = stamp, _SMOOTH_VERTICES_PER_STAMP, 0, np.iinfo(np.int32).max
        if may_be_cut:
            is_cut[:] = ~on_lines(batch.xy / UNITS_PER_PX, pitch).any(axis=1)
    else:
        lengths = stamp, _VERTICES_PER_STAMP, _MOST_VERTICES_UNSTAMPED, LONG_EDGE_PX * UNITS_PER_PX
        is_cut[:-1] = batch.xy[1:, 0] != batch.xy[:-1, 0]
    inward = np.where((batch.ring_areas > 0) == batch.is_shell, 1, -1)
    xy, starts = np.empty((3 * len(batch.xy), 2), np.int32), np.empty_like(batch.starts)
    _stamp(batch.xy, batch.starts, inward, is_due, is_cut, lengths, xy, starts)
    return replace(batch, xy=xy[: starts[-1]], starts=starts, is_stamped=True)


def stamped_if_valid(batch: TracedBatch, stamp: int, pitch: float | None = None) -> TracedBatch:
    """For a polygon that was cut. Its edges may lie so close that a rounded stamp would cross one."""
    with_stamps = stamped(batch, stamp, pitch)
    return with_stamps if shapely.is_valid(with_stamps.polygons()).all() else replace(batch, is_stamped=True)


@borrowing
def _put_varint(data: HostArray, at: int, number: int) -> int:
    while number > 127:
        data[at] = number & 127 | 128
        at, number = at + 1, number >> 7
    data[at] = number
    return at + 1


@compiled
def _put_steps(xy: HostArray, starts: HostArray, shells: HostArray, data: HostArray, ends: HostArray) -> None:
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
                at = _put_varint(data, at, abs(across) << 3 | (across < 0) * _BACK | (down != 0) * _GOES_ON)
            if down or not across:
                at = _put_varint(data, at, abs(down) << 3 | (down < 0) * _BACK | _DOWN)
        ends[polygon] = at


def _pack(steps: bytes, vertices: int) -> bytes:
    """A staircase repeats itself, and is compressed after its size. Other steps follow a 0 as they are."""
    if len(steps) > _MOST_BYTES_PER_STEP * vertices:
        return b"0:" + b2a_base64(steps, newline=False)
    return b"%d:%b" % (len(steps), b2a_base64(zstd_encode(steps, 1), newline=False))


def packed(batch: TracedBatch) -> list[bytes]:
    """A copy of each polygon, in ASCII."""
    data, ends = np.empty(_MOST_BYTES_PER_VERTEX * len(batch.xy), np.uint8), np.empty(len(batch), np.int64)
    _put_steps(batch.xy, batch.starts, batch.shells, data, ends)
    return list(map(_pack, cut_up(data, ends), np.diff(batch.starts[batch.shells]).tolist()))


def unpacked(text: str) -> Geometry | None:
    """None for the mark of an older release, or for one that was changed."""
    try:
        size, encoded = text.split(":")
        contents = a2b_base64(encoded)
        if int(size):
            contents = bytes(zstd_decode(contents, out=min(int(size), _MOST_PACKED_BYTES)))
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

    def past_stamps(self, neighbors: HostArray) -> HostArray:
        """`before` or `after`, as it would be without the stamps."""
        found = neighbors
        for _ in range(2):
            found = np.where(self.in_stamp[found], neighbors[found], found)
        return found

    @property
    def is_stamped(self) -> bool:
        """Among thousands of vertices drawn at high zoom, one stamp may be chance."""
        return len(self.stamps) > (len(self.xy) > 8 * _VERTICES_PER_STAMP)
