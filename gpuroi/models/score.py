"""A model's score, on held-out labels or on random squares: as it is stored, and in words."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from gpuroi.errors import Message, worded
from gpuroi.settings.classes import TUMOR_CLASS

LEAST_SQUARES = 8
RANDOM_EVERY = 5
"""One square in so many is random."""
RANDOM_SQUARES = "random squares"
"""The `split` of such a model's `held_out`."""
_LEAST_RATIO = 0.01
_LEAST_GAIN = 0.01
"""The threshold is chosen on the held-out samples, which alone gains about this much."""
_FEW_UNITS = 8


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Score:
    squares: int
    """The random squares that have an answer."""
    unsure: int
    """Those of them that were mixed or unclear, and whose point has no answer."""
    accuracy: Estimate
    """The share of the cohort's tissue on which the model is right about `first_class`."""
    area_ratio: Estimate | None
    """The model's area of that class over the true one. None while too few squares have it."""
    first_class: str = TUMOR_CLASS
    baseline: float | None = None
    """The accuracy that calling nothing that class gets. Models from before gpuroi 0.4 lack the rest."""
    slides: int | None = None
    """How many slides the random squares stand for."""
    cohort_slides: int | None = None

    @property
    def class_name(self) -> str:
        return "tumor" if self.first_class == TUMOR_CLASS else self.first_class


def as_held_out(score: Score | None) -> dict[str, Any]:
    stored = asdict(score) if score else {}
    return {"split": RANDOM_SQUARES} | {k: list(v) if isinstance(v, tuple) else v for k, v in stored.items()}


def from_held_out(held_out: Mapping[str, Any]) -> Score | None:
    stored = {k: Estimate(*v) if isinstance(v, list) else v for k, v in held_out.items() if k != "split"}
    return Score(**stored) if stored else None  # type: ignore[arg-type]


def coverage(score: Score | None) -> str:
    """Which slides the score is about, unless that is all of them."""
    if not score or score.slides == score.cohort_slides:
        return ""
    return (
        f"The score covers only the first {score.slides} of the {score.cohort_slides} slides. "
        "The next squares go to those that were added."
    )


def area_bias(ratio: Estimate) -> str:
    """The true area is the model's over the ratio."""
    least, most = 1 / max(ratio.high, _LEAST_RATIO) - 1, 1 / max(ratio.low, _LEAST_RATIO) - 1
    if most < 0:
        return f"The area is too large: the true one is {-most:.0%} to {-least:.0%} smaller."
    if least > 0:
        return f"The area is too small: the true one is {least:.0%} to {most:.0%} larger."
    return f"The true area may be {abs(least):.0%} smaller or {most:.0%} larger."


def advice(score: Score | None) -> str:
    """What the intervals mean for the study, and what more answers would do."""
    if score is None:
        answers = LEAST_SQUARES * RANDOM_EVERY
        return f"No score yet: it needs {LEAST_SQUARES} random squares, which takes about {answers} answers."
    if not (ratio := score.area_ratio):
        return (
            f"Too few of the random squares are {score.class_name} to tell if its area is right. Answer more."
        )
    bias = area_bias(ratio)
    if score.baseline is not None and score.accuracy.low <= score.baseline:
        return f"The model may be no better than calling nothing {score.class_name}. {bias} Answer more."
    if not ratio.low <= 1 <= ratio.high:
        return f"{bias} Answer more."
    more = round(3 * RANDOM_EVERY * score.squares, -1)  # Four times the answers halve an interval.
    return f"{bias} About {more:,} more answers would halve that."


def score_lines(score: Score | None) -> list[str]:
    if score is None:
        return [advice(score)]
    name, (value, low, high) = score.class_name, score.accuracy
    lines = [
        f"From {score.squares} random squares ({score.unsure} unsure), each judged by a model not taught it:",
        f"Accuracy {value:.0%} (95%: {low:.0%} to {high:.0%}), for {name} against the rest.",
    ]
    if score.baseline is not None:
        lines[-1] += f" Calling nothing {name} gets {score.baseline:.0%}."
    if score.area_ratio:
        value, low, high = score.area_ratio
        lines.append(f"The {name} area is {value:.2f} times the true one (95%: {low:.2f} to {high:.2f}).")
    return [*lines, coverage(score) or "The figures hold for this cohort only.", advice(score)]


def _score(held_out: Mapping[str, Any]) -> str:
    interval = (held_out.get("interval") or {}).get("f1")
    spread = " (95%: {:.3f} to {:.3f})".format(*interval) if interval else ""
    name = "Training" if held_out["split"].startswith("none") else "Held-out"
    return (
        f"{name} F1 {held_out['f1']:.3f}{spread}; precision {held_out['precision']:.3f}, "
        f"recall {held_out['recall']:.3f}. Calling everything tumor scores {held_out['baseline_f1']:.3f}."
    )


def _verdict(held_out: Mapping[str, Any]) -> Iterator[str]:
    advice = "Check the labels, or label more slides, before you use it."
    gain = (held_out.get("interval") or {}).get("gain")
    if held_out["f1"] < held_out["baseline_f1"] + _LEAST_GAIN:
        yield f"This model is no better than calling everything tumor. {advice}"
    elif gain and gain[0] <= 0:
        yield f"Within the interval, this model may be no better than calling everything tumor. {advice}"


def _scope(held_out: Mapping[str, Any]) -> Iterator[str]:
    units, by_patient = held_out.get("units"), held_out.get("by_patient")
    if held_out["split"].startswith("none"):
        yield (
            "There were too few labels to hold any out, so this scores the very tissue that was learned. "
            "It does not tell about other tissue or new patients."
        )
    elif held_out["split"] != "groups":
        yield (
            "Blocks within the training images were held out, so it covers only more tissue of those images. "
            "It does not tell about new patients, who score lower: label more of them, and give "
            + worded("{groups=}.")
        )
    elif by_patient:
        yield (
            f"Each of {units} patients was held out, so it covers new patients' tissue like that labelled. "
            "It does not tell about other organs, stains, scanners or labs."
        )
    elif by_patient is None:
        yield worded(
            "Slides or patients were held out. It tells about new patients only if {groups=} was given."
        )
    else:
        yield (
            f"Each of {units} slides was held out, so it covers more labelled tissue of these patients. "
            + worded("Without {groups=} it does not tell about new patients, who can score much lower.")
        )
    if units and units < _FEW_UNITS:
        yield f"With only {units} to resample, the interval itself is too narrow."


def held_out_text(held_out: Mapping[str, Any]) -> list[str]:
    """The score, whether it is of any use, and what it does and does not cover: a line for each.

    An older model's has no interval, and does not know of patients.
    """
    if held_out["split"] == RANDOM_SQUARES:
        return score_lines(from_held_out(held_out))
    first, *further = held_out.get("classes", ["Tumor"])
    lines = [_score(held_out), *_verdict(held_out)]
    if first != "Tumor":
        lines = [line.replace("everything tumor", f"everything {first}") for line in lines]
    if further:
        others = ", ".join(further)
        lines.append(worded("That is for %s against the rest; {crossval()} scores %s too.", first, others))
    return [*lines, Message(" ").join(_scope(held_out))]
