"""The honest score: how a model does on random squares that it has not learned from."""

import numpy as np

from gpuroi.models.answers.classifier import Classifier, Placed
from gpuroi.models.answers.score import LEAST_SQUARES, Estimate, Score, score_lines
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TUMOR_CLASS

__all__ = ["Estimate", "Score", "estimated", "score_lines", "score_of"]

_LEAST_OF_FIRST = 3
_FOLDS = 5
_DRAWS = 4000
_UNSEEN_ERRORS = 0.5
"""Jeffreys' prior: so many squares of each kind of error are added, or no error seen would mean none made."""


def _called(classifier: Classifier, placed: Placed, sample: Placed) -> HostArray:
    return np.asarray((classifier.logits(placed) >= classifier.cut(sample)).mean(axis=1))


def called_unseen(classifier: Classifier, scored: HostArray, sample: Placed) -> HostArray:
    """For its `scored` answers, the share that is called the first class by a fit without that answer."""
    called = np.empty(len(scored))
    for fold in range(min(_FOLDS, len(scored))):
        held = scored[fold::_FOLDS]
        called[fold::_FOLDS] = _called(classifier.without(held), classifier.taught.placed.take(held), sample)
    return called


def estimated(
    called: HostArray, truth: HostArray, weight: HostArray, first: str = TUMOR_CLASS
) -> Score | None:
    """A Bayesian bootstrap over random squares. `truth` is 1, 0, or NaN for unsure.

    Leaving the unsure ones out would flatter the model, as borders are where it errs. So each draw takes them
    as anything from rightly called to half of each class and called at random.
    """
    if len(truth) < LEAST_SQUARES:
        return None
    unsure, rng = np.isnan(truth), np.random.default_rng(0)
    # Squares that were drawn with unequal chances count as fewer.
    counts = weight * weight.sum() / np.square(weight).sum()
    shares = np.vstack(
        [[*counts, 0, 0], rng.gamma([*counts, *[_UNSEEN_ERRORS] * 2], size=(_DRAWS, len(counts) + 2))]
    )
    mixed = np.append(0.5, rng.random(_DRAWS))
    doubted, squares, (false, missed) = (
        shares[:, :-2][:, unsure],
        shares[:, :-2][:, ~unsure],
        shares[:, -2:].T,
    )

    wrong = squares @ abs(called - truth)[~unsure] + false + missed + mixed * doubted.sum(axis=1) / 2
    outlined = shares[:, :-2] @ called + false
    real = (
        squares @ truth[~unsure]
        + missed
        + doubted @ called[unsure]
        + mixed * (doubted @ (0.5 - called[unsure]))
    )

    def estimate(values: HostArray) -> Estimate:
        low, high = np.quantile(values[1:], [0.025, 0.975])
        return Estimate(
            *(round(float(each), 4) for each in (values[0], min(low, values[0]), max(high, values[0])))
        )

    ratio = estimate(outlined / real) if np.nansum(truth) >= _LEAST_OF_FIRST else None
    total = shares.sum(axis=1)
    baseline = round(float(1 - real[0] / total[0]), 4)
    return Score(len(truth), int(unsure.sum()), estimate(1 - wrong / total), ratio, first, baseline)


def score_of(
    classifier: Classifier, scored: HostArray, unsure: Placed, weight: HostArray, sample: Placed
) -> Score | None:
    """`scored` are the random ones among its answers. `weight` has theirs, and then the `unsure` ones'."""
    if len(weight) < LEAST_SQUARES:
        return None
    called = np.concatenate([called_unseen(classifier, scored, sample), _called(classifier, unsure, sample)])
    truth = np.append(
        classifier.taught.labels[scored] == classifier.first, np.full(len(unsure.vectors), np.nan)
    )
    return estimated(called, truth, weight, classifier.first)
