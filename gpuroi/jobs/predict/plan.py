"""The survey of a slide, on a worker: its metadata, tissue and regions, and tiles that hug the tissue."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.ihc_tile import IhcPlan
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.stain_check import StainVerdict, judge_stain
from gpuroi.jobs.survey import SURVEY_FILES, Survey, survey_slide
from gpuroi.measuring.ihc.calibration import check_pixel_size, find_calibration
from gpuroi.measuring.ihc.scores import IhcScores
from gpuroi.measuring.regions import RegionFiles, SlideRegions, found_cores, load_regions
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, working_scale
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.results.report.close_ups import BARE_PATTERNS
from gpuroi.results.untaught import UNTAUGHT_FILE
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.slides.finding import SlideRef, pixel_size
from gpuroi.slides.opening import Slide, SlideInfo, kept_open
from gpuroi.tissue.mask import TISSUE

_CELL_PX = UNFAMILIAR_STEP_PX
_CELLS_PER_STEP = TILE_STEP_PX // _CELL_PX
_FULL_ENOUGH = 0.85
_TASK_COST_PX = 200_000
"""What a task costs besides its pixels, in pixels."""
KEPT_PATTERNS = (*SURVEY_FILES, *BARE_PATTERNS, UNTAUGHT_FILE)
"""The files that depend on the slide's pixels but on no threshold or cut, and so are handed to a rerun."""

_MPP_WITHOUT_A_MODEL = 1.1
"""At which the focus is judged."""


class Workload(NamedTuple):
    """The workers of a batch that has the memory for doubled tiles, and what waits for them."""

    workers: int
    later_px: int
    """The work that waits behind this slide, and keeps those busy who are done first."""

    def time_for(self, costs: list[float]) -> float:
        """In pixels, for tiles that are dealt out from the largest down."""
        longest = sum(sorted(costs, reverse=True)[:: self.workers])
        return max(longest, (sum(costs) + self.later_px) / self.workers)


