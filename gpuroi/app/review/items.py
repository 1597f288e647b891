"""What is reviewed, one after another: slides, and their cores or regions, each with its figures."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuroi.measuring.ihc.scores import GRADE_COUNTS, GRADE_NAMES
from gpuroi.measuring.measurements import Measured, RegionRow, figures_of
from gpuroi.results.result import FAILED, Result, doubt_of
from gpuroi.settings.ihc import NUCLEAR
from gpuroi.tissue.regions import MISSING


class Measure(NamedTuple):
    name: str
    unit: str = ""
    digits: int = 0
    most: float | None = None
    """The top of its scale, for a score that can color a grid."""


class ReviewItem(NamedTuple):
    slide: int
    result: Result
    row: RegionRow | None

    @property
    def measured(self) -> Measured:
        return self.row or self.result.measured

    @property
    def status(self) -> str:
        return self.row["status"] if self.row else self.result.status

    @property
    def can_be_judged(self) -> bool:
        return self.status not in (FAILED, MISSING)

    def figures(self) -> dict[Measure, float]:
        """The headline first, and sizes last. Shares become percentages."""
        figures, sizes = dict[Measure, float](), dict[Measure, float]()
        for column, value in figures_of(self.measured).items():
            if value is not None:
                factor, unit = (100, "%") if column.form.endswith("%") else (1, column.unit)
                digits, most = int(column.form[-2]), column.full and factor * column.full
                measure = Measure(column.label, unit, digits, most)
                (figures if unit in ("", "%") else sizes)[measure] = factor * value
        return figures | sizes

    def grades(self) -> dict[str, object] | None:
        """The counts by grade and the cuts between the grades, from which a score can be checked."""
        if not (ihc := self.measured.get("ihc")) or not self.result.ihc:
            return None
        counts = [
            {"name": name, "count": ihc.get(key)} for name, key in zip(GRADE_NAMES, GRADE_COUNTS, strict=True)
        ]
        unit = "cells" if ihc["mode"] == NUCLEAR else "sampled points"
        return {"unit": unit, "counts": counts, "cuts": self.result.ihc.get("cuts")}

    def described(self) -> dict[str, object]:
        row: Mapping[str, object] = self.row or {}
        ihc = self.measured.get("ihc")
        scored = ihc and f"The stain is scored in the {ihc['inside'].lower()}."
        return {
            "slide": self.slide,
            "region": row.get("name"),
            "name": row.get("name", self.result.slide),
            "case": row.get("case") if row else self.result.patient,
            "marker": self.result.marker,
            "grades": self.grades(),
            "row": row.get("row"),
            "column": row.get("column"),
            "bounds": row.get("bounds"),
            "status": self.status,
            "flags": self.measured["flags"],
            "doubt": doubt_of(self.result, self.row),
            "values": {measure.name: value for measure, value in self.figures().items()},
            "note": ihc and (ihc.get("note") or scored),
        }


def items_of(results: Sequence[Result]) -> Iterator[ReviewItem]:
    for slide, result in enumerate(results):
        yield from (ReviewItem(slide, result, row) for row in (None, *(result.regions or ())))
