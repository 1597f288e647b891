"""check.json: what the answered points say of the whole folder, and the same in words."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuroi.errors import UsageError, worded
from gpuroi.labels.points import CHECK_FOLDER, RecordedPoints
from gpuroi.labels.squares import UNSURE
from gpuroi.models.answers.score import Points, confusion, estimates, with_unseen
from gpuroi.models.score import Estimate, area_bias
from gpuroi.ops.arrays import HostArray
from gpuroi.results.check.points import CheckPoints, Point
from gpuroi.results.result import FAILED, Result
from gpuroi.results.verdicts import Verdicts
from gpuroi.settings.classes import TUMOR_CLASS, class_identity

CHECK_FILE = "check.json"
FIGURES = "tumor_fraction", "area_ratio", "precision", "recall"

Figures = dict[str, Any]
UNCHECKED: Figures = {"answers": 0} | dict.fromkeys(FIGURES)
_TIMES_TRIED = 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 8
_NOBODY = "Nobody has checked this model on these slides."
_log = logging.getLogger("gpuroi")


class _Weighed(NamedTuple):
    points: Points
    seen: HostArray
    """The areas that the answers stand for: of the tissue that is not outlined, and of that which is."""
    unseen: HostArray
    """Those that no answer stands for."""
    slides_unchecked: int


def _truth(point: Point, first: str) -> float:
    if point.label is None or point.label == UNSURE:
        return np.nan
    return float(class_identity(point.label) == class_identity(first))


def _weighed(checked: CheckPoints) -> _Weighed:
    """Each round stands for the tissue that it was drawn from, and counts by how densely it is answered."""
    passed_over = checked.passed_over()
    points = [point for point in checked.points if (point.round, point.slide) not in passed_over]
    truth = np.array([_truth(point, checked.first) for point in points])
    rounds = np.array([point.round for point in points], int)
    drawn = np.bincount(rounds, minlength=len(checked.rounds))
    shares = np.bincount(rounds, np.isfinite(truth), len(drawn)) / np.maximum(drawn, 1)

    densities, seen, unseen = {}, np.zeros(2), np.zeros(2)
    for slide in checked.slides:
        is_begun = [(number, slide) not in passed_over for number in range(len(shares))]
        densities[slide] = checked.densities(slide, shares * is_begun)
        areas = slide.pixel_area * np.array([part.areas_px for part in slide.parts])
        seen += areas[densities[slide] > 0].sum(axis=0)
        unseen += areas[densities[slide] == 0].sum(axis=0)

    def weight(point: Point) -> float:
        of_round = checked.rounds[point.round]["density"] * shares[point.round]
        of_all = densities[point.slide][point.part]
        return float(point.weight * min(1, of_round / of_all)) if of_all else 0

    # Bands are the same strata in all rounds that were drawn from the same maps.
    maps = [f"{own['models']} {own['thresholds']}" for own in checked.rounds]
    _, strata = np.unique([f"{maps[point.round]} {point.band}" for point in points], return_inverse=True)
    weights = np.array([weight(point) for point in points], float)
    called = np.array([point.is_called for point in points], float)
    weighed = Points(weights, strata, called, truth, shares[rounds].clip(1e-9))
    return _Weighed(weighed, seen, unseen, sum(not own.all() for own in densities.values()))


def _more_to_halve(points: Points, areas: HostArray) -> int | None:
    """The answers that would halve the interval of the tumor fraction, if they fell as these did."""

    def width(times: float) -> float:
        share = estimates(confusion(points, areas, times))["tumor_fraction"]
        return share.high - share.low if share else 0

    half, answers = width(1) / 2, int(np.isfinite(points.truth).sum())
    times = next((times for times in _TIMES_TRIED if width(times) <= half), None)
    return max(10, int(round((times - 1) * answers, -1))) if times else None


def _stored(figure: Estimate | None) -> dict[str, float] | None:
    return {"estimate": figure.value, "low": figure.low, "high": figure.high} if figure else None


def figures_of(checked: CheckPoints) -> Figures:
    """What check.json holds."""
    points, seen, unseen, slides_unchecked = _weighed(checked)
    labels, total = [point.label for point in checked.points], seen + unseen
    has_answer = np.isfinite(points.truth)
    found = estimates(with_unseen(confusion(points, seen), unseen)) if seen.any() else {}
    if not points.called[has_answer].any():
        found.pop("precision", None)
    return {
        "answers": int(has_answer.sum()),
        **{name: _stored(found.get(name)) for name in FIGURES},
        "more_to_halve": _more_to_halve(points, seen) if found and not slides_unchecked else None,
        "class": checked.first,
        "outlined_fraction": round(float(total[1] / total.sum()), 4) if total.any() else None,
        "could_not_tell": labels.count(UNSURE),
        "waiting": labels.count(None),
        "learned_from": checked.learned,
        "slides": len(checked.slides),
        "slides_unchecked": slides_unchecked,
    }


def was_checked(folder: Path) -> bool:
    """Also if the record has been deleted since, so that no figures of it stay."""
    record = RecordedPoints(folder / CHECK_FOLDER).record
    return record.path.exists() or record.own_folder.exists()


def folder_figures(folder: Path, results: Sequence[Result], verdicts: Verdicts) -> Figures | None:
    """None without predictions. Nothing about the points keeps a folder's tables from being written."""
    if not any(result.model_hash and result.status != FAILED for result in results):
        return None
    if not was_checked(folder):
        return dict(UNCHECKED)
    try:
        checked = CheckPoints(folder, results, verdicts)
    except UsageError as error:
        _log.warning("%s", error)
        return UNCHECKED | {"is_damaged": True}
    for problem in checked.problems:
        _log.warning("%s", problem)
    return figures_of(checked)


