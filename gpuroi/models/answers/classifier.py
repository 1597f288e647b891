"""From answers to probabilities, to the heads of an ordinary model, and to the next squares to ask about.

As in every model, one process tells the first class from the rest, and the others share out that rest.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import NO_CLASS
from gpuroi.models.answers.space import Space, SquareRows
from gpuroi.models.fitting.estimators import fit_kmeans
from gpuroi.models.fitting.holdout import logistic
from gpuroi.models.fitting.network import Network, fit_network
from gpuroi.models.slic.model import HEAD
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.settings.classes import MOST_CLASSES, class_identity

_VARIANCE = 30.0
"""Of the logit, before any answer."""
_FALL_OFF = 1.0
_PRIOR_TRUST, _PRIOR_DOUBT = 0.6, 0.3
"""The mean and the standard deviation of the factor on the starting model's logit."""
_MOST_STEPS, _TOLERANCE = 20, 0.02
_AT_ONCE = 4096
LEAST_ANSWERS = 2
"""For a further class."""

_SQUARES_FOR_AREAS = 2500
_AREA_SHARE = 0.97
"""Mixed squares teach nothing, and they get a little more of the first class than they hold."""
_FURTHEST_CUT, _ANSWERS_FOR_FURTHEST_CUT = 1.2, 100
"""In logits. Where a class is very rare, the slight doubt about all the rest would add up to more than it."""
_BOOSTING_STEPS = 20
_TAUGHT_POINTS = 40_000
_INPUT_SCALE = 15.0
_DECAY = 1.0
_SHARE_OF_ANSWERS = 0.1
"""Of the network's draws, so that it follows the process most closely where the user has looked."""
_CANDIDATES = 6000
_DOUBTFUL = 900
_MOST_CLUSTERS = 1200
_DISLIKE_OF_BORDERS = 1.0
"""A square that the model splits is likely to be mixed, and then its answer teaches nothing."""


class Places(NamedTuple):
    vectors: HostArray
    """(places, dimensions), in a `Space`."""
    prior: HostArray
    """The logit of the model that the project started from; 0 without one."""

    def take(self, chosen: HostArray | slice) -> "Places":
        return Places(self.vectors[chosen], self.prior[chosen])


def squared_distances(first: HostArray, second: HostArray) -> HostArray:
    distances = first @ (-2 * second.T)
    distances += np.square(first).sum(axis=1)[:, None]
    distances += np.square(second).sum(axis=1)
    return np.asarray(distances)


def covariance(first: Places, second: Places) -> HostArray:
    values = squared_distances(first.vectors, second.vectors)
    values *= -_FALL_OFF
    np.exp(values, out=values)
    values *= _VARIANCE
    values += 1
    if second.prior.any():
        values += np.outer(_PRIOR_DOUBT * first.prior, _PRIOR_DOUBT * second.prior)
    return values


