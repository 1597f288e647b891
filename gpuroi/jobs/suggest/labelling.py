"""A project at work: offering the next squares, and keeping its model up to date with its answers."""

import logging
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from threading import Event, RLock, Thread
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpuroi.box import Box
from gpuroi.errors import GpuroiError, UsageError, worded
from gpuroi.files.atomic import flush, partial_in
from gpuroi.files.keeping import move_over
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import seed_for
from gpuroi.jobs.suggest.encoding import grid_boxes, on_level_0, tissue_points
from gpuroi.jobs.suggest.learning import Fit, Learner
from gpuroi.jobs.suggest.project import Project, Square
from gpuroi.jobs.suggest.sample import Cohort, Sample
from gpuroi.labels.project_state import Kind, Offer
from gpuroi.models.answers.choosing import alike, doubtful, typical
from gpuroi.models.base import Model
from gpuroi.models.fitting import estimators
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.models.score import RANDOM_EVERY
from gpuroi.ops.arrays import HostArray
from gpuroi.runtime.pool import Stopped
from gpuroi.slides.finding import SlideRef

_LEAST_TYPICAL = 32
_FEW_FOUND, _SCARCE_SHARE, _ALIKE_SHARE = 6, 0.1, 0.25
_UNTAUGHT_SHARE, _UNTAUGHT_PER_SQUARE = 0.4, 20
_TRIES_PER_RANDOM = 20
_MODELS_REMEMBERED = 200
_NAMES_LISTED = 5

_LEAST_PENDING, _ADDED_AT_ONCE = 10, 10
_POLL_SECONDS = 0.2
_log = logging.getLogger("gpuroi")


