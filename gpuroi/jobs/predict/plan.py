"""The survey of a slide, on a worker: its metadata, tissue and regions, and tiles that hug the tissue."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.ihc_tile import IhcPlan
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.stain_check import StainVerdict, judge_stain
from gpuroi.jobs.predict.tiling import Workload, tile_interiors
from gpuroi.jobs.survey import SURVEY_FILES, Survey, survey_slide
from gpuroi.measuring.ihc.calibration import check_pixel_size, find_calibration
from gpuroi.measuring.ihc.scores import IhcScores
from gpuroi.measuring.region_files import RegionFiles, found_cores, load_regions
from gpuroi.measuring.regions import SlideRegions
from gpuroi.models.base import working_scale
from gpuroi.ops.arrays import Device
from gpuroi.results.report.close_ups import BARE_PATTERNS
from gpuroi.slides.finding import SlideRef, pixel_size
from gpuroi.slides.opening import Slide, SlideInfo, kept_open

KEPT_PATTERNS = (*SURVEY_FILES, *BARE_PATTERNS)
"""The files that depend on the slide's pixels but on no threshold or cut, and so are handed to a rerun."""

_MPP_WITHOUT_A_MODEL = 1.1
"""At which the focus is judged."""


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
    return IhcPlan(options.ihc, calibration.scale, calibration.stains.described(), calibration)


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
    mask = regions.restrict(survey.tissue) if regions else survey.tissue
    canvas = SlideCanvas(survey.info, scale, mask, request.run.reader)
    interiors = tile_interiors(canvas, request.model, request.run.tile_px, task.workload)
    return SlidePlan(survey, regions, canvas, interiors, device, stain, ihc)
