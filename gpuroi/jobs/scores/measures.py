"""Scores from pixel counts, of the tumor and of each class: pooled, with intervals, and compared in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.tables import csv_bytes
from gpuroi.labels import UNKNOWN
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


class ScoresFile(TypedDict):
    """What scores.json holds. `pooled` and each group and image have their scores by name."""

    kind: str
    model: dict[str, Any]
    pooled: dict[str, Any] | None
    groups: list[dict[str, Any]]
    images: list[dict[str, Any]]
    plots: list[str]


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts of working pixels, which add up over windows, images and patients."""

    counts: HostArray = field(default_factory=lambda: np.zeros(4, np.int64))
    """In the order of COUNT_NAMES."""
    by_probability: HostArray = field(default_factory=lambda: np.zeros((2, 256), np.int64))
    """Non-tumor, then tumor."""
    by_distance: HostArray = field(default_factory=lambda: np.zeros((2, _BOUNDARY_BINS), np.int64))
    """Right, then wrong, by distance to the annotation's boundary. The last bin is everything further."""
    labelled: HostArray = field(default_factory=lambda: np.zeros((2, 2), np.int64))
    """Non-tumor, then tumor, each on glass and then on tissue. No model has a part in these."""
    confusion: HostArray = field(default_factory=lambda: np.zeros((), np.int64))
    """What `confusion_of` gives, for a model of several classes."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.counts + other.counts,
            self.by_probability + other.by_probability,
            self.by_distance + other.by_distance,
            self.labelled + other.labelled,
            self.confusion + other.confusion,
        )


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


def _measures(counts: HostArray, by_probability: HostArray, labelled: HostArray) -> dict[str, HostArray]:
    tp, fp, fn, _ = np.moveaxis(counts, -1, 0)
    other, tumor = np.moveaxis(labelled.sum(-1), -1, 0)
    precision, recall = precision_recall(by_probability)
    measures = {
        **overlap_scores(tp, fp, fn),
        "average_precision": (np.nan_to_num(precision) * np.diff(recall, prepend=0)).sum(-1),
        "tumor_area_error": ratio(fp - fn, tp + fn),
        "baseline_f1": ratio(2 * tumor, 2 * tumor + other),
        "tissue_baseline_f1": ratio(2 * labelled[..., 1, 1], tumor + labelled[..., 1].sum(-1)),
    }
    # Without any tumor these say nothing; the false area does.
    return {name: np.where(tp + fn > 0, value, np.nan) for name, value in measures.items()}


def scores(total: Tally, mpp: float | None) -> dict[str, float | None]:
    """Every score of a tally at `mpp` µm per working pixel. What is undefined is None."""
    measures = _measures(total.counts, total.by_probability, total.labelled)
    tp, fp, fn, _ = counts = total.counts.tolist()
    areas_px = {"true_area_mm2": tp + fn, "predicted_area_mm2": tp + fp, "false_area_mm2": fp}
    return {
        **{name: None if np.isnan(value) else float(value) for name, value in measures.items()},
        **{name: area * (mpp / 1000) ** 2 if mpp else None for name, area in areas_px.items()},
        **dict(zip(COUNT_NAMES, counts, strict=True)),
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


def intervals(images: Sequence[Tally], groups: Sequence[str], seed: int = 0) -> dict[str, list[float]] | None:
    """95% bootstrap intervals of the pooled scores. One group has none."""
    if len(set(groups)) < 2:
        return None
    draws = draws_of(groups, seed)
    measures = _measures(
        draws @ np.array([image.counts for image in images]),
        np.tensordot(draws, np.array([image.by_probability for image in images]), 1),
        np.tensordot(draws, np.array([image.labelled for image in images]), 1),
    )
    return intervals_of(measures)


def intervals_of(drawn: dict[str, HostArray]) -> dict[str, list[float]]:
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


CLASS_TABLES = ("classes.csv", "confusion.csv")
_UNSAID_ROW = "(non-tumor)"


def confusion_of(truth: HostArray, called: HostArray, tissue: HostArray, classes: int) -> HostArray:
    """Rows: each labelled class, none, and non-tumor of any class. Columns: each called class, and none.

    As for the tumor, glass counts only where it is labelled or called as a class.
    """
    scored = (truth != UNKNOWN) & (tissue | (truth < classes) | (called < classes))
    cells = np.minimum(truth[scored], classes + 1) * np.uint16(classes + 1) + called[scored]
    return np.bincount(cells, minlength=(classes + 2) * (classes + 1)).reshape(classes + 2, -1)


def _counts(confusion: HostArray, classes: Sequence[str]) -> tuple[HostArray, HostArray, HostArray]:
    """Each class's hits, labelled and called pixels. Non-tumor of any class counts only against the tumor."""
    own = np.arange(len(classes))
    called = confusion[..., :-1, own].sum(-2) + confusion[..., -1, own] * (np.array(classes) == TUMOR_CLASS)
    return confusion[..., own, own], confusion[..., own, :].sum(-1), called


