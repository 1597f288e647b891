"""From answers to probabilities, and to the heads of an ordinary model.

As in every model, one process tells the first class from the rest, and the others share out that rest.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import NO_CLASS
from gpuroi.models.answers.process import GaussianProcess, Places, squared_distances
from gpuroi.models.answers.space import Space, SquareRows
from gpuroi.models.fitting.holdout import logistic
from gpuroi.models.fitting.network import Network, fit_network
from gpuroi.models.slic.model import HEAD
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import MOST_CLASSES, class_identity

_POINT_WEIGHT = 0.5
"""The points of a square are much alike, so they count as two answers and not as four."""
_MOST_ANCHORS = 800
_MINING_ROUNDS, _MINED_AT_ONCE, _MOST_GUARDED = 4, 120, 6000
_SURELY_NOT, _LEAST_LOSS = -2.5, 0.1
LEAST_ANSWERS = 2
"""For a further class."""

_SQUARES_FOR_AREAS = 2500
_SHARPNESS = 1.4
"""From nothing, the process is less sure than it is right. A starting model's certainty makes up for that."""
_FURTHEST_CUT, _ANSWERS_FOR_FURTHEST_CUT = 1.2, 100
"""In logits. Where a class is very rare, the slight doubt about all the rest would add up to more than it."""
_BOOSTING_STEPS = 20
_TAUGHT_POINTS = 40_000
_INPUT_SCALE = 15.0
_DECAY = 1.0
_SHARE_OF_ANSWERS = 0.1
"""Of the network's draws, so that it follows the process most closely where the user has looked."""


class Placed(NamedTuple):
    """Squares in a `Space`. Each array but the last starts with the axes (squares, POINTS)."""

    vectors: HostArray
    prior: HostArray
    """As in `SquareRows`."""
    looks: HostArray
    """What `Space.looks` gives."""
    slide: HostArray

    @classmethod
    def of(cls, rows: SquareRows, space: Space, slide: int) -> "Placed":
        return cls(space.place(rows), rows.prior, space.looks(rows), np.full(len(rows.prior), slide))

    def take(self, squares: HostArray | slice) -> "Placed":
        return Placed(*(array[squares] for array in self))

    @classmethod
    def joined(cls, parts: Sequence["Placed"]) -> "Placed":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class Taught(NamedTuple):
    placed: Placed
    labels: HostArray
    """Class names; NO_CLASS for none of them, and UNSAID_CLASS for any but the first."""
    weight: HostArray
    share: HostArray
    """(squares, POINTS): how far the label holds at each point, which is 1 unless the square is mixed."""

    @classmethod
    def of(cls, placed: Placed, labels: Sequence[str], weight: Sequence[float]) -> "Taught":
        return cls(placed, np.array(labels, object), np.array(weight), np.ones(placed.vectors.shape[:2]))

    def take(self, squares: HostArray) -> "Taught":
        return Taught(self.placed.take(squares), *(array[squares] for array in self[1:]))


def shares_by_likeness(mixed: Placed, clicked: Placed) -> HostArray:
    """For a mixed square's points: the more like the clicked place, the surer that they are its class."""
    distances = squared_distances(mixed.vectors[0], clicked.vectors.mean(axis=1))[:, 0]
    return np.linspace(1, 0, len(distances))[np.argsort(np.argsort(distances))]


class Start(NamedTuple):
    """What the columns of `prior` mean."""

    classes: tuple[str, ...] = ()
    threshold: float = 0.5
    divides_all_tissue: bool = False

    def column(self, name: str) -> int | None:
        identities = list(map(class_identity, self.classes))
        return identities.index(class_identity(name)) if class_identity(name) in identities else None


def _logit(probability: HostArray | float) -> HostArray:
    probability = np.clip(probability, 0.01, 0.99)
    return np.asarray(np.log(probability / (1 - probability)), np.float32)


