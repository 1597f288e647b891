"""How well two sets of readings agree. Every figure has a 95% interval; docs/agreement.md has the methods."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import fdtri, stdtrit

from gpuroi.ops.arrays import HostArray

_UPPER, _Z = 0.975, 1.959964
_RESAMPLINGS = 1000


class Figure(TypedDict):
    estimate: float
    low: float
    high: float


class Confusion(NamedTuple):
    grades: HostArray
    counts: HostArray
    """A row for each of their grades, and a column for each of ours."""


def _figure(estimate: float, low: float, high: float) -> Figure:
    return {"estimate": round(float(estimate), 6), "low": round(float(low), 6), "high": round(float(high), 6)}


def bias_and_limits(differences: HostArray) -> tuple[Figure, Figure, Figure]:
    """The mean difference, and the lower and the upper limit of agreement, after Bland and Altman."""
    count, mean, spread = len(differences), differences.mean(), differences.std(ddof=1)
    reach = stdtrit(count - 1, _UPPER) * spread / math.sqrt(count)
    lower, upper = (
        _figure(limit, limit - math.sqrt(3) * reach, limit + math.sqrt(3) * reach)
        for limit in (mean - _Z * spread, mean + _Z * spread)
    )
    return _figure(mean, mean - reach, mean + reach), lower, upper


def icc(ratings: HostArray) -> Figure | None:
    """Shrout and Fleiss's ICC(2,1): two-way random effects, absolute agreement, one rating.

    `ratings` has a row for each subject and a column for each rater. None if the subjects do not differ.
    """
    (n, k), of_subject, of_rater = ratings.shape, ratings.mean(axis=1), ratings.mean(axis=0)
    if np.allclose(of_subject, of_subject[0], rtol=1e-9, atol=0):
        return None
    subjects, raters = k * of_subject.var(ddof=1), n * of_rater.var(ddof=1)
    error = np.square(ratings - of_subject[:, None] - of_rater + ratings.mean()).sum() / ((n - 1) * (k - 1))
    estimate = (subjects - error) / (subjects + (k - 1) * error + k * (raters - error) / n)
    if math.isclose(estimate, 1):
        return _figure(1, 1, 1)
    # Satterthwaite's degrees of freedom for the weighted sum of two mean squares.
    terms = k * estimate * raters, (n * (1 + (k - 1) * estimate) - k * estimate) * error
    freedom = max(1, sum(terms) ** 2 / (terms[0] ** 2 / (k - 1) + terms[1] ** 2 / ((n - 1) * (k - 1))))
    low, high = (
        n * (subjects - f * error) / (f * (k * raters + (k * n - k - n) * error) + n * subjects)
        for f in fdtri(n - 1, freedom, [_UPPER, 1 - _UPPER])
    )
    return _figure(estimate, low, high)


def kappa(counts: HostArray, costs: HostArray) -> Figure | None:
    """Cohen's weighted kappa, with its large-sample standard error.

    `costs` weighs each cell's disagreement. None if a rater gives only one grade, when it is 0 at best.
    """
    total = counts.sum()
    shares, rows, columns = counts / total, counts.sum(axis=1) / total, counts.sum(axis=0) / total
    if min(np.count_nonzero(rows), np.count_nonzero(columns)) < 2:
        return None
    observed, by_chance = (costs * shares).sum(), rows @ costs @ columns
    estimate = 1 - observed / by_chance
    influence = costs - (1 - estimate) * np.add.outer(costs @ columns, rows @ costs)
    variance = (shares * np.square(influence - (shares * influence).sum())).sum() / total
    reach = _Z * math.sqrt(variance) / by_chance
    # The error vanishes with the disagreements, so the lower end is never above the exact one for none.
    unseen = (1 - (1 - _UPPER) ** (1 / total)) / (1 - rows @ columns)
    return _figure(estimate, max(-1, min(estimate - reach, 1 - unseen)), min(1, estimate + reach))


def share_of(hits: int, total: int) -> Figure:
    """With Wilson's interval."""
    middle = (hits + _Z**2 / 2) / (total + _Z**2)
    reach = _Z * math.sqrt(hits * (total - hits) / total + _Z**2 / 4) / (total + _Z**2)
    return _figure(hits / total, max(0, middle - reach), middle + reach)


def confusion(graded: HostArray, more_grades: Sequence[int] = ()) -> Confusion:
    """Of pairs of grades, with ours first. It also lists `more_grades`, though nobody gave them."""
    grades = np.union1d(graded, more_grades).astype(int)
    counts = np.zeros((len(grades), len(grades)), int)
    np.add.at(counts, tuple(np.searchsorted(grades, graded).T[::-1]), 1)
    return Confusion(grades, counts)


def _of_independent_pairs(values: HostArray, graded: HostArray | None) -> dict[str, Figure | None]:
    bias, lower, upper = bias_and_limits(values[:, 0] - values[:, 1])
    figures = {"bias": bias, "lower": lower, "upper": upper, "icc": icc(values)}
    if graded is not None:
        grades, counts = confusion(graded)
        steps = np.abs(np.subtract.outer(grades, grades))
        figures |= {"kappa": kappa(counts, steps**2), "linear_kappa": kappa(counts, steps)}
        figures["same_grade"] = share_of(counts.trace(), counts.sum())
    return figures


def agreement(values: HostArray, graded: HostArray | None, patients: HostArray) -> dict[str, Figure | None]:
    """All figures of (N, 2) pairs, with ours first, and of their grades if they have any.

    One patient's pairs are not independent, so an interval is widened to a bootstrap over `patients`.
    """
    figures = _of_independent_pairs(values, graded)
    groups = [np.flatnonzero(patients == patient) for patient in np.unique(patients)]
    if not 1 < len(groups) < len(values):
        return figures
    draws = np.random.default_rng(0).integers(len(groups), size=(_RESAMPLINGS, len(groups)))
    picks = (np.concatenate([groups[at] for at in draw]) for draw in draws)
    drawn = [_of_independent_pairs(values[at], None if graded is None else graded[at]) for at in picks]
    for name, own in figures.items():
        if own:
            estimates = [figure["estimate"] for each in drawn if (figure := each[name])]
            low, high = np.quantile(estimates, [1 - _UPPER, _UPPER])
            figures[name] = _figure(own["estimate"], min(low, own["low"]), max(high, own["high"]))
    return figures
