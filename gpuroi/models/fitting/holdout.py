"""Held-out samples, and what is fitted on them: the calibration, the threshold and the training score."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuroi.errors import UsageError
from gpuroi.ops.arrays import Array, HostArray

_BLOCK_PX = 128
_THRESHOLDS = np.arange(26, 230) / 255
_RESAMPLES = 1000
_AREA_RATIO = 1.03
"""On held-out patients. Unlike tumor scores lower, so held-out organs then get a little under 1."""
_AREA_SPAN = 0.04
_DOUBT_FOR_ONE_UNIT = 4.0
"""In the network's score."""
_PRIOR_SHARE = 0.25
"""The usual cut rises by this share of the labels' log odds against tumor."""
_LIMITS = (0.05, 0.95)
_PLAIN = (0.3, 0.7)
"""Probabilities are smoothed before they are cut, so a threshold beyond these moves every outline."""


class Folds(NamedTuple):
    of_sample: HostArray
    """The fold that holds out each sample; -1 for every sample where nothing can be held out."""
    split: str
    unit: HostArray
    """Each sample's group or block, which is held out as one."""

    def among(self, samples: HostArray) -> "Folds":
        return Folds(self.of_sample[samples], self.split, self.unit[samples])


class Apart(NamedTuple):
    """For features that were themselves learned from the labels."""

    windows: Folds
    """Its samples are the windows."""
    observations: Sequence[Sequence[Any]]
    """For each fold, all the windows, with features that were learned without it."""


def require_both_classes(tumor: HostArray) -> None:
    if tumor.all() or not tumor.any():
        found = "no label" if not len(tumor) else "only tumor" if tumor.any() else "no tumor"
        raise UsageError(
            f"the training tissue holds {found}; it needs tumor and non-tumor, at least a superpixel of each"
        )


