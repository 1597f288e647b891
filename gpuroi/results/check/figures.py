"""check.json: what the answered points say of the whole folder, and the same in words."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.errors import UsageError, worded
from gpuroi.labels.points import CHECK_FOLDER, RecordedPoints
from gpuroi.labels.squares import UNSURE
from gpuroi.models.answers.score import Points, confusion, estimates, with_unseen
from gpuroi.models.score import Estimate, area_bias
from gpuroi.results.check.points import CheckPoints, Point
from gpuroi.results.result import FAILED, Result
from gpuroi.results.verdicts import Verdicts
from gpuroi.settings.classes import TUMOR_CLASS, class_identity

CHECK_FILE = "check.json"
FIGURES = "tumor_fraction", "area_ratio", "precision", "recall"

Figures = dict[str, Any]
UNCHECKED: Figures = {"answers": 0} | dict.fromkeys(FIGURES)
_TIMES_TRIED = 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 8
_log = logging.getLogger("gpuroi")


def _truth(point: Point, first: str) -> float:
    if point.label is None or point.label == UNSURE:
        return np.nan
    return float(class_identity(point.label) == class_identity(first))


def _weighed(checked: CheckPoints) -> tuple[Points, Any, Any, int]:
    """Also the areas that answers stand for and those that none does, and the slides that have any of these.

    Each round gives an estimate of its own for the tissue that it was drawn from. Those are averaged by how
    densely they are answered.
    """
    points, count = checked.points, len(checked.rounds)
    truth = np.array([_truth(point, checked.first) for point in points])
    rounds = np.array([point.round for point in points], int)
    drawn, answered = (np.bincount(own, minlength=count) for own in (rounds, rounds[~np.isnan(truth)]))
    shares = np.where(drawn > 0, answered / np.maximum(drawn, 1), 0)
    densities = {slide: checked.densities(slide, shares.tolist()) for slide in checked.slides}
    seen, unseen = np.zeros(2), np.zeros(2)
    for slide, own in densities.items():
        areas = slide.pixel_area * np.array([part.areas_px for part in slide.parts])
        seen, unseen = seen + (own > 0) @ areas, unseen + (own == 0) @ areas
    weights, strata, numbers = [], [], dict[str, int]()
    for point in points:
        own_round = checked.rounds[point.round]
        of_all = densities[point.slide][point.slide.part_at(np.array([[point.x, point.y]]))[0]]
        weights.append(of_all and point.weight * min(1, own_round["density"] * shares[point.round] / of_all))
        stratum = repr((own_round["models"], own_round["thresholds"], point.band))
        strata.append(numbers.setdefault(stratum, len(numbers)))
    called, share = np.array([point.is_called for point in points], float), shares[rounds].clip(1e-9)
    weighed = Points(np.array(weights, float), np.array(strata, int), called, truth, share)
    return weighed, seen, unseen, sum(not own.all() for own in densities.values())


def _more_to_halve(points: Points, areas: Any) -> int | None:
    """The answers that would halve the interval of the tumor fraction, if they fell as these did."""

    def width(times: float) -> float:
        share = estimates(confusion(points, areas, times))["tumor_fraction"]
        return share.high - share.low if share else 0

    half, answers = width(1) / 2, int(np.isfinite(points.truth).sum())
    times = next((times for times in _TIMES_TRIED if width(times) <= half), None)
    return max(10, round(round((times - 1) * answers), -1)) if times else None


def figures_of(checked: CheckPoints) -> Figures:
    """What check.json holds."""
    points, seen, unseen, unchecked = _weighed(checked)
    labels, total = [point.label for point in checked.points], seen + unseen
    has_answer = np.isfinite(points.truth)
    found = estimates(with_unseen(confusion(points, seen), unseen)) if seen.any() else {}
    if not points.called[has_answer].any():
        found.pop("precision", None)
    keys = "estimate", "low", "high"
    return {
        "answers": int(has_answer.sum()),
        **{name: (own := found.get(name)) and dict(zip(keys, own, strict=True)) for name in FIGURES},
        "more_to_halve": _more_to_halve(points, seen) if found else None,
        "class": checked.first,
        "outlined_fraction": round(float(total[1] / total.sum()), 4) if total.any() else None,
        "could_not_tell": labels.count(UNSURE),
        "waiting": labels.count(None),
        "learned_from": checked.learned,
        "slides": len(checked.slides),
        "slides_unchecked": unchecked,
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
        "tumor_fraction": (f"True {name} fraction", ".1%", "of the tissue"),
        "area_ratio": ("Area ratio", ".2f", "the outlined area over the true one"),
        "precision": ("Precision", ".0%", f"of what is outlined is {name}"),
        "recall": ("Recall", ".0%", f"of the {name} is outlined"),
    }
    for key, (title, form, meaning) in about.items():
        if own := figures[key]:
            yield title, f"{own['estimate']:{form}}", f"{own['low']:{form}} to {own['high']:{form}}", meaning


def _class_name(figures: Mapping[str, Any]) -> str:
    return "tumor" if figures.get("class", TUMOR_CLASS) == TUMOR_CLASS else figures["class"]


def check_notes(figures: Mapping[str, Any]) -> Iterator[str]:
    """What the figures rest on and what would better them, or why there are none."""
    answers, waiting, name = figures["answers"], figures.get("waiting"), _class_name(figures)
    if figures.get("is_damaged"):
        yield worded("The record of this folder's check is damaged. {check()} says how to go on.")
    elif not answers:
        nobody = "Nobody has checked this model on these slides"
        how = "" if waiting else worded(" {check()} measures its error from about five minutes of answers.")
        yield f"{nobody}." + how
    else:
        outlined, ratio = figures["outlined_fraction"], figures["area_ratio"]
        yield f"From {answers} answered points, with 95% intervals. The model outlines {outlined:.1%}."
        bias = area_bias(Estimate(*ratio.values())) if ratio and outlined else ""
        bias = bias if ratio else f"No point was {name}, so all that is outlined may be false."
        more = figures["more_to_halve"]
        yield (bias + (f" About {more:,} more answers would halve the intervals." if more else "")).strip()
        if unchecked := figures["slides_unchecked"]:
            yield worded(
                "No answer stands for some or all of %d of the %d slides, so the intervals allow for "
                "anything there. {check()} gives them points first.",
                *(unchecked, figures["slides"]),
            )
    if learned := figures.get("learned_from"):
        yield f"This model was taught at earlier points, so those {learned} cannot judge it."
    if unsure := figures.get("could_not_tell"):
        yield f"Nobody could tell at {unsure} point(s), which are taken to be like the others."
    if waiting:
        yield worded("%d point(s) wait for an answer, in {review()} or in QuPath.", waiting)


def check_lines(figures: Mapping[str, Any]) -> list[str]:
    lines = [f"{name} {value} ({span}): {meaning}." for name, value, span, meaning in shown_figures(figures)]
    return [*lines, *filter(None, check_notes(figures))]