def _fitted(cells: Box, touched: HostArray, cost: Callable[[Box], float]) -> tuple[float, list[Box]]:
    """Boxes around all the `cells` that are touched, and their cost. A cut is made only where it pays."""
    rows, columns = (np.flatnonzero(touched[cells.slices].any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return 0, []
    x0, y0 = cells[:2]
    cells = Box(x0 + columns[0], y0 + rows[0], x0 + columns[-1] + 1, y0 + rows[-1] + 1)
    inside, whole = touched[cells.slices], (cost(cells), [cells])
    cuts = [
        (shares[line - low - 1 : line - low + 1].sum(), -min(line - low, high - line), axis, line)
        for axis, shares, low, high in (
            ("x", inside.mean(0), cells.x0, cells.x1),
            ("y", inside.mean(1), cells.y0, cells.y1),
        )
        for line in range(low - low % _CELLS_PER_STEP + _CELLS_PER_STEP, high, _CELLS_PER_STEP)
    ]
    if not cuts or inside.mean() > _FULL_ENOUGH:
        return whole
    *_, axis, line = min(cuts)  # Across the least tissue, and then the nearest to a long side's middle.
    first, second = (_fitted(cells._replace(**{axis + end: line}), touched, cost) for end in "10")
    split = first[0] + second[0], first[1] + second[1]
    return split if split[0] < whole[0] else whole


def _largest_first(interiors: Iterable[Box]) -> list[Box]:
    return sorted(interiors, key=lambda interior: -interior.area)


def _even_blocks(extent: Box, most_px: int) -> list[Box]:
    """As few as can be, of about one size, with edges at multiples of TILE_STEP_PX."""
    xs, ys = (
        np.linspace(0, steps, 1 + -(-steps * TILE_STEP_PX // most_px)).round().astype(int).tolist()
        for steps in extent.in_cells(TILE_STEP_PX)[2:]
    )
    blocks = (Box(x0, y0, x1, y1) for y0, y1 in pairwise(ys) for x0, x1 in pairwise(xs))
    return [block.scaled(TILE_STEP_PX).clipped(extent) for block in blocks]


def tile_interiors(
    canvas: SlideCanvas, model: Model | None, tile_px: int, workload: Workload | None = None
) -> list[Box]:
    """The interiors to predict, which hold all the tissue, the largest first.

    With a `workload`, they are up to twice as wide and high, as far as that ends the batch sooner.
    """
    extent = canvas.extent
    if model and model.chunk_px:
        chunks = extent.tiles(model.chunk_px)
        return _largest_first(filter(None, (canvas.mask.bounds(chunk, canvas.scale) for chunk in chunks)))

    def in_pixels(cells: Box) -> Box:
        return cells.scaled(_CELL_PX).clipped(extent)

    @cache
    def cost(cells: Box) -> float:
        # Later stages work on less of the halo than decoding does, so it counts for half.
        interior = in_pixels(cells)
        window = model.window(interior, extent) if model else interior
        return _TASK_COST_PX + (interior.area + window.area) / 2

    def fitted(tiles: Iterable[Box]) -> list[Box]:
        return [cells for tile in tiles for cells in _fitted(tile.in_cells(_CELL_PX), touched, cost)[1]]

    spans = (np.arange(0, side, _CELL_PX)[:, None] + [0, _CELL_PX] for side in extent.shape)
    touched = canvas.mask.over(extent, canvas.scale).reaching(TISSUE, *spans)
    chosen = fitted(extent.tiles(tile_px))
    if workload:
        doubled = fitted(_even_blocks(extent, 2 * tile_px))
        # The smallest are cut down, so that the workers end together.
        doubled.sort(key=cost)
        smaller = [fitted(in_pixels(cells).tiles(tile_px)) for cells in doubled[: 2 * workload.workers]]
        mixes = ([*chain(*smaller[:count]), *doubled[count:]] for count in range(len(smaller) + 1))
        chosen = min(chosen, *mixes, key=lambda tiles: workload.time_for(list(map(cost, tiles))))
    return _largest_first(map(in_pixels, chosen))


class SlidePlan(NamedTuple):
    survey: Survey
    regions: SlideRegions | None
    canvas: SlideCanvas
    interiors: list[Box]
    device: Device
    stain: StainVerdict
    ihc: IhcPlan | None


class PlanTask(NamedTuple):
    request: Request
    ref: SlideRef
    regions: RegionFiles | None = None
    kept: Mapping[str, bytes] = {}
    """The files of KEPT_PATTERNS, from an earlier result that still holds."""
    ihc: IhcScores | None = None
    """That result's scores, if its stored densities hold too."""
    workload: Workload | None = None


def checked_scale(request: Request, ref: SlideRef, info: SlideInfo) -> float:
    """Level-0 pixels per working pixel. A model without a pixel size knows only plain images without one."""
    mpp, source = pixel_size(ref, info, request.run.mpp)
    request.exports.check_pixel_size(mpp)
    if request.outputs.margin and mpp is None:
        raise UsageError("a margin in µm needs a pixel size", "give it with {mpp=}")
    if request.ihc.ihc:
        check_pixel_size(mpp, request.ihc)
    if not request.model:
        return max(1.0, _MPP_WITHOUT_A_MODEL / mpp) if mpp else 1.0
    # Such a model takes --mpp or a list's pixel size only for the areas.
    binding = mpp if request.model.mpp or source == "file" else None
    return working_scale(request.model.mpp, binding, len(info.levels) > 1)


def _plan_ihc(task: PlanTask, slide: Slide, survey: Survey) -> IhcPlan | None:
    if not (options := task.request.ihc).ihc:
        return None
    if task.ihc:
        return IhcPlan(options.ihc, task.ihc["scale"], task.ihc["stains"], None)
    slide.leave_out(survey.info.unused_levels)
    calibration = find_calibration(slide, survey.mpp, survey.tissue, options)
    return IhcPlan(options.ihc, calibration.scale, {"glass": list(calibration.glass)}, calibration)


def plan_slide(task: PlanTask, device: Device) -> SlidePlan:
    request, ref, files, kept, *_ = task
    with kept_open(ref.path, request.run.reader) as slide:
        scale, earlier = checked_scale(request, ref, slide.info), Survey.of_result(kept, ref.path)
        survey = earlier or survey_slide(ref, request.run, device)
        stain = judge_stain(request, ref, survey.stain)
        if not earlier:
            survey = replace(survey, cores=found_cores(slide, survey.mpp, files))
        regions = load_regions(slide, list(survey.cores), files) if files else None
        ihc = _plan_ihc(task, slide, survey)
    mask = survey.tissue.within(own.outline for own in regions.present) if regions else survey.tissue
    canvas = SlideCanvas(survey.info, scale, mask, request.run.reader)
    canvas = canvas.as_seen_by(request.model.settings) if request.model else canvas
    interiors = tile_interiors(canvas, request.model, request.run.tile_px, task.workload)
    return SlidePlan(survey, regions, canvas, interiors, device, stain, ihc)
