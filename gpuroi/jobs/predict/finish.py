"""The finish of a slide, on a worker: from its tiles to its map, outlines, areas, pictures and exports."""

import logging
import pickle
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from gpuroi.errors import InputError, OutputError
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import file_record
from gpuroi.files.scratch import SpilledResult, writing_scratch
from gpuroi.files.tables import write_csv
from gpuroi.geometry.tracing import spooled
from gpuroi.jobs.predict.ihc_finish import IhcScorer
from gpuroi.jobs.predict.measured_slide import measure_slide
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.tile import TILE_FILE, TileOutput, TileTask, predict_tile
from gpuroi.jobs.predict.written_outlines import WrittenOutlines
from gpuroi.measuring.doubts import Probes
from gpuroi.ops.arrays import Device
from gpuroi.results.cells import write_cell_outlines
from gpuroi.results.dissection import write_dissection_page
from gpuroi.results.outlines import write_cores
from gpuroi.results.probability import ProbabilityWriter, write_maps
from gpuroi.results.report.close_ups import Marks, bare_files, lay_out, write_bare_sheets
from gpuroi.results.report.overlay import write_overlay
from gpuroi.results.result import REGIONS_FILE, Result
from gpuroi.results.tables import own_region_table
from gpuroi.results.untaught import (
    UNTAUGHT_FILE,
    decoded,
    is_flagged_as_untaught,
    untaught_points,
    write_untaught,
)
from gpuroi.results.zones import ZoneOutline, by_color, write_zones
from gpuroi.runtime.pool import TaskHandle, WorkerPool
from gpuroi.settings.classes import TUMOR_CLASS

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


def _write_overlay(
    result: Result, plan: SlidePlan, outlines: WrittenOutlines, zones: Sequence[ZoneOutline]
) -> None:
    """Every slide has a little untaught tumor, so only one that is flagged for it shows it."""
    folder, regions = outlines.folder, plan.regions.regions if plan.regions else ()
    further = {name: own for name, own in outlines.drawn.items() if name != TUMOR_CLASS}
    untaught = untaught_points(folder, result) if is_flagged_as_untaught(result) else None
    tumor = outlines.drawn.get(TUMOR_CLASS, ())
    write_overlay(folder, plan.survey.tissue, tumor, regions, further, untaught, by_color(zones))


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
    marks = Marks(folder, result.pictures, request.classes)
    outlines = WrittenOutlines(request, task.plan, pieces, marks, folder, scratch)
    tissue = regions.clip(survey.tissue.outline()) if regions else survey.tissue.outline()
    outlines.write(tissue)
    result, zones = measure_slide(result, task.plan, outlines, tissue, scorer, request.outputs.margin)
    if zones is not None:
        write_zones(folder, zones, survey.info.bounds_offset)
    if "dissection" in request.exports.export:
        write_dissection_page(folder, result, survey.tissue, zones or ())
    if "cells" in request.exports.export:
        write_cell_outlines(folder, result)
    if regions:
        write_csv(folder / REGIONS_FILE, *own_region_table(result))
        if regions.found_here:
            write_cores(folder, present, survey.info.bounds_offset)
    _write_overlay(result, task.plan, outlines, zones or ())
    marks.write(result, outlines.drawn, present, zones or ())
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
