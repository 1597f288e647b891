"""`gpuroi suggest`, and the opening of a project, which it shares with `gpuroi label`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.jobs.labelled.labelled_slides import find_images
from gpuroi.jobs.labelled.observing import TrainingRequest, log_learned
from gpuroi.jobs.suggest.encoding import Encoding, suits_answers
from gpuroi.jobs.suggest.found import found_places
from gpuroi.jobs.suggest.labelling import Labelling, listed
from gpuroi.jobs.suggest.project import SAMPLE_FOLDER, Project, Square, Suggestion, checked_class
from gpuroi.jobs.suggest.sample import Sample
from gpuroi.labels.project_state import ProjectState
from gpuroi.labels.squares import PROJECT_FILE
from gpuroi.models.base import Model
from gpuroi.models.fitting import estimators
from gpuroi.models.model_file import load_model, with_encoder_folder
from gpuroi.models.slic.model import SlicModel
from gpuroi.results.overview import check_writable
from gpuroi.settings.fields import AnyPath, Paths, several
from gpuroi.settings.run import (
    DEFAULT_CLASSES,
    REST_CLASS,
    RunOptions,
    SampleOptions,
    SuggestOptions,
    split_options,
)
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import fingerprint, name_key

_EARLY_SHARE = 0.2
"""Of a new project's squares, which are written while the sample still grows."""
_log = logging.getLogger("gpuroi")


def _wanted_encoding(
    known: Encoding | None, start: Model | None, options: SampleOptions, earlier: dict[str, Any]
) -> tuple[Encoding, dict[str, Any]]:
    """Options come first, then a new model's encoders, then what the project had. Also what to remember."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    given = {name: value for name, value in given.items() if name not in ("classes", "results")}
    given |= {name: str(value.absolute()) for name, value in given.items() if isinstance(value, Path)}
    if given.keys() <= {"encoder_folder"}:
        if isinstance(start, SlicModel) and suits_answers(start.settings):
            return Encoding.of_model(start).open_to_ihc(), {}
        if known and not start:
            return known.with_folder(options.encoder_folder) if given else known, earlier | given
    # A new backbone or encoder has no use for the files of the last.
    given = {name: value for name, value in earlier.items() if name.partition("_")[0] not in given} | given
    return Encoding.requested(TrainingRequest.of(given), start, known), given


def _starting_model(model: Model | AnyPath | None, project: Project, options: SampleOptions) -> Model | None:
    if model is None:
        return None
    start = model if isinstance(model, Model) else load_model(model)
    if start.hash in project.state.models:
        _log.info("That model was made from this project's answers, so they are used in its place.")
        return None
    if options.encoder_folder and not options.encoder:
        start = with_encoder_folder(start, options.encoder_folder)
    start.find_encoders()
    return start


def _classes(options: SampleOptions, start: Model | None, state: ProjectState) -> tuple[list[str], list[str]]:
    """The classes that are given, and the project's. Giving the same ones again changes nothing."""
    given, known = [checked_class(name) for name in options.classes], state.classes
    if given == [REST_CLASS]:
        raise UsageError(worded("{classes=} needs a class besides %s", REST_CLASS))
    if not given and known:
        return state.given_classes, known
    is_open = start and not given and not start.training.get("divides_all_tissue")
    given = given or list(start.classes if start else DEFAULT_CLASSES)
    if REST_CLASS not in given and (len(given) == 1 or is_open):
        given.append(REST_CLASS)
    earlier = state.given_classes or known[: len(given)]  # Version 1 did not tell them from added ones.
    if known and given == earlier:
        return given, known
    added = [name for name in known if name and name not in earlier]
    return given, list(dict.fromkeys([*given, *added]))


