"""The finish of a slide, on a worker: from its tiles to its map, outlines, areas, pictures and exports."""

import logging
import pickle
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain, count
from operator import add
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import shapely

from gpuroi.errors import InputError, OutputError
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import file_record
from gpuroi.files.scratch import SpilledResult, Spool, writing_scratch
from gpuroi.files.tables import write_csv
from gpuroi.geometry.tracing import Pieces, TracedBatch, spooled
from gpuroi.jobs.predict.ihc_finish import IhcScorer
from gpuroi.jobs.predict.outlining import Outliner
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.tile import TILE_FILE, TileOutput, TileTask, predict_tile
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.labels.formats.signature import stamp_of, stamped, stamped_if_valid
from gpuroi.measuring.base import Areas, Part
from gpuroi.measuring.doubts import Probes
from gpuroi.measuring.measurements import MEASUREMENTS, measured
from gpuroi.ops.arrays import Device
from gpuroi.results.cells import write_cell_outlines
from gpuroi.results.exports import write_exports
from gpuroi.results.outlines import polygon_measures, write_cores
from gpuroi.results.probability import MapSampler, ProbabilityWriter, stored_maps, write_maps
from gpuroi.results.report.class_colors import class_colors
from gpuroi.results.report.close_ups import Marks, bare_files, lay_out, write_bare_sheets
from gpuroi.results.report.overlay import write_overlay
from gpuroi.results.result import CLASSES_FILE, NO_TISSUE, OK, REGIONS_FILE, TISSUE_FILE, TUMOR_FILE, Result
from gpuroi.results.tables import own_region_table
from gpuroi.results.untaught import (
    UNTAUGHT_FILE,
    decoded,
    is_flagged_as_untaught,
    untaught_points,
    write_untaught,
)
from gpuroi.runtime.pool import TaskHandle, WorkerPool
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS

_DRAWN_STEP = 1.5
"""Pixels of the overlay between the vertices that are drawn."""
_FINER_IN_REGIONS = 6
"""Cores have pictures of their own."""
_Finished = tuple[Result, SpilledResult]
"""A slide's result, and its files on the worker."""
HANDED_BACK_BYTES = 8 << 20
_log = logging.getLogger("gpuroi")


class FinishTask(NamedTuple):
    request: Request
    plan: SlidePlan
    result: Result
    """With `unfamiliar`, `out_of_focus`, `device` and `pictures`, if the tiles come from a stored map."""
    kept: Mapping[str, bytes]
    """As in `PlanTask`."""
    own_tiles: Sequence[TileTask] = ()
    """Those too small to be worth a task of their own."""


