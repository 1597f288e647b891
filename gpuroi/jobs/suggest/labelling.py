"""A project at work: offering the next squares, and keeping its model up to date with its answers."""

import logging
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import GpuroiError, UsageError
from gpuroi.files.atomic import flush, partial_in
from gpuroi.files.keeping import move_over
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import AnyPath, seed_for
from gpuroi.jobs.suggest.encoding import grid_boxes, on_level_0, tissue_points
from gpuroi.jobs.suggest.learning import Fit, Learner
from gpuroi.jobs.suggest.opening import Opened, open_project
from gpuroi.jobs.suggest.project import Project, Square
from gpuroi.jobs.suggest.sample import Cohort, Sample
from gpuroi.labels.project_state import Kind, Offer
from gpuroi.models.answers.classifier import doubtful, typical
from gpuroi.models.answers.score import RANDOM_EVERY
from gpuroi.models.base import Model
from gpuroi.models.fitting import cuml_process
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.ops.arrays import Device
from gpuroi.runtime.pool import Stopped
from gpuroi.slides.finding import SlideRef

_LEAST_TYPICAL = 32
_TRIES_PER_RANDOM = 20
_MODELS_REMEMBERED = 200
_NAMES_LISTED = 5

_Place = tuple[str, Box]
_LEAST_PENDING, _ADDED_AT_ONCE = 10, 10
_POLL_SECONDS = 0.2
_log = logging.getLogger("gpuroi")


def _random_offers(
    sample: Sample, refs: Sequence[SlideRef], taken: set[_Place], count: int, rng: np.random.Generator
) -> tuple[list[Offer], dict[str, float]]:
    """At points drawn evenly from the whole tissue, and each slide's chance.

    Squares from the sample would lie beside answered ones, where the model is better than elsewhere.
    """
    side_px, mpp = sample.encoding.side_px, sample.encoding.mpp
    areas = np.array(
        [sample.surveys[ref].tissue_px / sample.surveys[ref].scale_for(mpp) ** 2 for ref in refs]
    )
    offers: list[Offer] = []
    canvas_of = lru_cache(4)(sample.canvas)
    for index in (
        rng.choice(len(refs), count * _TRIES_PER_RANDOM, p=areas / areas.sum()) if areas.any() else ()
    ):
        canvas = canvas_of(refs[index])
        if len(points := np.argwhere(tissue_points(canvas, side_px))):
            place = points[rng.integers(len(points)), None, :2]
            box = Box(*on_level_0(grid_boxes(place, side_px), canvas)[0].tolist())
            if (refs[index].name, box) not in taken:
                taken.add((refs[index].name, box))
                offers.append(Offer(refs[index].name, box, "random"))
        if len(offers) == count:
            break
    return offers, {ref.name: len(offers) / float(areas.sum()) for ref in refs if offers}


def _offer_on(
    refs: Sequence[SlideRef], project: Project, learner: Learner, count: int, device: Device
) -> list[Square]:
    """Add up to `count` squares on these slides: typical or doubtful ones of the sample, and random ones."""
    cohort, state, squares = learner.cohort, project.state, project.squares()
    rng = np.random.default_rng(seed := seed_for(state.seed, len(state.offers)))
    taken = {offer[:2] for offer in state.offers} | {(square.slide, square.box) for square in squares}
    due = (len(state.offers) + count) // RANDOM_EVERY - len(state.offers) // RANDOM_EVERY
    offers, chances = _random_offers(cohort.sample, refs, taken, due, rng)

    usable = {ref.name for ref in refs}
    free = np.array([at for key, at in cohort.index.items() if key not in taken and key[0] in usable], int)
    asked = cohort.placed.take(
        np.array(sorted(cohort.index[key] for key in taken & cohort.index.keys()), int)
    )
    has_typical = sum(offer.kind == "typical" for offer in state.offers) >= _LEAST_TYPICAL
    kind: Kind = "doubtful"
    if learner.classifier and (has_typical or cohort.sample.encoding.start):
        chosen = doubtful(cohort.placed, free, asked, count - len(offers), learner.classifier, seed)
    else:
        kind, chosen = (
            "typical",
            typical(cohort.placed, free, asked, count - len(offers), device, seed),
        )
    # Each random square goes in at a random place, so that the order does not give it away.
    mixed = [Offer(cohort.squares[at][0].name, cohort.squares[at][1], kind) for at in chosen]
    for offer in offers:
        mixed.insert(int(rng.integers(len(mixed) + 1)), offer)
    return project.offer(mixed, chances) if mixed else []


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + more


