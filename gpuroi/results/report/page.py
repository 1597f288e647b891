"""report.html: one page over a folder of predictions or scores, which opens from disk.

Its numbers are those of the tables.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuroi import __version__
from gpuroi.files.atomic import write_atomically
from gpuroi.files.tables import Table, TableValue
from gpuroi.measuring.areas import class_areas
from gpuroi.measuring.base import Column
from gpuroi.measuring.ihc.scores import GRADE_COUNTS, GRADE_NAMES
from gpuroi.measuring.measurements import figures_of
from gpuroi.measuring.zones import zone_table
from gpuroi.models.score import held_out_text
from gpuroi.results.check.figures import Figures, check_notes, shown_figures
from gpuroi.results.flags import meanings_of
from gpuroi.results.report import close_ups, overlay
from gpuroi.results.report.class_colors import GRADE_COLORS, class_colors
from gpuroi.results.result import FAILED, Result, doubt_of, id_key, widest_coverage
from gpuroi.results.tables import Specimen, region_rows, specimens_by_case, table_of
from gpuroi.results.untaught import is_flagged_as_untaught
from gpuroi.results.verdicts import ACCEPTED, REJECTED, Verdicts
from gpuroi.results.zones import zone_legend
from gpuroi.settings.classes import TISSUE_CLASS
from gpuroi.tissue.regions import MISSING
from gpuroi.tissue.tma.cores import core_name

REPORT_FILE = "report.html"
SCORES_FILE = "scores.json"
PREDICTIONS_FOLDER = "predictions"

_NOTHING = "\N{EN DASH}"
_SCALE_BARS_UM = (5, 10, 20, 50, 100, 200, 500)
_COUNTED = (("used", "Used"), ("missing", "Missing"), ("rejected", "Rejected"), ("flagged", "Flagged"))
_MARKER, _FLAGS = Column("marker", "Marker"), Column("flags", "Flags")


def _formatted(value: Any, form: str) -> str:
    return _NOTHING if value is None else format(value, form)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(item)}" for key, item in value.items()) or _NOTHING
    if isinstance(value, list):
        return ", ".join(map(_plain, value)) or _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return _formatted(value, ".4g" if isinstance(value, float) else "")


@cache
def _environment() -> Environment:
    """Kept, since compiling the templates takes longer than filling them in after a verdict."""
    environment = Environment(
        loader=PackageLoader("gpuroi.results.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": _formatted,
        "plain": _plain,
        "held_out_text": held_out_text,
        "url": lambda path: quote(os.fsencode(path)),
        "class_colors": class_colors,
        "css_color": lambda color: "#" + bytes(color).hex(),
    }
    environment.globals |= {"version": __version__, "overlay": overlay, "close_ups": close_ups}
    environment.globals["grade_colors"] = GRADE_COLORS
    return environment


def render(template: str, **facts: Any) -> bytes:
    return _environment().get_template(template).render(facts).encode(errors="replace")


def _filled(columns: Iterable[Column], rows: Sequence[dict[str, TableValue]]) -> list[Column]:
    """Those that the report shows and some row fills, each with its heading."""
    return [
        column._replace(heading=column.heading or column.label + column.unit)
        for column in columns
        if column.heading != "" and any(row.get(column.name) not in (None, "") for row in rows)
    ]


def _packed(
    columns: Iterable[Column], rows: Sequence[dict[str, TableValue]], *more: str, **facts: Any
) -> str:
    """As text that the page unpacks on demand: a thousand TMAs would be too many elements."""
    shown = [(column.heading, column.name, column.form, column.full) for column in _filled(columns, rows)]
    keys = [*dict.fromkeys((*(name for _, name, _, _ in shown), *more))]
    values = [[row.get(key) for key in keys] for row in rows]
    return json.dumps({"columns": shown, "keys": keys, "rows": values, **facts}, separators=(",", ":"))


def _regions(result: Result, verdicts: Verdicts) -> str:
    own = result.regions or []
    rows = table_of(("name", "status", "case", "flags", "review"), region_rows(result, verdicts)).rows
    for row, stored in zip(rows, own, strict=True):
        row |= {"row": stored["row"], "column": stored["column"], "doubt": doubt_of(result, stored)}
    kept = ("name", "row", "column", "status", "case", "flags", "review", "doubt")
    measures = figures_of(result.measured)
    columns = Column("name", "Name"), Column("case", "Case"), *measures, Column("review", "Review"), _FLAGS
    row_count = max((region["row"] + 1 for region in own if region["row"] is not None), default=0)
    letters = [core_name(row, 0).partition("-")[0] for row in range(row_count)]
    pictured = (result.pictures or {}).get("cores", 0)
    grades = GRADE_COUNTS if "negative" in rows[0] else ()
    return _packed(columns, rows, *kept, *grades, letters=letters, pictured=pictured, grades=grades)


def _parts(specimens: Sequence[Specimen], places: Mapping[str, int], score: Column | None) -> list[Any]:
    """Each one's slide, by its place in the list, with a core's name or with the slide's own row."""

    def own_row(specimen: Specimen) -> dict[str, TableValue]:
        values = {column.name: value for column, value in figures_of(specimen.measured).items()}
        about = {"status": specimen.result.status, "review": specimen.verdict.text}
        return (
            about
            | {"flags": "; ".join(specimen.flags)}
            | ({score.name: values.get(score.name)} if score else {})
        )

    return [(places[own.result.slide], own.core or own_row(own)) for own in specimens]


