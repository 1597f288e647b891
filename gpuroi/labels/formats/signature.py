"""What a predicted outline carries through an editor, so that it and its edits can be told later.

QuPath's brush keeps an outline's metadata, which therefore holds a packed copy of it. Merging, subtracting
and splitting keep only the vertices, so some edges bear a stamp: two more vertices, within 0.01 px of it.
Besides, every vertex of a smooth outline lies on a line through the points of its map's grid.
"""

import math
from binascii import a2b_base64, b2a_base64
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely
from imagecodecs import ZstdError, zstd_decode, zstd_encode

from gpuroi.geometry.tracing import UNITS_PER_PX, TracedBatch, cut_up
from gpuroi.labels.formats.outline import Geometry
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.polygons import BACK, DOWN, FIRST_EDGE, GOES_ON, LEAST_REST, put_stamps, put_steps
from gpuroi.settings.classes import TUMOR_CLASS

_ROUNDING_PX = 0.006
_LEAST_SURPRISE, _LEAST_SURPRISE_IF_SOUGHT = 13, 28
"""Natural logarithms of the odds against chance."""
_LEAST_PITCH_PX = 1.99
_LEAST_VERTICES, _FIRST_WITNESSES = 8, 3
_ANCHORS, _ENOUGH_ANCHORS = 16, 4
DRIFT_PX = 0.03
"""QuPath holds a polygon as float32, and rounds it to 0.01 px."""
LONG_EDGE_PX = 64
"""Every edge of a staircase that is this high has a stamp."""

TUMOR_STAMP, CLASS_STAMP = 22, 32
"""The length of a stamp's second edge. They differ, so that tumor given another class is the user's own."""
LONGEST_STAMP_PX = CLASS_STAMP / UNITS_PER_PX + 2 * DRIFT_PX
_VERTICES_PER_STAMP, _SMOOTH_VERTICES_PER_STAMP = 64, 24
_MOST_VERTICES_UNSTAMPED = 5
_LEAST_COSINE = 0.95
_MOST_BYTES_PER_VERTEX = 16
_MOST_BYTES_PER_STEP = 3
_MOST_PACKED_BYTES = 100_000_000


def _slack(xy: HostArray) -> HostArray:
    """QuPath holds a polygon as float32."""
    return np.asarray(_ROUNDING_PX + abs(xy) * 2.0**-23)


def _misses(xy: HostArray, pitch: float | HostArray) -> HostArray:
    return np.asarray(abs(xy - (np.floor(xy / pitch) + 0.5) * pitch))


def is_whole(xy: HostArray) -> HostArray:
    """Whether each vertex is a corner of the slide's pixels, as a brush's are and no crossing is."""
    return np.asarray((abs(xy - np.round(xy)) < _ROUNDING_PX / 2).all(axis=1))


def is_halved(xy: HostArray) -> HostArray:
    """Whether each vertex has a coordinate on whole or half pixels, as in a mask that any program traced."""
    return np.asarray((abs(2 * xy - np.round(2 * xy)) < _ROUNDING_PX).any(axis=1))


def on_lines(xy: HostArray, pitch: float, reach_px: float = 0) -> HostArray:
    """For the x and the y of each vertex that is not whole."""
    return np.asarray((_misses(xy, pitch) <= _slack(xy) + reach_px) & ~is_whole(xy)[:, None])


