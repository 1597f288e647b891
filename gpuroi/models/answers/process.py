"""A Gaussian process that tells one class from the rest, by Laplace's approximation.

From a few hundred answers it is more accurate than a network, and it knows where it is in doubt.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from gpuroi.models.fitting.holdout import logistic
from gpuroi.ops.arrays import HostArray

_VARIANCE = 30.0
"""Of the logit, before any answer."""
_FALL_OFF = 1.0
_PRIOR_TRUST, _PRIOR_DOUBT = 0.6, 0.3
"""The mean and the standard deviation of the factor on the starting model's logit."""
_MOST_STEPS, _TOLERANCE = 20, 0.02
_AT_ONCE = 4096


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
            system = cho_factor(
                between + np.diag(1 / (weight * curvature)), overwrite_a=True, check_finite=False
            )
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
