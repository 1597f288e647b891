"""Scoring the outlines that a model writes against labels."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpuroi.errors import InputError, UsageError
from gpuroi.files.scratch import Spool, open_spool
from gpuroi.geometry.raster import BatchedEdges, vertical_spans
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import (
    LabelledSlide,
    find_images,
    labelled_windows,
    log_labels,
    open_labelled,
)
from gpuroi.jobs.predict.command import check_slide, loaded, predict_slides
from gpuroi.jobs.predict.outlining import called_classes
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.resume import describe_failure
from gpuroi.jobs.scores.files import TRAINING, ImageScore, about_model, check_folder, write_scores
from gpuroi.jobs.scores.windows import SlideScore, at_working_size, called_inside, score_window
from gpuroi.jobs.survey import SURVEY_FILES, Survey, for_each_slide, survey_slide
from gpuroi.models.base import Model, probability_level
from gpuroi.ops.arrays import Device
from gpuroi.results.outlines import outline_batches
from gpuroi.results.overview import write_overview
from gpuroi.results.probability import stored_maps
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import FAILED, OK, Result
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.classes import ONLY_TUMOR, class_identity
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import OutputOptions, RunOptions, split_options

_log = logging.getLogger("gpuroi")


def _written_edges(folder: Path, result: Result, scale: float, spool: Spool) -> list[BatchedEdges]:
    """Each class's outlines, which wait in `spool`, since a slide's may not fit in memory."""
    places: dict[str, list[int]] = {name: [] for name in result.classes or ONLY_TUMOR}
    for name, polygons in outline_batches(folder, result):
        places[name].append(len(spool))
        spool.append(polygons)
    return [BatchedEdges(own, vertical_spans(own), scale) for own in map(spool.subset, places.values())]


def _score_slide(
    slide: LabelledSlide, result: Result, folder: Path, run: RunOptions, device: Device
) -> ImageScore:
    """Read back the files that a user gets, so that whatever they lack counts as missed."""
    written, settings = folder / PREDICTIONS_FOLDER / slide.ref.name, result.settings
    scale, step = (result.scale or 1) / result.map_step_px, result.map_step_px
    kept = {name: (written / name).read_bytes() for name in SURVEY_FILES if (written / name).is_file()}
    survey = Survey.of_result(kept, slide.ref.path) or survey_slide(slide.ref, run, device)
    canvas = SlideCanvas(survey.info, scale, survey.tissue, run.reader)
    windows, classes = labelled_windows(slide.labels, canvas, device), tuple(result.classes or ONLY_TUMOR)
    stored, score = stored_maps(written, classes), SlideScore(survey, canvas, windows, classes)
    with open_spool() as spool:
        # Outlines that follow the edges of the map's pixels need no reading, unless some were dropped.
        is_read = step > 1 or settings["min_area"]
        edges = _written_edges(written.parent, result, scale, spool) if is_read else None
        for interior, *_ in windows:
            box = interior.in_cells(step).grown(step > 1).clipped(stored[0].extent)
            probability = at_working_size(stored[0].read(box), box, step, canvas, interior)
            if edges:
                called = called_inside(canvas, interior, edges)
            else:
                planes = [probability, *(plane.read(interior) for plane in stored[1:])]
                called = called_classes(probability >= probability_level(settings["threshold"]), planes)
            score.add(score_window(canvas, slide.labels, interior, classes, probability, called, score.step))
    return ImageScore(slide.ref.name, slide.group, OK, score.tally, panel=score.panel(), flags=result.flags)


def _score_slides(
    slides: Sequence[LabelledSlide], request: Request, folder: Path, workers: WorkerPool
) -> Iterator[ImageScore]:
    results = predict_slides(request, [slide.ref for slide in slides], folder / PREDICTIONS_FOLDER, workers)
    finished = []
    for slide, result in zip(slides, results, strict=True):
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
            yield outcome._replace(status=TRAINING) if slide.fingerprint in learned else outcome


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
    images: list[Path], model: Model | Path, output: Path, groups: Path | None, **options: Any
) -> dict[str, Any] | None:
    """Predict labelled slides and score the outlines, as `gpuroi evaluate` does."""
    encoder_folder = options.pop("encoder_folder", None)
    run, rules, outputs = split_options(options, RunOptions, LabelRules, OutputOptions)
    model = loaded(model, encoder_folder, run)
    request = Request(model, run, outputs)
    if rules.classes or model.classes != ONLY_TUMOR:
        rules = _for_classes(rules, model)
    folder = output.absolute()
    check_folder(folder)
    refs = find_images(images, groups, [*rules.labels, folder, folder / "panels"], run.dry_run)
    with open_workers(run, [ref.path for ref in refs], model.settings) as workers:
        slides, unopened = open_labelled(refs, rules, run, workers, training=False)
        scored = []
        for ref in refs:
            if error := unopened.get(ref.name):
                _log.error("%s", error)
                scored.append(ImageScore(ref.name, ref.group or ref.name, FAILED, error=str(error)))
        log_labels(slides)
        if run.dry_run:
            _dry_run(request, slides, len(unopened), workers)
            return None
        scored += _score_slides(slides, request, folder, workers)
    if slides:
        write_overview(folder / PREDICTIONS_FOLDER)
    about = about_model(model, model.classes) | {"hash": model.hash, "threshold": request.threshold}
    inputs = [*rules.labels, *{ref.path.parent for ref in refs}]
    return write_scores(folder, {"kind": "evaluate", "model": about}, scored, run.seed, inputs)
