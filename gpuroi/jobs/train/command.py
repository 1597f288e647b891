"""Training a model on labelled slides."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gpuroi.errors import UsageError
from gpuroi.files.keeping import replacing_file
from gpuroi.files.spool import open_spool
from gpuroi.jobs.labelled.class_choice import log_learned
from gpuroi.jobs.labelled.fine_tuning import fine_tuned
from gpuroi.jobs.labelled.labelled_slides import AnyPath, find_images, in_windows, log_labels, open_labelled
from gpuroi.jobs.labelled.observing import TrainingRequest, fit_model, observe_slides
from gpuroi.jobs.labelled.training_cache import TrainingCache
from gpuroi.jobs.survey import Surveys
from gpuroi.jobs.train.from_answers import learns_from_answers, train_on_answers
from gpuroi.labels.answered import find_answers
from gpuroi.models.base import Model
from gpuroi.models.fitting import cuml_process
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.results.overview import check_writable
from gpuroi.runtime.workers import open_workers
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
        raise UsageError(f"{path}: it is a folder; give -o a file name, such as {path / 'model.safetensors'}")
    # A damaged model is set aside in the end. Any other file may be in use under this name, or be an input.
    if path.exists() and not _is_own(path) and not _is_damaged_model(path):
        raise UsageError(
            f"{path}: it exists and is no model of gpuroi's, so it is not replaced; choose another -o"
        )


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
            slides = in_windows(labelled, mpp, Surveys(cache.folder if cache else None, request.run), workers)
            trainer, apart = fine_tuned(slides, request, request.trainer_for(slides), workers, stack)
            observed = observe_slides(slides, request, trainer, workers, spool, cache=cache)
        _log.info("Fitting to %d window(s) of %d image(s).", len(observed), len(slides))
        model = fit_model(
            spool, [slides[window.slide] for window in observed], request, trainer, mpp, workers.device, apart
        )
    return replace(model, stains=distinct(slides[window.slide].survey.stain for window in observed))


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
    if (answered := find_answers(refs, request.rules.labels)) and learns_from_answers(request, answered):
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
