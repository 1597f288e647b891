"""The IHC scores as a measurement."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, cast

from gpuroi.files.tables import TableValue
from gpuroi.measuring.base import Column, Measured, Measurement, Part, column_stem
from gpuroi.measuring.ihc.scores import (
    GRADE_COUNTS,
    NO_SCORE_FLAGS,
    GradeCounts,
    Grades,
    IhcScores,
    Scores,
    flag_of,
    scores_of,
)
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS
from gpuroi.settings.ihc import AREA, CELL, NUCLEAR

_DENSITY = Column("mean_density", "Mean DAB density", ".2f", heading="")
SCORE_COLUMNS = {
    NUCLEAR: (
        Column("percent_positive", "Positive cells", ".1f", "%", 100, "Positive %", has_spread=True),
        Column("h_score", "H-score", ".0f", full=300, has_spread=True),
        Column("allred", "Allred score", ".0f", full=8, heading="Allred"),
        _DENSITY,
        *map(Column, ("positive", *GRADE_COUNTS)),
    ),
    AREA: (
        Column("positive_area_fraction", "Positive area", ".1%", "", 1, "Positive area %", has_spread=True),
        _DENSITY._replace(has_spread=True),
        *(Column(f"{grade}_area_fraction") for grade in GRADE_COUNTS),
    ),
}
SCORE_COLUMNS[CELL] = SCORE_COLUMNS[NUCLEAR]
_SCORED_IN, _CELL_COUNT = Column("scored_in"), Column("", "Cells", ".0f", heading="")


class Ihc(Measurement[Measured]):
    """A core with too few cells for a score still adds them to its case."""

    fields = ("ihc",)
    comes_first = True
    pooled_flags = NO_SCORE_FLAGS

    def __init__(self, inside: str = TUMOR_CLASS) -> None:
        """The headline is this class's, or the tissue's where no model outlines it."""
        self._inside = inside

    def _of(self, grades: Grades, **calibration: object) -> Measured:
        classes = {name: scores_of(own, grades.mode) for name, own in grades.counts.items()}
        inside = self._inside if self._inside in classes else TISSUE_CLASS
        headline = {"mode": grades.mode, "inside": inside, **classes.pop(inside)}
        ihc = cast(IhcScores, {**headline, "classes": classes, **calibration})
        flag = flag_of(grades.counts[inside], grades.mode)
        return {"ihc": ihc, "flags": [flag] if flag else []}

    def compute(self, part: Part) -> Measured:
        if not part.grades:
            return {}
        if not part.region:
            return self._of(part.grades, **part.calibration)
        return {"ihc": None} if part.is_missing else self._of(part.grades)

    def pool(self, parts: Sequence[Measured]) -> Measured:
        if not (scored := [ihc for part in parts if (ihc := part.get("ihc"))]):
            return {}
        sums: dict[str, GradeCounts] = {}
        for ihc in scored:
            for name, own in {ihc["inside"]: ihc, **ihc["classes"]}.items():
                sums[name] = sums.get(name, GradeCounts()) + GradeCounts.from_scores(own)
        return self._of(Grades(scored[0]["mode"], sums))

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        if not (ihc := values.get("ihc")):
            return {}
        columns = SCORE_COLUMNS[ihc["mode"]]
        row: dict[Column, TableValue] = {_SCORED_IN: ihc["inside"]}
        row.update(zip(columns, _picked(ihc, columns), strict=True))
        if ihc["mode"] != AREA:
            row[_CELL_COUNT] = ihc["positive"] + ihc["negative"]
        for name, own in ihc["classes"].items():
            row.update(zip(_score_columns_of(name, ihc["mode"]), _picked(own, columns), strict=True))
        return row


def _picked(scores: Scores, columns: Sequence[Column]) -> list[Any]:
    known: dict[str, Any] = dict(scores)
    if scores.get("positive_area_fraction") is not None:
        total = scores["positive"] + scores["negative"]
        known |= {f"{grade}_area_fraction": round(known[grade] / total, 6) for grade in GRADE_COUNTS}
    return [known.get(column.name) for column in columns]


@lru_cache(maxsize=256)
def _score_columns_of(class_name: str, mode: str) -> list[Column]:
    return [Column(f"{column_stem(class_name)}_{column.name}") for column in SCORE_COLUMNS[mode]]
