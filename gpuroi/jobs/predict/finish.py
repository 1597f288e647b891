"""The finish of a slide, on a worker: from its tiles to its map, outlines, areas, pictures and exports."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import shapely

from gpuroi.files.keeping import file_record
from gpuroi.files.scratch import Spool
from gpuroi.files.tables import write_csv
from gpuroi.geometry.traced_polygon import TracedBatch
from gpuroi.geometry.tracing import Pieces, spooled
from gpuroi.jobs.predict.ihc_finish import IhcScorer
from gpuroi.jobs.predict.outlining import Outliner
from gpuroi.jobs.predict.pictures import with_close_ups
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.tile import TILE_FILE, TileOutput, in_scratch
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.labels.formats.signature import stamp_of, stamped, stamped_if_valid
from gpuroi.measuring.doubts import Doubts
from gpuroi.measuring.measurements import MEASUREMENTS, Areas, Part, measured
from gpuroi.measuring.regions import SlideRegions
from gpuroi.ops.arrays import Device
from gpuroi.results.exports import write_exports
from gpuroi.results.exports.cells import write_cell_outlines
from gpuroi.results.outlines import polygon_measures, write_cores
from gpuroi.results.probability import MapSampler, ProbabilityMap, ProbabilityWriter, write_maps
from gpuroi.results.report.class_colors import class_colors
from gpuroi.results.report.close_ups import Marks
from gpuroi.results.report.overlay import write_overlay
from gpuroi.results.result import (
    CLASSES_FILE,
    CORE_OUTLINES_FILE,
    NO_TISSUE,
    OK,
    REGIONS_FILE,
    TISSUE_FILE,
    TUMOR_FILE,
    Result,
)
from gpuroi.results.tables import own_region_table
from gpuroi.runtime.spilled import SpilledResult
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS

_DRAWN_STEP = 1.5
"""Pixels of the overlay between the vertices that are drawn."""
_FINER_IN_REGIONS = 6
"""Cores have pictures of their own."""


class FinishTask(NamedTuple):
    request: Request
    plan: SlidePlan
    result: Result
    """With `unfamiliar`, `out_of_focus`, `device` and `pictures`, if the tiles come from a stored map."""
    kept: Mapping[str, bytes]
    """As in `PlanTask`."""


class Finished(NamedTuple):
    result: Result
    files: SpilledResult


class _Outlines:
    """One class's features, of which only a batch is in memory at a time."""

    def __init__(
        self,
        task: FinishTask,
        place: int,
        tiles: Sequence[Pieces],
        outliner: Outliner,
        stored: ProbabilityMap,
        spool: Spool,
        marks: Marks,
    ) -> None:
        self._plan, self._place, self._tiles, self._stored = task.plan, place, tiles, stored
        self._least_area_px = task.request.outputs.min_area / (task.plan.survey.mpp or 1) ** 2
        self._name = name = task.request.classes[place]
        self._color, self._stamp = class_colors(task.request.classes)[name], stamp_of(name)
        self._outliner, self._marks = outliner, marks
        self._pitch = outliner.pitch if outliner.step > 1 else None
        self._drawn_step = _DRAWN_STEP * task.plan.survey.tissue.thumbnail_step
        self.area_px = 0.0
        self.in_regions_px: Any = 0.0
        self.drawn: list[TracedBatch] = []
        self.polygons = spool
        """In batches, if anything asks for them."""
        self._keeps_polygons = (
            bool(task.plan.ihc)
            or any(measurement.uses_polygons for measurement in MEASUREMENTS)
            or (name == TUMOR_CLASS and task.request.exports.has_outlines)
        )

    def _large(self, batch: TracedBatch) -> TracedBatch:
        return batch.where(batch.areas >= self._least_area_px)

    def _in_regions(self, batch: TracedBatch, regions: SlideRegions) -> Iterator[tuple[TracedBatch, str]]:
        for name, piece in regions.cut(list(self._large(batch).polygons())):
            if len(own := self._large(stamped_if_valid(TracedBatch.of([piece]), self._stamp, self._pitch))):
                mean = self._stored.mean_inside(piece, self._outliner.pitch)
                yield replace(own, means=np.array([mean], float)), name

    def features(self) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each pass measures anew."""
        survey, regions = self._plan.survey, self._plan.regions
        self.area_px, self.drawn = 0.0, []
        self.in_regions_px = np.zeros(len(regions.regions) if regions else 0)
        keeps = self._keeps_polygons and not self.polygons
        for batch in self._outliner.batches(self._place, self._tiles):
            found: list[tuple[TracedBatch, str | None]] = (
                list(self._in_regions(batch, regions))
                if regions
                else [(self._large(stamped(batch, self._stamp, self._pitch, may_be_cut=False)), None)]
            )
            batch = TracedBatch.together([own for own, _ in found])
            polygons = list(batch.polygons()) if regions or keeps else []
            if regions:
                self.in_regions_px += regions.areas_inside(polygons)
            if keeps and polygons:
                self.polygons.append(polygons)
            self.drawn.append(batch.thinned(self._drawn_step / (_FINER_IN_REGIONS if regions else 1)))
            self._marks.add_exact(self._name, batch)
            for own, name in found:
                self.area_px = reduce(add, own.areas.tolist(), self.area_px)  # The same in any batches.
                measures = polygon_measures(own, survey.mpp, survey.info.bounds_offset)
                yield own, qupath_properties(self._name, name, measures, predicted=True, color=self._color)


def _write_outlines(task: FinishTask, classes: dict[str, _Outlines], root: Path) -> Any:
    """Gives the tissue's outline."""
    (request, (survey, regions, *_), result, _), folder = task, root / task.result.slide
    mpp, offset = survey.mpp, survey.info.bounds_offset
    if tumor := classes.get(TUMOR_CLASS):
        write_geojson(folder / TUMOR_FILE, tumor.features(), offset)
        if request.exports.has_outlines:
            write_exports(root, result.slide, survey.info, mpp, tumor.polygons, request.exports)
    if classes.keys() - {TUMOR_CLASS}:
        write_geojson(folder / CLASSES_FILE, chain(*(own.features() for own in classes.values())), offset)
    tissue = regions.clip(survey.tissue.outline()) if regions else survey.tissue.outline()
    parts = TracedBatch.of(shapely.get_parts(tissue))
    properties = qupath_properties(TISSUE_CLASS, None, polygon_measures(parts, mpp, offset), predicted=True)
    write_geojson(folder / TISSUE_FILE, [(parts, properties)], offset)
    if not request.model and request.exports.has_outlines:
        batches = [] if tissue.is_empty else [shapely.get_parts(tissue)]
        write_exports(root, result.slide, survey.info, mpp, batches, request.exports, TISSUE_CLASS)
    drawn = {name: own.drawn for name, own in classes.items()}
    write_overlay(
        folder, survey.tissue, drawn.pop(TUMOR_CLASS, ()), regions.regions if regions else (), drawn
    )
    return tissue


