"""Making a project from what the user asks for, or taking it up again. It remembers its options."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.errors import InputError, UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.files.cache import SUFFIX, load, store
from gpuroi.jobs.labelled.labelled_slides import AnyPath, find_images, paths_of
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.jobs.suggest.encoding import Encoding, suits_answers
from gpuroi.jobs.suggest.project import SAMPLE_FOLDER, Project, checked_class
from gpuroi.jobs.suggest.sample import Sample
from gpuroi.labels.project_state import ProjectState
from gpuroi.labels.squares import PROJECT_FILE
from gpuroi.models.base import Model
from gpuroi.models.model_file import load_model, model_bytes, with_encoder_folder
from gpuroi.models.slic.model import SlicModel
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.results.overview import check_writable
from gpuroi.settings.run import DEFAULT_CLASSES, REST_CLASS, RunOptions, SampleOptions, split_options
from gpuroi.settings.slic import SlicSettings
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import fingerprint, name_key

_ENCODERS_FILE, _START_FILE = "encoders" + SUFFIX, "start" + SUFFIX
_KEY_LENGTH = 16
_log = logging.getLogger("gpuroi")


def remembered_encoding(project: Project) -> Encoding | None:
    folder = project.folder / SAMPLE_FOLDER
    if not (stored := load(folder / _ENCODERS_FILE)):
        return None
    backbone, about = stored
    files = Path(about["encoder_folder"]) if about["encoder_folder"] else None
    start = load_model(folder / _START_FILE) if about["has_start"] else None
    if start and about["start_encoder_folder"]:
        start = with_encoder_folder(start, about["start_encoder_folder"])
    settings = SlicSettings(**about["settings"])
    return Encoding(
        SlicTrainer(settings, BroadcastArrays(backbone), encoder_folder=files), start, settings.working_mpp
    )


def _remember(project: Project, wanted: Encoding) -> None:
    folder, trainer, start = project.folder / SAMPLE_FOLDER, wanted.trainer, wanted.start
    if start:
        write_atomically(folder / _START_FILE, model_bytes(start))
    about = {
        "settings": asdict(trainer.settings),
        "has_start": start is not None,
        "encoder_folder": str(trainer.encoder_folder or ""),
        "start_encoder_folder": str((start and start.encoder_folder) or ""),
    }
    store(folder / _ENCODERS_FILE, trainer.backbone, about)


def requested_encoding(request: TrainingRequest, start: Model | None) -> Encoding:
    if not suits_answers(request.settings):
        raise UsageError("squares are told apart by texture or a network, and these settings have neither")
    trainer = request.trainer
    assert isinstance(trainer, SlicTrainer)
    return Encoding(trainer, start, trainer.settings.working_mpp)


def _wanted_encoding(
    known: Encoding | None, start: Model | None, options: SampleOptions, earlier: dict[str, Any]
) -> tuple[Encoding, dict[str, Any]]:
    """Options come first, then a new model's encoders, then what the project had. Also what to remember."""
    given = {each.name: getattr(options, each.name) for each in fields(options) if each.name != "classes"}
    given = {
        name: str(value.absolute()) if isinstance(value, Path) else value
        for name, value in given.items()
        if value is not None
    }
    if given.keys() <= {"encoder_folder"}:
        if isinstance(start, SlicModel) and suits_answers(start.settings):
            return Encoding.of_model(start).open_to_ihc(), {}
        if known and not start:
            return known.with_folder(options.encoder_folder) if given else known, earlier | given
    # A new backbone or encoder has no use for the files of the last.
    given = {name: value for name, value in earlier.items() if name.partition("_")[0] not in given} | given
    return requested_encoding(TrainingRequest.of(given), start or (known.start if known else None)), given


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
        raise UsageError(f"--classes needs a class besides {REST_CLASS}")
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


class Opened(NamedTuple):
    project: Project
    sample: Sample

    def clear_old_samples(self) -> None:
        """Those of earlier settings. Only gpuroi's own files lie in folders of such a name."""
        for folder in self.sample.root.glob("[0-9a-f]" * _KEY_LENGTH):
            if folder != self.sample.folder:
                shutil.rmtree(folder, ignore_errors=True)


def open_project(
    slides: AnyPath | Iterable[AnyPath],
    folder: AnyPath,
    model: Model | AnyPath | None,
    options: dict[str, Any],
) -> Opened | None:
    """None for a dry run."""
    run, chosen = split_options(options, RunOptions, SampleOptions)
    check_writable(folder := Path(folder).absolute())
    if folder.is_file():
        raise UsageError(f"{folder}: it is a file; give -o a folder for the project")
    project = Project(folder, run)
    refs = _given_slides(paths_of(slides), project, run.dry_run)
    if (
        not (folder / PROJECT_FILE).exists()
        and project.labels.files()
        and not (folder / SAMPLE_FOLDER).is_dir()
    ):
        _log.info(
            "%s holds labels already. They count as answers: nothing is assumed of other tissue.",
            project.labels.folder,
        )
    start = _starting_model(model, project, chosen)
    _classes(chosen, start, project.state)
    if run.dry_run:
        _log.info("Dry run: %d slide(s) would be sampled into %s.", len(refs), folder)
        return None
    known = remembered_encoding(project)
    wanted, remembered = _wanted_encoding(known, start, chosen, project.state.options)
    if project.state.start and not wanted.start:
        raise UsageError(f"{folder}: the model that it started from is no longer in it; give --model again")
    with project.changing() as state:
        state.options, state.start = remembered, wanted.start.hash if wanted.start else None
        _follow_renamed(refs, project, state)
        _take_in(refs, state)
        (state.given_classes, state.classes), state.mpp = (
            _classes(chosen, start, state),
            project.surveys.run.mpp,
        )
        state.seed = state.seed if options.get("seed") is None else run.seed
        is_new_start = start and not (known and known.start and known.start.hash == start.hash)
        if start and is_new_start and _has_seen(start, state.slides.values()):
            state.unscored = len(state.offers)
        if wanted is not known:
            _remember(project, wanted)
    refs = _with_earlier_slides(refs, project)
    for path in project.stray_files():
        _log.warning("%s is named after none of the slides, so its answers are not used; rename it", path)
    project.surveys.run = replace(project.surveys.run, seed=state.seed)
    return Opened(
        project, Sample(folder / SAMPLE_FOLDER, refs, project.surveys, wanted, project.check_unchanged)
    )


def _given_slides(paths: Sequence[Path], project: Project, dry_run: bool) -> list[SlideRef]:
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
    unnamed = {
        s["fingerprint"]: name for name, s in state.slides.items() if "fingerprint" in s and name not in named
    }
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
        if (
            "fingerprint" not in known
            or known["path"] == str(ref.path)
            or known["fingerprint"] == _fingerprint(ref)
        ):
            source = ref.source and str(ref.source.absolute())
            kept = known.get("source") if known.get("path") == str(ref.path) else None
            known.update(path=str(ref.path), mpp=ref.mpp, source=source or kept)
    for name, known in state.slides.items():
        known.setdefault("joined", 0 if name in state.chances else len(state.offers))


def _with_earlier_slides(refs: list[SlideRef], project: Project) -> list[SlideRef]:
    """Those that could be used, and are still there."""
    named = {ref.name for ref in refs}
    earlier = (ref for name, ref in project.slides.items() if name not in named and ref.path.exists())
    return [*refs, *(ref for ref in earlier if project.surveys.get(ref))]


def _has_seen(model: Model, slides: Iterable[dict[str, Any]]) -> bool:
    return not set(model.training.get("fingerprints", ())).isdisjoint(s.get("fingerprint") for s in slides)
