"""A project that looks after itself while someone answers: the sample grows, and the model follows."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gpuroi.errors import GpuroiError, UsageError
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import AnyPath
from gpuroi.jobs.suggest.learning import Fit
from gpuroi.jobs.suggest.opening import Opened, open_project
from gpuroi.jobs.suggest.project import Square
from gpuroi.jobs.suggest.rounds import Rounds
from gpuroi.models.base import Model
from gpuroi.models.fitting import cuml_process
from gpuroi.runtime.pool import Stopped

_LEAST_PENDING, _ADDED_AT_ONCE = 10, 10
_POLL_SECONDS = 0.2
_log = logging.getLogger("gpuroi")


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
