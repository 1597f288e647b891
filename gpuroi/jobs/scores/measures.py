"""Scores from pixel counts, of the tumor and of each class: pooled, with intervals, and compared in pairs."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.labels.classes import UNKNOWN
from gpuroi.labels.formats import NO_CLASS
from gpuroi.ops.arrays import HostArray
from gpuroi.results.result import OK
from gpuroi.settings.classes import TUMOR_CLASS

BOUNDARY_REACH_PX = 200
BOUNDARY_BIN_PX = 5
COUNT_NAMES = ("tp", "fp", "fn", "tn")

_BOUNDARY_BINS = BOUNDARY_REACH_PX // BOUNDARY_BIN_PX + 1
_RESAMPLES = 2000
_INTERVAL = (0.025, 0.975)
_UNSAID_ROW = "(non-tumor)"


class Tally(NamedTuple):
    """Counts of working pixels, which add up over windows, images and patients."""

    counts: HostArray = np.zeros(4, np.int64)
    """In the order of COUNT_NAMES."""
    by_probability: HostArray = np.zeros((2, 256), np.int64)
    """Non-tumor, then tumor."""
    by_distance: HostArray = np.zeros((2, _BOUNDARY_BINS), np.int64)
    """Right, then wrong, by distance to the annotation's boundary. The last bin is everything further."""
    labelled: HostArray = np.zeros((2, 2), np.int64)
    """Non-tumor, then tumor, each on glass and then on tissue. No model has a part in these."""
    confusion: HostArray = np.zeros((), np.int64)
    """What `confusion_of` gives, for a model of several classes."""

    def __add__(self, other: "Tally") -> "Tally":  # type: ignore[override]
        return Tally(*map(operator.add, self, other))


