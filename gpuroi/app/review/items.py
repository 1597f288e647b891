"""What is reviewed, one after another: slides, and their cores or regions, each with its figures."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuroi.measuring.classes import RATIO
from gpuroi.measuring.ihc.scores import GRADE_NAMES
from gpuroi.results.columns import GRADE_COLUMNS
from gpuroi.results.doubt import doubt_of
from gpuroi.results.result import FAILED, Result
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.tissue.regions import MISSING


class Measure(NamedTuple):
    name: str
    unit: str = ""
    digits: int = 0
    most: int | None = None
    """The top of its scale, for a score that can color a grid."""


class ReviewItem(NamedTuple):
    slide: int
    result: Result
    row: dict[str, Any] | None

    @property
    def measured(self) -> dict[str, Any]:
        return self.row or vars(self.result)

    @property
    def can_be_judged(self) -> bool:
        return self.measured["status"] not in (FAILED, MISSING)

    def figures(self) -> dict[Measure, float]:
        """The headline first."""
        measured, ihc = self.measured, self.measured.get("ihc") or {}
        shares = {TUMOR_CLASS: measured["tumor_fraction"]}
        shares |= {name: own["fraction"] for name, own in (measured.get("classes") or {}).items()}
        cells = None if ihc.get("mode") != "nuclear" else ihc["positive"] + ihc["negative"]
        figures = {
            Measure("Positive cells", "%", 1, 100): ihc.get("percent_positive"),
            Measure("H-score", most=300): ihc.get("h_score"),
            Measure("Allred score", most=8): ihc.get("allred"),
            Measure("Cells"): cells,
            Measure("Positive area", "%", 1, 100): _percent(ihc.get("positive_area_fraction")),
            Measure("Mean DAB density", digits=2): ihc.get("mean_density"),
            **{Measure(f"{name} share", "%", 1, 100): _percent(share) for name, share in shares.items()},
            Measure("Tumor-stroma ratio", digits=2, most=1): measured.get(RATIO),
            Measure("Tumor area", " mm²", 3): measured["tumor_area_mm2"],
            Measure("Tissue area", " mm²", 3): measured["tissue_area_mm2"],
        }
        return {measure: value for measure, value in figures.items() if value is not None}

    def grades(self) -> dict[str, object] | None:
        """The counts by grade and the cuts between the grades, from which a score can be checked."""
        if not (ihc := self.measured.get("ihc")) or not self.result.ihc:
            return None
        counts = [
            {"name": name, "count": ihc[key]} for name, key in zip(GRADE_NAMES, GRADE_COLUMNS, strict=True)
        ]
        unit = "cells" if ihc["mode"] == "nuclear" else "sampled points"
        return {"unit": unit, "counts": counts, "cuts": self.result.ihc.get("cuts")}

    def described(self) -> dict[str, Any]:
        row, ihc = self.row or {}, self.measured.get("ihc")
        scored = ihc and f"The stain is scored in the {ihc['inside'].lower()}."
        return {
            "slide": self.slide,
            "region": row.get("name"),
            "name": row.get("name", self.result.slide),
            "case": row.get("case") if row else self.measured.get("patient"),
            "marker": self.result.marker,
            "grades": self.grades(),
            "row": row.get("row"),
            "column": row.get("column"),
            "bounds": row.get("bounds"),
            "status": self.measured["status"],
            "flags": self.measured["flags"],
            "doubt": doubt_of(self.result, self.row),
            "values": {measure.name: value for measure, value in self.figures().items()},
            "note": ihc and (ihc.get("note") or scored),
        }


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def items_of(results: Sequence[Result]) -> Iterator[ReviewItem]:
    for slide, result in enumerate(results):
        yield from (ReviewItem(slide, result, row) for row in (None, *(result.regions or ())))