def open_project(
    slides: Paths, folder: AnyPath, model: Model | AnyPath | None, options: dict[str, Any]
) -> Labelling | None:
    """Make a project, or take it up again with the options that it remembers. None for a dry run."""
    run, chosen = split_options(options, RunOptions, SampleOptions)
    check_writable(folder := Path(folder).absolute())
    if folder.is_file():
        raise UsageError(f"{folder}: it is a file", "give {output=} a folder for the project")
    project = Project(folder, run)
    refs = _given_slides(several(slides), project, run.dry_run)
    is_new = not (folder / PROJECT_FILE).exists() and not (folder / SAMPLE_FOLDER).is_dir()
    if is_new and project.labels.files():
        meaning = "They count as answers: nothing is assumed of other tissue."
        _log.info("%s holds labels already. %s", project.labels.folder, meaning)
    start = _starting_model(model, project, chosen)
    _classes(chosen, start, project.state)
    if run.dry_run:
        _log.info("Dry run: %d slide(s) would be sampled into %s.", len(refs), folder)
        return None
    known = Encoding.stored_in(folder / SAMPLE_FOLDER)
    wanted, remembered = _wanted_encoding(known, start, chosen, project.state.options)
    if project.state.start and not wanted.start:
        raise UsageError(f"{folder}: its starting model is no longer in it", "give {model=} again")
    with project.changing() as state:
        state.options, state.start = remembered, wanted.start.hash if wanted.start else None
        _follow_renamed(refs, project, state)
        _take_in(refs, state)
        if chosen.results:
            _take_in_found(refs, chosen.results, state)
        state.given_classes, state.classes = _classes(chosen, start, state)
        state.mpp = project.surveys.run.mpp
        state.seed = state.seed if options.get("seed") is None else run.seed
        is_new_start = start and not (known and known.start and known.start.hash == start.hash)
        seen = set(start.training.get("fingerprints", ())) if start and is_new_start else set()
        if seen & {slide.get("fingerprint") for slide in state.slides.values()}:
            state.unscored = len(state.offers)
        if wanted is not known:
            wanted.store_in(folder / SAMPLE_FOLDER)
    named = {ref.name for ref in refs}
    earlier = (ref for name, ref in project.slides.items() if name not in named and ref.path.exists())
    refs += [ref for ref in earlier if project.surveys.get(ref)]
    for path in project.stray_files():
        _log.warning("%s is named after none of the slides, so its answers are not used; rename it", path)
    project.surveys.run = replace(project.surveys.run, seed=state.seed)
    return Labelling(project, Sample(folder / SAMPLE_FOLDER, refs, project.surveys, wanted, project))


def _given_slides(paths: Sequence[AnyPath], project: Project, dry_run: bool) -> list[SlideRef]:
    """Without `paths`, the project's own that are still there."""
    if paths:
        found = find_images(paths, None, [project.folder], dry_run)
        return [SlideRef(ref.path, ref.name, ref.mpp, source=ref.source) for ref in found]
    if not (own := [ref for ref in project.slides.values() if ref.path.exists()]):
        why = "none of its slides is where it was" if project.slides else "there is no project here yet"
        raise UsageError(f"{project.folder}: {why}; name the slides")
    return own


def _fingerprint(ref: SlideRef) -> str | None:
    with suppress(InputError):  # Sampling says what is wrong with it.
        return fingerprint(ref.path)
    return None


def _follow_renamed(refs: Sequence[SlideRef], project: Project, state: ProjectState) -> None:
    """A slide that comes under a new name keeps its squares, and no other gets them by its name."""
    named, spellings = {ref.name for ref in refs}, {name_key(name): name for name in state.slides}
    others = {name: slide for name, slide in state.slides.items() if name not in named}
    unnamed = {slide["fingerprint"]: name for name, slide in others.items() if "fingerprint" in slide}
    for ref in refs:
        if ref.name in state.slides:
            continue
        if unnamed and (old := unnamed.pop(_fingerprint(ref), None)):
            _log.info("%s is the slide that was named %s, and keeps its squares.", ref.name, old)
            project.labels.note(old, state.slides[old]["fingerprint"])
            state.rename(old, ref.name)
        elif (alike := spellings.get(name_key(ref.name))) in state.slides:
            if "fingerprint" in state.slides[alike] or Path(state.slides[alike]["path"]).exists():
                raise UsageError(
                    f"{ref.path}: the project has another slide named {alike}, and their label files "
                    "would be confused; give this one another name"
                )
            del state.slides[alike]


