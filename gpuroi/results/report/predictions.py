"""What the report on a folder of results shows. Its numbers are those of the tables."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.files.atomic import write_atomically
from gpuroi.files.tables import Table
from gpuroi.measuring.classes import RATIO
from gpuroi.measuring.ihc.scores import GRADE_NAMES
from gpuroi.results.columns import GRADE_COLUMNS, class_column, further_names, measured_table
from gpuroi.results.doubt import doubt_of
from gpuroi.results.region_tables import has_cores, region_rows
from gpuroi.results.report import close_ups
from gpuroi.results.report.class_colors import GRADE_COLORS
from gpuroi.results.report.page import REPORT_FILE, compile_templates, render
from gpuroi.results.result import FAILED, Result
from gpuroi.results.verdicts import ACCEPTED, REJECTED, Verdicts
from gpuroi.tissue.regions import MISSING
from gpuroi.tissue.tma.cores import core_name

_SCALE_BARS_UM = (5, 10, 20, 50, 100, 200, 500)


class Shown(NamedTuple):
    """A column of a table, as the page shows it."""

    label: str
    key: str
    form: str = ""
    """Python's format of a number, of which the page's script knows `.3f` and `.1%`. Empty for text."""
    full: float | None = None
    """The top of its scale, if a grid of cores can be colored by it."""


_SCORES = (
    Shown("Positive %", "percent_positive", ".1f", 100),
    Shown("H-score", "h_score", ".0f", 300),
    Shown("Allred", "allred", ".0f", 8),
    Shown("Positive area %", "positive_area_fraction", ".1%", 1),
)
_AREAS = (
    Shown("Tissue mm²", "tissue_area_mm2", ",.3f"),
    Shown("Tumor mm²", "tumor_area_mm2", ",.3f"),
    Shown("Tumor %", "tumor_fraction", ".1%", 1),
)
_COUNTED = (("used", "Used"), ("missing", "Missing"), ("rejected", "Rejected"), ("flagged", "Flagged"))


def _filled(columns: Iterable[Shown], rows: Sequence[dict[str, Any]]) -> list[Shown]:
    return [column for column in columns if any(row.get(column.key) not in (None, "") for row in rows)]


def _measures(results: Sequence[Result]) -> list[Shown]:
    names = further_names(result.classes for result in results)
    classes = (Shown(f"{name} %", class_column(name, "fraction"), ".1%", 1) for name in names)
    return [*_SCORES, *_AREAS, *classes, Shown("TSR", RATIO, ".1%", 1)]


def _packed(columns: Iterable[Shown], rows: Sequence[dict[str, Any]], *more: str, **facts: Any) -> str:
    """As text that the page unpacks on demand: a thousand TMAs would be too many elements."""
    columns = _filled(columns, rows)
    keys = [*dict.fromkeys((*(column.key for column in columns), *more))]
    values = [[row.get(key) for key in keys] for row in rows]
    return json.dumps({"columns": columns, "keys": keys, "rows": values, **facts}, separators=(",", ":"))


def row_letters(regions: Sequence[dict[str, Any]]) -> list[str]:
    count = max((region["row"] + 1 for region in regions if region["row"] is not None), default=0)
    return [core_name(row, 0).partition("-")[0] for row in range(count)]


def _regions(result: Result, verdicts: Verdicts) -> str:
    own = result.regions or []
    measured = (
        row | {"doubt": doubt_of(result, stored)}
        for row, stored in zip(region_rows(result, verdicts), own, strict=True)
    )
    kept = ("name", "row", "column", "status", "case", "flags", "review", "doubt")
    rows = measured_table((*kept, *(column.key for column in _AREAS)), measured).rows
    columns = (
        *(Shown("Name", "name"), Shown("Case", "case"), *_measures([result])),
        *(Shown("Review", "review"), Shown("Flags", "flags")),
    )
    sheets = {
        "path": close_ups.CORES_SHEET,
        "count": (result.pictures or {}).get("cores", 0),
        "each": close_ups.SHEET_PICTURES,
        "across": close_ups.SHEET_COLUMNS,
    }
    grades = GRADE_COLUMNS * ("negative" in rows[0])
    return _packed(columns, rows, *kept, *grades, letters=row_letters(own), sheets=sheets, grades=grades)


def _cases(cases: Table, results: Sequence[Result]) -> str:
    kinds = [kind for kind in ("cores", "slides") if kind in cases.columns]
    counts = [
        Shown(f"{kind.title()} {count}" if count == "used" or kinds[1:] else label, f"{kind}_{count}", ".0f")
        for kind in kinds
        for count, label in _COUNTED
    ]
    measures, rows = _filled(_measures(results), cases.rows), cases.rows
    if first := next((column for column in measures if f"{column.key}_min" in cases.columns), None):
        ends = (
            Shown(label, f"{first.key}_{end}", first.form)
            for label, end in (("Lowest", "min"), ("Highest", "max"))
        )
        measures[measures.index(first) + 1 : measures.index(first) + 1] = ends
    return _packed((Shown("Case", "case"), *measures, *counts, Shown("Flags", "flags")), rows, "status")


def _scale_bar(result: Result) -> tuple[int, int] | None:
    """Its µm and its pixels in a crop."""
    if not result.mpp or not result.pictures:
        return None
    most_um = result.mpp * result.pictures["crop_px"] / 3
    length_um = max((length for length in _SCALE_BARS_UM if length <= most_um), default=None)
    return (length_um, round(length_um / result.mpp)) if length_um else None


def _total(areas: Iterable[float | None]) -> float | None:
    measured = [area for area in areas if area is not None]
    return sum(measured) if measured else None


def cohort_facts(results: Sequence[Result]) -> dict[str, Any]:
    finished = [result for result in results if result.status != FAILED]
    models = {result.model_hash: result.model for result in finished}
    return {
        "statuses": Counter(result.status for result in results),
        "has_cores": any(map(has_cores, results)),
        "flagged": sum(bool(result.flags) for result in results),
        "totals": {
            area: _total(getattr(result, f"{area}_area_mm2") for result in finished)
            for area in ("tissue", "tumor")
        },
        "models": [
            (model_hash, models[model_hash], count)
            for model_hash, count in Counter(result.model_hash for result in finished).most_common()
        ],
    }


def _core_counts(result: Result, verdicts: Verdicts) -> dict[str, int]:
    there = [row for row in result.regions or () if row["status"] != MISSING]
    given = Counter(verdicts.of(result, row).holding for row in there)
    return {
        "Cores": len(there),
        "Missing": len(result.regions or ()) - len(there),
        "Flagged": sum(bool(row["flags"]) for row in there),
        "Accepted": given[ACCEPTED],
        "Rejected": given[REJECTED],
    }


def _title(results: Sequence[Result]) -> str:
    if any(result.ihc for result in results):
        return "IHC scores"
    return "Tumor localization" if any(result.model_hash for result in results) else "Tissue measurements"


def prepare_predictions_page() -> None:
    """Compile its templates, which is most of the time that a small folder's page takes."""
    compile_templates("predictions.html", "base.html", "parts.html", "slide.html")


