"""The tables of slides, regions and cores. Their measured columns come from `MEASUREMENTS`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuroi.files.tables import Table, TableValue
from gpuroi.measuring.measurements import MEASUREMENTS, Measured, TissueAndTumor
from gpuroi.results.result import FAILED, Result
from gpuroi.results.verdicts import Verdicts

AREA_COLUMNS = TissueAndTumor.fields
SUMMARY_COLUMNS = (
    *("slide", "status", *AREA_COLUMNS, "tumor_regions", "flags"),
    *("error", "width", "height", "mpp", "mpp_source", "model_hash", "threshold", "device", "seconds"),
    *("out_of_focus_area_mm2", "pen_area_mm2", "stain", "patient", "review"),
)
CORE_COLUMNS = ("slide", "block", "core", "case", "status", *AREA_COLUMNS, "x", "y", "flags", "review")
REGION_COLUMNS = ("name", "x", "y", "status", *AREA_COLUMNS, "block", "case", "flags", "review")


class Row(NamedTuple):
    about: Mapping[str, TableValue]
    """The values that are no measurement's."""
    measured: Measured


def table_of(columns: Sequence[str], rows: Iterable[Row], *last: str) -> Table:
    """Measurements that `columns` does not name come after them. So do `last`, and the cuts of any scores.

    Where a row has a marker, that is the second column.
    """
    rows, names = list(rows), dict.fromkeys(columns)
    filled = [dict(row.about) for row in rows]
    for measurement in MEASUREMENTS:
        for row, values in zip(rows, filled, strict=True):
            for column, value in measurement.by_column(row.measured).items():
                values[column.name], names[column.name] = value, None
    headings = [*filter(None, names), *last]
    if any(values.get("marker") for values in filled):
        headings.insert(1, "marker")
    if any(values.get("dab_cuts") for values in filled):
        headings.append("dab_cuts")
    return Table(headings, [{name: values.get(name) for name in headings} for values in filled])


def cuts_of(result: Result) -> str:
    """The DAB cuts that a slide was scored with, as `--dab-cuts` takes them."""
    return ",".join(f"{cut:g}" for cut in result.ihc.get("cuts", ())) if result.ihc else ""


def _about(result: Result) -> dict[str, TableValue]:
    return {"slide": result.slide, "marker": result.marker, "dab_cuts": cuts_of(result) or None}


def slide_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    rows = []
    for result in results:
        about = vars(result) | _about(result) | {"threshold": result.settings.get("threshold")}
        about |= {"flags": "; ".join(result.flags), "review": verdicts.of(result).text}
        rows.append(Row(about, result.measured))
    return table_of(SUMMARY_COLUMNS, rows)


def region_rows(result: Result, verdicts: Verdicts | None = None) -> Iterator[Row]:
    """Positions are those of the GeoJSON files, which QuPath shows."""
    (left, top), of_the_slide = result.bounds_offset or (0, 0), _about(result)
    for region in result.regions or ():
        about = of_the_slide | {
            "name": region["name"],
            "core": region["name"],
            "case": region["case"],
            "block": region.get("block"),
            "status": region["status"],
            "x": round(region["x"] - left, 1),
            "y": round(region["y"] - top, 1),
            "flags": "; ".join([*region["flags"], *result.method_flags]),
            "review": verdicts.of(result, region).text if verdicts else None,
        }
        yield Row(about, region)


def own_region_table(result: Result, verdicts: Verdicts | None = None) -> Table:
    """What one slide's regions.csv holds."""
    return table_of(REGION_COLUMNS, region_rows(result, verdicts))


def region_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    rows = (row for result in results for row in region_rows(result, verdicts))
    return table_of(("slide", *REGION_COLUMNS), rows)


def core_table(results: Sequence[Result], verdicts: Verdicts) -> Table:
    """The cores of all slides. A slide that failed has one row, so that its absence is seen."""
    rows: list[Row] = []
    for result in results:
        if result.status == FAILED:
            rows.append(Row(_about(result) | {"status": FAILED}, {}))
        elif result.has_cores:
            rows += region_rows(result, verdicts)
    return table_of(CORE_COLUMNS, rows)
