"""A model's error, estimated from answers at random points: for `check`, and for the score of `label`.

A confusion is an array of areas whose last two axes are the model's call and the truth, each no or yes.
Along its first axis lies the estimate, and then draws from its posterior.
"""

from typing import NamedTuple

import numpy as np

from gpuroi.models.score import LEAST_SQUARES, Estimate, Score
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TUMOR_CLASS

_DRAWS = 4000
_UNSEEN = 0.5
"""In each draw so much of a point joins each stratum's call, or no error seen would mean none made.

Its truth goes by a coin, as in a mid-p interval. Jeffreys' prior, which is half a point of either truth in
every draw, lifts the interval of a scarce class above the truth.
"""
_ALL_OR_NOTHING = 0.05
"""A prior that allows for anything, and mostly for the extremes."""
_LEAST_OF_FIRST = 3
_TRACE = 1e-12


class Points(NamedTuple):
    weight: HostArray
    """The area that each stands for."""
    stratum: HostArray
    """Numbered from 0. Their areas are taken as known."""
    called: HostArray
    """1 or 0, or a share."""
    truth: HostArray
    """1 or 0. A point with NaN is taken to be like the others of its stratum."""
    share_answered: HostArray | float = 1.0
    """Of the points that were drawn together with it."""


def confusion(points: Points, areas: HostArray | None = None, times: float = 1) -> HostArray:
    """A Bayesian bootstrap within each stratum, as if there were so many `times` the answers.

    `areas` are the known ones of the tissue that is not called and that is.
    """
    rng, strata = np.random.default_rng(0), np.eye(points.stratum.max(initial=0) + 1)[points.stratum]
    calls = np.column_stack([1 - points.called, points.called])
    masses = np.einsum("p,ps,pc->sc", points.weight, strata, calls)
    truths = points.truth[:, None] == (0, 1)
    weight = truths.any(axis=1) * points.weight / points.share_answered
    # Points that were drawn with unequal chances count as fewer.
    per_weight = weight @ strata / np.maximum(np.square(weight) @ strata, _TRACE)
    counts = np.einsum("p,ps,s,pc,pt->sct", weight, strata, per_weight, calls, truths * 1.0)
    is_possible = (masses > 0) | (areas is None)
    unseen = _UNSEEN * is_possible[..., None] * np.eye(2)[rng.integers(2, size=(_DRAWS, *masses.shape))]
    drawn = rng.gamma(times * counts + unseen)
    shares = np.concatenate([counts[None], drawn])
    shares /= np.maximum(shares.sum(axis=(2, 3), keepdims=True), _TRACE)
    found = np.einsum("dsct,s->dct", shares, masses.sum(axis=1))
    if areas is None:
        return np.asarray(found)
    is_unseen = ~found.any(axis=2, keepdims=True)
    found = np.where(is_unseen, np.concatenate([np.eye(2)[None], _anything(rng)]), found)
    return np.asarray(found / found.sum(axis=2, keepdims=True) * areas[:, None])


def _anything(rng: np.random.Generator) -> HostArray:
    return rng.dirichlet([_ALL_OR_NOTHING] * 2, (_DRAWS, 2))


def with_unseen(found: HostArray, areas: HostArray) -> HostArray:
    """With tissue on which no point could fall. The estimate takes it to be like the rest; no draw does."""
    alike = found[0] + _TRACE * np.diag(~found[0].any(axis=1))
    rates = np.concatenate([[alike / alike.sum(axis=1, keepdims=True)], _anything(np.random.default_rng(1))])
    return np.asarray(found + rates * areas[:, None])


def _ratio(part: HostArray, whole: HostArray) -> Estimate | None:
    if not whole[0]:
        return None
    values = part / np.maximum(whole, _TRACE)
    low, high = np.quantile(values[1:], [0.025, 0.975])
    figures = values[0], min(low, values[0]), max(high, values[0])
    return Estimate(*(round(float(figure), 4) for figure in figures))


def estimates(found: HostArray) -> dict[str, Estimate | None]:
    """Each figure of a confusion, or None where its divisor is estimated as nothing."""
    total, called, true, hit = found.sum((1, 2)), found[:, 1].sum(1), found[..., 1].sum(1), found[:, 1, 1]
    return {
        "tumor_fraction": _ratio(true, total),
        "area_ratio": _ratio(called, true),
        "precision": _ratio(hit, called),
        "recall": _ratio(hit, true),
        "accuracy": _ratio(hit + found[:, 0, 0], total),
    }


def estimated(
    called: HostArray, truth: HostArray, weight: HostArray, first: str = TUMOR_CLASS
) -> Score | None:
    """The score from a project's random squares. `truth` is NaN for a mixed one whose point has no answer.

    Leaving those out would flatter the model, as borders are where it errs. So each draw takes them as
    anything from rightly called to half of each class and called at random.
    """
    if len(truth) < LEAST_SQUARES:
        return None
    is_mixed = np.isnan(truth)
    points = Points(weight * ~is_mixed, np.zeros(len(truth), int), called, truth)
    wrong = np.append(0.5, np.random.default_rng(1).random(_DRAWS))[:, None, None] / 2
    mixed = np.array([1 - called, called]) @ (weight * is_mixed)
    found = estimates(confusion(points) + abs(np.eye(2) - wrong) * mixed[:, None])
    accuracy, share = found["accuracy"], found["tumor_fraction"]
    assert accuracy and share
    ratio = found["area_ratio"] if np.nansum(truth) >= _LEAST_OF_FIRST else None
    return Score(len(truth), int(is_mixed.sum()), accuracy, ratio, first, round(1 - share.value, 4))