def shown_figures(figures: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    """The name, the value, the interval and the meaning of each one that is defined."""
    name = _class_name(figures)
    about = {
        "tumor_fraction": (f"True {name} fraction", ".1%", "its share of the tissue"),
        "area_ratio": ("Area ratio", ".2f", "the outlined area over the true one"),
        "precision": ("Precision", ".0%", f"the share of the outlined area that is {name}"),
        "recall": ("Recall", ".0%", f"the share of the {name} that is outlined"),
    }
    for key, (title, form, meaning) in about.items():
        if own := figures[key]:
            yield title, f"{own['estimate']:{form}}", f"{own['low']:{form}} to {own['high']:{form}}", meaning


def _class_name(figures: Mapping[str, Any]) -> str:
    return "tumor" if figures.get("class", TUMOR_CLASS) == TUMOR_CLASS else figures["class"]


def _about_the_figures(figures: Mapping[str, Any]) -> Iterator[str]:
    outlined, ratio = figures["outlined_fraction"], figures["area_ratio"]
    yield f"From {figures['answers']} answered points, with 95% intervals. The model outlines {outlined:.1%}."
    if outlined and ratio:
        yield area_bias(Estimate(*ratio.values()))
    elif outlined:
        yield f"No point was {_class_name(figures)}, so all that is outlined may be false."
    if more := figures["more_to_halve"]:
        yield f"About {more:,} more answers would halve the intervals."
    if unchecked := figures["slides_unchecked"]:
        yield (
            f"The answers do not cover all of {unchecked} of the {figures['slides']} slides, "
            "so the intervals allow for anything there."
        )
        if not figures["waiting"]:
            yield worded("{check()} gives that tissue points first.")


def check_notes(figures: Mapping[str, Any]) -> Iterator[str]:
    """What the figures rest on and what would better them, or why there are none."""
    waiting = figures.get("waiting")
    if figures.get("is_damaged"):
        yield worded("The record of this folder's check is damaged. {check()} says how to go on.")
    elif figures["answers"]:
        yield from _about_the_figures(figures)
    elif waiting:
        yield _NOBODY
    else:
        yield worded("%s {check()} measures its error from about five minutes of answers.", _NOBODY)
    if learned := figures.get("learned_from"):
        yield f"This model was taught at some of {learned} earlier points, so none of those can judge it."
    if unsure := figures.get("could_not_tell"):
        yield f"Nobody could tell at {unsure} point(s), which are taken to be like the others."
    if waiting:
        yield worded("%d point(s) wait for an answer, in {review()} or in QuPath.", waiting)


def check_lines(figures: Mapping[str, Any]) -> list[str]:
    lines = [f"{name} {value} ({span}): {meaning}." for name, value, span, meaning in shown_figures(figures)]
    return [*lines, *check_notes(figures)]
