"""Learning from answers and corrections in label files, as a project does from its own."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.scratch import ScratchFolder
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.jobs.labelled.window_choice import seed_for
from gpuroi.jobs.suggest.cohort import Cohort
from gpuroi.jobs.suggest.encoding import Encoding, suits_answers
from gpuroi.jobs.suggest.learning import Learner, Marks
from gpuroi.jobs.suggest.opening import remembered_encoding, requested_encoding
from gpuroi.jobs.suggest.project import SAMPLE_FOLDER, Project
from gpuroi.jobs.suggest.sample import PATCHES, Sample
from gpuroi.jobs.survey import Surveys
from gpuroi.labels.answered import Answered
from gpuroi.labels.formats import Annotations, Outline, read_annotations
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.labels.squares import UNSURE, Mark, marks_in, project_of
from gpuroi.models.base import Model
from gpuroi.models.slic.model import SlicModel
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import REST_CLASS
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import SlideInfo

_SLIDES_FOR_CORRECTIONS = 32
_log = logging.getLogger("gpuroi")


def learns_from_answers(request: TrainingRequest, answered: Answered) -> bool:
    """Otherwise the squares are taken as small outlines."""
    return answered.files is not None and suits_answers(request.settings) and not request.fine_tunes


def _read(path: Path, info: SlideInfo) -> Annotations:
    """A prediction that was corrected with the brush teaches what was added and erased."""
    found = read_annotations(path, info.bounds_offset)
    if not project_of(path.parent):
        outlines, added, erased = with_predictions_known(found.outlines, info)
        found.outlines = [*outlines, *added, *(Outline(area, "Exclusion") for area in erased)]
    return found


def _marks(paths: Sequence[Path], info: SlideInfo, rules: LabelRules) -> list[Mark]:
    """In the order in which they win: the smaller outline, and then one that leaves tissue out."""
    marks = (
        mark for mark in marks_in([_read(path, info) for path in paths], rules) if mark.label is not None
    )
    return sorted(marks, key=lambda mark: (mark.label == UNSURE, -mark.geometry.area))


def _split(first: Marks, later: Marks, wanted: Collection[str] = ()) -> tuple[Marks, Marks]:
    """The answers, of which the later on a square wins, and the corrections. `wanted` classes are taught."""
    answers, corrections = {ref: {mark.place: mark for mark in own} for ref, own in first.items()}, {}
    for ref, own in later.items():
        corrections[ref] = [mark for mark in own if mark.is_correction and mark.label not in wanted]
        answers.setdefault(ref, {}).update(
            {m.place: m for m in own if not m.is_correction or m.label in wanted}
        )
    return {ref: list(own.values()) for ref, own in answers.items()}, corrections


def _checked(learner: Learner) -> Model:
    if learner.problems:
        raise InputError(next(iter(learner.problems.values())))
    if not learner.fit:
        raise UsageError(
            str(learner.needs), "answer more squares, or name the classes with {tumor=} or {classes=}"
        )
    return learner.fit.model


def adjusted(model: Model, marks: Marks, cohort: Sequence[SlideRef], surveys: Surveys) -> Model:
    """A model that `suits_answers`, after the answers and corrections on some of a cohort's slides."""
    assert isinstance(model, SlicModel)
    answers, corrections = _split({}, marks)
    refs, patches = (
        list(dict.fromkeys([*marks, *sorted(cohort, key=lambda ref: seed_for(ref.name))])),
        PATCHES,
    )
    if not any(answers.values()):  # Corrections need only know what the cohort's tissue is usually like.
        refs, patches = refs[: len(marks) + _SLIDES_FOR_CORRECTIONS], _SLIDES_FOR_CORRECTIONS
    _log.info("Adjusting the model by %d mark(s) on %d image(s).", sum(map(len, marks.values())), len(marks))
    with ScratchFolder() as scratch:
        sample = Sample(scratch, refs, surveys, Encoding.of_model(model), patches=patches)
        list(sample.grow())
        if broken := [sample.failed[ref.name] for ref in marks if ref.name in sample.failed]:
            raise InputError(broken[0])
        return _checked(
            Learner(Cohort(sample), answers, model.classes[0], {}, surveys.run.seed, (), corrections)
        )


