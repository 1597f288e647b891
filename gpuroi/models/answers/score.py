"""A model's score on random squares: as it is stored, and in words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from gpuroi.settings.classes import TUMOR_CLASS

LEAST_SQUARES = 8
RANDOM_EVERY = 5
"""One square in so many is random."""
RANDOM_SQUARES = "random squares"
"""The `split` of such a model's `held_out`."""
_LEAST_RATIO = 0.01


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
    """Those of them that were mixed or unclear."""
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


def advice(score: Score | None) -> str:
    """What the intervals mean for the study, and what more answers would do."""
    if score is None:
        return (
            f"No score yet: it needs answers to {LEAST_SQUARES} of the random squares, which are one in five."
        )
    if not (ratio := score.area_ratio):
        return (
            f"Too few of the random squares are {score.class_name} to tell the bias of its area. Answer more."
        )
    # The true area is the model's over the ratio.
    least, most = 1 / max(ratio.high, _LEAST_RATIO) - 1, 1 / max(ratio.low, _LEAST_RATIO) - 1
    if most < 0:
        bias = f"The area is too large: the true one is {-most:.0%} to {-least:.0%} smaller."
    elif least > 0:
        bias = f"The area is too small: the true one is {least:.0%} to {most:.0%} larger."
    else:
        bias = f"The true area may be {abs(least):.0%} smaller or {most:.0%} larger."
    if score.baseline is not None and score.accuracy.low <= score.baseline:
        return f"The model may be no better than calling nothing {score.class_name}. {bias} Answer more."
    if most < 0 or least > 0:
        return f"{bias} Answer more."
    more = round(3 * RANDOM_EVERY * score.squares, -1)  # Four times the answers halve an interval.
    return f"{bias} About {more:,} more answers would halve that."


def score_lines(score: Score | None) -> list[str]:
    if score is None:
        return [advice(score)]
    name, (value, low, high) = score.class_name, score.accuracy
    lines = [
        f"From {score.squares} random squares ({score.unsure} unsure), each left out of its fit:",
        f"Accuracy {value:.0%} (95%: {low:.0%} to {high:.0%}), for {name} against the rest.",
    ]
    if score.baseline is not None:
        lines[-1] += f" Calling nothing {name} gets {score.baseline:.0%}."
    if score.area_ratio:
        value, low, high = score.area_ratio
        lines.append(f"The {name} area is {value:.2f} times the true one (95%: {low:.2f} to {high:.2f}).")
    return [*lines, coverage(score) or "The figures hold for this cohort only.", advice(score)]