def _surprise(xy: HostArray, on: HostArray, pitch: float, slack: float) -> float:
    """How unlikely so many vertices are to lie on lines by chance. A further one on a line counts half."""
    repeats = (on.sum() - sum(len(np.unique(xy[on[:, axis], axis] // pitch)) for axis in (0, 1))) / 2
    hits, count = max(0, on.any(axis=1).sum() - repeats), max(1, len(xy) - repeats)
    ways = math.lgamma(count + 1) - math.lgamma(hits + 1) - math.lgamma(count - hits + 1)
    return float(hits * math.log(pitch / (4 * slack)) - ways)


def fitting_pitch(xy: HostArray, pitches: Iterable[float], least_share: float) -> float | None:
    """The first of `pitches` whose lines hold this share of the vertices, and more than chance would."""
    for pitch in pitches if len(xy) else ():
        on = on_lines(xy, pitch)
        holds_enough = on.any(axis=1).mean() >= least_share
        if holds_enough and _surprise(xy, on, pitch, _slack(xy).max()) >= _LEAST_SURPRISE:
            return pitch
    return None


def _pitches_through(anchor: float, others: HostArray, slack: float) -> Iterator[tuple[float, float]]:
    """Those with a line at `anchor` that hold many `others` too, each after its surprise."""
    pitches = anchor / (np.arange(anchor // _LEAST_PITCH_PX) + 0.5)
    fits = (_misses(others[:_FIRST_WITNESSES, :, None], pitches) <= slack).any(axis=1)
    pitches = pitches[fits.sum(axis=0) >= _FIRST_WITNESSES - 1]
    on = _misses(others, pitches[:, None, None]) <= slack
    for at in np.flatnonzero(on.any(axis=2).sum(axis=1) >= len(others) / 3):
        yield _surprise(others, on[at], pitches[at], slack), pitches[at]


def sought_pitch(xy: HostArray) -> float | None:
    """The pitch of a model with its own pixel size, from vertices of which the first are likeliest to be its.

    One of them lies on some line, which leaves few pitches, and the others choose among those.
    """
    slack, found = 3 * _slack(xy).max(initial=0), []
    for place, anchor in enumerate(xy[:_ANCHORS].max(axis=1) if len(xy) >= _LEAST_VERTICES else ()):
        best = max(_pitches_through(anchor, np.delete(xy, place, 0), slack), default=(0, 0))
        if best[0] >= _LEAST_SURPRISE_IF_SOUGHT:
            found.append(best)
        # One that lies between the lines may suggest a fraction of the pitch.
        if len(found) == _ENOUGH_ANCHORS:
            break
    if not found:
        return None
    _, pitch = max(found)
    places = xy[_misses(xy, pitch) <= slack]
    lines = np.floor(places / pitch) + 0.5
    return float(places @ lines / (lines @ lines))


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
    put_stamps(batch.xy, batch.starts, (inward, is_due, is_cut), lengths, (xy, starts))
    return replace(batch, xy=xy[: starts[-1]], starts=starts, is_stamped=True)


def stamped_if_valid(batch: TracedBatch, stamp: int, pitch: float | None = None) -> TracedBatch:
    """For a polygon that was cut. Its edges may lie so close that a rounded stamp would cross one."""
    with_stamps = stamped(batch, stamp, pitch)
    return with_stamps if shapely.is_valid(with_stamps.polygons()).all() else replace(batch, is_stamped=True)


def _pack(steps: bytes, vertices: int) -> bytes:
    """A staircase repeats itself, and is compressed after its size. Other steps follow a 0 as they are."""
    if len(steps) > _MOST_BYTES_PER_STEP * vertices:
        return b"0:" + b2a_base64(steps, newline=False)
    return b"%d:%b" % (len(steps), b2a_base64(zstd_encode(steps, 1), newline=False))


def packed(batch: TracedBatch) -> list[bytes]:
    """A copy of each polygon, in ASCII."""
    data, ends = np.empty(_MOST_BYTES_PER_VERTEX * len(batch.xy), np.uint8), np.empty(len(batch), np.int64)
    put_steps(batch.xy, batch.starts, batch.shells, data, ends)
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
            np.where(codes & BACK, -(codes >> 3), codes >> 3)[:, None] * np.eye(2, dtype=int)[codes & DOWN]
        )
        shell, *holes = np.split(steps.cumsum(axis=0)[codes & GOES_ON == 0] / UNITS_PER_PX, ends[:-1])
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
        is_stamp = abs(lengths[sides].min(axis=0) - FIRST_EDGE / UNITS_PER_PX) <= DRIFT_PX
        is_stamp &= lengths[sides].max(axis=0) >= LEAST_REST / UNITS_PER_PX - DRIFT_PX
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
