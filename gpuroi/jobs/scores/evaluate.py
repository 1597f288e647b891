"""Scoring the outlines that a model writes against labels."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.predict.command import check_slide, loaded, predict_slides
from gpuroi.jobs.predict.one_slide import describe_failure
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.stored_survey import SURVEY_FILE, read_survey
from gpuroi.jobs.scores.files import TRAINING, ImageScore, check_folder, write_scores
from gpuroi.jobs.scores.measures import Tally
from gpuroi.jobs.scores.windows import SlideScore, score_window
from gpuroi.jobs.train.labelled_slides import (
    AnyPath,
    LabelledSlide,
    find_images,
    for_each_slide,
    log_labels,
    map_slide,
    map_tissue,
    open_labelled,
)
from gpuroi.labels.formats import read_annotations
from gpuroi.measuring.classes import called_classes
from gpuroi.models.base import Model, probability_level
from gpuroi.ops.arrays import Device
from gpuroi.results.overview import write_overview
from gpuroi.results.probability import stored_maps
from gpuroi.results.report.overlay import THUMBNAIL_FILE
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import CLASSES_FILE, FAILED, OK, TUMOR_FILE, Result
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.classes import ONLY_TUMOR, class_identity
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import OutputOptions, RunOptions, split_options

_SURVEY_FILES = SURVEY_FILE, THUMBNAIL_FILE
_log = logging.getLogger("gpuroi")


def _score_slide(
    slide: LabelledSlide, result: Result, folder: Path, run: RunOptions, device: Device
) -> tuple[Tally, bytes]:
    """Read back the files that a user gets, so that whatever they lack counts as missed."""
    written, scale, settings = (
        folder / PREDICTIONS_FOLDER / slide.ref.name,
        result.scale or 1,
        result.settings,
    )
    kept = {name: (written / name).read_bytes() for name in _SURVEY_FILES if (written / name).is_file()}
    if len(kept) == len(_SURVEY_FILES):
        mapped = map_tissue(slide, *read_survey(kept, slide.info)[:2], scale, run)
    else:
        mapped = map_slide(slide, scale, run, device)
    # Outlines follow the edges of the map's pixels exactly, and a slide's may not fit in memory.
    # So they are read only where some were dropped.
    classes, edges = tuple(result.classes or ONLY_TUMOR), []
    if settings["min_area"]:
        file = written / (CLASSES_FILE if result.classes else TUMOR_FILE)
        outlines = read_annotations(file, slide.info.bounds_offset).outlines
        for name in classes:
            own = [outline.geometry for outline in outlines if outline.label == name]
            edges.append(Edges(np.array(own or [shapely.Polygon()]), scale))
    stored, score = stored_maps(written, classes), SlideScore(mapped, classes)
    for core, *_ in mapped.windows:
        planes = [plane.read(core) for plane in stored]
        if edges:
            called = np.full(core.shape, len(classes), np.uint8)
            for place, each in enumerate(edges):
                called[each.crossings(core.y0, core.y1).fill(core).view(bool)] = place
        else:
            called = called_classes(planes[0] >= probability_level(settings["threshold"]), planes)
        score.add(score_window(mapped.canvas, slide.labels, core, classes, planes[0], called, score.step))
    return score.tally, score.panel()


def _score_slides(
    predicted: Sequence[tuple[LabelledSlide, Result]],
    request: Request,
    folder: Path,
    workers: WorkerPool,
) -> Iterator[ImageScore]:
    finished = []
    for slide, result in predicted:
        if result.status == FAILED:
            yield ImageScore(slide.ref.name, slide.group, FAILED, error=result.error)
        else:
            finished.append((slide, partial(_score_slide, slide, result, folder, request.run)))
    outcomes = for_each_slide("Scoring", [(slide.ref.path, task) for slide, task in finished], workers)
    assert request.model
    learned = set(request.model.training.get("fingerprints", ()))
    for (slide, _), outcome in zip(finished, outcomes, strict=True):
        if isinstance(outcome, InputError):
            _log.error("%s", outcome)
            yield ImageScore(slide.ref.name, slide.group, FAILED, error=str(outcome))
        else:
            status = TRAINING if slide.fingerprint in learned else OK
            yield ImageScore(slide.ref.name, slide.group, status, outcome[0], panel=outcome[1])


def _dry_run(request: Request, slides: Sequence[LabelledSlide], failures: int, workers: WorkerPool) -> None:
    total = len(slides) + failures
    for slide in slides:
        try:
            workers.run(check_slide, (request, slide.ref, None))
        except (InputError, UsageError) as error:
            failures += 1
            _log.error("%s", describe_failure(slide.ref, error))
    if failures:
        raise InputError(f"dry run: {failures} of {total} image(s) would fail")
    _log.info("Dry run: %d image(s) would be scored.", total)


def _for_classes(rules: LabelRules, model: Model) -> LabelRules:
    """The model says which classes are scored, and --classes only by which values or names they go."""
    given, known = rules.chosen, set(map(class_identity, model.classes))
    if foreign := [name for name in given if class_identity(name) not in known]:
        _log.warning("the model has no class %s, only %s", ", ".join(foreign), ", ".join(model.classes))
    values = [f"{name}={value}" for name in given if name not in ONLY_TUMOR for value in given[name]]
    return replace(rules, classes=(*model.classes, *values))


def evaluate(
    images: AnyPath | Iterable[AnyPath],
    model: Model | AnyPath,
    output: AnyPath,
    *,
    groups: AnyPath | None = None,
    **options: Any,
) -> dict[str, Any] | None:
    """Predict labelled slides and score the outlines, as `gpuroi evaluate` does."""
    encoder_folder = options.pop("encoder_folder", None)
    run, rules, outputs = split_options(options, RunOptions, LabelRules, OutputOptions)
    model = loaded(model, encoder_folder, run)
    request = Request(model, run, outputs)
    if rules.classes or model.classes != ONLY_TUMOR:
        rules = _for_classes(rules, model)
    folder = Path(output).absolute()
    check_folder(folder)
    refs = find_images(images, groups, [*rules.labels, folder, folder / "panels"], run.dry_run)
    with open_workers(run, [ref.path for ref in refs], model.settings) as workers:
        slides, unopened = open_labelled(refs, rules, run, workers, training=False)
        for error in unopened.values():
            _log.error("%s", error)
        log_labels(slides)
        if run.dry_run:
            _dry_run(request, slides, len(unopened), workers)
            return None
        results = predict_slides(
            request, [slide.ref for slide in slides], folder / PREDICTIONS_FOLDER, workers
        )
        scored = list(_score_slides(list(zip(slides, results, strict=True)), request, folder, workers))
    if slides:
        write_overview(folder / PREDICTIONS_FOLDER)
    scored += [
        ImageScore(ref.name, ref.group or ref.name, FAILED, error=str(unopened[ref.name]))
        for ref in refs
        if ref.name in unopened
    ]
    about: dict[str, Any] = {"method": model.method, "settings": asdict(model.settings), "mpp": model.mpp}
    about |= {"hash": model.hash, "threshold": request.threshold}
    about |= {"classes": model.classes} if model.classes != ONLY_TUMOR else {}
    inputs = [*rules.labels, *{ref.path.parent for ref in refs}]
    return write_scores(folder, {"kind": "evaluate", "model": about}, scored, run.seed, inputs)