def _random_offers(
    sample: Sample, refs: Sequence[SlideRef], taken: set[tuple[str, Box]], count: int, rng: Generator
) -> tuple[list[Offer], dict[str, float]]:
    """At points drawn evenly from the whole tissue, and each slide's chance.

    Squares from the sample would lie beside answered ones, where the model is better than elsewhere.
    """
    side_px, mpp = sample.encoding.side_px, sample.encoding.mpp
    surveys = [sample.surveys[ref] for ref in refs]
    areas = np.array([survey.tissue_px / survey.scale_for(mpp) ** 2 for survey in surveys])
    offers: list[Offer] = []
    canvas_of = lru_cache(4)(sample.canvas)
    tries = rng.choice(len(refs), count * _TRIES_PER_RANDOM, p=areas / areas.sum()) if areas.any() else ()
    for index in tries:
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


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_LISTED} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(sorted(names)[:_NAMES_LISTED]) + more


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
    """Any thread may call it. While it is `running`, the sample grows and the model follows the answers."""

    def __init__(self, project: Project, sample: Sample) -> None:
        self.project, self.sample = project, sample
        self.fit: Fit | None = None
        self.learner: Learner | None = None
        self._learned, self._is_exhausted = 0, False
        self._errors: dict[str, str] = {}
        self._turn = RLock()
        self._stop, self._has_begun = Event(), Event()

    def _updated(self) -> Learner:
        marks = {ref: [m for m in own if m.label is not None] for ref, own in self.project.marks().items()}
        marks = {ref: own for ref, own in marks.items() if own}
        first, learner = self.project.first_class, self.learner
        has_grown = learner is None or learner.cohort.patches is not self.sample.patches
        if learner is None or has_grown or (first, marks) != (learner.first, learner.marks):
            cohort = Cohort(self.sample) if learner is None or has_grown else learner.cohort
            self.learner = learner = Learner(cohort, marks, first, self.project.state.seed, corrections={})
        return learner

    def _chosen(
        self, learner: Learner, free: HostArray, asked: HostArray, count: int, seed: int
    ) -> list[Offer]:
        """Places like the few that were found, then untaught tumor, then typical or doubtful ones."""
        cohort, sample, offers = learner.cohort, learner.cohort.placed, list[Offer]()

        def add(kind: Kind, chosen: HostArray) -> None:
            nonlocal free, asked
            free, asked = np.setdiff1d(free, chosen), np.union1d(asked, chosen)
            offers.extend(Offer(*cohort.squares[int(at)], kind) for at in chosen)

        found = len(learner.found.vectors)
        if 0 < found < min(_FEW_FOUND, _SCARCE_SHARE * len(learner.answers)):
            add("doubtful", alike(sample, free, learner.found, round(_ALIKE_SHARE * count)))
        if self.sample.encoding.start:
            untaught = learner.untaught(free)
            most = min(round(_UNTAUGHT_SHARE * count), len(untaught) // _UNTAUGHT_PER_SQUARE)
            add("doubtful", typical(sample, untaught, sample.take(asked[:0]), most, "cpu", seed))
        among = sample, free, sample.take(asked), count - len(offers)
        has_typical = sum(offer.kind == "typical" for offer in self.project.state.offers) >= _LEAST_TYPICAL
        if learner.classifier and (has_typical or self.sample.encoding.start):
            add("doubtful", doubtful(*among, learner.classifier, seed))
        else:
            # k-means falls back to the CPU by itself where cuML or a GPU is missing.
            on_gpu = (self.sample.workers or self.sample.surveys.run).device == "cuda"
            add("typical", typical(*among, "cuda" if on_gpu else "cpu", seed))
        return offers

    def _offer_on(self, refs: Sequence[SlideRef], learner: Learner, count: int) -> list[Square]:
        """Add up to `count` squares on these slides: typical or doubtful ones, and random ones."""
        cohort, state, squares = learner.cohort, self.project.state, self.project.squares()
        rng = np.random.default_rng(seed := seed_for(state.seed, len(state.offers)))
        taken = {offer[:2] for offer in state.offers} | {(square.slide, square.box) for square in squares}
        due = (len(state.offers) + count) // RANDOM_EVERY - len(state.offers) // RANDOM_EVERY
        offers, chances = _random_offers(self.sample, refs, taken, due, rng)

        names = {ref.name for ref in refs}
        offers += [point for point in self.project.points_owed() if point.slide in names][
            : count - len(offers)
        ]
        free = np.array([at for key, at in cohort.index.items() if key not in taken and key[0] in names], int)
        asked = np.array(sorted(cohort.index[key] for key in taken & cohort.index.keys()), int)
        mixed = self._chosen(
            learner, np.setdiff1d(free, learner.tumor_free), asked, count - len(offers), seed
        )
        # Each random square goes in at a random place, so that the order does not give it away.
        for offer in offers:
            mixed.insert(int(rng.integers(len(mixed) + 1)), offer)
        return self.project.offer(mixed, chances) if mixed else []

    def offer(self, count: int) -> list[Square]:
        """Add up to `count` squares. Slides that joined late get theirs first, until they have caught up."""
        with self._turn:
            learner, usable, added = self._updated(), self.project.marks(), list[Square]()
            refs = [ref for ref in learner.cohort.patches if ref in usable and ref.path.exists()]
            for late in self.project.late_slides([ref.name for ref in refs]):
                if (due := min(count - len(added), RANDOM_EVERY * late.owed)) > 0:
                    added += self._offer_on([ref for ref in refs if ref.name in late.names], learner, due)
            if len(added) < count:
                added += self._offer_on(refs, learner, count - len(added))
            return added

    def refit(self) -> Fit | None:
        """The model of the answers as they are now, which is then also on disk."""
        with self._turn:
            learner = self._updated()
            if learner.fit and learner.fit is not self.fit:
                self._write(learner.fit.model)
            self.fit, self._learned = learner.fit, sum(map(len, learner.marks.values()))
            return self.fit

    def catch_up(self) -> None:
        """While it is `running`: wait for the model of the answers as they are now."""
        self._has_begun.wait()
        if self.sample.patches:
            self.refit()

    def _write(self, model: Model) -> None:
        path, start = self.project.model_path, self.sample.encoding.start
        with self.project.changing() as state:
            try:
                is_own = load_model(path).hash in (model.hash, *state.models, start and start.hash)
            except UsageError:
                is_own = False
            if model is not start and model.hash not in state.models:
                state.models = [*state.models[-_MODELS_REMEMBERED:], model.hash]
            (new := partial_in(self.project.folder)).write_bytes(model_bytes(model))
            flush(new)
            move_over(new, path, is_own)

    def problems(self) -> dict[str, str]:
        """By slide: why it, or its answers, cannot be used."""
        return self.project.unreadable | (self.learner.problems if self.learner else {}) | self.sample.failed

    def warnings(self) -> list[str]:
        unsized = listed([ref.name for ref in self.sample.patches if not self.sample.surveys[ref].mpp])
        limits = "so the model will suit only images of this same scale, and give no area in mm²"
        warning = worded("No pixel size is known for %s, %s. Give it with {mpp=}.", unsized, limits)
        return [warning] if unsized else []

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

    def status(self) -> Status:
        squares = self.project.squares()
        answers = sum(square.label is not None for square in squares)
        return Status(
            len(self.sample.patches),
            len(self.sample.refs),
            not self.sample.is_complete and "grow" not in self._errors,
            answers != self._learned and not self._errors,
            self._is_exhausted,
            answers,
            self._learned,
            self._missing(squares) | self.problems(),
            next(iter(self._errors.copy().values()), None),
            self.learner.needs if self.learner else "the slides are still being sampled",
            self.warnings(),
            self.sample.unscored(),
        )

    def _missing(self, squares: Iterable[Square]) -> dict[str, str]:
        refs = {self.project.slides[square.slide] for square in squares if square.label is None}
        missing = [ref for ref in refs if not ref.path.exists()]
        return {ref.name: f"{ref.path}: there is no such file; put it back" for ref in missing}

    def canvas(self, slide: str) -> SlideCanvas:
        """The slide at the pixel size of `fit`'s model."""
        self._has_begun.wait()
        if slide not in self.project.slides:
            raise UsageError(f"{slide}: the project has no such slide")
        ref, fit = self.project.slides[slide], self.fit
        return self.sample.surveys.canvas(ref, fit.model.mpp if fit else self.sample.encoding.mpp)

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
            self._errors.pop(name, None)
        except Stopped:
            pass
        except Exception as error:
            message = str(error) if isinstance(error, GpuroiError | OSError) else repr(error)
            if self._errors.get(name) != message:
                _log.error("%s", message, exc_info=not isinstance(error, GpuroiError | OSError))
            self._errors[name] = message

    def _grow(self) -> None:
        with self._reporting("grow"):
            self.sample.grow(self._has_begun.set, self._stop)
            self.sample.clear_others()
        self._has_begun.set()

    def _follow(self) -> None:
        self._has_begun.wait()
        while self.sample.patches and not self._stop.is_set():
            with self._reporting("follow"):
                pending = self.project.pending()
                stuck = self._missing(pending) | self.problems()
                is_short = sum(square.slide not in stuck for square in pending) < _LEAST_PENDING
                if is_short and not self._is_exhausted:
                    is_complete = self.sample.is_complete
                    self._is_exhausted = not self.offer(_ADDED_AT_ONCE) and is_complete
                self.refit()
            self._stop.wait(_POLL_SECONDS * (10 if "follow" in self._errors else 1))

    @contextmanager
    def running(self) -> Iterator["Labelling"]:
        threads = [Thread(target=own, name="gpuroi-labelling") for own in (self._grow, self._follow)]
        for thread in threads:
            thread.start()
        try:
            yield self
        finally:
            self._stop.set()
            if workers := self.sample.workers:
                workers.stopping = True
            for thread in threads:
                thread.join()
            estimators.stop_cuml()
            if self.learner:  # The last answers may have come after the last refit.
                with self._reporting("follow"):
                    self.refit()
