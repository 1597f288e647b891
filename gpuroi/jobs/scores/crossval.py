"""Cross-validation by patient. Each window's pixels are worked on once, and every fold replays that work."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError, worded
from gpuroi.files.scratch import Spool, open_spool
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.labelled.fine_tuning import tuned_model
from gpuroi.jobs.labelled.labelled_slides import (
    LabelledSlide,
    WindowedSlide,
    find_images,
    open_labelled,
)
from gpuroi.jobs.labelled.observing import (
    TrainingRequest,
    TrainingSet,
    WindowTask,
    log_learned,
    observe_window,
)
from gpuroi.jobs.predict.outlining import at_points, called_classes, outlines_within
from gpuroi.jobs.scores.files import ImageScore, about_model, check_folder, write_scores
from gpuroi.jobs.scores.measures import BOUNDARY_REACH_PX
from gpuroi.jobs.scores.windows import (
    SlideScore,
    WindowScore,
    at_working_size,
    called_inside,
    preview_of,
    score_window,
)
from gpuroi.models.base import Model, Trainer, probability_level
from gpuroi.models.fitting import estimators
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.results.result import OK
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import track
from gpuroi.runtime.workers import open_workers
from gpuroi.tissue.mask import TISSUE

_log = logging.getLogger("gpuroi")


def deal_folds(groups: Sequence[str], has_tumor: Sequence[bool], folds: int, seed: int) -> dict[str, int]:
    """Each group's fold, from 1. Groups with tumor are spread first, and the folds end up of like size."""
    sizes = Counter(groups)
    with_tumor = {group for group, tumor in zip(groups, has_tumor, strict=True) if tumor}
    names = sorted(sizes)
    shuffled = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    slides_in = dict.fromkeys(range(1, folds + 1), 0)
    fold_of = {}
    for group in sorted(shuffled, key=lambda group: (group not in with_tumor, -sizes[group])):
        fold_of[group] = min(slides_in, key=slides_in.__getitem__)
        slides_in[fold_of[group]] += sizes[group]
    return fold_of


def _check_apart(slides: Sequence[LabelledSlide]) -> None:
    first_with: dict[str, LabelledSlide] = {}
    for slide in slides:
        if (first := first_with.setdefault(slide.fingerprint, slide)).group != slide.group:
            raise UsageError(
                f"{first.ref.path} and {slide.ref.path} are the same image, so it would be scored by a model "
                "that learned from it; remove one, or put both in one group"
            )
    if len({slide.group for slide in slides if slide.labels.has_tumor}) < 2:
        needed = slides[0].labels.first_class.replace("Tumor", "tumor")
        raise UsageError(
            f"cross-validation needs {needed} in at least two images or groups",
            "with fewer, {train()} gives a score from held-out parts of the images",
        )


class _Scoring(NamedTuple):
    window: WindowTask
    source: list[HostArray] | Model
    """The window's probabilities; or the model, for a window that no fold learns from and so is unread."""
    threshold: float
    map_step_px: int
    step: int


def _replayed(window: WindowTask, model: Model, observation: Any) -> list[HostArray]:
    """A map for each of the run's classes. One that was too scarce in this fold is missed everywhere."""
    planes = window.trainer.replay(model, observation)
    by_name = dict(zip(model.classes, planes, strict=True))
    return [by_name.get(name, np.zeros_like(planes[0])) for name in window.classes]


def _score(task: _Scoring, device: Device) -> WindowScore:
    window, step, level = task.window, task.map_step_px, probability_level(task.threshold)
    canvas, interior, box = window.canvas, window.interior, window.interior.in_cells(step)
    if not isinstance(task.source, Model):
        planes = task.source
    elif (observation := observe_window(window, device)[1]) is not None:
        planes = _replayed(window, task.source, observation)
    else:
        planes = [np.zeros(box.shape, np.uint8)] * len(window.classes)
    # The window's last points stand in for those of its neighbors.
    around = box.grown(step > 1).clipped(canvas.extent.in_cells(step))
    grades, rows, columns = at_points(
        canvas.mask.over(around.scaled(step).clipped(canvas.extent), canvas.scale), step
    )
    tissue = (grades == TISSUE)[np.ix_(rows, columns)]
    planes = [np.pad(plane, 1, "edge")[around.relative_to(box.grown(1)).slices] * tissue for plane in planes]
    if step > 1:
        outlines = outlines_within(canvas, step, level, planes, around)
        called = called_inside(canvas, interior, [Edges(own, canvas.scale) for own in outlines])
    else:
        called = called_classes(planes[0] >= level, planes)
    probability = at_working_size(planes[0], around, step, canvas, interior)
    return score_window(canvas, window.labels, interior, window.classes, probability, called, task.step)


