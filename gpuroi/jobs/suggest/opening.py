"""Making a project from what the user asks for, or taking it up again. It remembers its options."""

import logging
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.errors import UsageError
from gpuroi.files.atomic import write_atomically
from gpuroi.jobs.labelled.labelled_slides import AnyPath, find_images
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.jobs.suggest.encoding import Encoding, suits_answers
from gpuroi.jobs.suggest.project import SAMPLE_FOLDER, Project, checked_class
from gpuroi.jobs.suggest.sample import Sample
from gpuroi.jobs.suggest.stored import SUFFIX, load, store
from gpuroi.labels.squares import PROJECT_FILE
from gpuroi.models.base import Model
from gpuroi.models.model_file import load_model, model_bytes, with_encoder_folder
from gpuroi.models.slic.model import SlicModel
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.results.overview import check_writable
from gpuroi.settings.run import RunOptions, split_options
from gpuroi.settings.slic import SlicSettings
from gpuroi.settings.suggest import REST_CLASS, SampleOptions
from gpuroi.slides.finding import SlideRef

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


def _classes(options: SampleOptions, start: Model | None, known: Sequence[str]) -> list[str]:
    classes = [checked_class(name) for name in options.classes] or [
        *(known or (start.classes if start else ()))
    ]
    if classes == [REST_CLASS]:
        raise UsageError(f"--classes needs a class besides {REST_CLASS}")
    is_open = start and not (options.classes or known or start.training.get("divides_all_tissue"))
    return list(dict.fromkeys(classes + [REST_CLASS] * bool(len(classes) == 1 or is_open)))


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
    refs = [SlideRef(ref.path, ref.name, ref.mpp) for ref in find_images(slides, None, [folder], run.dry_run)]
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
    classes = _classes(chosen, start, project.state.classes)
    if run.dry_run:
        _log.info("Dry run: %d slide(s) would be sampled into %s.", len(refs), folder)
        return None
    known = remembered_encoding(project)
    wanted, remembered = _wanted_encoding(known, start, chosen, project.state.options)
    if project.state.start and not wanted.start:
        raise UsageError(f"{folder}: the model that it started from is no longer in it; give --model again")
    refs = _with_earlier_slides(refs, project)
    recorded = [ref for ref in refs if not project.is_another_file(ref)]
    with project.changing() as state:
        state.options, state.start = remembered, wanted.start.hash if wanted.start else None
        for ref in recorded:
            state.slides.setdefault(ref.name, {}).update(path=str(ref.path), mpp=ref.mpp)
        state.classes, state.mpp = classes, project.surveys.run.mpp
        state.seed = state.seed if options.get("seed") is None else run.seed
        is_new_start = start and not (known and known.start and known.start.hash == start.hash)
        if start and is_new_start and _has_seen(start, state.slides.values()):
            state.unscored = len(state.offers)
        if wanted is not known:
            _remember(project, wanted)
    if restored := project.restore_answers():
        _log.warning(
            "%d answer(s) from the browser were missing from %s, as after an older export, and are put back. "
            "To withdraw one, give it the class Ignore*.",
            restored,
            project.labels.folder,
        )
    for path in project.stray_files():
        _log.warning("%s is named after none of the slides, so its answers are not used; rename it", path)
    project.surveys.run = replace(project.surveys.run, seed=state.seed)
    return Opened(
        project, Sample(folder / SAMPLE_FOLDER, refs, project.surveys, wanted, project.check_unchanged)
    )


def _with_earlier_slides(refs: list[SlideRef], project: Project) -> list[SlideRef]:
    """Those that could be used, and are still there."""
    named = {ref.name for ref in refs}
    earlier = (ref for name, ref in project.slides.items() if name not in named and ref.path.exists())
    return [*refs, *(ref for ref in earlier if project.surveys.get(ref))]


def _has_seen(model: Model, slides: Iterable[dict[str, Any]]) -> bool:
    return not set(model.training.get("fingerprints", ())).isdisjoint(s.get("fingerprint") for s in slides)
