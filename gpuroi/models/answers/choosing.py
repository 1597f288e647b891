"""Which of a sample's `free` squares to ask about next."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from gpuroi.models.answers.classifier import Classifier, Placed
from gpuroi.models.answers.process import covariance, squared_distances
from gpuroi.models.fitting.estimators import fit_kmeans
from gpuroi.models.fitting.holdout import logistic
from gpuroi.ops.arrays import Device, HostArray

_CANDIDATES = 6000
_DOUBTFUL = 900
_MOST_CLUSTERS = 1200
_DISLIKE_OF_BORDERS = 0.5
"""A square that the model splits is likely to be mixed, and then its answer may teach nothing."""
_NEAREST_PER_CHOICE = 4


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


def alike(sample: Placed, free: HostArray, found: Placed, count: int) -> HostArray:
    """Some of the nearest to any of the `found` squares. The very nearest would only repeat them."""
    distances = squared_distances(sample.vectors[free].mean(axis=1), found.vectors.mean(axis=1)).min(axis=1)
    return np.asarray(free[np.argsort(distances, kind="stable")[::_NEAREST_PER_CHOICE][:count]])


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

    places, known = (classifier.squares(own, classifier.first) for own in (sample.take(free), asked))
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