def _measures(confusion: HostArray, classes: Sequence[str]) -> dict[str, HostArray]:
    hits, true, called = _counts(confusion, classes)
    measures = overlap_scores(hits, called - hits, true - hits) | {"area_error": ratio(called - true, true)}
    return {name: np.where(true > 0, value, np.nan) for name, value in measures.items()}


def class_scores(total: Tally, classes: Sequence[str], mpp: float | None) -> dict[str, Any]:
    """The fields that a score gains from a model of several classes."""
    if not classes:
        return {}
    confusion = total.confusion + np.zeros((len(classes) + 2, len(classes) + 1), np.int64)
    (_, true, called), measures = _counts(confusion, classes), _measures(confusion, classes)
    pixel_mm2 = (mpp / 1000) ** 2 if mpp else np.nan
    measures |= {"true_area_mm2": true * pixel_mm2, "predicted_area_mm2": called * pixel_mm2}
    columns = [*classes, NO_CLASS]
    rows = zip([*columns, _UNSAID_ROW], confusion.tolist(), strict=True)
    return {
        "classes": {
            name: {
                key: None if np.isnan(each[place]) else float(each[place]) for key, each in measures.items()
            }
            for place, name in enumerate(classes)
        },
        "mean_iou": float(np.nanmean(measures["iou"])) if true.any() else None,
        "confusion": {name: dict(zip(columns, counts, strict=True)) for name, counts in rows},
    }


def add_class_intervals(
    pooled: dict[str, Any], images: Sequence[Tally], groups: Sequence[str], seed: int
) -> None:
    if not (classes := list(pooled.get("classes", ()))):
        return
    empty, measures = np.zeros((len(classes) + 2, len(classes) + 1)), {}
    if len(set(groups)) > 1:
        drawn = np.tensordot(draws_of(groups, seed), [image.confusion + empty for image in images], 1)
        measures = _measures(drawn, classes)
    for place, own in enumerate(pooled["classes"].values()):
        own["interval"] = intervals_of({key: values[:, place] for key, values in measures.items()})


def class_tables(document: ScoresFile) -> dict[str, bytes]:
    if "classes" not in (pooled := document["pooled"] or {}):
        return {}
    scored = [
        ("pooled", None, pooled),
        *(("group", group["group"], group) for group in document["groups"]),
        *(("image", image["name"], image) for image in document["images"]),
    ]
    rows = [
        {"level": level, "name": name, "status": scores.get("status"), "class": class_name, **own}
        for level, name, scores in scored
        for class_name, own in scores.get("classes", {}).items()
    ]
    confusion = [
        {"labelled": labelled, "predicted": predicted, "pixels": pixels}
        for labelled, counts in pooled["confusion"].items()
        for predicted, pixels in counts.items()
    ]
    tables = (
        csv_bytes([key for key in rows[0] if key != "interval"], rows),
        csv_bytes([*confusion[0]], confusion),
    )
    return dict(zip(CLASS_TABLES, tables, strict=True))
