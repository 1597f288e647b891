"""A project at work: keeping its cohort, its classifier and its model file up to date with its answers."""

import shlex
import threading
from pathlib import Path

from gpuroi.errors import UsageError
from gpuroi.files.atomic import flush, partial_in
from gpuroi.files.keeping import move_over
from gpuroi.jobs.suggest.cohort import Cohort
from gpuroi.jobs.suggest.learning import Fit, Learner
from gpuroi.jobs.suggest.offering import offer_squares
from gpuroi.jobs.suggest.opening import Opened
from gpuroi.jobs.suggest.project import Square
from gpuroi.models.base import Model
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.ops.arrays import Device

_MODELS_REMEMBERED = 200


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
            self.learner = learner = Learner(cohort, marks, project.first_class, random, project.state.seed)
            self._answers, self._answered = answers, sum(map(len, marks.values()))
        return learner

    def offer(self, count: int) -> list[Square]:
        with self._turn:
            device: Device = self.sample.workers.device if self.sample.workers else self._own_device()
            return offer_squares(self.project, self._updated(), count, device)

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

    def predict_command(self, slides: list[Path]) -> str:
        words = [
            "gpuroi",
            "predict",
            *map(str, slides),
            "--model",
            str(self.project.model_path),
            "-o",
            "results",
        ]
        if mpp := self.sample.surveys.run.mpp:
            words += ["--mpp", f"{mpp:g}"]
        if folder := self.sample.encoding.trainer.encoder_folder:
            words += ["--encoder-folder", str(folder)]
        return shlex.join(words)
