"""The lines through the points of a map's grid. Every vertex of a smooth outline lies on one."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from gpuroi.ops.arrays import HostArray

_ROUNDING_PX = 0.006
_LEAST_SURPRISE, _LEAST_SURPRISE_IF_SOUGHT = 13, 28
"""Natural logarithms of the odds against chance."""
_LEAST_PITCH_PX = 1.99
_LEAST_VERTICES, _FIRST_WITNESSES = 8, 3
_ANCHORS, _ENOUGH_ANCHORS = 16, 4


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