def _take_in(refs: Sequence[SlideRef], state: ProjectState) -> None:
    """Note where the slides are. Another file of the same name does not displace one with squares."""
    for ref in refs:
        known = state.slides.setdefault(ref.name, {})
        is_in_place = known.get("path") == str(ref.path)
        if "fingerprint" not in known or is_in_place or known["fingerprint"] == _fingerprint(ref):
            source = ref.source and str(ref.source.absolute())
            kept = known.get("source") if is_in_place else None
            known.update(path=str(ref.path), mpp=ref.mpp, source=source or kept)
    for name, known in state.slides.items():
        known.setdefault("joined", 0 if name in state.chances else len(state.offers))


def _take_in_found(refs: Sequence[SlideRef], results: Path, state: ProjectState) -> None:
    """Earlier places stay, since squares may have been offered there."""
    names = {own: ref.name for ref in refs if (own := _fingerprint(ref))}
    for own, points in found_places(results, names).items():
        known = state.slides[names[own]].setdefault("found", [])
        known += [point for point in points if point not in known]


@contextmanager
def open_labelling(
    slides: Paths, folder: AnyPath, model: Model | AnyPath | None = None, **options: Any
) -> Iterator[Labelling]:
    """`options` are those of SampleOptions and RunOptions."""
    if not (work := open_project(slides, folder, model, options)):
        raise UsageError(worded("labelling has no {dry_run=True}; {suggest()} has"))
    with work.project.changing_classes():
        pass  # From here on the classes that QuPath brought keep their keys.
    with work.running():
        yield work


def suggest(
    slides: Paths, output: AnyPath, *, model: Model | AnyPath | None = None, **options: Any
) -> Suggestion | None:
    """Add squares to answer to the project `output`, and refit its model. None for a dry run.

    Without `slides` it goes on with the project's own.
    """
    count = split_options({"count": options.pop("count", None)}, SuggestOptions)[0].count
    if not (work := open_project(slides, output, model, options)):
        return None
    project, added = work.project, list[Square]()

    def offer_early() -> None:
        if count and not project.state.offers:
            added.extend(work.offer(max(1, round(_EARLY_SHARE * count))))
            folder = project.labels.folder
            _log.info("The first %d squares are in %s. The sample goes on growing.", len(added), folder)

    try:
        work.sample.grow(offer_early)
        work.sample.clear_others()
        added += work.offer(count - len(added)) if count > len(added) else []
        fit = work.refit()
    finally:
        estimators.stop_cuml()
    failed, squares = work.problems(), project.squares()
    for name in failed.keys() - work.sample.failed.keys():
        _log.error("%s", failed[name])
    pending = sum(square.label is None for square in squares)
    answers, on_slides = len(squares) - pending, len({square.slide for square in added})
    _log.info(
        "Added %d square(s) on %d slide(s) to %s. %d wait for an answer, and %d have one.",
        *(len(added), on_slides, project.labels.folder, pending, answers),
    )
    if len(added) < count:
        _log.info("The sample has no square left.")
    for warning in work.warnings():
        _log.warning("%s", warning)
    if fit and fit.score and (unscored := work.sample.unscored()):
        _log.info("The score does not cover %s yet.", listed(unscored))
    if fit:
        log_learned(fit.model)
        _log.info("Wrote %s. To use it:\n  %s", project.model_path, work.predict_command())
    elif answers and work.learner:
        _log.info("There is no model yet: %s.", work.learner.needs)
    if pending:
        advice = "Give each a class in QuPath, such as %s, or Ignore* if it is mixed; or use {label()}."
        _log.info("%s", worded(advice, " or ".join(project.classes())))
    return Suggestion(added, pending, answers, fit and fit.model, fit and fit.score, failed)
