"""The files that `evaluate` and `crossval` write."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from jinja2 import UndefinedError

from gpuroi.errors import InputError, UsageError, changed, in_python
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import read_checksums, replacing_in
from gpuroi.files.tables import csv_bytes
from gpuroi.jobs.scores import measures
from gpuroi.jobs.scores.measures import Tally
from gpuroi.models.base import Model
from gpuroi.results.flags import meanings_of
from gpuroi.results.overview import check_writable
from gpuroi.results.privacy import without_folders
from gpuroi.results.report import plots
from gpuroi.results.report.page import PREDICTIONS_FOLDER, REPORT_FILE, SCORES_FILE, render
from gpuroi.results.result import FAILED, OK, SUMMARY_FILE
from gpuroi.settings.classes import ONLY_TUMOR

TRAINING = "training"
"""The status of a slide that the model has learned from."""

_PANELS_FOLDER = "panels"
_PLOTS = ("precision_recall.png", "calibration.png", "boundary_distance.png")
_TABLES = ("images.csv", "groups.csv", "pooled.csv")
_CLASS_TABLES = ("classes.csv", "confusion.csv")


class ScoresFile(TypedDict):
    """What scores.json holds. `pooled` and each group and image have their scores by name."""

    kind: str
    model: dict[str, Any]
    pooled: dict[str, Any] | None
    groups: list[dict[str, Any]]
    images: list[dict[str, Any]]
    plots: list[str]


class ImageScore(NamedTuple):
    name: str
    group: str
    status: str
    tally: Tally | None = None
    error: str | None = None
    fold: int | None = None
    panel: bytes | None = None
    flags: Sequence[str] = ()


def _panel_name(image_name: str) -> str:
    return f"{_PANELS_FOLDER}/{image_name}.jpg"


def _upgraded(stored: ScoresFile, folder: Path) -> ScoresFile:
    """scores.json of any release, as this one writes it. Until 0.2.0, errors named folders."""
    for image in stored["images"]:
        if image.get("error"):
            image["error"] = without_folders(image["error"], [folder])
    return stored


def read_scores(folder: Path) -> ScoresFile:
    try:
        document = _upgraded(json.loads((folder / SCORES_FILE).read_bytes()), folder)
        _tables(document)
        _page(folder, document)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, UndefinedError) as error:
        raise UsageError(
            f"{folder / SCORES_FILE}: damaged, or not gpuroi's; run the scoring again"
        ) from error
    return document


def pictures_of(document: ScoresFile) -> list[str]:
    panels = [_panel_name(image["name"]) for image in document["images"] if image.get("panel")]
    return [*panels, *(name for name in _PLOTS if name in document["plots"])]


def check_folder(folder: Path) -> None:
    """Refuse a folder that cannot be written, or that holds other files of our names and no scores."""
    check_writable(folder.absolute())
    is_ours = SCORES_FILE in read_checksums(folder)
    with suppress(UsageError):
        is_ours = is_ours or bool(read_scores(folder))
    names = (SUMMARY_FILE,) if is_ours else (SUMMARY_FILE, SCORES_FILE, REPORT_FILE, *_TABLES, *_PLOTS)
    for name in names:
        if (folder / name).exists():
            raise UsageError(
                f"{folder / name}: it is not from an earlier evaluation", "choose another {output=}"
            )


def about_model(model: Model, classes: tuple[str, ...]) -> dict[str, Any]:
    """What scores.json says of a model that was scored on these classes."""
    about: dict[str, Any] = {"method": model.method, "settings": asdict(model.settings), "mpp": model.mpp}
    return about if classes == ONLY_TUMOR else about | {"classes": classes}


def _draw(folder: Path, total: Tally, pooled: Mapping[str, Any], mpp: float | None) -> None:
    curve, calibration, distance = (folder / name for name in _PLOTS)
    precision, recall = measures.precision_recall(total.by_probability)
    outlines = pooled["precision"] or 0, pooled["recall"]
    plots.plot_precision_recall(curve, precision, recall, outlines, precision[-1])
    plots.plot_calibration(calibration, total.by_probability)
    plots.plot_boundary_distance(distance, total.by_distance, measures.BOUNDARY_BIN_PX, mpp)


def write_scores(
    folder: Path,
    about: Mapping[str, Any],
    images: Sequence[ImageScore],
    seed: int,
    inputs: Sequence[Path] = (),
) -> dict[str, Any]:
    """Write the scores as JSON, CSV, plots and a page, and return the JSON, its errors worded for Python.

    `inputs` are the folders and files that the images' errors may name.
    """
    if all(image.status == FAILED for image in images) and (folder / SCORES_FILE).exists():
        raise InputError(f"{folder}: no image could be scored, so the earlier scores stay")
    mpp, classes = about["model"]["mpp"], about["model"].get("classes", ())
    cleaned = partial(without_folders, inputs=[folder, *inputs])

    def pooled_over(tallies: Sequence[Tally]) -> dict[str, Any]:
        found = {"images": len(tallies), **measures.scores(sum(tallies, Tally()), mpp, classes)}
        return found | {"absolute_area_error": measures.absolute_area_error(tallies)}

    rows, tallies, groups, by_group = [], [], [], defaultdict(list)
    for image in sorted(images, key=lambda image: image.name):
        row: dict[str, Any] = {"name": image.name, "group": image.group, "status": image.status}
        row["error"] = image.error and changed(image.error, cleaned)
        row |= {
            "flags": list(image.flags),
            "fold": image.fold,
            "panel": _panel_name(image.name) if image.panel else None,
        }
        rows.append(row | measures.scores(image.tally, mpp, classes) if image.tally else row)
        if image.tally and image.status == OK:
            tallies.append(image.tally)
            groups.append(image.group)
            by_group[image.group].append(image.tally)
    pooled: dict[str, Any] | None = None
    if tallies:
        pooled = {"groups": len(by_group), **pooled_over(tallies)}
        pooled["interval"] = measures.intervals(tallies, groups, seed)
        for name, interval in measures.class_intervals(tallies, groups, seed, classes).items():
            pooled["classes"][name]["interval"] = interval
    found = {
        "pooled": pooled,
        "groups": [{"group": group, **pooled_over(own)} for group, own in sorted(by_group.items())],
        "images": rows,
        "plots": list(_PLOTS) if pooled and pooled["f1"] is not None else [],
    }
    document: ScoresFile = json.loads(json.dumps({**about, **found}))
    with replacing_in(folder) as replacement:
        write_score_views(folder, document, replacement.staged)
        for image in images:
            if image.panel:
                write_atomically(replacement.staged / _panel_name(image.name), image.panel)
        if pooled and document["plots"]:
            _draw(replacement.staged, sum(tallies, Tally()), pooled, mpp)
        else:
            replacement.drop(_PLOTS)
        if not (pooled and classes):
            replacement.drop(_CLASS_TABLES)
    return {**document, "images": [row | {"error": in_python(row["error"])} for row in rows]}


def rewrite_scores(folder: Path) -> None:
    """Write the tables and the page again from scores.json."""
    read_scores(folder)
    check_writable(folder)
    with replacing_in(folder) as replacement:
        is_edited = not replacement.is_own(SCORES_FILE)
        write_score_views(folder, read_scores(folder), replacement.staged)
        if is_edited:  # Written again, the edits would pass for ours.
            (replacement.staged / SCORES_FILE).unlink()


def write_score_views(folder: Path, document: ScoresFile, into: Path) -> None:
    """scores.json, the tables and the page."""
    write_atomically(into / SCORES_FILE, json.dumps(document, indent=1) + "\n")
    for name, table in _tables(document).items():
        write_atomically(into / name, table)
    write_atomically(into / REPORT_FILE, _page(folder, document))


def _page(folder: Path, document: ScoresFile) -> bytes:
    images = sorted(document["images"], key=lambda image: image["status"] != FAILED)
    confusion = (document["pooled"] or {}).get("confusion", {})
    predictions = Path(PREDICTIONS_FOLDER, REPORT_FILE)
    return render(
        "scores.html",
        title={"evaluate": "Evaluation", "crossval": "Cross-validation"}[document["kind"]],
        scores=document,
        images=images,
        meanings=meanings_of(flag for image in images for flag in image.get("flags", ())),
        groups=[(group["group"], group) for group in document["groups"]],
        labelled=[(name, counts) for name, counts in confusion.items() if any(counts.values())],
        statuses=Counter(image["status"] for image in images),
        predictions=predictions.as_posix() if (folder / predictions).is_file() else None,
    )


def _tables(document: ScoresFile) -> dict[str, bytes]:
    names = list(measures.scores(Tally(), None))
    if "classes" in document["model"]:
        names.append("mean_iou")
    flagged = (image | {"flags": "; ".join(image.get("flags", ()))} for image in document["images"])
    images = csv_bytes(["name", "group", "status", "fold", *names, "error", "flags"], flagged)
    groups = csv_bytes(["group", "images", *names, "absolute_area_error"], document["groups"])
    totals = dict(document["pooled"] or {})
    interval = totals.pop("interval", None) or {}
    rows = (
        {"score": name, "value": value, **dict(zip(("low", "high"), interval.get(name, ()), strict=False))}
        for name, value in totals.items()
        if not isinstance(value, dict)
    )
    pooled = csv_bytes(["score", "value", "low", "high"], rows)
    tables = dict(zip(_TABLES, (images, groups, pooled), strict=True))
    return tables | _class_tables(document, totals) if "classes" in totals else tables


def _class_tables(document: ScoresFile, pooled: dict[str, Any]) -> dict[str, bytes]:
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
    classes = csv_bytes([key for key in rows[0] if key != "interval"], rows)
    return dict(zip(_CLASS_TABLES, (classes, csv_bytes([*confusion[0]], confusion)), strict=True))
