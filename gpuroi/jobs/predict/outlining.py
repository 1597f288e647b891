"""From a map's planes to each class's pixels and outlines: exact, or smooth on a coarser grid.

Smooth ones are marching squares, simplified without a change of topology. The map's points lie in the middle
of squares of `step` × `step` working pixels, from the slide's origin on.

A gate is the line from a point inside a region to a neighbor outside it. `tracing` gives the order of the
gates, and the outline crosses each where the interpolated probability meets the threshold. Wherever rings
cross their gates, they are simple and keep apart, and that stays so as long as each shortcut passes through
all of the gates whose crossings it leaves out. So simplifying needs no look at any other ring.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from io import BytesIO
from itertools import chain
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.files.scratch import Spool
from gpuroi.geometry.tracing import (
    UNITS_PER_PX,
    Pieces,
    TracedBatch,
    along_pixels,
    joined,
    pixel_edges,
    trace,
)
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import smoothing as loops
from gpuroi.ops.cpu.smoothing import GAP_UNITS, PATH_COLUMNS, UNCLAIMED
from gpuroi.ops.masking import CoarseMask

TOLERANCE_PX = 0.6
"""In working pixels: how far an outline may pass from a crossing."""
LEAST_AREA_PX = 1
"""A ring around less is dropped."""

_SHARED_TOLERANCE_PX = 0.08
"""The same beside an earlier class, so that both turn at the same places."""
Sampler = Callable[[HostArray], HostArray]
"""A class's uint8 probabilities at (..., 2) points, as x and y. Beyond the map they may be anything."""


def called_classes(is_first: HostArray, planes: Sequence[HostArray]) -> HostArray:
    """Each pixel's place among the uint8 `planes`, or the next for none.

    The first class goes by its threshold. Elsewhere the likeliest wins, and on a tie the earlier.
    """
    best = 255 - sum(planes[1:], planes[0])
    called = np.full(best.shape, len(planes), np.uint8)
    for place in range(len(planes) - 1, 0, -1):
        np.copyto(called, np.uint8(place), where=(planes[place] >= best) & (planes[place] > 0))
        np.maximum(best, planes[place], out=best)
    called *= ~is_first
    return called


def _class_lead(planes: Sequence[HostArray], place: int, level: int) -> HostArray:
    """By how many half levels a class wins, as `called_classes` has it. The first has only its `level`."""
    if not place:
        return np.asarray(2 * planes[0].astype(np.int16) - (2 * level - 1))
    rivals = [255 - sum(planes[1:], planes[0]), *planes[1:place], *planes[place + 1 :]]
    return np.asarray(2 * (planes[place].astype(np.int16) - np.max(rivals, axis=0)))