def _score_held_out(
    held_out: Sequence[tuple[WindowedSlide, dict[Box, int]]],
    trainer: Trainer,
    model: Model,
    classes: tuple[str, ...],
    spool: Spool,
    workers: WorkerPool,
) -> Iterator[tuple[LabelledSlide, SlideScore]]:
    """Each slide comes with the place in `spool` of each of its observed windows."""

    def tasks() -> Iterator[_Scoring]:
        for slide, places in held_out:
            step = preview_of(slide.canvas, slide.windows)[1]
            for interior, *_ in slide.windows:
                labels = slide.labels.within(interior.grown(BOUNDARY_REACH_PX), slide.canvas.scale)
                window = WindowTask(trainer, slide.canvas, labels, interior, replayable=True, classes=classes)
                # Replaying here costs less than sending the observation to a worker.
                source = _replayed(window, model, spool[places[interior]]) if interior in places else model
                yield _Scoring(window, source, model.threshold, model.map_step_px, step)

    windows = workers.map(_score, tasks())
    for slide, _ in held_out:
        score = SlideScore(slide.survey, slide.canvas, slide.windows, classes)
        for _window in slide.windows:
            score.add(next(windows))
        yield slide, score


def crossval(
    images: list[Path], folder: Path, groups: Path | None, folds: int, **options: Any
) -> dict[str, Any] | None:
    """Score every slide with a model that has not seen its patient, as `gpuroi crossval` does."""
    request = TrainingRequest.of(options)
    if folds < 2:
        raise UsageError(worded("{folds=} must be at least 2, not %s", folds))
    check_folder(folder)
    refs = find_images(
        images, groups, [*request.rules.labels, folder, folder / "panels"], request.run.dry_run
    )
    with ExitStack() as stack:
        stack.callback(estimators.stop_cuml)
        workers = stack.enter_context(open_workers(request.run, [ref.path for ref in refs], request.settings))
        labelled, _ = open_labelled(refs, request.rules, request.run, workers, training=True)
        _check_apart(labelled)
        request = request.prepared_for(labelled)
        patients = [slide.group for slide in labelled]
        fold_of = deal_folds(patients, [each.labels.has_tumor for each in labelled], folds, request.run.seed)
        folds = max(fold_of.values())
        _log.info("%d image(s) of %d group(s), in %d folds.", len(labelled), len(fold_of), folds)
        if request.run.dry_run:
            return None
        spool = stack.enter_context(open_spool())
        training = TrainingSet.of(request, labelled, workers, is_cached=False)
        slides, trainer = training.slides, training.trainer
        # A tuned trunk differs from fold to fold, so nothing that it has seen can be replayed.
        observed = [] if request.fine_tunes else training.observe(spool, replayable=True)
        places: list[dict[Box, int]] = [{} for _ in slides]
        for place, window in enumerate(observed):
            places[window.slide][window.interior] = place

        scored, summaries = [], []
        advance = stack.enter_context(track("Folds", folds))
        for fold in range(1, folds + 1):
            held = [fold_of[patient] == fold for patient in patients]
            learned = [place for place, window in enumerate(observed) if not held[window.slide]]
            try:
                if request.fine_tunes:
                    others = [slide for slide, is_held in zip(slides, held, strict=True) if not is_held]
                    trainer, model = tuned_model(replace(training, slides=others))
                elif not learned:
                    raise UsageError("no label lies on tissue")
                else:
                    model = training.fit(spool.subset(learned), [observed[place] for place in learned])
            except UsageError as error:
                raise UsageError(worded("without fold %d, %s", fold, error)) from error
            log_learned(model, f"without fold {fold}, ")
            held_out = [(slides[index], places[index]) for index in np.flatnonzero(held).tolist()]
            for slide, score in _score_held_out(held_out, trainer, model, request.classes, spool, workers):
                scored.append(
                    ImageScore(slide.ref.name, slide.group, OK, score.tally, fold=fold, panel=score.panel())
                )
            own = sorted(group for group in fold_of if fold_of[group] == fold)
            summaries.append({"fold": fold, "threshold": model.threshold, "groups": own})
            advance(1)
    about = {"kind": "crossval", "model": about_model(model, request.classes), "folds": summaries}
    return write_scores(folder, about, scored, request.run.seed)