def split_folds(
    groups: Sequence[str], window: HostArray, position_px: HostArray, tumor: HostArray, count: int, seed: int
) -> Folds:
    """Deal samples into up to `count` folds, so that both classes remain when any one fold is held out.

    Whole groups are held out where that is possible, and otherwise blocks of 128 px.

    Parameters
    ----------
    groups : the group of each window
    window : each sample's window
    position_px : each sample's (x, y) in its window
    """
    require_both_classes(tumor)
    group = np.unique(list(groups), return_inverse=True)[1][window]
    block = np.column_stack([window, position_px // _BLOCK_PX])
    for split, keys in (("groups", group[:, None]), ("blocks within the images", block)):
        unit = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        shuffled = np.random.default_rng(seed).permutation(unit.max() + 1)
        # Dealing in order of tumor share gives every fold a like share.
        share = np.bincount(unit, tumor) / np.bincount(unit)
        order = shuffled[np.argsort(share[shuffled], kind="stable")]
        fold = (np.argsort(order) % count)[unit]
        if len(np.unique(fold[tumor])) > 1 and len(np.unique(fold[~tumor])) > 1:
            return Folds(fold, split, unit)
    return Folds(np.full(len(tumor), -1), "none (too few labels; scored on the training samples)", 0 * unit)


def balanced(tumor: HostArray, among: HostArray, limit: int, rng: np.random.Generator) -> HostArray:
    """Up to `limit` of the indices `among`, as many tumor as not. The rarer class repeats if need be."""
    classes = among[tumor[among]], among[~tumor[among]]
    each = min(limit // 2, max(map(len, classes)))
    return np.sort(np.concatenate([np.resize(rng.permutation(members), each) for members in classes]))


def logistic(logit: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(logit / 2)


def calibrate(score: HostArray, tumor: HostArray, weight: HostArray) -> tuple[float, float]:
    """Platt's slope and offset: `logistic(slope * score + offset)` is the probability of tumor.

    `weight` is the area that each sample stands for, which restores the labels' natural prevalence.
    """
    from scipy.optimize import minimize

    weight = weight / weight.sum()
    spread = float(score.std()) or 1.0
    # Soft targets keep the slope finite where the scores separate the classes.
    target = np.where(tumor, 1 - 1 / (tumor.sum() + 2), 1 / ((~tumor).sum() + 2))

    def loss(line: HostArray) -> tuple[float, HostArray]:
        logit = line[0] * score / spread + line[1]
        error = weight * (logistic(logit) - target)
        gradient = np.array([error @ score / spread, error.sum()])
        return float(weight @ (np.logaddexp(0, logit) - target * logit)), gradient

    # A positive floor: a poor held-out score must not turn the classifier upside down.
    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=[(0.25, None), (None, None)]).x
    return float(slope / spread), float(offset)


def _found(probability: HostArray, weight: HostArray, thresholds: HostArray) -> HostArray:
    """The weight at or above each threshold."""
    order = np.argsort(probability)
    above = np.append(np.cumsum(weight[order][::-1])[::-1], 0)
    return np.asarray(above[np.searchsorted(probability[order], thresholds)])


def best_threshold(probability: HostArray, tumor: HostArray, weight: HostArray) -> float:
    """The threshold for F1: the middle of those within 0.002 of the best, which is steadier than the best."""
    hits = _found(probability, weight * tumor, _THRESHOLDS)
    f1 = 2 * hits / (_found(probability, weight, _THRESHOLDS) + weight @ tumor)
    good = _THRESHOLDS[f1 >= f1.max() - 0.002]
    return float(good[len(good) // 2])


def _measures(areas: HostArray) -> dict[str, HostArray]:
    """From the areas (..., 4) of the hits, of the tumor, of what was called tumor, and of all."""
    hits, truth, found, whole = areas.T
    return {
        "f1": 2 * hits / (truth + found),
        "precision": hits / np.where(found, found, 1),
        "recall": hits / truth,
        "baseline_f1": 2 * truth / (truth + whole),
    }


def _intervals(by_unit: HostArray) -> dict[str, list[float]]:
    """95% bootstrap intervals. `gain` is that of F1 over calling everything tumor."""
    from scipy.special import ndtr, stdtrit

    count, rng = len(by_unit), np.random.default_rng(0)
    areas = np.array([by_unit[rng.integers(count, size=count)].sum(axis=0) for _ in range(_RESAMPLES)])
    measures = _measures(areas[areas[:, 1] > 0])
    measures["gain"] = measures["f1"] - measures.pop("baseline_f1")
    # Plain percentiles are too narrow for few units. These are widened as Student's t would be.
    tail = ndtr(np.sqrt(count / (count - 1)) * stdtrit(count - 1, 0.025))
    return {name: np.quantile(values, [tail, 1 - tail]).tolist() for name, values in measures.items()}


def held_out_scores(
    probability: HostArray, tumor: HostArray, weight: HostArray, threshold: float, folds: Folds
) -> dict[str, Any]:
    """The scores, with intervals from resampling the units that were held out."""
    called, unit = probability >= threshold, np.unique(folds.unit, return_inverse=True)[1]
    masks = called & tumor, tumor, called, 1
    by_unit = np.column_stack([np.bincount(unit, weight * mask) for mask in masks])
    scores = {name: float(value) for name, value in _measures(by_unit.sum(axis=0)).items()}
    resampled = len(by_unit) > 1
    return scores | {
        "split": folds.split,
        "units": len(by_unit) if resampled else 0,
        "interval": _intervals(by_unit) if resampled else None,
    }


def unbiased_cut(score: HostArray, tumor: HostArray, weight: HostArray, units: float) -> float:
    """The score from which a sample is tumor, given the held-out scores of `units` patients or blocks.

    Few patients put the matching cut almost anywhere, so it is moved towards the usual one by as much as
    chance could explain. That lies near 0, the even odds at which the network was fitted.
    """
    order = np.argsort(-score, kind="stable")
    # Where the scores separate the classes, these two lie either side of the gap.
    areas = weight @ tumor * (_AREA_RATIO + np.array([-_AREA_SPAN, _AREA_SPAN]))
    matching = np.interp(areas, np.cumsum(weight[order]), score[order]).mean()
    usual, doubt = _PRIOR_SHARE * np.log((weight @ ~tumor) / (weight @ tumor)), _DOUBT_FOR_ONE_UNIT / units
    return float(np.clip(usual, matching - doubt, matching + doubt))


def unbiased_threshold(
    logit: HostArray, slope: float, offset: float, tumor: HostArray, weight: HostArray, units: float
) -> float:
    """For calibrated logits. Only the held-out areas themselves can put it beyond `_PLAIN`."""
    matching, moved = (
        threshold_at(slope * unbiased_cut((logit - offset) / slope, tumor, weight, count) + offset)
        for count in (np.inf, units)
    )
    return float(np.clip(moved, min(matching, _PLAIN[0]), max(matching, _PLAIN[1])))


def threshold_at(logit: float) -> float:
    return float(np.clip(logistic(np.array(logit)), *_LIMITS))