def _encoding(request: TrainingRequest, known: Encoding | None) -> Encoding:
    if known and not request.changes_settings and not request.training.backbone_file:
        return (
            known.with_folder(request.training.encoder_folder) if request.training.encoder_folder else known
        )
    return requested_encoding(request, known.start if known else None)


def _sample(
    refs: Sequence[SlideRef], project: Project | None, request: TrainingRequest, scratch: Path
) -> Sample:
    """The project's own, as far as it serves."""
    known = remembered_encoding(project) if project else None
    if (wanted := _encoding(request, known)).start:
        _log.info("The answers adapt the model that the project started from.")
    if not project or not os.access(root := project.folder / SAMPLE_FOLDER, os.W_OK):
        return Sample(
            scratch,
            refs,
            Surveys(scratch / "slides", project.surveys.run if project else request.run),
            wanted,
        )
    is_own = known and wanted.key == known.key
    return Sample(root if is_own else scratch, refs, project.surveys, wanted, project.check_unchanged)


def _learner(
    sample: Sample, answered: Answered, project: Project | None, rules: LabelRules, seed: int
) -> Learner:
    assert answered.files is not None
    # A slide without answers only adds to the sample, so the model can do without it.
    if broken := [ref.name for ref in answered.slides if ref.name in sample.failed]:
        raise InputError(f"the answers on {', '.join(broken)} cannot be used; see above")
    earlier, later = {}, {}
    for ref in sample.refs:
        if ref.name not in sample.failed and any(layers := answered.files[ref.name]):
            earlier[ref], *others = (_marks(paths, sample.surveys[ref].info, rules) for paths in layers)
            later[ref] = list(chain(*others))
    taught = {mark.label for mark in chain(*earlier.values())}
    marks, corrections = _split(
        earlier, later, rules.chosen.keys() - taught - {*sample.encoding.prior.classes}
    )
    given = {mark.label for mark in chain(*marks.values())}
    if missing := [
        name for name in rules.chosen if name not in {*given, *sample.encoding.prior.classes, REST_CLASS}
    ]:
        raise UsageError(worded("{classes=%s}: no square has that answer", missing[0]))
    first = project.first_class if project and not rules.chosen and not rules.tumor else rules.first_class
    random = project.random_squares(sample.refs) if project else {}
    usable = [ref.name for ref in sample.refs if ref.name not in sample.failed]
    unscored = project.unscored(usable) if project else ()
    return Learner(Cohort(sample), marks, first, random, seed, unscored, corrections)


def _warn_of_unused(project: Project, refs: Sequence[SlideRef]) -> None:
    named = {ref.name for ref in refs}
    if others := {square.slide for square in project.squares() if square.label} - named:
        _log.warning("%d slide(s) with answers are not named, so those answers are not used.", len(others))
    if project.state.start and not remembered_encoding(project):
        _log.warning("The model that the project started from is no longer in it, so this one starts afresh.")


def train_on_answers(
    refs: Sequence[SlideRef], answered: Answered, request: TrainingRequest, has_seed: bool
) -> Model | None:
    """All of `refs` are sampled, with answers or without: the model is made for them."""
    project = Project(answered.project, request.run) if answered.project else None
    _log.info("%d of the %d image(s) have answers.", len(answered.slides), len(refs))
    if project:
        _warn_of_unused(project, refs)
    if request.run.dry_run:
        _log.info("Dry run: they would train a model for all of the images.")
        return None
    with ScratchFolder() as scratch:
        sample = _sample(
            [replace(ref, group=None, unlabeled=None) for ref in refs], project, request, scratch
        )
        list(sample.grow())
        seed = project.state.seed if project and not has_seed else request.run.seed
        return _checked(_learner(sample, answered, project, request.rules, seed))
