"""What `train` and `crossval` share: the classes to learn, the pixel work with its cache, and the fit."""

import hashlib
import logging
import os
import pickle
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from platformdirs import user_cache_path

from gpuroi.box import Box
from gpuroi.encoders.requirements import require
from gpuroi.errors import InputError, OutputError, UsageError, WorkerCrashError, changed, worded
from gpuroi.files.cache import Cache
from gpuroi.files.scratch import Spool
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import (
    LabelledSlide,
    WindowedSlide,
    choose_windows,
    in_windows,
    log_labels,
    samples_per_window,
    seed_for,
    window_limit,
)
from gpuroi.jobs.survey import Surveys
from gpuroi.labels.classes import UNKNOWN, UNSAID_CLASS
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.models.base import LabelledWindow, Model, Trainer, model_hash, working_scale
from gpuroi.models.fitting.holdout import Apart
from gpuroi.models.recipes import choose_settings, trainer_for
from gpuroi.models.slic.training import LEAST_SUPERPIXELS, SlicTrainer
from gpuroi.ops.arrays import Device, to_host
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import track
from gpuroi.settings.classes import MOST_CLASSES, ONLY_TUMOR, TUMOR_CLASS, class_identity
from gpuroi.settings.encoders import card_for, name_and_folder
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.run import RunOptions, TrainingOptions, split_options
from gpuroi.settings.slic import SlicSettings
from gpuroi.tissue.stain import distinct

MOST_BYTES = 2_000_000_000
_METHOD_SETTINGS = {declared.name for declared in (*fields(SlicSettings), *fields(MroidSettings))}
_log = logging.getLogger("gpuroi")


def _drawn_classes(labels: Sequence[SlideLabels]) -> list[str]:
    """Those beside the tumor, the largest first, each in the spelling that covers the most."""
    areas = sum((own.class_areas_px for own in labels), Counter[str]())
    spellings, totals = dict[str, str](), Counter[str]()
    for name in sorted(areas.keys() - {TUMOR_CLASS, UNSAID_CLASS}, key=lambda name: (-areas[name], name)):
        totals[spellings.setdefault(class_identity(name), name)] += areas[name]
    return [name for name, _ in totals.most_common()]


def classes_of(labels: Sequence[SlideLabels], rules: LabelRules) -> tuple[str, ...]:
    if (count := len(rules.chosen)) > MOST_CLASSES:
        raise UsageError(worded("{classes=} names %d classes; a model has %d at most", count, MOST_CLASSES))
    further = [] if rules.classes else _drawn_classes(labels)
    # The mistakes of a tumor model are no sample of a class, and nothing tells where that class is not.
    if further and all(own.first_drawn <= {TUMOR_CLASS, UNSAID_CLASS} for own in labels):
        said = worded(
            "Only corrections have %s: non-tumor, unless {classes=} asks for it.", ", ".join(further)
        )
        _log.info("%s", said)
        return ONLY_TUMOR
    if surplus := further[MOST_CLASSES - 1 :]:
        warning = "a model has %d classes at most, so these stay non-tumor: %s; {classes=} chooses others"
        _log.warning("%s", worded(warning, MOST_CLASSES, ", ".join(surplus)))
    classes = tuple(rules.chosen) or (TUMOR_CLASS, *sorted(further[: MOST_CLASSES - 1], key=class_identity))
    if classes != ONLY_TUMOR:
        _log.info("Classes: %s.", ", ".join(classes))
    return classes


def log_learned(model: Model, prefix: str = "") -> None:
    for name, count in model.training.get("scarce_classes", {}).items():
        _log.warning(
            "%s%s is too scarce to learn, with %d of the %d superpixels needed, so it %s; label more of it",
            *(prefix, name, count, LEAST_SUPERPIXELS),
            "stays non-tumor" if model.has_tumor else "is left out",
        )
    for name, count in model.training.get("scarce_answers", {}).items():
        _log.warning("%s has only %d answer, which is too few to learn it; give it more", name, count)
    if count := model.training.get("unlearned_corrections"):
        why = "the corrections are too many, or contradict each other on similar tissue"
        instead = worded("answer squares with {label()} and {model=} instead")
        _log.warning("%d corrected place(s) are still wrong: %s; %s", count, why, instead)
    if model.training.get("divides_all_tissue") and not prefix:
        classes = ", ".join(model.classes)
        _log.info("No tissue is labelled as anything else, so all is divided among %s.", classes)