def at_points(mask: CoarseMask, step: int) -> CoarseMask:
    """Over the map's points. Each goes by a working pixel beside it, so one on tissue lies in some tile."""
    lines = (own.take(np.arange(0, len(own), step) + step // 2, mode="clip") for own in mask[1:])
    return CoarseMask(mask.grades, *lines)


def traced_classes(planes: Sequence[HostArray], level: int, box: Box) -> list[Pieces]:
    """Each class's pieces, in planes that cover `box`."""
    pieces = [trace(plane, level, box) for plane in planes[:1]]
    if planes[1:]:
        called = called_classes(planes[0] >= level, planes)
        pieces += [trace(planes[place] * (called == place), 1, box) for place in range(1, len(planes))]
    return pieces


def _gates(batch: TracedBatch) -> tuple[HostArray, HostArray]:
    """Those of a batch's rings in order, and where each ring's start.

    They are int32 (n, 2, 2): the x and y of the point inside, and of the one outside, perhaps off the grid.
    """
    lengths = abs(batch.xy[1:] - batch.xy[:-1])
    lengths[batch.starts[1:-1] - 1] = 0
    gates = np.empty((lengths.sum(), 2, 2), np.int32)
    loops.list_gates(batch.xy, batch.starts, batch.is_shell, gates, starts := np.empty_like(batch.starts))
    return gates, starts


def _keys(gates: HostArray) -> HostArray:
    """A number for each, which grows down the slide and is the same from either side."""
    doubled = gates[:, 0].astype(np.int64) + gates[:, 1]
    return np.asarray((doubled[:, 1] << 32) + doubled[:, 0])


class Outliner:
    """Classes are asked for in order, since each keeps to where those before it cross the grid."""

    def __init__(
        self, canvas: SlideCanvas, step: int, level: int, samplers: Sequence[Sampler], spool: Spool
    ) -> None:
        self._canvas, self.step, self._level = canvas, step, level
        self._samplers, self._spool = samplers, spool
        self.pitch = step * canvas.scale
        """Level-0 pixels between the map's points."""
        self._claims: dict[int, list[tuple[int, int, int]]] = {}
        """For each class and batch: its least and greatest gate, and where `spool` has their crossings."""

    @cached_property
    def _grid(self) -> tuple[HostArray, tuple[int, int], float, HostArray, Any, int]:
        """Where the map's points lie on the slide and in its tissue mask, as `cross_gates` takes it."""
        canvas, mask = self._canvas, self._canvas.mask
        # From before the origin, so that the indices are those of the whole mask.
        grades, rows, columns = mask.over(canvas.extent._replace(x0=-1, y0=-1), canvas.scale)
        _, rows, columns = at_points(CoarseMask(grades, rows[1:], columns[1:]), self.step)
        counts = len(columns), len(rows)
        # For x and y: the slide's near side, each line of points, and its far side, in the rings' units.
        lines = np.empty((2, max(counts) + 2), np.int64)
        ideal = np.rint((np.arange(lines.shape[1]) - 0.5) * self.pitch * UNITS_PER_PX).clip(0)
        for own, count, side in zip(lines, counts, (canvas.info.width, canvas.info.height), strict=True):
            own[:] = np.minimum(ideal, side * UNITS_PER_PX - GAP_UNITS)
            own[count + 1 :] = side * UNITS_PER_PX
        return lines, counts, float(self.pitch * UNITS_PER_PX), mask.pixels, (columns, rows), mask.step

    def _claimed(self, place: int, gates: HostArray) -> HostArray:
        """Where an earlier class crosses each gate from its other end, or UNCLAIMED."""
        claims = np.full(len(gates), UNCLAIMED, np.int32)
        if place:
            keys = _keys(gates)
            low, high = keys.min(), keys.max()
            for first, last, index in chain(*(self._claims[earlier] for earlier in range(place))):
                if first <= high and low <= last:
                    theirs, crossed = self._spool[index]
                    at = np.searchsorted(theirs, keys).clip(max=len(theirs) - 1)
                    np.copyto(claims, crossed[at], where=theirs[at] == keys)
        return claims

    def _smoothed(self, place: int, batch: TracedBatch) -> TracedBatch:
        (gates, gate_starts), scale = _gates(batch), self._canvas.scale
        values = [sample(gates) for sample in (self._samplers if place else self._samplers[:1])]
        leads, crossings = _class_lead(values, place, self._level), np.empty((len(gates), 5), np.int32)
        loops.cross_gates(gates, leads, self._claimed(place, gates), self._grid, crossings)
        path_starts = np.empty_like(gate_starts)
        path = np.empty((2 * len(gates) + len(gate_starts), PATH_COLUMNS), np.int32)
        loops.square_off(crossings, gate_starts, batch.is_shell, path, path_starts)
        tolerances = np.array([TOLERANCE_PX, _SHARED_TOLERANCE_PX, TOLERANCE_PX]) * scale * UNITS_PER_PX
        xy, starts = np.empty((path_starts[-1], 2), np.int32), np.empty_like(path_starts)
        is_followed = place < len(self._samplers) - 1
        crossed = np.empty(len(gates) if is_followed else 0, np.int32)
        loops.simplify(path, path_starts, tolerances, (xy, starts), crossed)
        if is_followed:  # Later classes need the place at which these outlines cross each gate.
            order = np.argsort(keys := _keys(gates))
            self._claims[place].append((keys[order[0]], keys[order[-1]], len(self._spool)))
            self._spool.append((keys[order], crossed[order]))
        batch = replace(batch, xy=xy[: starts[-1]], starts=starts)
        is_large = abs(batch.ring_areas) >= LEAST_AREA_PX * scale**2
        return batch.where(is_large[batch.shells[:-1]], is_large)

    def batches(self, place: int, tiles: Sequence[Pieces]) -> Iterator[TracedBatch]:
        """The outlines of the class at this place among the model's, in level-0 pixels."""
        canvas, self._claims[place] = self._canvas, []
        for batch in joined(tiles, canvas.extent.in_cells(self.step).width):
            if self.step > 1:
                yield self._smoothed(place, batch)
            else:
                x_edges = pixel_edges(canvas.extent.width, canvas.scale, canvas.info.width)
                y_edges = pixel_edges(canvas.extent.height, canvas.scale, canvas.info.height)
                yield along_pixels(batch, x_edges, y_edges)


def outlines_within(
    canvas: SlideCanvas, step: int, level: int, planes: Sequence[HostArray], box: Box
) -> list[HostArray]:
    """Each class's Shapely polygons, from planes that cover a `box` of the map, which is zero around it."""

    def sample(padded: HostArray, points: HostArray) -> HostArray:
        return np.asarray(padded[points[..., 1] - box.y0 + 1, points[..., 0] - box.x0 + 1])

    samplers = [partial(sample, np.pad(plane, 1)) for plane in planes]
    outliner = Outliner(canvas, step, level, samplers, Spool(BytesIO(), []))
    pieces = traced_classes(planes, level, box)
    return [TracedBatch.together([*outliner.batches(at, [own])]).polygons() for at, own in enumerate(pieces)]
