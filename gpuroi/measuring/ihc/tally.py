"""Counting cells, or samples of an area, by grade: in each class, on the slide and in each of its regions.

A point belongs where the written outlines put it, so the scores describe the same tumor as the areas do.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.geometry.raster import BatchedEdges, Edges, vertical_spans
from gpuroi.measuring.ihc.scores import GradeCounts, Grades, counts_by
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TISSUE_CLASS

OFF_TISSUE = 255


def _inside(edges: Edges | BatchedEdges, box: Box, x: HostArray, y: HostArray) -> HostArray:
    filled = edges.crossings(box.y0, box.y1).fill(box).view(bool)
    return np.asarray(filled[y - box.y0, x - box.x0])


class GradeTally:
    """Its points are pixels of a grid of `scale` level-0 pixels. `classes` has batches of polygons."""

    def __init__(
        self,
        mode: str,
        cuts: Sequence[float],
        scale: float,
        tissue: Any,
        classes: Mapping[str, Sequence[Any]],
        outlines: Sequence[Any],
    ) -> None:
        self._mode, self._cuts, self._names = mode, cuts, list(classes)
        self._tissue = Edges(tissue, scale)
        self._classes = [BatchedEdges(own, vertical_spans(own), scale) for own in classes.values()]
        self._region_edges = cache(lambda index: Edges(outlines[index], scale))
        bounds = shapely.bounds(outlines).reshape(-1, 4)
        self._bounds = np.nan_to_num(bounds // scale).astype(np.int64) + np.array([0, 0, 1, 1])
        self._slide = [GradeCounts()] * (len(classes) + 1)
        self._in_regions = [self._slide] * len(outlines)

    def _added(
        self, counts: list[GradeCounts], labels: HostArray, dab: HostArray, unsettled: HostArray
    ) -> list[GradeCounts]:
        more = counts_by(labels, len(counts), dab, self._cuts, unsettled)
        return [before + new for before, new in zip(counts, more, strict=True)]

    def add(self, x: HostArray, y: HostArray, dab: HostArray, unsettled: HostArray) -> HostArray:
        """Count points that lie within a few hundred rows, in the order of x. Bands come from the top down.

        It gives each one's place among the classes, the next place for other tissue, or OFF_TISSUE.
        """
        box = Box(int(x[0]), int(y.min()), int(x[-1]) + 1, int(y.max()) + 1)
        labels = np.full(len(x), len(self._classes), np.uint8)
        for place, edges in enumerate(self._classes):
            labels[_inside(edges, box, x, y)] = place
        is_tissue = _inside(self._tissue, box, x, y)
        x, y, *counted = (values[is_tissue] for values in (x, y, labels, dab, unsettled))
        self._slide = self._added(self._slide, *counted)
        touched = ((self._bounds[:, :2] < box[2:]) & (self._bounds[:, 2:] > box[:2])).all(axis=1)
        for index in np.flatnonzero(touched).tolist():
            left, _, right, _ = self._bounds[index].tolist()
            near = slice(*np.searchsorted(x, np.array([left, right]).clip(box.x0, box.x1).astype(x.dtype)))
            part = Box(left, box.y0, right, box.y1).clipped(box)
            own = _inside(self._region_edges(index), part, x[near], y[near])
            inside = (values[near][own] for values in counted)
            self._in_regions[index] = self._added(self._in_regions[index], *inside)
        return np.where(is_tissue, labels, np.uint8(OFF_TISSUE))

    def grades(self) -> list[Grades]:
        """The slide's, and then each outline's."""
        return [
            Grades(
                self._mode,
                dict(zip(self._names, own, strict=False)) | {TISSUE_CLASS: sum(own, GradeCounts())},
            )
            for own in (self._slide, *self._in_regions)
        ]