def trainer_key(trainer: Trainer) -> str:
    about = {name: repr(value) for name, value in vars(trainer).items() if name != "backbone"}
    return model_hash(about, getattr(trainer, "backbone", {}))


def window_key(window: LabelledWindow, *more: object) -> str:
    """From the pixels and the labels themselves, so no edit to any file can leave it the same."""
    digest = hashlib.sha256(repr(more).encode())
    for part in window._replace(rgb=to_host(window.rgb)):
        is_array = isinstance(part, np.ndarray)
        digest.update(repr(getattr(part, "shape", part)).encode())
        digest.update(np.asarray(part).tobytes() if is_array else b"")
    return f"{window.seed}-{digest.hexdigest()[:32]}"


class TrainingCache(Cache):
    """Surveys and observed windows, so that training works only on what changed. It may fail to keep them."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.keys_by_seed: defaultdict[str, list[str]] = defaultdict(list)
        for key in self.keys():
            self.keys_by_seed[key.partition("-")[0]].append(key)

    @classmethod
    def of_user(cls) -> "TrainingCache | None":
        if (chosen := os.environ.get("GPUROI_CACHE")) == "off":
            return None
        folder = Path(chosen or user_cache_path("gpuroi"), "training")
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            # Observations are pickled, so nobody else may be able to put a file there.
            if os.name == "nt" or ((own := folder.stat()).st_uid == os.getuid() and not own.st_mode & 0o077):
                return cls(folder)
        return None

    def observation(self, key: str) -> Any:
        self.mark_used(key)
        return pickle.loads(entry.arrays["pickle"].data) if (entry := self.get(key)) else None

    def keep(self, key: str, observation: Any) -> None:
        with suppress(OutputError):
            pickled = pickle.dumps(observation, pickle.HIGHEST_PROTOCOL)
            self.put(key, {"pickle": np.frombuffer(pickled, np.uint8)})


@dataclass(frozen=True)
class TrainingRequest:
    """Everything that a user can say about training."""

    run: RunOptions
    rules: LabelRules
    training: TrainingOptions
    settings: Any
    changes_settings: frozenset[str]
    """The settings of the method that the user gave."""
    classes: tuple[str, ...] = ONLY_TUMOR
    mpp: float | None = None
    """The working pixel size. It and the classes are known once the request is `prepared_for` slides."""

    @classmethod
    def of(cls, options: dict[str, Any]) -> "TrainingRequest":
        given = {name: value for name, value in options.items() if value is not None}
        changes = {name: given[name] for name in given.keys() & _METHOD_SETTINGS}
        if "encoder" in changes:
            changes["encoder"] = str(changes["encoder"])
            if card := card_for(name_and_folder(changes["encoder"])[0]):
                changes.setdefault("working_mpp", card.mpp)
        others = {name: options[name] for name in options.keys() - _METHOD_SETTINGS}
        run, rules, training = split_options(others, RunOptions, LabelRules, TrainingOptions)
        settings = choose_settings(training.method, training.preset, changes)
        request = cls(run, rules, training, settings, frozenset(changes))
        if request._tumor_only and rules.chosen.keys() - ONLY_TUMOR:
            cause = request._tumor_only + " learns only tumor against the rest"
            raise UsageError(cause, "leave out it or {classes=}")
        return request

    @property
    def _tumor_only(self) -> str | None:
        """The choice that rules out further classes."""
        if self.training.method == "mroid":
            return worded("{method=mroid}")
        if self.training.preset == "paper":
            return worded("{preset=paper}")
        return None if self.settings.hidden_units else worded("{hidden_units=0}")

    @cached_property
    def trainer(self) -> Trainer:
        files = self.training.backbone_file, self.training.encoder_folder
        trainer = trainer_for(self.training.method, self.settings, *files)
        return replace(trainer, classes=self.classes) if isinstance(trainer, SlicTrainer) else trainer

    @property
    def fine_tunes(self) -> bool:
        return isinstance(self.settings, SlicSettings) and self.settings.fine_tune

    def prepared_for(self, slides: Sequence[LabelledSlide]) -> "TrainingRequest":
        """Get what the trainer needs before the long work starts. A dry run downloads nothing."""
        request = replace(self, mpp=self._working_mpp(slides))
        log_labels(slides)
        if not self._tumor_only:
            request = replace(request, classes=classes_of([slide.labels for slide in slides], self.rules))
        if self.fine_tunes:
            require(worded("{fine_tune=True}"))
        if self.training.backbone_file or self.training.encoder_folder or not self.run.dry_run:
            _ = request.trainer
        return request

    def _working_mpp(self, slides: Sequence[LabelledSlide]) -> float | None:
        """None where every slide is a plain image without a pixel size."""
        sizes = [slide.mpp for slide in slides if slide.mpp]
        are_plain = not sizes and all(len(slide.info.levels) == 1 for slide in slides)
        if are_plain and "working_mpp" not in self.changes_settings:
            _log.info(worded("No image has a pixel size, so the model works in pixels; {mpp=} gives one."))
            return None
        working = float(max([self.settings.working_mpp, *(sizes if self.settings.keep_coarser_mpp else ())]))
        for slide in slides:
            try:
                working_scale(working, slide.mpp)
            except UsageError as error:
                raise UsageError(worded("%s: %s", slide.ref.path, error)) from None
        return working


class Observed(NamedTuple):
    """What the item at the same place in a spool came from."""

    slide: int
    interior: Box


@dataclass(frozen=True)
class WindowTask:
    trainer: Trainer
    canvas: SlideCanvas
    labels: SlideLabels
    interior: Box
    replayable: bool
    samples: int = 1
    weight: float = 1.0
    seed: int = 0
    classes: tuple[str, ...] = ONLY_TUMOR
    trainer_key: str | None = None
    cached: Sequence[str] = ()
    """The keys under which the client may have this window."""


def observe_window(task: WindowTask, device: Device) -> tuple[str | None, Any]:
    """Its key, and its observation. That is None if it is cached, or no tissue turns out to be labelled."""
    canvas, interior = task.canvas, task.interior
    truth = task.labels.read(interior, canvas.scale)
    truth[~canvas.tissue(interior)] = UNKNOWN
    if (truth == UNKNOWN).all():
        return None, None
    box = task.trainer.window(interior, canvas.extent)
    outlines = task.labels.outlines(interior, canvas.scale)
    with canvas.in_lane(box, device) as (rgb, _):
        about = outlines, task.seed, task.weight
        window = LabelledWindow(rgb, interior.relative_to(box), truth, *about, origin=box[:2])
        if task.classes[1:]:
            window = window._replace(classes=task.labels.read(interior, canvas.scale, task.classes))
        key = task.trainer_key and window_key(window, task.trainer_key, task.samples, task.replayable)
        if key in task.cached:
            return key, None
        return key, task.trainer.observe(window, task.samples, task.replayable)


@dataclass(frozen=True)
class TrainingSet:
    """Labelled slides at the working pixel size, with all that it takes to learn from them."""

    request: TrainingRequest
    slides: Sequence[WindowedSlide]
    trainer: Trainer
    workers: WorkerPool
    surveys: Surveys
    cache: TrainingCache | None = None
    apart: Apart | None = None

    @classmethod
    def of(
        cls, request: TrainingRequest, labelled: Sequence[LabelledSlide], workers: WorkerPool, is_cached: bool
    ) -> "TrainingSet":
        cache = TrainingCache.of_user() if is_cached else None
        surveys = Surveys(cache.folder if cache else None, request.run)
        slides = in_windows(labelled, request.mpp, surveys, workers)
        ihc = sum(slide.survey.stain.may_be_ihc for slide in slides if slide.survey.stain)
        return cls(request, slides, request.trainer.suited_to(ihc / len(slides)), workers, surveys, cache)

    def observe(self, spool: Spool, replayable: bool = False, warn: bool = True) -> list[Observed]:
        """Fill `spool` from the chosen windows."""
        request, slides, cache = self.request, self.slides, self.cache
        limit, seed = window_limit(request.training, len(slides)), request.run.seed
        weights = [choose_windows(own.windows, own.labels, own.canvas.scale, limit, seed) for own in slides]
        planned = [Observed(index, interior) for index, own in enumerate(weights) for interior in sorted(own)]
        samples = samples_per_window(request.training, len(planned))
        key_of_trainer = trainer_key(self.trainer) if cache else None

        def task_for(planned: Observed) -> WindowTask:
            index, interior = planned
            canvas = slides[index].canvas
            labels = slides[index].labels.within(interior, canvas.scale)
            own_seed = seed_for(seed, labels.name, interior.x0, interior.y0)
            about = samples, weights[index][interior], own_seed, request.classes, key_of_trainer
            cached = cache.keys_by_seed[str(own_seed)] if cache else ()
            return WindowTask(self.trainer, canvas, labels, interior, replayable, *about, cached)

        def through_cache(planned: Observed, key: str | None, observation: Any) -> Any:
            if cache and key:
                if observation is None:
                    if (kept := cache.observation(key)) is not None:
                        return kept
                    _, observation = self.workers.run(observe_window, replace(task_for(planned), cached=()))
                cache.keep(key, observation)
            return observation

        observed = []
        observations = self.workers.map(observe_window, map(task_for, planned))
        with track("Reading labelled tissue", len(planned)) as advance:
            for window in planned:
                try:
                    observation = through_cache(window, *next(observations))
                except WorkerCrashError as error:
                    raise InputError(worded("%s: %s", slides[window.slide].ref.path, error)) from error
                if observation is not None:
                    spool.append(observation)
                    observed.append(window)
                advance(1)
        if cache:
            cache.trim(MOST_BYTES)
        if not observed:
            raise UsageError("no label lies on tissue; check that the labels belong to these images")
        unused = set(range(len(slides))) - {window.slide for window in observed}
        for name in (slides[index].ref.name for index in sorted(unused) if warn):
            _log.warning("%s: none of its labels lies on tissue, so nothing is learned from it", name)
        return observed

    def fit(self, observations: Sequence[Any], observed: Sequence[Observed]) -> Model:
        request, sources = self.request, [self.slides[window.slide] for window in observed]
        groups, seed = [slide.group for slide in sources], request.run.seed
        more = {"apart": self.apart} if self.apart else {}
        try:
            model = self.trainer.fit(observations, groups, request.mpp, self.workers.device, seed, **more)
        except UsageError as error:
            if (first := request.classes[0]) in ONLY_TUMOR:
                raise
            raise UsageError(changed(str(error), lambda text: text.replace("tumor", first))) from error
        if model.classes != ONLY_TUMOR:
            model.training["held_out"]["classes"] = list(model.classes)
        model.training["held_out"]["by_patient"] = all(slide.ref.group for slide in sources)
        learned = [self.slides[place] for place in sorted({window.slide for window in observed})]
        # Models are passed around, so the summary names no slide and no patient.
        model.training.update(
            preset=request.training.preset,
            seed=seed,
            groups=len(set(groups)),
            windows=len(sources),
            fingerprints=sorted({slide.fingerprint for slide in sources}),
            taught_at={slide.fingerprint: slide.labels.smallest_boxes for slide in learned},
        )
        return replace(model, stains=distinct(slide.survey.stain for slide in sources))