class GaussianProcess(NamedTuple):
    """Tells one class from the rest, by Laplace's approximation.

    From a few hundred answers it is more accurate than a network, and it knows where it is in doubt.
    """

    answers: Places
    factors: HostArray

    @classmethod
    def fitted(cls, answers: Places, is_member: HostArray, weight: HostArray) -> "GaussianProcess":
        """An answer of `weight` 2 counts as two."""
        between = covariance(answers, answers).astype(np.float64)
        logit = mean = _PRIOR_TRUST * answers.prior.astype(np.float64)
        factors = np.zeros(len(mean))
        for _ in range(_MOST_STEPS if len(mean) else 0):
            probability = logistic(logit)
            # The floor keeps Newton's step short where an answer contradicts a confident logit.
            curvature = np.maximum(probability * (1 - probability), abs(is_member - probability) / 4 + 1e-4)
            noisy = between + np.diag(1 / (weight * curvature))
            system = cho_factor(noisy, overwrite_a=True, check_finite=False)
            factors = cho_solve(system, logit - mean + (is_member - probability) / curvature)
            logit, before = mean + between @ factors, logit
            if abs(logit - before).max() < _TOLERANCE:
                break
        return cls(answers, factors.astype(np.float32))

    def logits(self, places: Places) -> HostArray:
        logits = np.float32(_PRIOR_TRUST) * places.prior
        for start in range(0, len(logits), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            logits[part] += covariance(places.take(part), self.answers) @ self.factors
        return np.asarray(logits)


class Placed(NamedTuple):
    """Squares in a `Space`. Each array starts with the axes (squares, POINTS)."""

    vectors: HostArray
    prior: HostArray
    """As in `SquareRows`."""
    looks: HostArray
    """What `Space.looks` gives."""

    @classmethod
    def of(cls, rows: SquareRows, space: Space) -> "Placed":
        return cls(space.place(rows), rows.prior, space.looks(rows))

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

    def take(self, squares: HostArray) -> "Taught":
        return Taught(self.placed.take(squares), self.labels[squares], self.weight[squares])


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


class Classifier:
    def __init__(self, taught: Taught, first: str, start: Start, with_further: bool = True) -> None:
        self.taught, self.first, self._start = taught, first, start
        self._first = self._process(first, taught)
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

    def without(self, answers: HostArray) -> "Classifier":
        """One for the first class alone, to which these of its answers were never given."""
        others = np.setdiff1d(np.arange(len(self.taught.labels)), answers)
        return Classifier(self.taught.take(others), self.first, self._start, with_further=False)

    def _prior(self, name: str, placed: Placed) -> HostArray:
        start, prior = self._start, placed.prior / np.float32(255)
        first, own = start.column(self.first), start.column(name)
        if own is None:
            return np.zeros(prior.shape[:2], np.float32)
        if own == first or first is None:
            return _logit(prior[..., own]) - _logit(start.threshold if own == 0 else 0.5)
        return _logit((prior[..., own] + 0.01) / (1.02 - prior[..., first]))

    def squares(self, placed: Placed, name: str | None = None) -> Places:
        return Places(placed.vectors.mean(axis=1), self._prior(name or self.first, placed).mean(axis=1))

    def _process(self, name: str, taught: Taught) -> GaussianProcess:
        return GaussianProcess.fitted(self.squares(taught.placed, name), taught.labels == name, taught.weight)

    def _logits(self, name: str, process: GaussianProcess, placed: Placed) -> HostArray:
        vectors = placed.vectors.reshape(-1, placed.vectors.shape[2])
        points = Places(vectors, self._prior(name, placed).ravel())
        return process.logits(points).reshape(placed.vectors.shape[:2])

    def logits(self, placed: Placed) -> HostArray:
        """Of the first class, at each point."""
        return self._logits(self.first, self._first, placed)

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
        matching = np.quantile(logits, 1 - _AREA_SHARE * logistic(logits).mean())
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


def typical(
    sample: Placed, free: HostArray, asked: Placed, count: int, device: Device, seed: int
) -> HostArray:
    """Of the `free` squares, those nearest to the centers of the largest clusters that hold no asked one."""
    free = np.random.default_rng(seed).permutation(free)[:_CANDIDATES]
    if not 0 < count < len(free):
        return free[:count]
    vectors, covered = sample.vectors[free].mean(axis=1), asked.vectors.mean(axis=1)
    clusters = min(count + len(covered), max(count, _MOST_CLUSTERS), len(free))
    centers = fit_kmeans(vectors, clusters, device, seed).astype(np.float32)
    distances = squared_distances(centers, vectors)
    sizes = np.bincount(distances.argmin(axis=0), minlength=clusters)
    visits = np.bincount(squared_distances(centers, covered).argmin(axis=0), minlength=clusters)
    chosen = []
    for cluster in np.lexsort((-sizes, visits))[:count]:
        chosen.append(nearest := distances[cluster].argmin())
        distances[:, nearest] = np.inf
    return np.asarray(free[chosen])


def _doubt(classifier: Classifier, placed: Placed) -> tuple[HostArray, HostArray]:
    """For each square, p (1 - p) or its like for several classes, and how far its points disagree."""
    logits = classifier.logits(placed)
    first, shares = logistic(logits.mean(axis=1)), classifier.shares(placed).mean(axis=1)
    agreement = np.square(first) + np.square(1 - first) * np.square(shares).sum(axis=1)
    return (1 - agreement) / 2 + 1e-3, logits.std(axis=1)


def doubtful(
    sample: Placed, free: HostArray, asked: Placed, count: int, classifier: Classifier, seed: int
) -> HostArray:
    """One by one, the square whose answer would remove the most variance from all the doubtful ones.

    That favors what is common, and never repeats what was asked, whether it has its answer yet or not.
    """
    free = np.random.default_rng(seed).permutation(free)[:_CANDIDATES]
    if not 0 < count < len(free):
        return free[:count]
    doubt, unevenness = _doubt(classifier, sample.take(free))
    kept = np.argsort(-doubt, kind="stable")[: max(min(_DOUBTFUL, len(free) // 3), 2 * count)]
    liking = np.exp(-_DISLIKE_OF_BORDERS * unevenness[kept] / (np.median(unevenness[kept]) + 1e-3))
    free, doubt = free[kept], doubt[kept]

    places, known = classifier.squares(sample.take(free)), classifier.squares(asked)
    left = covariance(places, places)
    if len(known.prior):
        lower = cholesky(covariance(known, known) + np.diag(1 / _doubt(classifier, asked)[0]), lower=True)
        explained = solve_triangular(lower, covariance(known, places), lower=True).astype(np.float32)
        left -= explained.T @ explained
    chosen: list[int] = []
    for _ in range(count):
        variance = left.diagonal().clip(0) + 1 / doubt
        gain = np.square(left) @ doubt / variance * liking
        gain[chosen] = -1
        chosen.append(best := int(gain.argmax()))
        left -= np.outer(left[best], left[best] / variance[best])
    return np.asarray(free[chosen])