def _measured(
    task: FinishTask, classes: dict[str, _Outlines], tissue: Any, scorer: IhcScorer | None, folder: Path
) -> Result:
    """The task's result with every measurement, of the slide and of each of its regions."""
    survey, regions, result = task.plan.survey, task.plan.regions, task.result
    assert result.out_of_focus
    polygons = {name: own.polygons for name, own in classes.items()}
    grades = scorer.grades(folder, tissue, polygons) if scorer else []
    slide = Part(
        region=None,
        areas=Areas(tissue.area, {name: own.area_px for name, own in classes.items()}, survey.mpp),
        grades=grades[0] if grades else None,
        tissue=tissue,
        polygons=polygons,
        unfamiliar=result.unfamiliar,
        out_of_focus=result.out_of_focus,
        pen_area_px=survey.tissue.pen_area_px,
        calibration=scorer.calibration if scorer else {},
        folder=folder,
    )
    result = result.with_values(measured(slide))
    if regions:  # A doubt about the stain must reach the cores, and so their cases.
        areas = {name: own.in_regions_px for name, own in classes.items()}
        rows = regions.rows(slide, areas, grades[1:], task.plan.stain.flags)
        result = replace(result, regions=rows).flagged(*regions.flags)
    if tumor := classes.get(TUMOR_CLASS):
        result = replace(
            result, tumor_area_px=round(tumor.area_px, 4), tumor_regions=sum(map(len, tumor.drawn))
        )
    return replace(result, status=OK if tissue.area else NO_TISSUE, tissue_area_px=round(tissue.area, 4))


