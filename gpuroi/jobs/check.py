"""`gpuroi check`: drawing points from a folder's results, and stating what their answers say."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.labels.points import CHECK_FOLDER, RecordedPoints, point_mark
from gpuroi.models.base import probability_level
from gpuroi.ops.arrays import HostArray
from gpuroi.results.check.bands import bands_of, draw
from gpuroi.results.check.figures import UNCHECKED, Figures
from gpuroi.results.check.points import ROUND, CheckPoints, Round
from gpuroi.results.check.tissue import CountedSlide, counted_slides
from gpuroi.results.folder import clear_abandoned
from gpuroi.results.overview import write_overview
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import read_results
from gpuroi.results.verdicts import Verdicts
from gpuroi.runtime.progress import track

MOST_POINTS = 10_000
_CANDIDATES = 250_000
"""On a grid over all the tissue, from which the points are chosen."""
_LEAST_FOR_LATE = 5
_log = logging.getLogger("gpuroi")

_Parts = Mapping[CountedSlide, HostArray]
"""For some slides, whether each of their parts is meant."""


def _area(parts: _Parts) -> float:
    return sum(own.pixel_area * sum(parts[own] @ [part.areas_px for part in own.parts]) for own in parts)


def candidates(parts: _Parts) -> tuple[HostArray, HostArray]:
    """Rows of a slide's place in `parts`, x, y and the band; and the area that each stands for."""
    spacing, rows, areas = math.sqrt(_area(parts) / _CANDIDATES), [], []
    with track("Reading the results", len(parts)) as advance:
        for place, (slide, is_meant) in enumerate(parts.items()):
            step_px = int(spacing / math.sqrt(slide.pixel_area)) | 1
            points = slide.grid(step_px)
            points = points if is_meant.all() else points[is_meant[slide.part_at(points)]]
            level = probability_level(slide.result.settings["threshold"])
            bands = bands_of(slide.probabilities(points), level)
            rows.append(np.column_stack([np.full(len(points), place), points, bands]))
            areas.append(np.full(len(points), step_px**2 * slide.pixel_area))
            advance(1)
    return np.concatenate(rows), np.concatenate(areas)


def _add_round(checked: CheckPoints, parts: _Parts, count: int, rng: np.random.Generator) -> None:
    (rows, areas), slides = candidates(parts), list(parts)
    places, is_free = (
        {own.known.fingerprint: place for place, own in enumerate(slides)},
        np.ones(len(rows), bool),
    )
    taken = [(places.get(own, -1), x, y) for old in checked.every_round for own, x, y, *_ in old["points"]]
    if taken:
        digits = 1 << 44, 1 << 22, 1
        is_free = ~np.isin(rows[:, :3] @ digits, np.array(taken) @ digits)
    if not is_free.any():
        raise UsageError(f"{checked.folder}: its tissue has no room for more points")
    chosen, weights = draw(rows[is_free, 3], areas[is_free], count, rng)
    found = [(slides[at], *rest) for at, *rest in rows[is_free][chosen].tolist()]
    drawn = Round(
        first_class=checked.first,
        models=sorted({str(slide.result.model_hash) for slide in slides}),
        thresholds=sorted({slide.result.settings["threshold"] for slide in slides}),
        density=len(found) / _area(parts),
        boxes={
            own.known.fingerprint: [own.parts[at].box for at in np.flatnonzero(parts[own])] for own in slides
        },
        points=[
            (slide.known.fingerprint, x, y, band, weight / slide.pixel_area)
            for (slide, x, y, band), weight in zip(found, weights.tolist(), strict=True)
        ],
    )
    # A file has its points from the top down, which says nothing of their bands.
    marks = {slide.known: [point_mark(x, y) for own, x, y, _ in found if own is slide] for slide, *_ in found}
    checked.marks.change("offer", "new points", marks, None, **{ROUND: drawn})
    checked.every_round.append(drawn)


def _add_points(checked: CheckPoints, count: int, seed: int) -> None:
    """Tissue that came after the earlier rounds gets its points first, until it has them as densely."""
    rng = np.random.default_rng([seed, len(checked.every_round)])
    densities = {slide: checked.densities(slide) for slide in checked.slides}
    late = {slide: own == 0 for slide, own in densities.items() if not own.all()}
    if late and (usual := max(own.max() for own in densities.values())):
        due = min(count, max(_LEAST_FOR_LATE, math.ceil(usual * _area(late))))
        _add_round(checked, late, due, rng)
        count -= due
    if count:
        _add_round(checked, {slide: np.ones(len(own), bool) for slide, own in densities.items()}, count, rng)


def check(folder: Path, count: int = 100, seed: int = 0) -> Figures:
    """Read the answers, add `count` points, and write the figures and the report."""
    if not (isinstance(count, int | np.integer) and 0 <= count <= MOST_POINTS):
        raise UsageError(worded("{count=} takes a whole number from 0 to %s", f"{MOST_POINTS:,}"))
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise UsageError(worded("{seed=} takes a whole number from 0 on"))
    if not read_results(folder) and read_results(folder / PREDICTIONS_FOLDER):
        folder = folder / PREDICTIONS_FOLDER
    clear_abandoned(folder)
    results, marks = read_results(folder), RecordedPoints(folder / CHECK_FOLDER)
    if not counted_slides(folder, results, verdicts := Verdicts(folder)):
        raise UsageError(
            f"{folder}: no predicted tissue here, or all is rejected; give a folder that predict wrote"
        )
    with marks.record.writing():
        checked = CheckPoints(folder, results, verdicts, marks)
        if checked.problems:
            raise InputError(checked.problems[0])
        if count:
            _add_points(checked, int(count), seed)
            _log.info("The points are in %s, with a file for each slide that has any.", marks.folder)
    if checked.strays:
        _log.warning("%d point(s) were added or moved in QuPath, and do not count.", checked.strays)
    return write_overview(folder) or dict(UNCHECKED)