class Rounds:
    """Its methods may be called from any thread, once the sample has begun."""

    def __init__(self, opened: Opened) -> None:
        self.project, self.sample = opened
        self.fit: Fit | None = None
        self.learner: Learner | None = None
        self.learned = 0
        """How many answers `fit` has seen."""
        self._answers: object = None
        self._answered = 0
        self._turn = threading.RLock()

    def _updated(self) -> Learner:
        project, learner = self.project, self.learner
        has_grown = learner is None or learner.cohort.patches is not self.sample.patches
        marks = {ref: [m for m in own if m.label is not None] for ref, own in project.marks().items()}
        marks = {ref: own for ref, own in marks.items() if own}
        answers = project.first_class, marks
        if learner is None or has_grown or answers != self._answers:
            cohort = Cohort(self.sample) if learner is None or has_grown else learner.cohort
            random = project.random_squares(self.sample.refs)
            about = project.first_class, random, project.state.seed, self.unscored()
            self.learner = learner = Learner(cohort, marks, *about)
            self._answers, self._answered = answers, sum(map(len, marks.values()))
        return learner

    def offer(self, count: int) -> list[Square]:
        """Add up to `count` squares. Slides that joined late get theirs first, until they have caught up."""
        with self._turn:
            device: Device = self.sample.workers.device if self.sample.workers else self._own_device()
            project, learner, added = self.project, self._updated(), list[Square]()
            usable = project.marks()
            refs = [ref for ref in learner.cohort.patches if ref in usable and ref.path.exists()]
            for late in project.late_slides([ref.name for ref in refs]):
                if (due := min(count - len(added), RANDOM_EVERY * late.owed)) > 0:
                    own = [ref for ref in refs if ref.name in late.names]
                    added += _offer_on(own, project, learner, due, device)
            if len(added) < count:
                added += _offer_on(refs, project, learner, count - len(added), device)
            return added

    def _own_device(self) -> Device:
        """For k-means, which falls back to the CPU by itself where cuML or a GPU is missing."""
        return "cuda" if self.sample.surveys.run.device == "cuda" else "cpu"

    def refit(self) -> Fit | None:
        """The model of the answers as they are now, which is then also on disk."""
        with self._turn:
            if (fit := self._updated().fit) and fit is not self.fit:
                self._write(fit.model)
            self.fit, self.learned = fit, self._answered
            return fit

    def _write(self, model: Model) -> None:
        path = self.project.model_path
        with self.project.changing() as state:
            try:
                start = self.sample.encoding.start
                is_own = load_model(path).hash in (model.hash, *state.models, start and start.hash)
            except UsageError:
                is_own = False
            if model is not self.sample.encoding.start and model.hash not in state.models:
                state.models = [*state.models[-_MODELS_REMEMBERED:], model.hash]
            (new := partial_in(self.project.folder)).write_bytes(model_bytes(model))
            flush(new)
            move_over(new, path, is_own)

    def problems(self) -> dict[str, str]:
        """By slide: why it, or its answers, cannot be used."""
        return self.project.unreadable | (self.learner.problems if self.learner else {}) | self.sample.failed

    def warnings(self) -> list[str]:
        if unsized := [ref.name for ref in self.sample.patches if not self.sample.surveys[ref].mpp]:
            return [
                f"No pixel size is known for {listed(unsized)}, so the model will suit only images of "
                "this same scale, and give no area in mm². Give it with --mpp."
            ]
        return []

    def unscored(self) -> list[str]:
        """The slides that the score does not cover."""
        return self.project.unscored(
            [ref.name for ref in self.sample.refs if ref.name not in self.sample.failed]
        )

    def predict_command(self) -> str:
        """For all of the project's slides, by the folders and lists that named them."""
        known = (self.project.state.slides[ref.name] for ref in self.sample.refs if ref.path.exists())
        slides = sorted({slide.get("source") or slide["path"] for slide in known})
        words = ["gpuroi", "predict", *slides, "--model", str(self.project.model_path), "-o", "results"]
        if mpp := self.sample.surveys.run.mpp:
            words += ["--mpp", f"{mpp:g}"]
        if folder := self.sample.encoding.trainer.encoder_folder:
            words += ["--encoder-folder", str(folder)]
        return shlex.join(words)


class Status(NamedTuple):
    sampled_slides: int
    slides: int
    is_growing: bool
    is_fitting: bool
    is_exhausted: bool
    """No square is left to offer."""
    answers: int
    learned: int
    """The answers that the current model has seen."""
    problems: dict[str, str]
    """By slide."""
    error: str | None
    """Why the work in the background has stopped."""
    needs: str | None
    """Why there is no model yet."""
    warnings: list[str]
    unscored: list[str]
    """The slides that the score does not cover."""