def _cases(
    cases: Table,
    specimens: Sequence[Sequence[Specimen]],
    places: Mapping[str, int],
    measures: Iterable[Column],
) -> str:
    kinds = [kind for kind in ("cores", "slides") if kind in cases.columns]
    counts = [
        Column(f"{kind}_{count}", f"{kind.title()} {count}" if count == "used" or kinds[1:] else label, ".0f")
        for kind in kinds
        for count, label in _COUNTED
    ]
    measures = _filled(measures, cases.rows)
    if first := next((column for column in measures if column.has_spread), None):
        after = measures.index(first) + 1
        measures.insert(after, Column(f"{first.name}_max", "Highest", first.form))
        measures.insert(after, Column(f"{first.name}_min", "Lowest", first.form))
    score = next((column for column in measures if column.full), None)
    each = zip(cases.rows, specimens, strict=True)
    rows: list[Any] = [row | {"parts": _parts(own, places, score)} for row, own in each]
    return _packed((Column("case", "Case"), _MARKER, *measures, *counts, _FLAGS), rows, "status", "parts")


def _scale_bar(result: Result) -> tuple[int, int] | None:
    """Its µm and its pixels in a crop."""
    if not result.mpp or not result.pictures:
        return None
    most_um = result.mpp * result.pictures["crop_px"] / 3
    length_um = max((length for length in _SCALE_BARS_UM if length <= most_um), default=None)
    return (length_um, round(length_um / result.mpp)) if length_um else None


def _totals(results: Sequence[Result]) -> dict[str, float]:
    """The mm² of the tissue and of each class."""
    totals: dict[str, float] = {}
    for result in results:
        classes = {name: own["area_mm2"] for name, own in class_areas(result.measured).items()}
        for name, area in {TISSUE_CLASS: result.tissue_area_mm2, **classes}.items():
            if area is not None:
                totals[name] = totals.get(name, 0) + area
    return totals


def _core_counts(arrays: Sequence[Result], verdicts: Verdicts) -> dict[str, int]:
    cores = [(result, row) for result in arrays for row in result.regions or ()]
    there = [(result, row) for result, row in cores if row["status"] != MISSING]
    given = Counter(verdicts.of(result, row).holding for result, row in there)
    return {
        "Cores": len(there),
        # A position that the map leaves blank has lost nothing.
        "Missing": sum(
            row["status"] == MISSING and bool(row["case"] or not of.has_cases) for of, row in cores
        ),
        "Flagged": sum(bool(row["flags"]) for _, row in there),
        "Accepted": given[ACCEPTED],
        "Rejected": given[REJECTED],
    }


