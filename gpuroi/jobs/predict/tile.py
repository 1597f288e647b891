"""All that is done to one tile, on a worker. What comes out waits there for the slide's finish."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.files.scratch import SpilledResult, writing_scratch
from gpuroi.geometry.tracing import Pieces
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.ihc_tile import Dab, DabMeter, IhcPlan, restored
from gpuroi.jobs.predict.outlining import at_points, traced_classes
from gpuroi.measuring.doubts import TileProbes
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, probes_in
from gpuroi.ops.arrays import Device
from gpuroi.ops.masking import fill_below
from gpuroi.ops.sharpness import OCTAVES, reach_px, sharpness
from gpuroi.ops.transfer import downloaded
from gpuroi.results.probability import MapBlock, decode_blocks, encode_blocks
from gpuroi.runtime.worker_side import reading_lane
from gpuroi.tissue.mask import TISSUE

TILE_FILE = "tile"


class TileTask(NamedTuple):
    model: Model | None
    canvas: SlideCanvas
    level: int
    """The stored probability from which a pixel is tumor."""
    interior: Box
    stored: list[list[MapBlock]] | None
    """An earlier run's probabilities of each class, where those still hold."""
    focus_step: int = 1
    ihc: IhcPlan | None = None
    stored_dab: Dab | Callable[[], Dab] | None = None


class TileOutput(NamedTuple):
    blocks: list[list[MapBlock]]
    pieces: list[Pieces]
    """Like `blocks`, for each class."""
    probes: TileProbes
    device: Device
    dab: Dab | None


def _predicted(task: TileTask, device: Device) -> list[Any]:
    """Each class's plane, what is unfamiliar, what is untaught, the detail, and the DAB."""
    canvas, interior, extent, step = task.canvas, task.interior, task.canvas.extent, task.focus_step
    window = task.model.window(interior, extent) if task.model else interior
    read = window.joined(interior.grown(reach_px(step)).clipped(extent))
    meter = DabMeter(task.ihc, canvas, interior) if task.ihc else None
    nowhere = np.zeros(probes_in(interior).shape, bool)
    with canvas.in_lane(read, device, meter.measure_and_read if meter else None) as (rgb, mask):
        detail = sharpness(rgb, probes_in(interior).scaled(UNFAMILIAR_STEP_PX).relative_to(read), step)
        if task.model:
            result = task.model.predict_region(rgb, read, interior, extent, on_map=True)
            if task.model.map_step_px == 1:
                for plane in result.planes:
                    fill_below(plane, mask.part(interior.relative_to(read)), TISSUE, 0)
            if result.untaught is None:
                *planes, unfamiliar, detail = downloaded(*result.planes, result.unfamiliar, detail)
                arrays = [*planes, unfamiliar, nowhere, detail]
            else:
                arrays = downloaded(*result.planes, result.unfamiliar, result.untaught, detail)
        else:
            arrays = [nowhere, nowhere, *downloaded(detail)]
    return [*arrays, meter.dab if meter else None]


def _dab_alone(task: TileTask, device: Device) -> Dab | None:
    if not task.ihc:
        return None
    if task.stored_dab is not None:
        return restored(task.ihc, task.canvas, task.interior, task.stored_dab)
    with reading_lane(device):
        (meter := DabMeter(task.ihc, task.canvas, task.interior)).measure(device)
    return meter.dab


def predict_tile(task: TileTask, device: Device) -> SpilledResult:
    interior, step = task.interior, task.model.map_step_px if task.model else 1
    box = interior.in_cells(step)
    grades, rows, columns = mask = task.canvas.mask.over(interior, task.canvas.scale)
    top, left = (-edge % UNFAMILIAR_STEP_PX for edge in (interior.y0, interior.x0))
    judged = grades[np.ix_(rows[top::UNFAMILIAR_STEP_PX], columns[left::UNFAMILIAR_STEP_PX])] == TISSUE
    if task.stored is None:
        *planes, unfamiliar, untaught, detail, dab = _predicted(task, device)
        if step > 1:  # These planes are too small to be worth an upload of their mask.
            for plane in planes:
                fill_below(plane, at_points(mask, step), TISSUE, 0)
    else:
        planes = [decode_blocks(own, box) for own in task.stored]
        unfamiliar = untaught = np.zeros_like(judged)
        detail, dab = np.zeros(OCTAVES, np.int32), _dab_alone(task, device)
    blocks, pieces = [encode_blocks(plane, box) for plane in planes], traced_classes(planes, task.level, box)
    apart = UNFAMILIAR_STEP_PX // step
    probability = planes[0][top // step :: apart, left // step :: apart] if planes else None
    probes = TileProbes(interior, judged, unfamiliar, untaught, detail, probability)
    output = TileOutput(blocks, pieces, probes, device, dab)
    with writing_scratch(SpilledResult.scratch):
        return SpilledResult({TILE_FILE: pickle.dumps(output, pickle.HIGHEST_PROTOCOL)})
