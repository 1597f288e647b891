"""Training a model on outlines, masks or answers, and adjusting it by corrections."""

import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.keeping import replacing_file
from gpuroi.files.scratch import ScratchFolder, open_spool
from gpuroi.jobs.labelled.fine_tuning import fine_tuned
from gpuroi.jobs.labelled.labelled_slides import LabelledSlide, find_images, open_labelled, seed_for
from gpuroi.jobs.labelled.observing import TrainingRequest, TrainingSet, log_learned
from gpuroi.jobs.labelled.unoutlined import check_outlined
from gpuroi.jobs.suggest.encoding import Encoding, suits_answers
from gpuroi.jobs.suggest.learning import Learner, Marks
from gpuroi.jobs.suggest.project import SAMPLE_FOLDER, Project
from gpuroi.jobs.suggest.sample import Cohort, Sample
from gpuroi.jobs.survey import Surveys
from gpuroi.labels.finding import Answered, current_labels, find_answers
from gpuroi.labels.formats import Annotations, Outline, read_for_slide
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.labels.squares import UNSURE, Mark, marks_in, project_of
from gpuroi.models.base import Model
from gpuroi.models.fitting import estimators
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.models.slic.model import SlicModel
from gpuroi.results.overview import check_writable
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.classes import class_identity
from gpuroi.settings.fields import AnyPath, Paths
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import REST_CLASS
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import SlideInfo

_SLIDES_FOR_CORRECTIONS = 32
_log = logging.getLogger("gpuroi")


def _read(path: Path, info: SlideInfo, rules: LabelRules) -> Annotations:
    """A prediction that was corrected with the brush teaches what was added and erased."""
    project = project_of(path.parent)
    found = read_for_slide(path, info, bool(project) or rules.label_origin != "auto")
    if not project:
        outlines, added, erased = with_predictions_known(found.outlines, info)
        found.outlines = [*outlines, *added, *(Outline(area, "Exclusion") for area in erased)]
    return found


def _marks(paths: Sequence[Path], info: SlideInfo, rules: LabelRules) -> list[Mark]:
    """In the order in which they win: the smaller outline, and then one that leaves tissue out."""
    marks = marks_in([_read(path, info, rules) for path in paths], rules)
    marks = [mark for mark in marks if mark.label is not None]
    return sorted(marks, key=lambda mark: (mark.label == UNSURE, -mark.geometry.area))


def _split(first: Marks, later: Marks, wanted: Collection[str] = ()) -> tuple[Marks, Marks]:
    """The answers, of which the later on a square wins, and the corrections. `wanted` classes are taught."""
    answers, corrections = {ref: {mark.place: mark for mark in own} for ref, own in first.items()}, {}
    for ref, own in later.items():
        corrections[ref] = [mark for mark in own if mark.is_correction and mark.label not in wanted]
        taught = {mark.place: mark for mark in own if not mark.is_correction or mark.label in wanted}
        answers[ref] = answers.get(ref, {}) | taught
    return {ref: list(own.values()) for ref, own in answers.items()}, corrections


def _grow(sample: Sample, marked: Iterable[SlideRef]) -> None:
    """A slide without marks only adds to the sample, so the model can do without it."""
    sample.grow()
    if broken := [sample.failed[ref.name] for ref in marked if ref.name in sample.failed]:
        raise InputError(broken[0])


def _model_of(learner: Learner) -> Model:
    if learner.problems:
        raise InputError(next(iter(learner.problems.values())))
    if not learner.fit:
        way_out = "answer more squares, or name the classes with {tumor=} or {classes=}"
        raise UsageError(str(learner.needs), way_out)
    return learner.fit.model


def adjusted(model: Model, marks: Marks, cohort: Sequence[SlideRef], surveys: Surveys) -> Model:
    """A model that `suits_answers`, after the answers and corrections on some of a cohort's slides."""
    assert isinstance(model, SlicModel)
    answers, corrections = _split({}, marks)
    refs = list(dict.fromkeys([*marks, *sorted(cohort, key=lambda ref: seed_for(ref.name))]))
    only_corrects = not any(answers.values())
    if only_corrects:  # Corrections need only know what the cohort's tissue is usually like.
        refs = refs[: len(marks) + _SLIDES_FOR_CORRECTIONS]
    _log.info(
        "Adjusting the model by %d answer(s) and correction(s) on %d image(s).",
        sum(map(len, marks.values())),
        len(marks),
    )
    with ScratchFolder() as scratch:
        sample = Sample(scratch, refs, surveys, Encoding.of_model(model), None)
        if only_corrects:
            sample.further_patches = max(0, _SLIDES_FOR_CORRECTIONS - len(refs))
        _grow(sample, marks)
        return _model_of(Learner(Cohort(sample), answers, model.classes[0], surveys.run.seed, corrections))


def _sample(refs: list[SlideRef], project: Project | None, request: TrainingRequest, scratch: Path) -> Sample:
    """The project's own, as far as it serves."""
    known = Encoding.stored_in(project.folder / SAMPLE_FOLDER) if project else None
    if project and project.state.start and not known:
        _log.warning("The model that the project started from is no longer in it, so this one starts afresh.")
    if known and not request.changes_settings and not request.training.backbone_file:
        wanted = known.with_folder(request.training.encoder_folder or known.trainer.encoder_folder)
    else:
        wanted = Encoding.requested(request, None, known)
    if wanted.start:
        _log.info("The answers adapt the model that the project started from.")
    if not project or not os.access(root := project.folder / SAMPLE_FOLDER, os.W_OK):
        surveys = Surveys(scratch / "slides", project.surveys.run if project else request.run)
        return Sample(scratch, refs, surveys, wanted, project)
    is_own = known and wanted.key == known.key
    return Sample(root if is_own else scratch, refs, project.surveys, wanted, project)


