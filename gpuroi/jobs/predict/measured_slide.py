"""A slide's result with every measurement of its written outlines and cells. No pixel is read for it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuroi.jobs.predict.ihc_finish import IhcScorer
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.jobs.predict.written_outlines import WrittenOutlines
from gpuroi.measuring.base import Areas, Part, TumorShape
from gpuroi.measuring.measurements import measured
from gpuroi.measuring.slide_zones import SlideZones
from gpuroi.results.result import NO_TISSUE, OK, Result
from gpuroi.results.zones import ZoneOutline, bed_outlines, has_hot_spots, zone_outlines
from gpuroi.settings.classes import TUMOR_CLASS


def measure_slide(
    result: Result,
    plan: SlidePlan,
    outlines: WrittenOutlines,
    tissue: Any,
    scorer: IhcScorer | None,
    margin_um: float | None,
) -> tuple[Result, list[ZoneOutline] | None]:
    """Also gives the outlines of its beds, margins and hot spots, if it can have any."""
    mpp, regions, zones = plan.survey.mpp, plan.regions, None
    names = [None, *(region.name for region in (regions.regions if regions else ()))]
    shapes: Sequence[TumorShape | None] = [None] * len(names)
    if TUMOR_CLASS in outlines.batches and mpp:
        zones = SlideZones(outlines.batches, tissue, regions, mpp, outlines.pitch_px, margin_um)
    scored = zones.to_score if zones else []
    grades = scorer.grades(outlines.folder, tissue, outlines.polygons, scored) if scorer else []
    if zones:
        tumor_px = [outlines.areas_px[TUMOR_CLASS], *outlines.in_regions_px[TUMOR_CLASS]]
        each = zip(names, zones.measured(tumor_px, grades[len(names) :]), strict=True)
        shapes = [TumorShape(outlines.foci[name], own) for name, own in each]
    assert result.out_of_focus
    slide = Part(
        region=None,
        areas=Areas(tissue.area, outlines.areas_px, mpp),
        tumor=shapes[0],
        grades=grades[0] if grades else None,
        tissue=tissue,
        polygons=outlines.polygons,
        unfamiliar=result.unfamiliar,
        out_of_focus=result.out_of_focus,
        pen_area_px=plan.survey.tissue.pen_area_px,
        calibration=scorer.calibration if scorer else {},
        folder=outlines.folder,
        untaught=result.untaught,
    )
    result = result.with_values(measured(slide))
    if regions:  # A doubt about the stain must reach the cores, and so their cases.
        rows = regions.rows(slide, outlines.in_regions_px, shapes[1:], grades[1:], plan.stain.flags)
        result = replace(result, regions=rows).flagged(*regions.flags)
    if TUMOR_CLASS in outlines.drawn:
        area_px, found = outlines.areas_px[TUMOR_CLASS], sum(map(len, outlines.drawn[TUMOR_CLASS]))
        result = replace(result, tumor_area_px=round(area_px, 4), tumor_regions=found)
    result = replace(result, status=OK if tissue.area else NO_TISSUE, tissue_area_px=round(tissue.area, 4))
    if not zones and not has_hot_spots(result):
        return result, None
    return result, [*bed_outlines(zones.beds if zones else ()), *zone_outlines(result, shapes)]
