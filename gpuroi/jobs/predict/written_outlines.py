"""Writing a slide's outlines, and what is kept of them for the measurements and the pictures."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from typing import IO, Any

import numpy as np
import shapely

from gpuroi.files.scratch import Spool
from gpuroi.geometry.tracing import Pieces, PolygonBatches, TracedBatch
from gpuroi.jobs.predict.outlining import Outliner
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.jobs.predict.request import Request
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.labels.formats.signature import stamp_of, stamped, stamped_if_valid
from gpuroi.measuring.base import Foci
from gpuroi.measuring.foci import with_foci_of
from gpuroi.results.exports import write_exports
from gpuroi.results.outlines import polygon_measures
from gpuroi.results.probability import MapSampler, stored_maps
from gpuroi.results.report.class_colors import class_colors
from gpuroi.results.report.close_ups import Marks
from gpuroi.results.result import CLASSES_FILE, TISSUE_FILE, TUMOR_FILE
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS

_DRAWN_STEP = 1.5
"""Pixels of the overlay between the vertices that are drawn."""
_FINER_IN_REGIONS = 6
"""Cores have pictures of their own."""
_Pieces = Sequence[tuple[TracedBatch, str | None]]
"""Polygons as they are written, with the name of the region that they lie in."""


class WrittenOutlines:
    """Only a batch is in memory at a time. `write` fills the public fields, which go by the class's name."""

    def __init__(
        self,
        request: Request,
        plan: SlidePlan,
        tiles: Sequence[list[Pieces]],
        marks: Marks,
        folder: Path,
        scratch: IO[bytes],
    ) -> None:
        """`tiles` has each tile's pieces by class, and `folder` holds the maps."""
        self._request, self._plan, self._tiles, self._marks = request, plan, tiles, marks
        self.folder, classes, step = folder, request.classes, request.map_step_px
        self._maps = stored_maps(folder, classes)
        samplers = list(map(MapSampler, self._maps))
        self._outliner = Outliner(plan.canvas, step, request.level, samplers, Spool(scratch, []))
        self.pitch_px = self._outliner.pitch
        self._pitch = self.pitch_px if step > 1 else None
        self._least_area_px = request.outputs.min_area / (plan.survey.mpp or 1) ** 2
        self.areas_px = dict.fromkeys(classes, 0.0)
        self.in_regions_px: dict[str, Any] = dict.fromkeys(classes)
        self.drawn: dict[str, list[TracedBatch]] = {name: [] for name in classes}
        self.batches = {name: Spool(scratch, []) for name in classes}
        self.polygons = {name: PolygonBatches(own) for name, own in self.batches.items()}
        self.foci: dict[str | None, Foci] = defaultdict(Foci)
        """The slide's, and each region's by its name."""

    def _large(self, batch: TracedBatch) -> TracedBatch:
        return batch.where(batch.areas >= self._least_area_px)

    def _cut(self, place: int, batch: TracedBatch) -> Iterator[tuple[TracedBatch, str | None]]:
        """The polygons as they are written, with the name of the region that they lie in."""
        stamp = stamp_of(self._request.classes[place])
        if not self._plan.regions:
            yield self._large(stamped(batch, stamp, self._pitch, may_be_cut=False)), None
            return
        for region, piece in self._plan.regions.cut(list(self._large(batch).polygons())):
            if len(own := self._large(stamped_if_valid(TracedBatch.of([piece]), stamp, self._pitch))):
                mean = self._maps[place].mean_inside(piece, self.pitch_px)
                yield replace(own, means=np.array([mean], float)), region

    def _add_foci(self, uncut: TracedBatch, written: TracedBatch, found: _Pieces, mpp: float) -> None:
        by_region: dict[str | None, list[TracedBatch]] = defaultdict(list)
        for piece, region in found:
            by_region[region].append(piece)
        batches = {name: TracedBatch.together(own) for name, own in by_region.items()} | {None: written}
        if self._plan.regions and (outer := self._plan.regions.overlapped).regions:
            # A region within another must not cut the outer one's foci in two.
            polygons = list(self._large(uncut).polygons())
            on_the_slide = [piece for _, piece in self._plan.regions.outermost.cut(polygons)]
            batches[None] = self._large(TracedBatch.of(on_the_slide))
            for whole, pieces in zip(outer.regions, outer.pieces_inside(polygons), strict=True):
                batches[whole.name] = self._large(TracedBatch.of(pieces))
        for name, batch in batches.items():
            self.foci[name] = with_foci_of(batch, mpp, self.foci[name])

    def _features(self, name: str) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each pass measures the class anew."""
        request, survey, regions = self._request, self._plan.survey, self._plan.regions
        place, color = request.classes.index(name), class_colors(request.classes)[name]
        drawn_step = _DRAWN_STEP * survey.tissue.thumbnail_step / (_FINER_IN_REGIONS if regions else 1)
        self.areas_px[name], self.drawn[name] = 0.0, []
        self.in_regions_px[name] = np.zeros(len(regions.regions) if regions else 0)
        is_first_pass = not self.batches[name]
        for uncut in self._outliner.batches(place, [tile[place] for tile in self._tiles]):
            found = list(self._cut(place, uncut))
            batch = TracedBatch.together([own for own, _ in found])
            if regions:
                self.in_regions_px[name] += regions.areas_inside(list(batch.polygons()))
            if is_first_pass and len(batch):
                self.batches[name].append(batch)
                if name == TUMOR_CLASS and survey.mpp:
                    self._add_foci(uncut, batch, found, survey.mpp)
            self.drawn[name].append(batch.thinned(drawn_step))
            self._marks.add_exact(name, batch)
            for own, region in found:
                # One by one, so that the sum is the same in any batches.
                self.areas_px[name] = reduce(add, own.areas.tolist(), self.areas_px[name])
                measures = polygon_measures(own, survey.mpp, survey.info.bounds_offset)
                yield own, qupath_properties(name, region, measures, predicted=True, color=color)

    def write(self, tissue: Any) -> None:
        """Write the outlines, those of the `tissue` too, and their exports."""
        request, survey, folder = self._request, self._plan.survey, self.folder
        offset, parts = survey.info.bounds_offset, shapely.get_parts(tissue)
        if TUMOR_CLASS in request.classes:
            write_geojson(folder / TUMOR_FILE, self._features(TUMOR_CLASS), offset)
        if any(name != TUMOR_CLASS for name in request.classes):
            write_geojson(folder / CLASSES_FILE, chain(*map(self._features, request.classes)), offset)
        measures = polygon_measures(batch := TracedBatch.of(parts), survey.mpp, offset)
        properties = qupath_properties(TISSUE_CLASS, None, measures, predicted=True)
        write_geojson(folder / TISSUE_FILE, [(batch, properties)], offset)
        if request.exports.has_outlines:
            label = TUMOR_CLASS if request.model else TISSUE_CLASS
            batches = self.polygons.get(label, [] if tissue.is_empty else [parts])
            write_exports(folder, survey.info, survey.mpp, batches, request.exports, label)
