"""A Gaussian process that tells one class from the rest, by Laplace's approximation.

From a few hundred answers it is more accurate than a network, and it knows where it is in doubt.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from gpuroi.models.fitting.holdout import logistic
from gpuroi.ops.arrays import HostArray

_VARIANCE, _SHARED_VARIANCE = 30.0, 10.0
"""Of the logit before any answer: at each place, and everywhere at once."""
_BETWEEN_SLIDES = 0.7
"""Added to a squared distance. The same look may be tumor on one slide, and normal on another."""
_PRIOR_TRUST, _PRIOR_DOUBT = 0.6, 0.3
"""The mean and the standard deviation of the factor on the starting model's logit."""
_JITTER = 0.01
_MOST_STEPS, _TOLERANCE = 20, 0.05
_AT_ONCE = 4096


class Places(NamedTuple):
    vectors: HostArray
    """(places, dimensions), in a `Space`."""
    prior: HostArray
    """The logit of the model that the project started from; 0 without one."""
    slide: HostArray
    """A number for each one's slide."""

    def take(self, chosen: HostArray | slice) -> "Places":
        return Places(*(array[chosen] for array in self))


def squared_distances(first: HostArray, second: HostArray) -> HostArray:
    distances = first @ (-2 * second.T)
    distances += np.square(first).sum(axis=1)[:, None]
    distances += np.square(second).sum(axis=1)
    return np.asarray(distances)


def covariance(first: Places, second: Places) -> HostArray:
    """A rational quadratic, whose long tail lets an answer bear on tissue that is only somewhat like it."""
    values = squared_distances(first.vectors, second.vectors)
    values += 1 + np.float32(_BETWEEN_SLIDES) * (first.slide[:, None] != second.slide)
    np.divide(_VARIANCE, values, out=values)
    values += _SHARED_VARIANCE
    if second.prior.any():
        values += np.outer(_PRIOR_DOUBT * first.prior, _PRIOR_DOUBT * second.prior)
    return values


class GaussianProcess(NamedTuple):
    anchors: Places
    factors: HostArray

    @classmethod
    def fitted(
        cls, points: Places, share: HostArray, weight: HostArray, anchors: Places, base: HostArray | float = 0
    ) -> "GaussianProcess":
        """To the `share` of each point that is of the class. One of `weight` 2 counts as two.

        The logit is a sum of bumps at the `anchors`, which are far fewer than the points. It is added
        to `base`.
        """
        if not (count := len(anchors.prior)):
            return cls(anchors, np.zeros(0, np.float32))
        lower = cholesky(covariance(anchors, anchors).astype(float) + _JITTER * np.eye(count), lower=True)
        lower = lower.astype(np.float32)
        basis = solve_triangular(lower, covariance(anchors, points), lower=True, check_finite=False).T
        logit = mean = base + _PRIOR_TRUST * points.prior
        amounts = np.zeros(count)
        for _ in range(_MOST_STEPS):
            probability = logistic(logit)
            # The floor keeps Newton's step short where an answer contradicts a confident logit.
            curvature = np.maximum(probability * (1 - probability), abs(share - probability) / 4 + 1e-4)
            root = basis * np.sqrt(weight * curvature, dtype=np.float32)[:, None]
            slope = (weight * (share - probability)).astype(np.float32) @ basis - amounts
            amounts += cho_solve(cho_factor(root.T @ root + np.eye(count), check_finite=False), slope)
            logit, before = mean + basis @ amounts.astype(np.float32), logit
            if abs(logit - before).max() < _TOLERANCE:
                break
        return cls(anchors, solve_triangular(lower.T, amounts).astype(np.float32))

    def logits(self, places: Places) -> HostArray:
        logits = np.float32(_PRIOR_TRUST) * places.prior
        for start in range(0, len(logits), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            logits[part] += covariance(places.take(part), self.anchors) @ self.factors
        return np.asarray(logits)
