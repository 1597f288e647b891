"""Fitting the DAB cuts to a reader, from the stored cells or densities. No slide is opened."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.agree.pairing import Pair
from gpuroi.jobs.agree.readings import Scale
from gpuroi.labels.formats import read_annotations, read_for_slide
from gpuroi.measuring.ihc.scores import GRADE_NAMES, PER_DENSITY, GradeCounts, grades_of, scores_of
from gpuroi.measuring.regions import named_outlines
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import SAMPLE_STEP_PX
from gpuroi.results.cells import cell_batches, has_cells
from gpuroi.results.outlines import outline_rows, reading
from gpuroi.results.probability import ProbabilityMap
from gpuroi.results.result import CORE_OUTLINES_FILE, DENSITY_FILE, Result, read_result
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.settings.ihc import DEFAULT_CUTS
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide
from gpuroi.slides.parts import ANNOTATION_SUFFIXES, match_by_name, named_scene

FOLDS = 8
LEAST_PATIENTS = 5

_CUTS_OF = {"percent_positive": 1, "positive_area_fraction": 1, "h_score": 3, "allred": 3}
"""How many cuts each score depends on."""
_STEPS_PER_DENSITY, _HIGHEST_STEP = 100, 250
"""Cuts are fitted to a hundredth, and densities are counted in such steps."""
_DAB_OF_STEP = np.arange(_HIGHEST_STEP + 1) * (PER_DENSITY // _STEPS_PER_DENSITY)
_START = tuple(round(cut * _STEPS_PER_DENSITY) for cut in DEFAULT_CUTS)
"""Not the results' own cuts, which may have been fitted to these readings before."""
_WINDOW_SAMPLES = 2048

_Steps = tuple[int, ...]


class FittedCuts(NamedTuple):
    cuts: list[float]
    held_out: HostArray
    """Each pair's score under cuts that were fitted without its patient."""
    folds: int


def _counted(steps: HostArray) -> HostArray:
    return np.bincount(np.minimum(steps, _HIGHEST_STEP), minlength=_HIGHEST_STEP + 1)


def _as_cuts(steps: _Steps) -> list[float]:
    return [step / _STEPS_PER_DENSITY for step in steps]


def _regions(folder: Path, result: Result) -> dict[str, Any]:
    """The outline of each core or region, in level-0 pixels."""
    file, (x, y) = folder / result.slide / CORE_OUTLINES_FILE, result.bounds_offset or (0, 0)
    stored = read_result(folder / result.slide)  # What is compared has had its paths taken out.
    if given := stored and stored.settings.get("regions"):
        file = match_by_name([SlideRef(Path(), result.slide)], given, ANNOTATION_SUFFIXES)[result.slide]
    if stored and (named_scene(file) or file.suffix.lower() == ".ndpa"):  # Only the slide can place these.
        with open_slide(stored.path) as slide:
            found = read_for_slide(file, slide.info)
    else:
        found = read_annotations(file, (x, y))
    return {name: shapely.union_all(parts) for name, parts in named_outlines(found).items()}


def _of_cells(folder: Path, result: Result, regions: Mapping[str, Any]) -> Iterator[tuple[str, HostArray]]:
    shapely.prepare(list(regions.values()))
    for batch in cell_batches(folder / result.slide, result):
        x, y, dab = (batch[field][batch["scored"]] for field in ("x", "y", "dab"))
        steps = np.rint(dab * PER_DENSITY).astype(int) * _STEPS_PER_DENSITY // PER_DENSITY
        yield "", _counted(steps)
        for name, outline in regions.items():
            left, top, right, bottom = outline.bounds
            near = np.flatnonzero((x >= left) & (x <= right) & (y >= top) & (y <= bottom))
            yield name, _counted(steps[near[shapely.intersects_xy(outline, x[near], y[near])]])


def _of_samples(folder: Path, result: Result, regions: Mapping[str, Any]) -> Iterator[tuple[str, HostArray]]:
    assert result.ihc
    scale, offset = result.ihc["scale"] * SAMPLE_STEP_PX, np.array(result.bounds_offset or (0, 0))
    scored = [[row["geometry"] for row in outline_rows(folder, result, "tissue")]]
    if result.ihc["inside"] == TUMOR_CLASS:
        rows = outline_rows(folder, result, "classes")
        scored.append([row["geometry"] for row in rows if row["class_name"] == TUMOR_CLASS])
    masks = [Edges(shapely.transform(np.array(own, object), lambda xy: xy + offset), scale) for own in scored]
    edges = {name: Edges(outline, scale) for name, outline in regions.items()}
    stored = ProbabilityMap(folder / result.slide / DENSITY_FILE)
    for window in stored.extent.tiles(_WINDOW_SAMPLES):
        plane, frame = stored.read(window), shapely.box(*np.multiply(window, scale))
        for own in masks:
            plane = plane * own.crossings(window.y0, window.y1).fill(window)
        yield "", _counted(plane[plane > 0] - 1)  # The map keeps 0 for what was not measured.
        for name in (name for name, outline in regions.items() if frame.intersects(outline)):
            inside = plane * edges[name].crossings(window.y0, window.y1).fill(window)
            yield name, _counted(inside[inside > 0] - 1)