def finish_slide(task: FinishTask, _device: Device, *tiles: SpilledResult) -> Finished:
    (survey, regions, canvas, _, device, *_), result = task.plan, task.result
    with in_scratch(), ExitStack() as stack:

        def scratch() -> IO[bytes]:
            return stack.enter_context(tempfile.TemporaryFile(dir=SpilledResult.scratch))

        corners, blocks, step = scratch(), scratch(), task.request.map_step_px
        scorer = IhcScorer(task.plan, task.request.ihc, scratch()) if task.plan.ihc else None
        writers = {
            name: ProbabilityWriter(canvas.extent.in_cells(step), blocks) for name in task.request.classes
        }
        doubts = Doubts(canvas.extent, canvas.scale)
        pieces, devices, spilled = [], set(), SpilledResult({})
        folder = spilled.path / result.slide
        for tile in tiles:
            output: TileOutput = pickle.loads((tile.path / TILE_FILE).read_bytes())
            for writer, own in zip(writers.values(), output.blocks, strict=True):
                writer.add(own)
            doubts.add(output.interior, output.judged, output.unfamiliar, output.detail, output.probability)
            pieces.append([spooled(own, corners) for own in output.pieces])
            devices.add(output.device)
            if scorer and output.dab is not None:
                scorer.add(output.dab)
        present = regions.present if regions else []
        if not result.out_of_focus:
            unfamiliar, out_of_focus = doubts.summaries(present, survey.mpp)
            result = replace(result, unfamiliar=unfamiliar if writers else None, out_of_focus=out_of_focus)
            result = replace(result, device="+".join(sorted(devices)) or device)
        result = replace(result, uncertain=doubts.close_calls(present, task.request.level))
        result = with_close_ups(result, task.plan, doubts.probes, task.kept, folder)
        marks = Marks(folder, result.pictures, task.request.classes)
        stored = write_maps(folder, writers, survey.mpp and survey.mpp * canvas.scale * step)
        samplers = list(map(MapSampler, stored))
        outliner = Outliner(canvas, step, task.request.level, samplers, Spool(scratch(), []))
        classes = {
            name: _Outlines(
                task,
                place,
                [tile[place] for tile in pieces],
                outliner,
                stored[place],
                Spool(scratch(), []),
                marks,
            )
            for place, name in enumerate(writers)
        }
        tissue = _write_outlines(task, classes, spilled.path)
        result = _measured(task._replace(result=result), classes, tissue, scorer, folder)
        if "cells" in task.request.exports.export:
            write_cell_outlines(folder, result)
        if regions:
            write_csv(folder / REGIONS_FILE, *own_region_table(result))
            if regions.found_here:
                write_cores(folder / CORE_OUTLINES_FILE, present, survey.info.bounds_offset)
        marks.write(result, {name: own.drawn for name, own in classes.items()}, present)
        survey.write_to_result(folder)
    files = {name: file_record(file) for name, file in spilled.files.items()}
    return Finished(replace(result, manifest=replace(result.manifest, files=files)), spilled)