class _Outlines:
    """Writes and measures each class's outlines, of which only a batch is in memory at a time."""

    def __init__(
        self, task: FinishTask, tiles: Sequence[list[Pieces]], folder: Path, scratch: IO[bytes]
    ) -> None:
        """`tiles` has each tile's pieces by class, and `folder` holds the maps."""
        self._request, self._plan, self._tiles, self._folder = task.request, task.plan, tiles, folder
        classes, step, level = task.request.classes, task.request.map_step_px, task.request.level
        self._maps = stored_maps(folder, classes)
        samplers = list(map(MapSampler, self._maps))
        self._outliner = Outliner(task.plan.canvas, step, level, samplers, Spool(scratch, []))
        self._pitch = self._outliner.pitch if step > 1 else None
        self._least_area_px = task.request.outputs.min_area / (task.plan.survey.mpp or 1) ** 2
        self.marks = Marks(folder, task.result.pictures, classes)
        self._areas_px = dict.fromkeys(classes, 0.0)
        self._in_regions_px: dict[str, Any] = dict.fromkeys(classes)
        self.drawn: dict[str, list[TracedBatch]] = {name: [] for name in classes}
        self._polygons = {name: Spool(scratch, []) for name in classes}
        """In batches, if anything asks for them."""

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
                mean = self._maps[place].mean_inside(piece, self._outliner.pitch)
                yield replace(own, means=np.array([mean], float)), region

    def _features(self, name: str) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each pass measures the class anew."""
        request, survey, regions = self._request, self._plan.survey, self._plan.regions
        place, color = request.classes.index(name), class_colors(request.classes)[name]
        drawn_step = _DRAWN_STEP * survey.tissue.thumbnail_step / (_FINER_IN_REGIONS if regions else 1)
        self._areas_px[name], self.drawn[name] = 0.0, []
        self._in_regions_px[name] = np.zeros(len(regions.regions) if regions else 0)
        is_measured = self._plan.ihc or any(measurement.uses_polygons for measurement in MEASUREMENTS)
        is_exported = name == TUMOR_CLASS and request.exports.has_outlines
        keeps = (is_measured or is_exported) and not self._polygons[name]
        for batch in self._outliner.batches(place, [tile[place] for tile in self._tiles]):
            found = list(self._cut(place, batch))
            batch = TracedBatch.together([own for own, _ in found])
            polygons = list(batch.polygons()) if regions or keeps else []
            if regions:
                self._in_regions_px[name] += regions.areas_inside(polygons)
            if keeps and polygons:
                self._polygons[name].append(polygons)
            self.drawn[name].append(batch.thinned(drawn_step))
            self.marks.add_exact(name, batch)
            for own, region in found:
                # One by one, so that the sum is the same in any batches.
                self._areas_px[name] = reduce(add, own.areas.tolist(), self._areas_px[name])
                measures = polygon_measures(own, survey.mpp, survey.info.bounds_offset)
                yield own, qupath_properties(name, region, measures, predicted=True, color=color)

    def write(self, tissue: Any) -> None:
        """Write the outlines, those of the `tissue` too, and their exports."""
        request, survey, folder = self._request, self._plan.survey, self._folder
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
            batches = self._polygons.get(label, [] if tissue.is_empty else [parts])
            write_exports(folder, survey.info, survey.mpp, batches, request.exports, label)

    def write_overlay(self, result: Result) -> None:
        """Every slide has a little untaught tumor, so only one that is flagged for it shows it."""
        regions, folder = self._plan.regions.regions if self._plan.regions else (), self._folder
        further = {name: own for name, own in self.drawn.items() if name != TUMOR_CLASS}
        untaught = untaught_points(folder, result) if is_flagged_as_untaught(result) else None
        write_overlay(
            folder, self._plan.survey.tissue, self.drawn.get(TUMOR_CLASS, ()), regions, further, untaught
        )

    def measure(self, result: Result, tissue: Any, scorer: IhcScorer | None) -> Result:
        """The result with every measurement of what was written: of the slide and of each of its regions."""
        survey, regions = self._plan.survey, self._plan.regions
        assert result.out_of_focus
        grades = scorer.grades(self._folder, tissue, self._polygons) if scorer else []
        slide = Part(
            region=None,
            areas=Areas(tissue.area, self._areas_px, survey.mpp),
            grades=grades[0] if grades else None,
            tissue=tissue,
            polygons=self._polygons,
            unfamiliar=result.unfamiliar,
            out_of_focus=result.out_of_focus,
            pen_area_px=survey.tissue.pen_area_px,
            calibration=scorer.calibration if scorer else {},
            folder=self._folder,
            untaught=result.untaught,
        )
        result = result.with_values(measured(slide))
        if regions:  # A doubt about the stain must reach the cores, and so their cases.
            rows = regions.rows(slide, self._in_regions_px, grades[1:], self._plan.stain.flags)
            result = replace(result, regions=rows).flagged(*regions.flags)
        if TUMOR_CLASS in self.drawn:
            found = sum(map(len, self.drawn[TUMOR_CLASS]))
            result = replace(result, tumor_area_px=round(self._areas_px[TUMOR_CLASS], 4), tumor_regions=found)
        return replace(result, status=OK if tissue.area else NO_TISSUE, tissue_area_px=round(tissue.area, 4))


def with_close_ups(result: Result, task: FinishTask, probes: Probes, folder: Path) -> Result:
    """Write the report's bare sheets. Those that are kept from an earlier result spare the slide's pixels."""
    tissue, regions = task.plan.survey.tissue, task.plan.regions.present if task.plan.regions else []
    layout = lay_out(result, tissue, probes, regions)
    if layout == result.pictures and task.kept.keys() >= set(names := bare_files(layout)):
        for name in names:
            write_atomically(folder / name, task.kept[name])
        return result
    try:
        with task.plan.canvas.opened() as slide:
            write_bare_sheets(folder, layout, slide, tissue, regions)
    except InputError as error:  # Damage to a level that no measure reads costs only the pictures.
        _log.warning("the report has no close-ups: %s", error)
        return replace(result, pictures=None)
    return replace(result, pictures=layout)


def _write_files(
    task: FinishTask, tiles: Sequence[SpilledResult], folder: Path, scratch: IO[bytes]
) -> Result:
    """Whatever grows with the slide waits in the file `scratch`."""
    request, (survey, regions, canvas, _, device, *_), result, *_ = task
    step, present = request.map_step_px, regions.present if regions else []
    scorer = IhcScorer(task.plan, task.request.ihc, scratch) if task.plan.ihc else None
    writers = {name: ProbabilityWriter(canvas.extent.in_cells(step), scratch) for name in request.classes}
    probes, pieces, devices = Probes(canvas.extent, canvas.scale), [], set()
    for tile in tiles:
        output: TileOutput = pickle.loads((tile.path / TILE_FILE).read_bytes())
        for writer, own in zip(writers.values(), output.blocks, strict=True):
            writer.add(own)
        probes.add(output.probes)
        pieces.append([spooled(own, scratch) for own in output.pieces])
        devices.add(output.device)
        if scorer and output.dab is not None:
            scorer.add(output.dab)
    if not result.out_of_focus:
        unfamiliar, out_of_focus = probes.summaries(present, survey.mpp)
        result = replace(result, unfamiliar=unfamiliar if writers else None, out_of_focus=out_of_focus)
        result = replace(result, device="+".join(sorted(devices)) or device)
    result = replace(result, uncertain=probes.close_calls(present, request.level))
    if request.model and request.model.knows_taught_tumor:
        if (kept := decoded(task.kept.get(UNTAUGHT_FILE, b""))) is not None:
            probes.untaught = kept > 0
        write_untaught(folder, probes.untaught, probes.inner_tumor(request.level))
        result = replace(result, untaught=probes.untaught_tumor(present, request.level))
    result = with_close_ups(result, task, probes, folder)
    write_maps(folder, writers, survey.mpp and survey.mpp * canvas.scale * step)
    outlines = _Outlines(task._replace(result=result), pieces, folder, scratch)
    tissue = regions.clip(survey.tissue.outline()) if regions else survey.tissue.outline()
    outlines.write(tissue)
    result = outlines.measure(result, tissue, scorer)
    outlines.write_overlay(result)
    if "cells" in request.exports.export:
        write_cell_outlines(folder, result)
    if regions:
        write_csv(folder / REGIONS_FILE, *own_region_table(result))
        if regions.found_here:
            write_cores(folder, present, survey.info.bounds_offset)
    outlines.marks.write(result, outlines.drawn, present)
    survey.write_to_result(folder)
    return result


def finish_slide(task: FinishTask, device: Device, *tiles: SpilledResult) -> _Finished:
    tiles += tuple(predict_tile(own, device) for own in task.own_tiles)
    place = SpilledResult.scratch
    with writing_scratch(place), tempfile.TemporaryFile(dir=place) as scratch:
        spilled = SpilledResult({})
        result = _write_files(task, tiles, spilled.path / task.result.slide, scratch)
    files = {name: file_record(file) for name, file in spilled.files.items()}
    return replace(result, manifest=replace(result.manifest, files=files)), spilled


def _finish_and_copy(asked: tuple[FinishTask, Path], device: Device, *tiles: SpilledResult) -> Result:
    task, root = asked
    try:
        result, spilled = finish_slide(task, device, *tiles)
    except OutputError as error:
        raise OutputError(str(error)) from None  # With a cause, it would be blamed on the output folder.
    for name, file in spilled.files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, root / name)
    return result


def _hand_back(start: int, _device: Device, finished: _Finished) -> tuple[Result, dict[str, bytes]]:
    """The result, and HANDED_BACK_BYTES of its files, laid end to end, from `start` on."""
    (result, spilled), parts, room = finished, {}, HANDED_BACK_BYTES
    for name, record in result.manifest.files.items():
        if room and start < record["bytes"]:
            with (spilled.path / name).open("rb") as file:
                file.seek(start)
                parts[name] = file.read(room)
            room -= len(parts[name])
        start = max(0, start - record["bytes"])
    return result, parts


def finish_into(root: Path, task: FinishTask, workers: WorkerPool, *tiles: TaskHandle[Any]) -> Result:
    """On the client: have a worker finish the slide, and bring its files to the folder `root`."""
    if not task.request.run.scheduler:
        return workers.run(_finish_and_copy, (task, root), *tiles)
    # A cluster's workers need not see the output folder, so their files come through here, in parts.
    finished = workers.start(finish_slide, task, *tiles)
    for start in count(0, HANDED_BACK_BYTES):
        result, parts = workers.run(_hand_back, start, finished)
        for name, part in parts.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            with (root / name).open("ab") as file:
                file.write(part)
        if start + HANDED_BACK_BYTES >= sum(record["bytes"] for record in result.manifest.files.values()):
            break
    return result
