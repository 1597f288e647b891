"""From stored DAB densities, in thousandths, to grades, counts and scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import add
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from gpuroi.errors import worded
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.ihc import AREA, CELL, NUCLEAR

GRADE_NAMES = ("Negative", "1+", "2+", "3+")
GRADE_COUNTS = ("negative", "weak", "moderate", "strong")
"""The fields and columns that count them."""

LEAST_CELLS = 20
"""With fewer, one cell moves the percentage by over five points."""

LEAST_SAMPLES = 250
"""About 1,000 µm², which is the area of a few cells."""

PER_DENSITY = 1000

MOST_UNSETTLED = 0.05
"""With a larger share of cells whose brown may be another's, there is no score. They count as negative."""

NO_SCORE_FLAGS = TOO_FEW_FLAG, TOO_LITTLE_FLAG, UNSETTLED_FLAG = (
    "too few cells",
    "too little area",
    "unsettled brown",
)
_UNSETTLED_NOTES = {
    NUCLEAR: "the brown of %d%% of the nuclei may be that of membranes or cytoplasm; "
    "use {ihc=area} or {ihc=cell}",
    CELL: "the brown around %d%% of the cells may be a background's, or lies too far from any nucleus; "
    "look at a negative control, and if that is clean use {ihc=area}",
}


class Scores(TypedDict):
    """Counts of cells or samples, and their scores. Without scores, a `note` gives the cause."""

    positive: int
    negative: int
    weak: int
    moderate: int
    strong: int
    density_sum: int
    unsettled: NotRequired[int]
    percent_positive: NotRequired[float | None]
    h_score: NotRequired[float | None]
    allred: NotRequired[int | None]
    positive_area_fraction: NotRequired[float | None]
    mean_density: float | None
    note: str | None


class HotSpot(TypedDict):
    """Its middle nucleus is at `x` and `y`, and the furthest is `radius_px` from that, in level-0 pixels."""

    percent_positive: float
    cells: int
    x: float
    y: float
    radius_px: float


class IhcScores(Scores):
    """`ihc` in result.json. Only a slide's has the last three fields."""

    mode: str
    inside: str
    classes: dict[str, Scores]
    hot_spot: NotRequired[HotSpot | None]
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
    unsettled: int = 0
    """Among the negative."""

    @classmethod
    def of(cls, dab: HostArray, cuts: Sequence[float], unsettled: HostArray | None = None) -> "GradeCounts":
        return counts_by(np.zeros(dab.shape, np.intp), 1, dab, cuts, unsettled)[0]

    @classmethod
    def from_scores(cls, own: Scores) -> "GradeCounts":
        grades = own["negative"], own["weak"], own["moderate"], own["strong"]
        return cls(*grades, own["density_sum"], own.get("unsettled", 0))

    @property
    def positive(self) -> int:
        return self.weak + self.moderate + self.strong

    @property
    def total(self) -> int:
        return self.negative + self.positive

    @property
    def grade_sum(self) -> int:
        return self.weak + 2 * self.moderate + 3 * self.strong

    @property
    def is_settled(self) -> bool:
        return self.unsettled <= MOST_UNSETTLED * self.total

    def __add__(self, other: "GradeCounts") -> "GradeCounts":
        return GradeCounts(*map(add, vars(self).values(), vars(other).values()))


def counts_by(
    groups: HostArray,
    group_count: int,
    dab: HostArray,
    cuts: Sequence[float],
    unsettled: HostArray | None = None,
) -> list[GradeCounts]:
    """The counts of each group, given every density's group, from 0 to `group_count` - 1."""
    groups, dab = groups.ravel().astype(np.intp), dab.ravel()
    counts = np.bincount(4 * groups + grades_of(dab, cuts), minlength=4 * group_count).reshape(-1, 4)
    sums = np.bincount(groups, dab, group_count).astype(np.int64)
    doubts = np.bincount(
        groups[:0] if unsettled is None else groups[unsettled.ravel()], minlength=group_count
    )
    return [GradeCounts(*row) for row in np.column_stack([counts, sums, doubts]).tolist()]


def allred(counts: GradeCounts) -> int:
    """The proportion's score, from 1 to 5, plus the intensity's, which steps at mean grades of 5/3 and 7/3.

    It is 0 under 0.5% positive, which is within the error of counting.
    """
    positive, total = counts.positive, counts.total
    if not positive or 200 * positive < total:
        return 0
    steps = 100 * positive >= total, 10 * positive > total, 3 * positive > total, 3 * positive > 2 * total
    return 2 + sum(steps) + sum(3 * counts.grade_sum > thirds * positive for thirds in (5, 7))


def flag_of(counts: GradeCounts, mode: str) -> str | None:
    """Why there is no score."""
    if counts.total < (LEAST_SAMPLES if mode == AREA else LEAST_CELLS):
        return TOO_LITTLE_FLAG if mode == AREA else TOO_FEW_FLAG
    return None if counts.is_settled else UNSETTLED_FLAG


def _note(counts: GradeCounts, mode: str) -> str | None:
    if (flag := flag_of(counts, mode)) == UNSETTLED_FLAG:
        return str(
            worded("no score: " + _UNSETTLED_NOTES[mode], round(100 * counts.unsettled / counts.total))
        )
    unit, least = (" sampled points", LEAST_SAMPLES) if mode == AREA else ("", LEAST_CELLS)
    return flag and f"{flag} to score: {counts.total}{unit}, where {least} are needed"


def scores_of(counts: GradeCounts, mode: str) -> Scores:
    total, note = counts.total or 1, _note(counts, mode)
    share, density = counts.positive / total, round(counts.density_sum / total / PER_DENSITY, 4)
    if mode == AREA:
        scores = {"positive_area_fraction": round(share, 6)}
    else:
        h_score = round(100 * counts.grade_sum / total, 2)
        scores = {"percent_positive": round(100 * share, 3), "h_score": h_score, "allred": allred(counts)}
    scores["mean_density"] = density
    shown = dict.fromkeys(scores) if note else scores
    return cast(Scores, {"positive": counts.positive, **vars(counts), **shown, "note": note})


class Grades(NamedTuple):
    """The counts of a slide, a region or a case, in each class and in all its tissue."""

    mode: str
    counts: Mapping[str, GradeCounts]
    hot_spot: HotSpot | None = None