class Labelling:
    def __init__(self, opened: Opened) -> None:
        self.project, self._sample = self._opened = opened
        self._rounds = Rounds(opened)
        self._stop, self._has_begun = threading.Event(), threading.Event()
        self._errors: dict[str, str] = {}
        self._is_exhausted = False
        self._threads = [
            threading.Thread(target=task, name="gpuroi-labelling") for task in (self._grow, self._follow)
        ]

    @property
    def fit(self) -> Fit | None:
        return self._rounds.fit

    def status(self) -> Status:
        sample, rounds, squares = self._sample, self._rounds, self.project.squares()
        answers = sum(square.label is not None for square in squares)
        return Status(
            len(sample.patches),
            len(sample.refs),
            not sample.is_complete and "grow" not in self._errors,
            answers != rounds.learned and not self._errors,
            self._is_exhausted,
            answers,
            rounds.learned,
            self._missing(squares) | rounds.problems(),
            next(iter(self._errors.copy().values()), None),
            rounds.learner.needs if rounds.learner else "the slides are still being sampled",
            rounds.warnings(),
            rounds.unscored(),
        )

    def _missing(self, squares: Iterable[Square]) -> dict[str, str]:
        refs = {self.project.slides[square.slide] for square in squares if square.label is None}
        return {
            ref.name: f"{ref.path}: there is no such file; put it back"
            for ref in refs
            if not ref.path.exists()
        }

    def refit(self) -> Fit | None:
        """Wait for the model of the answers as they are now."""
        self._has_begun.wait()
        return self._rounds.refit() if self._sample.patches else None

    def predict_command(self) -> str:
        return self._rounds.predict_command()

    def canvas(self, slide: str) -> SlideCanvas:
        """The slide at the pixel size of `fit`'s model."""
        self._has_begun.wait()
        if slide not in self.project.slides:
            raise UsageError(f"{slide}: the project has no such slide")
        ref, fit = self.project.slides[slide], self.fit
        return self._sample.surveys.canvas(ref, fit.model.mpp if fit else self._sample.encoding.mpp)

    def _reporting(self, name: str, task: Callable[[], None]) -> None:
        try:
            task()
            self._errors.pop(name, None)
        except Stopped:
            pass
        except Exception as error:
            message = str(error) if isinstance(error, GpuroiError | OSError) else repr(error)
            if self._errors.get(name) != message:
                _log.error("%s", message, exc_info=not isinstance(error, GpuroiError | OSError))
            self._errors[name] = message

    def _grow(self) -> None:
        def grow() -> None:
            for _ in self._sample.grow(self._stop):
                self._has_begun.set()
            self._opened.clear_old_samples()

        self._reporting("grow", grow)
        self._has_begun.set()

    def _step(self) -> None:
        pending = self.project.pending()
        stuck = self._missing(pending) | self._rounds.problems()
        if sum(square.slide not in stuck for square in pending) < _LEAST_PENDING and not self._is_exhausted:
            is_complete = self._sample.is_complete
            self._is_exhausted = not self._rounds.offer(_ADDED_AT_ONCE) and is_complete
        self._rounds.refit()

    def _follow(self) -> None:
        self._has_begun.wait()
        while self._sample.patches and not self._stop.is_set():
            self._reporting("follow", self._step)
            self._stop.wait(_POLL_SECONDS * (10 if "follow" in self._errors else 1))

    @contextmanager
    def running(self) -> Iterator["Labelling"]:
        for thread in self._threads:
            thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            if workers := self._sample.workers:
                workers.stopping = True
            for thread in self._threads:
                thread.join()
            cuml_process.stop()
            # The last answers may have come after the last refit.
            if self._rounds.learner:
                self._reporting("follow", lambda: self._rounds.refit() and None)


@contextmanager
def open_labelling(
    slides: AnyPath | Iterable[AnyPath], folder: AnyPath, model: Model | AnyPath | None = None, **options: Any
) -> Iterator[Labelling]:
    """`options` are those of SampleOptions and RunOptions."""
    if not (opened := open_project(slides, folder, model, options)):
        raise UsageError("labelling has no --dry-run; `gpuroi suggest` has")
    with opened.project.changing_classes():
        pass  # From here on the classes that QuPath brought keep their keys.
    with Labelling(opened).running() as work:
        yield work
