"""From a map's planes to each class's outlines: exact along working pixels, or smooth on a coarser grid."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from io import BytesIO

import numpy as np

from gpuroi.box import Box
from gpuroi.files.scratch import Spool
from gpuroi.geometry.smoothing import Gates, MapGrid, smoothed
from gpuroi.geometry.traced_polygon import TracedBatch
from gpuroi.geometry.tracing import Pieces, along_pixels, joined, pixel_edges, trace
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.measuring.classes import called_classes, class_lead
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.smoothing import UNCLAIMED
from gpuroi.ops.masking import CoarseMask

Sampler = Callable[[HostArray], HostArray]
"""A class's uint8 probabilities at (..., 2) points, as x and y. Beyond the map they may be anything."""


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


class Outliner:
    """Classes are asked for in order, since each keeps to where those before it cross the grid."""

    def __init__(
        self, canvas: SlideCanvas, step: int, level: int, samplers: Sequence[Sampler], spool: Spool
    ) -> None:
        self._canvas, self.step, self._level, self._samplers, self._spool = (
            canvas,
            step,
            level,
            samplers,
            spool,
        )
        self._claims: dict[int, list[tuple[int, int, int]]] = {}
        """For each class and batch: its least and greatest gate, and where `spool` has their crossings."""

    @property
    def pitch(self) -> float:
        """Level-0 pixels between the map's points."""
        return self.step * self._canvas.scale

    @cached_property
    def _grid(self) -> MapGrid:
        canvas, extent = self._canvas, self._canvas.extent
        # From before the origin, so that the indices are those of the whole mask.
        grades, rows, columns = canvas.mask.over(extent._replace(x0=-1, y0=-1), canvas.scale)
        _, rows, columns = at_points(CoarseMask(grades, rows[1:], columns[1:]), self.step)
        size, mask = (canvas.info.width, canvas.info.height), canvas.mask
        return MapGrid(self.step, canvas.scale, size, mask.pixels, mask.step, (columns, rows))

    def _claimed(self, place: int, gates: Gates) -> HostArray:
        claims = np.full(len(gates.points), UNCLAIMED, np.int32)
        for earlier in range(place):
            keys = gates.keys
            low, high = keys.min(), keys.max()
            for first, last, index in self._claims[earlier]:
                if first <= high and low <= last:
                    theirs, crossed = self._spool[index]
                    at = np.searchsorted(theirs, keys).clip(max=len(theirs) - 1)
                    np.copyto(claims, crossed[at], where=theirs[at] == keys)
        return claims

    def _smoothed(self, place: int, batch: TracedBatch) -> TracedBatch:
        gates = Gates.of(batch)
        values = [sample(gates.points) for sample in (self._samplers if place else self._samplers[:1])]
        leads = class_lead(values, place, self._level)
        is_followed = place < len(self._samplers) - 1
        crossed = np.empty(len(leads) if is_followed else 0, np.int32)
        batch = smoothed(batch, gates, leads, self._grid, self._claimed(place, gates), crossed)
        if is_followed:
            keys = gates.keys[order := np.argsort(gates.keys)]
            self._claims[place].append((keys[0], keys[-1], len(self._spool)))
            self._spool.append((keys, crossed[order]))
        return batch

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
    return [
        np.concatenate(
            [np.empty(0, object), *(batch.polygons() for batch in outliner.batches(place, [pieces]))]
        )
        for place, pieces in enumerate(traced_classes(planes, level, box))
    ]