def _boundary_bins(truth: HostArray, interior: Box) -> HostArray:
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    tumor, other = (cv2.dilate((truth == label).view(np.uint8), cross) for label in (1, 0))
    off_boundary = 1 - np.minimum(tumor, other)
    if off_boundary.all():
        return np.full(interior.shape, _BOUNDARY_BINS - 1, np.uint8)
    distance = cv2.distanceTransform(off_boundary, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[interior.slices]
    return np.asarray(np.minimum(distance, BOUNDARY_REACH_PX).astype(np.uint8) // BOUNDARY_BIN_PX)


def tally_window(
    truth: HostArray,
    interior: Box,
    tissue: HostArray,
    probability: HostArray,
    called: HostArray,
    labels_glass: bool = True,
) -> Tally:
    """Count the labelled pixels of `interior`.

    `truth` reaches BOUNDARY_REACH_PX around `interior` where the slide does; the other arrays cover it.
    Glass is scored only where it is labelled or called tumor. Without `labels_glass` its label is merely
    implied, and it is left out of the baseline too.
    """
    other, tumor = (truth[interior.slices] == label for label in (0, 1))
    labelled = [
        [np.count_nonzero(kind & place) for place in (~tissue, tissue)]
        for kind in (other if labels_glass else other & tissue, tumor)
    ]
    scored = tumor | other & (tissue | called)
    bins = _boundary_bins(truth, interior)[scored]
    tumor, called = tumor[scored], called[scored]

    def histograms(values: HostArray, second: HostArray, size: int) -> HostArray:
        return np.bincount(values + second * np.uint16(size), minlength=2 * size).reshape(2, size)

    kinds = called & tumor, called & ~tumor, ~called & tumor, ~called & ~tumor
    return Tally(
        np.array([np.count_nonzero(kind) for kind in kinds]),
        histograms(probability[scored], tumor, 256),
        histograms(bins, called != tumor, _BOUNDARY_BINS),
        np.array(labelled),
    )


def confusion_of(truth: HostArray, called: HostArray, tissue: HostArray, classes: int) -> HostArray:
    """Rows: each labelled class, none, and non-tumor of any class. Columns: each called class, and none.

    As for the tumor, glass counts only where it is labelled or called as a class.
    """
    scored = (truth != UNKNOWN) & (tissue | (truth < classes) | (called < classes))
    cells = np.minimum(truth[scored], classes + 1) * np.uint16(classes + 1) + called[scored]
    return np.bincount(cells, minlength=(classes + 2) * (classes + 1)).reshape(classes + 2, -1)


def ratio(part: HostArray, whole: HostArray) -> HostArray:
    return np.asarray(np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0))


def overlap_scores(tp: HostArray, fp: HostArray, fn: HostArray) -> dict[str, HostArray]:
    return {
        "f1": ratio(2 * tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
    }


def f1_of(counts: HostArray) -> HostArray:
    """F1 from (..., 4) counts."""
    return overlap_scores(*np.moveaxis(counts, -1, 0)[:3])["f1"]


def precision_recall(by_probability: HostArray) -> tuple[HostArray, HostArray]:
    """The curve over all thresholds, from the highest down."""
    false, true = np.moveaxis(by_probability[..., ::-1].cumsum(-1), -2, 0)
    return ratio(true, true + false), ratio(true, np.broadcast_to(true[..., -1:], true.shape))


def _tumor_scores(tally: Tally) -> dict[str, HostArray]:
    tp, fp, fn, _ = np.moveaxis(tally.counts, -1, 0)
    other, tumor = np.moveaxis(tally.labelled.sum(-1), -1, 0)
    precision, recall = precision_recall(tally.by_probability)
    found = {
        **overlap_scores(tp, fp, fn),
        "average_precision": (np.nan_to_num(precision) * np.diff(recall, prepend=0)).sum(-1),
        "tumor_area_error": ratio(fp - fn, tp + fn),
        "baseline_f1": ratio(2 * tumor, 2 * tumor + other),
        "tissue_baseline_f1": ratio(2 * tally.labelled[..., 1, 1], tumor + tally.labelled[..., 1].sum(-1)),
    }
    # Without any tumor these say nothing; the false area does.
    return {name: np.where(tp + fn > 0, value, np.nan) for name, value in found.items()}


def _class_counts(tally: Tally, classes: Sequence[str]) -> tuple[HostArray, HostArray, HostArray]:
    """Each class's hits, labelled and called pixels. Non-tumor of any class counts only against the tumor."""
    own, confusion = np.arange(len(classes)), tally.confusion
    called = confusion[..., :-1, own].sum(-2) + confusion[..., -1, own] * (np.array(classes) == TUMOR_CLASS)
    return confusion[..., own, own], confusion[..., own, :].sum(-1), called


def _class_scores(hits: HostArray, true: HostArray, called: HostArray) -> dict[str, HostArray]:
    found = overlap_scores(hits, called - hits, true - hits) | {"area_error": ratio(called - true, true)}
    return {name: np.where(true > 0, value, np.nan) for name, value in found.items()}


def _numbers(found: dict[str, Any]) -> dict[str, float | None]:
    return {name: None if np.isnan(value) else float(value) for name, value in found.items()}


def _of_class(found: dict[str, HostArray], place: int) -> dict[str, HostArray]:
    return {name: values[..., place] for name, values in found.items()}


def scores(total: Tally, mpp: float | None, classes: Sequence[str] = ()) -> dict[str, Any]:
    """Every score of a tally at `mpp` µm per working pixel. What is undefined is None.

    `classes` are those of a model that has any besides the tumor.
    """
    pixel_mm2 = (mpp / 1000) ** 2 if mpp else np.nan
    tp, fp, fn, _ = counts = total.counts.tolist()
    areas_px = {"true_area_mm2": tp + fn, "predicted_area_mm2": tp + fp, "false_area_mm2": fp}
    of_tumor = _numbers(_tumor_scores(total) | {name: area * pixel_mm2 for name, area in areas_px.items()})
    of_tumor |= zip(COUNT_NAMES, counts, strict=True)
    if not classes:
        return of_tumor
    hits, true, called = _class_counts(total, classes)
    found = _class_scores(hits, true, called)
    found |= {"true_area_mm2": true * pixel_mm2, "predicted_area_mm2": called * pixel_mm2}
    columns = [*classes, NO_CLASS]
    rows = zip([*columns, _UNSAID_ROW], total.confusion.tolist(), strict=True)
    return {
        **(of_tumor if TUMOR_CLASS in classes else dict.fromkeys(of_tumor)),
        "classes": {name: _numbers(_of_class(found, place)) for place, name in enumerate(classes)},
        "mean_iou": float(np.nanmean(found["iou"])) if true.any() else None,
        "confusion": {name: dict(zip(columns, counts, strict=True)) for name, counts in rows},
    }


def absolute_area_error(images: Sequence[Tally]) -> float | None:
    """The images' errors in tumor area, as a share of all tumor, without letting them cancel."""
    tp, fp, fn, _ = np.array([image.counts for image in images]).T
    return float(np.abs(fp - fn).sum() / (tp + fn).sum()) if (tp + fn).any() else None


def draws_of(groups: Sequence[str], seed: int) -> HostArray:
    """How often each image is in each resample of whole groups."""
    names, group_of = np.unique(np.asarray(groups), return_inverse=True)
    chances = np.full(len(names), 1 / len(names))
    return np.random.default_rng(seed).multinomial(len(names), chances, _RESAMPLES)[:, group_of].astype(float)


def _resampled(images: Sequence[Tally], groups: Sequence[str], seed: int) -> Tally:
    """The pooled counts of each resample, along a first axis."""
    draws = draws_of(groups, seed)
    return Tally(*(np.tensordot(draws, np.array(field), 1) for field in zip(*images, strict=True)))


def intervals(images: Sequence[Tally], groups: Sequence[str], seed: int = 0) -> dict[str, list[float]] | None:
    """95% bootstrap intervals of the tumor's pooled scores. One group has none."""
    return _intervals_of(_tumor_scores(_resampled(images, groups, seed))) if len(set(groups)) > 1 else None


def class_intervals(
    images: Sequence[Tally], groups: Sequence[str], seed: int, classes: Sequence[str]
) -> dict[str, dict[str, list[float]]]:
    """The same for each class."""
    drawn = {}
    if classes and len(set(groups)) > 1:
        drawn = _class_scores(*_class_counts(_resampled(images, groups, seed), classes))
    return {name: _intervals_of(_of_class(drawn, place)) for place, name in enumerate(classes)}


def _intervals_of(drawn: dict[str, HostArray]) -> dict[str, list[float]]:
    """From each score's values in the resamples. One that is never defined has none."""
    known = {name: values for name, values in drawn.items() if not np.isnan(values).all()}
    return {name: np.nanquantile(values, _INTERVAL).tolist() for name, values in known.items()}


class Gain(NamedTuple):
    f1: float
    low: float
    high: float


def paired_gain(first: HostArray, second: HostArray, groups: Sequence[str], seed: int = 0) -> Gain:
    """By how much the second method's pooled F1 exceeds the first's, with a 95% interval by patient.

    `first` and `second` hold (tp, fp, fn, tn) for the same images, and `groups` names each image's patient.
    """
    draws = draws_of(groups, seed)
    low, high = np.nanquantile(f1_of(draws @ second) - f1_of(draws @ first), _INTERVAL)
    return Gain(float(f1_of(np.sum(second, 0)) - f1_of(np.sum(first, 0))), float(low), float(high))


def compare(first: dict[str, Any], second: dict[str, Any], seed: int = 0) -> Gain:
    """`paired_gain` for two results of `evaluate` or `crossval`, over the images that both have pooled."""
    pooled = [
        {image["name"]: image for image in result["images"] if image["status"] == OK}
        for result in (first, second)
    ]
    names = sorted(pooled[0].keys() & pooled[1].keys())
    if not names:
        raise UsageError("the two results have no scored image in common")
    if any(images[names[0]]["tp"] is None for images in pooled):
        raise UsageError("the F1 of tumor is compared, and one of the models knows no tumor")
    counts = [
        np.array([[images[name][count] for count in COUNT_NAMES] for name in names]) for images in pooled
    ]
    return paired_gain(counts[0], counts[1], [pooled[0][name]["group"] for name in names], seed)