def _worst(faults: HostArray) -> HostArray:
    """The places of some that are above 0. The very worst are much alike, so half are drawn from them all."""
    faulty, half = np.flatnonzero(faults > 0), _MINED_AT_ONCE // 2
    return np.union1d(faulty[np.argsort(-faults[faulty])[:half]], faulty[:: len(faulty) // half + 1])


class Classifier:
    def __init__(self, taught: Taught, first: str, start: Start, with_further: bool = True) -> None:
        self.taught, self.first, self._start = taught, first, start
        self._first = self._process(first, taught)
        self._cleared: GaussianProcess | None = None
        self._furthest_cut = _FURTHEST_CUT * min(1, len(taught.labels) / _ANSWERS_FOR_FURTHEST_CUT)
        counts = Counter(taught.labels.tolist())
        known = [name for name in start.classes if start.column(name) != start.column(first)]
        known += [NO_CLASS] * bool(known and not start.divides_all_tissue)
        counts.update(dict.fromkeys(known, LEAST_ANSWERS))
        named = [name for name, _ in counts.most_common() if name not in (first, NO_CLASS, UNSAID_CLASS)]
        learned = [name for name in named if counts[name] >= LEAST_ANSWERS][: MOST_CLASSES - 1]
        self.further = sorted(learned, key=class_identity) if with_further else []
        self.scarce = {name: counts[name] for name in named if name not in learned}
        has_rest = bool(self.further) and counts[NO_CLASS] >= LEAST_ANSWERS
        outputs = [*self.further, *[NO_CLASS] * has_rest]
        rest = taught.take(np.isin(taught.labels, outputs))
        self._shares = {name: self._process(name, rest) for name in outputs if outputs[1:]}
        self.divides_all_tissue = bool(self.further) and not has_rest

    def learn_none_in(self, sample: Placed, squares: HostArray) -> None:
        """Learn that these squares of the sample hold none of the first class, and change little elsewhere.

        As answers they would outvote all others. So a second process learns only what sets them apart. It is
        shown, a few times over, those that are still mistaken, and the others that have lost the most.
        """
        if not len(squares):
            return
        others = np.setdiff1d(np.arange(len(sample.vectors)), squares)
        others = others[:: len(others) // _MOST_GUARDED + 1]
        before, shown, kept = self.logits(sample.take(others)), squares[:0], np.zeros(0, int)
        for _ in range(_MINING_ROUNDS):
            logits = self.logits(sample.take(squares)).max(axis=1)
            shown = np.union1d(shown, squares[_worst(logits - _SURELY_NOT)])
            lost = (logistic(before) - logistic(self.logits(sample.take(others)))).max(axis=1)
            kept = np.union1d(kept, _worst(lost - _LEAST_LOSS if len(kept) else before.max(axis=1)))
            both, self._cleared = sample.take(np.concatenate([shown, others[kept]])), None
            share = np.concatenate([np.zeros((len(shown), before.shape[1])), logistic(before[kept])])
            points, anchors = self._points(UNSAID_CLASS, both), self.squares(both, UNSAID_CLASS)
            about = share.ravel(), np.ones(share.size), anchors, self.logits(both).ravel()
            self._cleared = GaussianProcess.fitted(points, *about)

    def without(self, answers: HostArray) -> "Classifier":
        """One for the first class alone, to which these of its answers were never given."""
        others = np.setdiff1d(np.arange(len(self.taught.labels)), answers)
        classifier = Classifier(self.taught.take(others), self.first, self._start, with_further=False)
        classifier._cleared = self._cleared
        return classifier

    def _prior(self, name: str, placed: Placed) -> HostArray:
        start, prior = self._start, placed.prior / np.float32(255)
        first, own = start.column(self.first), start.column(name)
        if own is None:
            return np.zeros(prior.shape[:2], np.float32)
        if own == first or first is None:
            return _logit(prior[..., own]) - _logit(start.threshold if own == 0 else 0.5)
        return _logit((prior[..., own] + 0.01) / (1.02 - prior[..., first]))

    def squares(self, placed: Placed, name: str) -> Places:
        return Places(placed.vectors.mean(axis=1), self._prior(name, placed).mean(axis=1), placed.slide)

    def _points(self, name: str, placed: Placed) -> Places:
        _, points, dimensions = placed.vectors.shape
        vectors = placed.vectors.reshape(-1, dimensions)
        return Places(vectors, self._prior(name, placed).ravel(), placed.slide.repeat(points))

    def _process(self, name: str, taught: Taught) -> GaussianProcess:
        share = (taught.labels == name)[:, None] * taught.share
        weight = np.repeat(_POINT_WEIGHT * taught.weight, share.shape[1])
        chance = taught.weight * np.random.default_rng(0).random(len(share))
        anchors = self.squares(taught.placed.take(np.argsort(-chance)[:_MOST_ANCHORS]), name)
        return GaussianProcess.fitted(self._points(name, taught.placed), share.ravel(), weight, anchors)

    def _logits(self, name: str, process: GaussianProcess, placed: Placed) -> HostArray:
        return process.logits(self._points(name, placed)).reshape(placed.vectors.shape[:2])

    def logits(self, placed: Placed) -> HostArray:
        """Of the first class, at each point."""
        logits = self._logits(self.first, self._first, placed)
        return logits + self._logits(UNSAID_CLASS, self._cleared, placed) if self._cleared else logits

    def shares(self, placed: Placed) -> HostArray:
        """(squares, POINTS, outputs): how the further classes, and then none, share what the first leaves."""
        if not self._shares:
            return np.ones((*placed.vectors.shape[:2], 1), np.float32)
        odds = np.dstack([logistic(self._logits(*each, placed)) for each in self._shares.items()]) + 1e-4
        return np.asarray(odds / odds.sum(axis=2, keepdims=True))

    def _some_of(self, sample: Placed) -> Placed:
        return sample.take(slice(None, None, len(sample.vectors) // _SQUARES_FOR_AREAS + 1))

    def cut(self, sample: Placed) -> float:
        """The logit from which a point is of the first class, so that it gets the area that is expected.

        At even odds the rarer class would lose most of what is in doubt.
        """
        logits = self.logits(self._some_of(sample))
        expected = logistic(logits * (1 if self._start.classes else _SHARPNESS)).mean()
        matching = np.quantile(logits, 1 - expected)
        return float(np.clip(matching, -self._furthest_cut, self._furthest_cut))

    def _boosts(self, sample: Placed) -> HostArray:
        """Factors on the shares, by which each further class too wins the area that is expected."""
        shares, rest = self.shares(some := self._some_of(sample)), logistic(-self.logits(some)).ravel()
        shares, boosts = shares.reshape(len(rest), -1), np.zeros(len(self._shares))
        for _ in range(_BOOSTING_STEPS):
            won = np.bincount((shares * np.exp(boosts)).argmax(axis=1), rest, len(boosts))
            boosts += 0.3 * np.log((rest @ shares + 1) / (won + 1))
            boosts = (boosts - boosts.max()).clip(-self._furthest_cut)
        return np.asarray(np.exp(boosts))

    def heads(self, space: Space, sample: Placed, units: int, seed: int) -> dict[str, HostArray]:
        """Networks that learn what the processes say of the whole sample, as a model's arrays."""
        rng, points = np.random.default_rng(seed), sample.vectors.shape[1]
        drawn = rng.permutation(len(sample.vectors))[: _TAUGHT_POINTS // points]
        placed = Placed.joined([sample.take(drawn), self.taught.placed])
        answers = self.taught.weight * _SHARE_OF_ANSWERS * len(drawn) / max(self.taught.weight.sum(), 100)
        chance = np.repeat(np.concatenate([np.ones(len(drawn)), np.maximum(answers, 1)]), points)
        inputs = placed.vectors.reshape(len(chance), -1) * np.float32(_INPUT_SCALE)

        def head(target: HostArray, chance: HostArray) -> dict[str, HostArray]:
            network: Network = fit_network(inputs.__getitem__, target, chance, units, _DECAY, seed)
            return space.head_of(network._replace(weights=network.weights * _INPUT_SCALE))

        first = logistic(self.logits(placed)).ravel()
        arrays = head(first, chance)
        if self._shares:
            shares = self.shares(placed).reshape(len(chance), -1) * self._boosts(sample)
            further = head(shares / shares.sum(axis=1, keepdims=True), chance * (1.05 - first))
            arrays |= {HEAD + name: array for name, array in further.items()}
        return arrays
