"""From stored DAB densities, in thousandths, to grades, counts and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.settings.ihc import NUCLEAR

GRADE_NAMES = ("Negative", "1+", "2+", "3+")
GRADE_COUNTS = ("negative", "weak", "moderate", "strong")
"""The fields and columns that count them."""

LEAST_CELLS = 20
"""With fewer, one cell moves the percentage by over five points."""

LEAST_SAMPLES = 250
"""About 1,000 µm², which is the area of a few cells."""

PER_DENSITY = 1000


class Scores(TypedDict):
    """Counts of cells or samples, and their scores. Too few give None for each score, and a `note`."""

    positive: int
    negative: int
    weak: int
    moderate: int
    strong: int
    density_sum: int
    percent_positive: NotRequired[float | None]
    h_score: NotRequired[float | None]
    allred: NotRequired[int | None]
    positive_area_fraction: NotRequired[float | None]
    mean_density: float | None
    note: str | None


class IhcScores(Scores):
    """`ihc` in result.json. Only a slide's has the last three fields."""

    mode: str
    inside: str
    classes: dict[str, Scores]
    cuts: NotRequired[list[float]]
    scale: NotRequired[float]
    stains: NotRequired[dict[str, Any]]


def grades_of(dab: HostArray, cuts: Sequence[float]) -> HostArray:
    """uint8, from 0 to 3: how many of the cuts each density reaches."""
    grades = np.zeros(dab.shape, np.uint8)
    for cut in cuts:
        grades += dab >= round(cut * PER_DENSITY)
    return grades


@dataclass(frozen=True)
class GradeCounts:
    """Cells, or samples of an area. Adding these pools tiles, cores or slides."""

    negative: int = 0
    weak: int = 0
    moderate: int = 0
    strong: int = 0
    density_sum: int = 0
    """In thousandths, over all four grades."""

    @classmethod
    def of(cls, dab: HostArray, cuts: Sequence[float]) -> "GradeCounts":
        return counts_by(np.zeros(dab.shape, np.intp), 1, dab, cuts)[0]

    @classmethod
    def from_scores(cls, own: Scores) -> "GradeCounts":
        return cls(own["negative"], own["weak"], own["moderate"], own["strong"], own["density_sum"])

    @property
    def positive(self) -> int:
        return self.weak + self.moderate + self.strong

    @property
    def total(self) -> int:
        return self.negative + self.positive

    @property
    def grade_sum(self) -> int:
        return self.weak + 2 * self.moderate + 3 * self.strong

    def __add__(self, other: "GradeCounts") -> "GradeCounts":
        return GradeCounts(*map(add, vars(self).values(), vars(other).values()))


def counts_by(
    groups: HostArray, group_count: int, dab: HostArray, cuts: Sequence[float]
) -> list[GradeCounts]:
    """The counts of each group, given every density's group, from 0 to `group_count` - 1."""
    groups, dab = groups.ravel().astype(np.intp), dab.ravel()
    counts = np.bincount(4 * groups + grades_of(dab, cuts), minlength=4 * group_count).reshape(-1, 4)
    sums = np.bincount(groups, dab, group_count).astype(np.int64)
    return [GradeCounts(*row) for row in np.column_stack([counts, sums]).tolist()]


def allred(counts: GradeCounts) -> int:
    """The proportion's score, from 1 to 5, plus the positive cells' mean grade. It is 0 without any."""
    positive, total = counts.positive, counts.total
    if not positive:
        return 0
    steps = 100 * positive >= total, 10 * positive > total, 3 * positive > total, 3 * positive > 2 * total
    return 1 + sum(steps) + (2 * counts.grade_sum + positive) // (2 * positive)


def scores_of(counts: GradeCounts, mode: str) -> Scores:
    total, note = counts.total or 1, None
    share, density = counts.positive / total, round(counts.density_sum / total / PER_DENSITY, 4)
    if mode == NUCLEAR:
        h_score = round(100 * counts.grade_sum / total, 2)
        scores = {"percent_positive": round(100 * share, 3), "h_score": h_score, "allred": allred(counts)}
        if counts.total < LEAST_CELLS:
            note = f"too few cells to score: {counts.total}, where {LEAST_CELLS} are needed"
    else:
        scores = {"positive_area_fraction": round(share, 6)}
        if counts.total < LEAST_SAMPLES:
            note = (
                f"too little area to score: {counts.total} sampled points, where {LEAST_SAMPLES} are needed"
            )
    scores["mean_density"] = density
    shown = dict.fromkeys(scores) if note else scores
    return cast(Scores, {"positive": counts.positive, **vars(counts), **shown, "note": note})


class Grades(NamedTuple):
    """The counts of a slide, a region or a case, in each class and in all its tissue."""

    mode: str
    counts: Mapping[str, GradeCounts]