def _all_flags(result: Result) -> list[str]:
    """Its own, and those of its cores or regions."""
    return [*dict.fromkeys(chain(result.flags, *(row["flags"] for row in result.regions or ())))]


def _tags_of(result: Result) -> list[str]:
    count = sum(bool(row["flags"]) for row in result.regions or () if row["status"] != MISSING)
    kind = ("core" if result.has_cores else "region") + ("s" if count > 1 else "")
    return [*result.flags, f"{count} flagged {kind}"] if count else [*result.flags]


def _words_of(result: Result) -> str:
    """What the filter finds a slide by, beside the text of its row."""
    cases = dict.fromkeys(row["case"] for row in result.regions or ())
    return "\n".join(filter(None, [result.patient, *cases, result.error, *_all_flags(result)]))


def _title(results: Sequence[Result]) -> str:
    if any(result.ihc for result in results):
        return "IHC scores"
    return "Tumor localization" if any(result.model_hash for result in results) else "Tissue measurements"


def prepare_predictions_page() -> None:
    """Compile its templates, which is most of the time that a small folder's page takes."""
    for template in ("predictions.html", "base.html", "parts.html", "slide.html", "zones.html", "cores.js"):
        _environment().get_template(template)


def write_predictions_page(
    into: Path,
    results: Sequence[Result],
    verdicts: Verdicts,
    slides: Table,
    cases: Table,
    check: Figures | None,
) -> None:
    """`slides` has a row for each of `results`. The most doubtful come first."""
    listed = sorted(
        zip(results, slides.rows, strict=True),
        key=lambda pair: (pair[0].status != FAILED, -doubt_of(pair[0])),
    )
    finished = [result for result in results if result.status != FAILED]
    widest = widest_coverage(finished)
    alike = [result for result in finished if result.coverage == widest]
    measures = figures_of(*(result.measured for result in results))
    places = {result.slide: place for place, (result, _) in enumerate(listed)}
    of_cases = {word for row in cases.rows for word in f"{row['status']}; {row['flags']}".split("; ")}
    facts = {
        "title": _title(results),
        "checked": check and list(shown_figures(check)),
        "check_notes": check and list(check_notes(check)),
        "listed": listed,
        "count": len(results),
        "statuses": Counter(result.status for result in results),
        "has_cores": any(result.has_cores for result in results),
        "has_markers": "marker" in slides.columns,
        "measures": _filled(measures, slides.rows),
        "flagged": sum(bool(_all_flags(result)) for result in results),
        "reviewed": sum(bool(verdicts.own(result).holding) for result in results),
        "totals": _totals(alike),
        "totals_note": "mm²" if len(alike) == len(finished) else f"mm², in {len(alike)} of the slides",
        "models": {result.model_hash: result.model for result in finished},
        "slides_by_model": Counter(result.model_hash for result in finished),
        "core_counts": _core_counts([result for result in results if result.has_cores], verdicts),
        "case_count": len({id_key(str(row["case"])) for row in cases.rows}),
        "cases": cases.rows and _cases(cases, specimens_by_case(results, verdicts), places, measures),
        "meanings": meanings_of([*chain.from_iterable(map(_all_flags, results)), *of_cases]),
        "words_of": _words_of,
        "tags_of": _tags_of,
        "regions_of": lambda result: _regions(result, verdicts),
        "is_flagged_as_untaught": is_flagged_as_untaught,
        "scale_bar": _scale_bar,
        "zone_legend": zone_legend,
        "zone_table": zone_table,
        "grades": list(zip(GRADE_COUNTS, GRADE_NAMES, GRADE_COLORS, strict=True)),
    }
    write_atomically(into / REPORT_FILE, render("predictions.html", **facts))
