"""A model's held-out score in words. An older model's has no interval, and does not know of patients."""

from collections.abc import Iterator, Mapping
from typing import Any

from gpuroi.errors import Message, worded
from gpuroi.models.answers.score import RANDOM_SQUARES, from_held_out, score_lines

_LEAST_GAIN = 0.01
"""The threshold is chosen on the held-out samples, which alone gains about this much."""
_FEW_UNITS = 8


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
    """The score, whether it is of any use, and what it does and does not cover: a line for each."""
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
