"""The confusion matrix of a model of several classes, and each class's scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuroi.files.tables import csv_bytes
from gpuroi.jobs.scores.measures import ScoresFile, Tally, draws_of, intervals_of, overlap_scores, ratio
from gpuroi.labels import UNKNOWN
from gpuroi.labels.formats import NO_CLASS
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TUMOR_CLASS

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