def _learner(sample: Sample, files: Mapping[str, list[list[Path]]], rules: LabelRules, seed: int) -> Learner:
    earlier, later, known = {}, {}, set(sample.encoding.prior.classes)
    for ref in sample.usable:
        if any(layers := files[ref.name]):
            earlier[ref], *others = (_marks(paths, sample.surveys[ref].info, rules) for paths in layers)
            later[ref] = list(chain(*others))
    taught = {mark.label for mark in chain(*earlier.values())}
    marks, corrections = _split(earlier, later, rules.chosen.keys() - taught - known)
    given = {mark.label for mark in chain(*marks.values())}
    if missing := [name for name in rules.chosen if name not in {*given, *known, REST_CLASS}]:
        raise UsageError(worded("{classes=%s}: no square has that answer", missing[0]))
    project = None if rules.chosen or rules.tumor else sample.project
    return Learner(Cohort(sample), marks, (project or rules).first_class, seed, corrections)


def _train_on_answers(
    refs: Sequence[SlideRef], answered: Answered, request: TrainingRequest, has_seed: bool
) -> Model | None:
    """All of `refs` are sampled, with answers or without: the model is made for them."""
    assert answered.files is not None
    project = Project(answered.project, request.run) if answered.project else None
    _log.info("%d of the %d image(s) have answers.", len(answered.slides), len(refs))
    with_answers = {square.slide for square in project.squares() if square.label} if project else set()
    if others := with_answers - {ref.name for ref in refs}:
        _log.warning("%d slide(s) with answers are not named, so those answers are not used.", len(others))
    if request.run.dry_run:
        _log.info("Dry run: they would train a model for all of the images.")
        return None
    refs = [replace(ref, group=None, unlabeled=None) for ref in refs]
    with ScratchFolder() as scratch:
        sample = _sample(refs, project, request, scratch)
        _grow(sample, answered.slides)
        seed = project.state.seed if project and not has_seed else request.run.seed
        return _model_of(_learner(sample, answered.files, request.rules, seed))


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
        cause = f"{path}: it exists and is no model of gpuroi's, so it is not replaced"
        raise UsageError(cause, "choose another {output=}")


def _before_adjusting(slides: list[LabelledSlide], classes: Sequence[str]) -> list[LabelledSlide]:
    """The slides with their first labels alone, unless those lack a class that the later ones have."""
    first = [replace(own, labels=own.labels.without_later()) for own in slides if own.labels.first_drawn]
    drawn = {class_identity(name) for slide in first for name in slide.labels.first_drawn}
    has_rest = len(drawn) > 1 or any(slide.labels.rule != "ignore" for slide in first)
    return first if has_rest and drawn >= set(map(class_identity, classes)) else slides


def _train_on_outlines(refs: Sequence[SlideRef], request: TrainingRequest) -> Model | None:
    with ExitStack() as stack:
        stack.callback(estimators.stop_cuml)
        spool = stack.enter_context(open_spool())
        # The workers end before the fit, which then has their memory.
        with open_workers(request.run, [ref.path for ref in refs], request.settings) as workers:
            labelled, _ = open_labelled(refs, request.rules, request.run, workers, training=True)
            request = request.prepared_for(labelled)
            if request.run.dry_run:
                _log.info("Dry run: %d image(s) would train %s.", len(labelled), request.settings)
                return None
            later = {slide.ref: slide.labels.later for slide in labelled if slide.labels.later}
            if is_adjusted := later and suits_answers(request.settings):
                labelled = _before_adjusting(labelled, request.classes)
            training = TrainingSet.of(request, labelled, workers, is_cached=not request.fine_tunes)
            if request.fine_tunes:
                training = fine_tuned(training, stack)
            observed = training.observe(spool)
            check_outlined(training, observed, spool)
        _log.info("Fitting to %d window(s) of %d image(s).", len(observed), len(labelled))
        model = training.fit(spool, observed)
    return adjusted(model, later, refs, training.surveys) if is_adjusted else model


def train(
    images: Paths, output: AnyPath | None = None, *, groups: AnyPath | None = None, **options: Any
) -> Model | None:
    """Train a model, as `gpuroi train` does. None for a dry run."""
    request = TrainingRequest.of(options)
    if output is not None:
        _check_output(Path(output))
    refs = find_images(images, groups, request.rules.labels, request.run.dry_run)
    with current_labels(refs, request.rules) as rules:
        request, answered = replace(request, rules=rules), find_answers(refs, rules.labels)
        if answered and answered.files and suits_answers(request.settings) and not request.fine_tunes:
            model = _train_on_answers(refs, answered, request, options.get("seed") is not None)
        else:  # Any squares are taken as small outlines.
            model = _train_on_outlines(refs, request)
    if model is None:
        return None
    log_learned(model)
    if output is not None:
        with replacing_file(Path(output), _is_own) as new:
            new.write_bytes(model_bytes(model))
        _log.info("Wrote %s.", output)
    return model
