"""From answers and corrections to a model, and its score on random squares that it has not learned from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpuroi.errors import InputError
from gpuroi.jobs.suggest.answers import Answer, answers_on, clicks_in_mixed, covered, is_broad, is_square
from gpuroi.jobs.suggest.correcting import corrected_points
from gpuroi.jobs.suggest.sample import Cohort
from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import NO_CLASS
from gpuroi.labels.squares import UNSURE, Mark, point_in
from gpuroi.models.answers.classifier import LEAST_ANSWERS, Classifier, Placed, Taught, shares_by_likeness
from gpuroi.models.answers.corrections import Correction, corrected
from gpuroi.models.answers.score import estimated
from gpuroi.models.base import Model
from gpuroi.models.fitting.holdout import threshold_at
from gpuroi.models.fitting.taught import EDGE_PX, FOLDS, UNTAUGHT, fit_taught, strangeness, with_taught
from gpuroi.models.score import LEAST_SQUARES, Score, as_held_out
from gpuroi.models.slic.model import SlicModel
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.classes import TUMOR_CLASS, class_identity
from gpuroi.settings.run import REST_CLASS
from gpuroi.slides.finding import SlideRef
from gpuroi.tissue.stain import Stain, accepts, distinct

_SQUARES_FOR_OUTLINES, _MOST_PER_OUTLINE = 400, 6
_FOLDS = 5
_STAND_IN_WEIGHT = 0.1
MOST_ANSWERS = 4000

Marks = Mapping[SlideRef, Sequence[Mark]]


def _called(classifier: Classifier, placed: Placed, sample: Placed) -> HostArray:
    return np.asarray((classifier.logits(placed) >= classifier.cut(sample)).mean(axis=1))


def called_unseen(
    classifier: Classifier, scored: Placed, own_answers: Sequence[HostArray], sample: Placed
) -> HostArray:
    """For each scored square, the share that is called the first class by a fit without its `own_answers`."""
    called, places = np.empty(len(own_answers)), np.arange(len(own_answers))
    for fold in range(min(_FOLDS, len(places))):
        fit = classifier.without(np.concatenate(own_answers[fold::_FOLDS]))
        called[fold::_FOLDS] = _called(fit, scored.take(places[fold::_FOLDS]), sample)
    return called


class Fit(NamedTuple):
    model: Model
    score: Score | None


class Learner:
    """What one set of marks teaches: answers fit a model or adapt one, and corrections then adjust that."""

    def __init__(self, cohort: Cohort, marks: Marks, first: str, seed: int, corrections: Marks) -> None:
        """The clicks among `marks` are corrections too, once their class is known without them."""
        self.cohort, self.marks, self.first, self._seed = cohort, marks, first, seed
        self._sample, self._start = cohort.sample, cohort.sample.encoding.prior
        self._random = self._sample.project.random_squares(self._sample.refs) if self._sample.project else {}
        self._unscored = len(self._sample.unscored())
        self.problems: dict[str, str] = {}
        """The slides whose answers cannot be used."""
        self.answers: list[Answer] = []
        marks, clicks = self._without_clicks(marks)
        self._corrections = list(self._corrected(clicks, corrections))
        self._shown = [*self.marks.items(), *corrections.items()]
        self.tumor_free = np.zeros(0, int)
        """The sample's squares that lie in a broad outline of another class than the first."""
        placed, shares = list[Placed](), {}
        for answer in self._answers(marks):
            try:
                if answer.label != UNSURE or answer.ref.name not in self.problems:
                    own = cohort.at(answer.ref, answer.box)
                    if answer.clicked:
                        shares[len(placed)] = shares_by_likeness(own, cohort.at(answer.ref, answer.clicked))
                    placed.append(own)
                    self.answers.append(answer)
            except InputError as error:
                self.problems[answer.ref.name] = str(error)
        labels = self._class_names([answer.label for answer in self.answers])
        weights = [answer.weight for answer in self.answers]
        self._all = Taught.of(Placed.joined([cohort.placed.take(slice(0)), *placed]), labels, weights)
        for at, share in shares.items():
            self._all.share[at] = share
        self._taught = np.flatnonzero(self._all.labels != UNSURE)
        if len(self._taught) > MOST_ANSWERS:
            self._taught = np.sort(np.random.default_rng(seed).permutation(self._taught)[:MOST_ANSWERS])

    def _without_clicks(self, marks: Marks) -> tuple[Marks, Marks]:
        def is_click(mark: Mark) -> bool:
            return mark.is_correction and mark.answered_at is not None

        answers = Counter(class_identity(m.label or "") for m in chain(*marks.values()) if not is_click(m))
        known = {name for name, count in answers.items() if count >= LEAST_ANSWERS}
        if self._start.classes:
            known |= set(map(class_identity, (*self._start.classes, REST_CLASS)))
        others, clicks = defaultdict[SlideRef, list[Mark]](list), defaultdict[SlideRef, list[Mark]](list)
        for ref, own in marks.items():
            dots = set(clicks_in_mixed(own).values())
            for mark in own:
                corrects = is_click(mark) and mark not in dots and class_identity(mark.label or "") in known
                (clicks if corrects else others)[ref].append(mark)
        return others, clicks

    def _corrected(self, *sources: Marks) -> Iterator[tuple[SlideRef, Correction]]:
        for ref in sorted({ref for marks in sources for ref in marks}, key=lambda ref: ref.name):
            own = [mark for marks in sources for mark in marks.get(ref, ())]
            try:
                for points, label in corrected_points(own, self._sample.canvas(ref)):
                    if (name := self._class_names([label])[0]) != UNSURE:
                        rows = self._sample.rows_at(ref, np.hstack([points, points + 1]))
                        yield ref, Correction(rows, name, ref.name)
            except InputError as error:
                self.problems[ref.name] = str(error)

    def _answers(self, marks: Marks) -> list[Answer]:
        """In an order that does not depend on the files."""
        sides_px, encoding, surveys = {}, self._sample.encoding, self._sample.surveys
        for ref, own in marks.items():
            try:
                if any(mark.box.clipped(surveys[ref].info.extent).is_empty for mark in own):
                    cause = f"{ref.path}: some of its answers lie outside it"
                    raise InputError(cause, "check that they are this slide's")
                sides_px[ref] = encoding.side_px * surveys[ref].scale_for(encoding.mpp)
            except InputError as error:
                self.problems[ref.name] = str(error)
        outlines = sum(not is_square(mark, side) for ref, side in sides_px.items() for mark in marks[ref])
        per_outline = max(1, min(_SQUARES_FOR_OUTLINES // max(outlines, 1), _MOST_PER_OUTLINE))
        answers: list[Answer] = []
        for ref, side_px in sides_px.items():
            answers += answers_on(ref, marks[ref], side_px, surveys[ref].info.extent, per_outline)
            answers += self._in_broad_outlines(ref, marks[ref], side_px)
        # The rest of a mixed square is taken for "not the first class", so only that class can be clicked.
        answers = [a for a in answers if not a.clicked or self._class_names([a.label]) == [self.first]]
        answers.sort(key=lambda answer: (answer.ref.name, answer.box, answer.label))
        # An unsure square matters only to the score.
        return [a for a in answers if a.label != UNSURE or (a.ref.name, a.box) in self._random]

    def _in_broad_outlines(self, ref: SlideRef, marks: Sequence[Mark], side_px: float) -> list[Answer]:
        """Add to `tumor_free`. A few of its squares are light answers too, so the slide counts as taught."""
        broad = [mark for mark in marks if is_broad(mark, side_px)]
        names = self._class_names([mark.label or UNSAID_CLASS for mark in broad])
        areas = [mark for mark, name in zip(broad, names, strict=True) if name not in (self.first, UNSURE)]
        if not areas or not len(own := self.cohort.squares_of(ref)):
            return []
        boxes = np.array([self.cohort.squares[at][1] for at in own])
        own = own[covered(boxes, areas, marks)]
        self.tumor_free = np.union1d(self.tumor_free, own)
        some = own[:: len(own) // _MOST_PER_OUTLINE + 1]
        return [Answer(ref, self.cohort.squares[at][1], UNSAID_CLASS, _STAND_IN_WEIGHT) for at in some]

    def _class_names(self, labels: Sequence[str]) -> list[str]:
        """Each class in one spelling."""
        spellings = {class_identity(name): name for name in (*self._start.classes, self.first)}
        if self.first != REST_CLASS:
            spellings[class_identity(REST_CLASS)] = NO_CLASS
        for label, _ in Counter(labels).most_common():
            spellings.setdefault(class_identity(label), label)
        if self.first != TUMOR_CLASS:  # "Not tumor" says nothing about another first class.
            spellings[class_identity(UNSAID_CLASS)] = UNSURE
        return [spellings[class_identity(label)] for label in labels]

    @cached_property
    def needs(self) -> str | None:
        """Why there is no model yet."""
        is_first = self._all.labels[self._taught] == self.first
        if self._start.column(self.first) is not None or (is_first.any() and not is_first.all()):
            return None
        if not len(is_first):
            return "no square has an answer yet"
        return f"{'every' if is_first.any() else 'no'} answer is {self.first} so far"

    @cached_property
    def classifier(self) -> Classifier | None:
        if self.needs:
            return None
        classifier = Classifier(self._all.take(self._taught), self.first, self._start)
        classifier.learn_none_in(self.cohort.placed, self.tumor_free)
        return classifier

    @property
    def found(self) -> Placed:
        """The answers that are wholly of the first class."""
        return self._all.placed.take(self._wholly_first)

    @cached_property
    def _wholly_first(self) -> HostArray:
        is_first = (self._all.labels == self.first) & (self._all.share.min(axis=1, initial=1) == 1)
        return np.asarray(self._taught[is_first[self._taught]])

    def untaught(self, squares: HostArray) -> HostArray:
        """Those of these squares of the sample that are called tumor, and are unlike the taught tumor."""
        if not self.classifier or not self.taught_tumor:
            return squares[:0]
        is_strange = strangeness(self.cohort.placed.looks[squares], self.taught_tumor).mean(axis=1) > UNTAUGHT
        strange = squares[is_strange]
        return np.asarray(strange[self.classifier.logits(self.cohort.placed.take(strange)).mean(axis=1) > 0])

    def _is_clear_of_edges(self, answer: Answer) -> bool:
        survey = self._sample.surveys[answer.ref]
        around = answer.box.grown(round(EDGE_PX * survey.scale_for(self._sample.encoding.mpp)))
        return around.clipped(survey.info.extent) == around

    @cached_property
    def taught_tumor(self) -> dict[str, HostArray]:
        """For `strangeness`: the tumor of the starting model and of the answers. Empty if it is too little.

        Other slides' tumor sets the limit, or other answers' where one slide has them all.
        """
        if self.first != TUMOR_CLASS:
            return {}
        tumor = self._wholly_first
        looks = self._all.placed.looks[tumor]
        points, looks = looks.shape[1], looks.reshape(-1, looks.shape[2])
        if before := self._sample.encoding.taught_before:
            return with_taught(before, looks, self._seed)
        slide = np.unique([self.answers[at].ref.name for at in tumor], return_inverse=True)[1]
        fold = (slide if slide.any() else np.arange(len(tumor))) % FOLDS
        is_clear = [self._is_clear_of_edges(self.answers[at]) for at in tumor]
        slides = int(slide.max(initial=0)) + 1
        return fit_taught(looks, np.repeat(fold, points), np.repeat(is_clear, points), slides, self._seed)

    def _taught_within(self, squares: Iterable[Answer]) -> Iterator[HostArray]:
        """For each: which of the taught answers have their middles in it."""
        taught = [self.answers[at] for at in self._taught]
        slides = np.array([answer.ref.name for answer in taught], object)
        middles = np.reshape([answer.box for answer in taught], (-1, 2, 2)).mean(axis=1)
        for square in squares:
            is_inside = ((square.box[:2] <= middles) & (middles < square.box[2:])).all(axis=1)
            yield np.flatnonzero(is_inside & (slides == square.ref.name))

    def _score(self, classifier: Classifier) -> Score | None:
        """A mixed square is judged at its point, once that has an answer."""
        places = {(own.ref.name, own.box): at for at, own in enumerate(self.answers) if not own.clicked}
        random, labels = {key: at for key, at in places.items() if key in self._random}, self._all.labels
        if len(random) < LEAST_SQUARES:
            return None
        scored = np.array(
            [
                places.get((slide, point_in(box)), at) if labels[at] == UNSURE else at
                for (slide, box), at in random.items()
            ]
        )
        own_answers = list(self._taught_within(self.answers[at] for at in random.values()))
        called = called_unseen(classifier, self._all.placed.take(scored), own_answers, self.cohort.placed)
        truth = np.where(labels[scored] == UNSURE, np.nan, labels[scored] == self.first)
        weights = np.array([self._random[key] for key in random])
        score, slides = estimated(called, truth, weights, self.first), len(self._sample.usable)
        return score and replace(score, slides=slides - self._unscored, cohort_slides=slides)

    def _stains(self, answered: Iterable[SlideRef]) -> tuple[Stain, ...]:
        """Those of the cohort that answers, or the starting model, have taught."""
        surveys, start = self._sample.surveys, self._sample.encoding.start
        sampled = filter(None, (surveys[ref].stain for ref in self.cohort.patches))
        inherited = [stain for stain in sampled if start and accepts(start.stains, stain)]
        return distinct([*inherited, *(surveys[ref].stain for ref in answered)])

    @cached_property
    def fit(self) -> Fit | None:
        if not self.classifier:
            return None
        model, score = self._from_answers(self.classifier)
        if self._corrections:
            assert isinstance(model, SlicModel)
            refs, corrections = zip(*self._corrections, strict=True)
            model = corrected(
                model, corrections, self.cohort.some_rows(), self.cohort.some_rows(dict.fromkeys(refs))
            )
            seen = {self._sample.surveys[ref].fingerprint for ref in refs}
            model.training["fingerprints"] = sorted(seen.union(model.training.get("fingerprints", ())))
        if model is not self._sample.encoding.start:
            model.training["taught_at"] = self._taught_at()
        return Fit(model, score)

    def _taught_at(self) -> dict[str, list[list[int]]]:
        """The marks' boxes by fingerprint, from which `check` knows whether its points were learned."""
        start = self._sample.encoding.start
        boxes = defaultdict[str, list[list[int]]](list, start.training.get("taught_at", {}) if start else {})
        for ref, marks in self._shown:
            if marks and ref.name not in self.problems:
                own = self._sample.surveys[ref].fingerprint
                boxes[own] = sorted([*boxes[own], *(list(mark.box) for mark in marks)])
        return dict(boxes)

    def _from_answers(self, classifier: Classifier) -> Fit:
        encoding, space, surveys = self._sample.encoding, self.cohort.space, self._sample.surveys
        trainer, score = encoding.trainer, self._score(classifier)
        is_as_it_was = encoding.start and encoding.start.classes[0] == self.first and not len(self._taught)
        if encoding.start and is_as_it_was and (encoding.shares_features or not self._corrections):
            return Fit(encoding.start, None)
        heads = classifier.heads(space, self.cohort.placed, trainer.settings.hidden_units, self._seed)
        answered = {self.answers[index].ref for index in self._taught}
        before = encoding.start.training.get("fingerprints", ()) if encoding.start else ()
        # Models are passed around, so the summary names no slide.
        training = {
            "answers": len(self._taught),
            "sampled_slides": len(self.cohort.patches),
            "seed": self._seed,
            "started_from": encoding.start and encoding.start.hash,
            "held_out": as_held_out(score),
            "fingerprints": sorted({*before, *(surveys[ref].fingerprint for ref in answered)}),
            "scarce_answers": classifier.scarce,
            "divides_all_tissue": classifier.divides_all_tissue,
        }
        arrays = BroadcastArrays(trainer.backbone | space.arrays | heads | self.taught_tumor)
        threshold = round(threshold_at(classifier.cut(self.cohort.placed)), 3)
        about = encoding.mpp, threshold, training, (self.first, *classifier.further), self._stains(answered)
        return Fit(SlicModel(trainer.settings, arrays, *about, encoder_folder=trainer.encoder_folder), score)
