"""Training a model on labelled slides."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gpuroi.errors import UsageError, worded
from gpuroi.files.keeping import replacing_file
from gpuroi.files.spool import open_spool
from gpuroi.jobs.labelled.class_choice import log_learned
from gpuroi.jobs.labelled.fine_tuning import fine_tuned
from gpuroi.jobs.labelled.labelled_slides import (
    AnyPath,
    LabelledSlide,
    find_images,
    in_windows,
    log_labels,
    open_labelled,
)
from gpuroi.jobs.labelled.observing import TrainingRequest, fit_model, observe_slides
from gpuroi.jobs.labelled.training_cache import TrainingCache
from gpuroi.jobs.labelled.unoutlined import check_fully_outlined
from gpuroi.jobs.suggest.encoding import suits_answers
from gpuroi.jobs.survey import Surveys
from gpuroi.jobs.train.from_answers import adjusted, learns_from_answers, train_on_answers
from gpuroi.labels.answered import current_labels, find_answers
from gpuroi.models.base import Model
from gpuroi.models.fitting import cuml_process
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.results.overview import check_writable
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.classes import class_identity
from gpuroi.slides.finding import SlideRef
from gpuroi.tissue.stain import distinct

_log = logging.getLogger("gpuroi")


def _is_own(path: Path) -> bool:
    """A model's checksum is its record. An empty file is what a script makes to reserve the name."""
    try:
        return not path.stat().st_size or bool(load_model(path))
    except UsageError:
        return False


def _is_damaged_model(path: Path) -> bool:
    try:
        with safe_open(path, framework="numpy"):
            return False
    except (SafetensorError, OSError):
        return path.suffix.lower() == ".safetensors"


def _check_output(path: Path) -> None:
    check_writable(path.absolute().parent)
    if path.is_dir():
        example = path / "model.safetensors"
        raise UsageError(worded("%s: it is a folder; give {output=} a file name, such as %s", path, example))
    # A damaged model is set aside in the end. Any other file may be in use under this name, or be an input.
    if path.exists() and not _is_own(path) and not _is_damaged_model(path):
        raise UsageError(
            f"{path}: it exists and is no model of gpuroi's, so it is not replaced",
            "choose another {output=}",
        )


def _before_adjusting(slides: list[LabelledSlide], classes: Sequence[str]) -> list[LabelledSlide]:
    """The slides with their first labels alone, unless those lack a class that the later ones have."""
    first = [
        replace(slide, labels=slide.labels.without_later()) for slide in slides if slide.labels.first_drawn
    ]
    drawn = {class_identity(name) for slide in first for name in slide.labels.first_drawn}
    has_rest = len(drawn) > 1 or any(slide.labels.rule != "ignore" for slide in first)
    return first if has_rest and drawn >= set(map(class_identity, classes)) else slides


def _train_on_outlines(refs: Sequence[SlideRef], request: TrainingRequest) -> Model | None:
    with ExitStack() as stack:
        stack.callback(cuml_process.stop)
        spool = stack.enter_context(open_spool())
        # The workers end before the fit, which then has their memory.
        with open_workers(request.run, [ref.path for ref in refs], request.settings) as workers:
            labelled, _ = open_labelled(refs, request.rules, request.run, workers, training=True)
            mpp = request.working_mpp(labelled)
            log_labels(labelled)
            request = request.with_classes_of(labelled)
            request.prepare()
            if request.run.dry_run:
                _log.info("Dry run: %d image(s) would train %s.", len(labelled), request.settings)
                return None
            cache = None if request.fine_tunes else TrainingCache.of_user()
            surveys = Surveys(cache.folder if cache else None, request.run)
            later = {slide.ref: slide.labels.later for slide in labelled if slide.labels.later}
            if later := later if suits_answers(request.settings) else {}:
                labelled = _before_adjusting(labelled, request.classes)
            slides = in_windows(labelled, mpp, surveys, workers)
            trainer, apart = fine_tuned(slides, request, request.trainer_for(slides), workers, stack)
            observed = observe_slides(slides, request, trainer, workers, spool, cache=cache)
            check_fully_outlined(slides, observed, spool, request, trainer, surveys, workers)
        _log.info("Fitting to %d window(s) of %d image(s).", len(observed), len(slides))
        model = fit_model(
            spool, [slides[window.slide] for window in observed], request, trainer, mpp, workers.device, apart
        )
    model = replace(model, stains=distinct(slides[window.slide].survey.stain for window in observed))
    return adjusted(model, later, refs, surveys) if later else model


def train(
    images: AnyPath | Iterable[AnyPath],
    output: AnyPath | None = None,
    *,
    groups: AnyPath | None = None,
    **options: Any,
) -> Model | None:
    """Train a model, as `gpuroi train` does. None for a dry run."""
    request = TrainingRequest.of(options)
    if output is not None:
        _check_output(Path(output))
    refs = find_images(images, groups, request.rules.labels, request.run.dry_run)
    with current_labels(refs, request.rules) as rules:
        request, answered = replace(request, rules=rules), find_answers(refs, rules.labels)
        if answered and learns_from_answers(request, answered):
            model = train_on_answers(refs, answered, request, options.get("seed") is not None)
        else:
            model = _train_on_outlines(refs, request)
    if model is None:
        return None
    log_learned(model)
    if output is not None:
        with replacing_file(Path(output), _is_own) as new:
            new.write_bytes(model_bytes(model))
        _log.info("Wrote %s.", output)
    return model