def write_predictions_page(
    into: Path, results: Sequence[Result], verdicts: Verdicts, slides: Table, cases: Table
) -> None:
    """`slides` has a row for each of `results`. The most doubtful come first."""
    listed = sorted(
        zip(results, slides.rows, strict=True),
        key=lambda pair: (pair[0].status != FAILED, -doubt_of(pair[0])),
    )
    classes = [result.classes for result in results if result.classes]
    facts = cohort_facts(results) | {
        "title": _title(results),
        "listed": listed,
        "count": len(results),
        "measures": _filled(_measures(results), slides.rows),
        "reviewed": sum(bool(verdicts.own(result).holding) for result in results),
        "class_totals": {
            name: _total(own[name]["area_mm2"] for own in classes if name in own)
            for name in further_names(classes)
        },
        "core_counts": _core_counts(results[0], verdicts) if len(results) == 1 else None,
        "case_count": len(cases.rows),
        "cases": _cases(cases, results) if cases.rows else None,
        "regions_of": lambda result: _regions(result, verdicts),
        "scale_bar": _scale_bar,
        "crops_sheet": close_ups.CROPS_SHEET,
        "grades": list(zip(GRADE_COLUMNS, GRADE_NAMES, GRADE_COLORS, strict=True)),
    }
    write_atomically(into / REPORT_FILE, render("predictions.html", **facts))