def _histograms(folder: Path, result: Result, with_regions: bool) -> dict[str, HostArray]:
    """How many scored cells or samples have each density: in each region, and under "" on the whole slide."""
    assert result.ihc
    parts: dict[str, Any] = {row["name"]: row for row in (result.regions or ()) if with_regions}
    parts[""] = result.measured
    counts = {name: np.zeros(_HIGHEST_STEP + 1, int) for name in parts}
    with reading(folder / result.slide):
        outlines = _regions(folder, result) if with_regions else {}
        regions = {name: outline for name, outline in outlines.items() if name in parts}
        for name, more in (_of_cells if has_cells(result) else _of_samples)(folder, result, regions):
            counts[name] += more
    for name, part in parts.items():
        scored = GradeCounts.from_scores(part["ihc"]).total if part.get("ihc") else 0
        if abs(counts[name].sum() - scored) > 2 + scored / 100:  # Written outlines are rounded.
            where = f"{result.slide} {name}".strip()
            raise InputError(f"{where}: its outlines have changed since it was scored; run the slide again")
    return counts


def _pooled_histograms(folder: Path, pairs: Sequence[Pair]) -> HostArray:
    """A row for each pair, with how many of its cells or samples have each step of density."""
    specimens = [specimen for pair in pairs for specimen in pair.item.used]
    in_parts = {specimen.result.slide for specimen in specimens if any(specimen.parts)}
    results = {specimen.result.slide: specimen.result for specimen in specimens}
    counts = {slide: _histograms(folder, result, slide in in_parts) for slide, result in results.items()}
    pooled = np.zeros((len(pairs), _HIGHEST_STEP + 1))
    for row, pair in zip(pooled, pairs, strict=True):
        for specimen in pair.item.used:
            for part in specimen.parts:
                row += counts[specimen.result.slide][part["name"] if part else ""]
    return pooled


def _best(cost: Callable[[_Steps], float], cut_count: int) -> _Steps:
    """One cut is tried everywhere. Three move together, by ever shorter strides. Ties stay near the start."""

    def rank(steps: _Steps) -> tuple[float, int]:
        moved = sum(abs(step - start) for step, start in zip(steps, _START, strict=False))
        return round(cost(steps), 9), moved

    if cut_count == 1:
        return min(((step,) for step in range(1, _HIGHEST_STEP - 1)), key=rank)
    best: _Steps = _START
    for stride in (16, 8, 4, 2, 1):
        before = None
        while best != before:
            before, near = best, product(*((step - stride, step, step + stride) for step in best))
            best = min((own for own in near if 0 < own[0] < own[1] < own[2] <= _HIGHEST_STEP), key=rank)
    return best


def fit_cuts(folder: Path, pairs: Sequence[Pair], scale: Scale, are_grades: bool) -> FittedCuts:
    """The cuts that bring our scores closest to theirs, or into the grade that they gave."""
    if scale.column not in _CUTS_OF:
        raise UsageError(worded("{fit_cuts=True} needs {ours=} to be one of %s", ", ".join(_CUTS_OF)))
    patients, of_pair = np.unique([pair.patient for pair in pairs], return_inverse=True)
    if len(patients) < LEAST_PATIENTS:
        text = "{fit_cuts=True} needs the readings of %d patients, and there are %d"
        raise UsageError(worded(text, LEAST_PATIENTS, len(patients)))
    histograms, ihc = _pooled_histograms(folder, pairs), pairs[0].item.used[0].result.ihc
    assert ihc and scale.full
    # A reading is a range of our scale: one value, or a grade's.
    low = high = np.array([pair.theirs for pair in pairs])
    if are_grades:
        edges = np.array([0, *scale.cutoffs, np.inf])
        low, high = edges[low.astype(int)], edges[low.astype(int) + 1]

    @cache
    def scores(steps: _Steps) -> HostArray:
        in_grade = np.eye(len(GRADE_NAMES))[grades_of(_DAB_OF_STEP, _as_cuts(steps))]
        counts = (histograms @ in_grade).astype(int)
        found: list[Any] = [scores_of(GradeCounts(*own), ihc["mode"]) for own in counts.tolist()]
        return np.array([own[scale.column] or 0 for own in found], float)

    @cache
    def costs(steps: _Steps) -> HostArray:
        """Beyond a fiftieth of the scale they grow only linearly, so one wrong core cannot move the cuts."""
        own, unit = scores(steps), (scale.full or 1) / 50
        wrong_grade = are_grades & ((own < low) | (own >= high))
        return np.asarray(np.hypot((own - own.clip(low, high)) / unit, 1) + wrong_grade)

    def fitted(is_seen: HostArray) -> _Steps:
        return _best(lambda steps: costs(steps)[is_seen].sum(), _CUTS_OF[scale.column])

    folds, held_out = min(FOLDS, len(patients)), np.empty(len(pairs))
    fold_of = np.random.default_rng(0).permutation(len(patients))[of_pair] % folds
    for fold in range(folds):
        held_out[fold_of == fold] = scores(fitted(fold_of != fold))[fold_of == fold]
    cuts = _as_cuts(fitted(np.ones(len(pairs), bool)))
    for kept in ihc["cuts"][len(cuts) :]:  # Those that the score ignores stay, but must still rise.
        cuts.append(max(kept, round(cuts[-1] + 1 / _STEPS_PER_DENSITY, 2)))
    return FittedCuts(cuts, held_out, folds)
