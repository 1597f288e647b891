"""The tumor bed, and with `--margin` its center and its bands, each measured like a small region."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from gpuroi.files.tables import TableValue
from gpuroi.measuring.areas import FurtherClasses, StromaPercent, TissueAndTumor
from gpuroi.measuring.base import Column, Measured, Measurement, Part, joined
from gpuroi.measuring.ihc.measurement import SCORE_COLUMNS, Ihc
from gpuroi.measuring.ihc.scores import GradeCounts, IhcScores
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS
from gpuroi.settings.ihc import AREA

BED, CENTER, INNER, OUTER = "tumor_bed", "center", "inner_margin", "outer_margin"
MARGIN_ZONES = CENTER, INNER, OUTER
ZONE_NAMES = {BED: "Tumor bed", CENTER: "Center", INNER: "Inner margin", OUTER: "Outer margin"}

_OF_AREAS: tuple[Measurement[Measured], ...] = TissueAndTumor(), FurtherClasses(), StromaPercent()
_OF_ALL_CELLS = Ihc(inside=TISSUE_CLASS)
"""Immune cells count wherever they lie in a zone, and the outer band has no tumor."""
_AREA = Column("area_mm2", "Area", ",.3f", " mm²")
_POSITIVE_PER_MM2 = Column("positive_per_mm2", "Positive cells per mm²", ",.0f", heading="Positive per mm²")
_SHOWN = {_AREA.name, _POSITIVE_PER_MM2.name, "tumor_fraction", "stroma_percent"}
_SHOWN |= {"percent_positive", "positive_area_fraction"}
"""In the pages' table of zones."""
_LABELS = {
    f"{BED}_{_AREA.name}": "Tumor bed",
    **{f"{zone}_{_POSITIVE_PER_MM2.name}": f"{ZONE_NAMES[zone]}: positive/mm²" for zone in MARGIN_ZONES},
}
"""The few that stand among a slide's own figures too."""


def _positive_per_mm2(ihc: IhcScores, area_mm2: float | None) -> float | None:
    """Unlike a percentage, it holds for few cells too."""
    counts = GradeCounts.from_scores(ihc)
    return round(counts.positive / area_mm2, 3) if area_mm2 and counts.is_settled else None


def _zone_values(each: Iterable[Measured]) -> Measured:
    values = joined(each)
    del values["flags"]  # A band without cells is no reason to doubt its slide.
    values["tumor_area_mm2"] = values.get("tumor_area_mm2") or 0.0
    if (ihc := values.get("ihc")) and ihc["mode"] != AREA:
        values["positive_per_mm2"] = _positive_per_mm2(ihc, values["tissue_area_mm2"])
    return values


def _measured(part: Part, zone: str) -> Measured:
    assert part.tumor
    _, areas, grades = part.tumor.zones[zone]
    own = part._replace(areas=areas, grades=grades, calibration={})
    return _zone_values(measurement.compute(own) for measurement in (*_OF_AREAS, _OF_ALL_CELLS))


def _pooled(zones: Sequence[Any]) -> Measured:
    return _zone_values(measurement.pool(zones) for measurement in (*_OF_AREAS, _OF_ALL_CELLS))


def zone_figures(values: Measured) -> dict[Column, Any]:
    """One zone's columns, without the zone's name."""
    row: dict[Column, Any] = {_AREA: values["tissue_area_mm2"]}
    for measurement in _OF_AREAS:
        row |= {own: at for own, at in measurement.by_column(values).items() if own.name != "tissue_area_mm2"}
    if not (ihc := values.get("ihc")):
        return row
    scores = [column for column in SCORE_COLUMNS[ihc["mode"]] if column.label]
    if ihc["mode"] != AREA:
        row[_POSITIVE_PER_MM2] = values.get("positive_per_mm2")
        scores += map(Column, ("positive", "negative"))
    row |= {column: ihc.get(column.name) for column in scores}
    return row | {Column(f"tumor_{own.name}"): ihc["classes"][TUMOR_CLASS].get(own.name) for own in scores}


@lru_cache(maxsize=1024)
def _in_zone(zone: str, column: Column) -> Column:
    name = f"{zone}_{column.name}"
    return column._replace(name=name, label=_LABELS.get(name, ""), heading=None, has_spread=False)


def _columns_of(zone: str, values: Measured) -> dict[Column, TableValue]:
    return {_in_zone(zone, column): value for column, value in zone_figures(values).items()}


def zones_of(values: Measured) -> dict[str, Measured]:
    """Those that a slide, a region or a case has, the bed first."""
    return {BED: bed, **(values.get("margins") or {})} if (bed := values.get("tumor_bed")) else {}


def zone_table(values: Measured) -> list[list[str]]:
    """For the pages: the headings, and a row of texts for each zone. Empty without a bed."""
    zones = {ZONE_NAMES[zone]: zone_figures(own) for zone, own in zones_of(values).items()}
    columns = dict.fromkeys(column for own in zones.values() for column in own if column.name in _SHOWN)
    rows = [
        [name, *("\N{EN DASH}" if own.get(at) is None else format(own[at], at.form) for at in columns)]
        for name, own in zones.items()
    ]
    return (
        [["", *(column.heading or column.label + column.unit for column in columns)], *rows] if rows else []
    )


class TumorBed(Measurement[Measured]):
    fields = ("tumor_bed_area_mm2", "tumor_bed")

    def _of(self, bed: Measured) -> Measured:
        return {"tumor_bed_area_mm2": bed["tissue_area_mm2"], "tumor_bed": bed}

    def compute(self, part: Part) -> Measured:
        return self._of(_measured(part, BED)) if part.tumor else {}

    def pool(self, parts: Sequence[Measured]) -> Measured:
        beds = [part.get("tumor_bed") for part in parts]
        return self._of(_pooled(beds)) if all(beds) else {}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        return _columns_of(BED, bed) if (bed := values.get("tumor_bed")) else {}


class InvasiveMargin(Measurement[Measured]):
    fields = ("margins",)

    def compute(self, part: Part) -> Measured:
        if not part.tumor or CENTER not in part.tumor.zones:
            return {}
        return {"margins": {zone: _measured(part, zone) for zone in MARGIN_ZONES}}

    def pool(self, parts: Sequence[Measured]) -> Measured:
        if not all(margins := [part.get("margins") or {} for part in parts]):
            return {}
        return {"margins": {zone: _pooled([own[zone] for own in margins]) for zone in MARGIN_ZONES}}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        row: dict[Column, TableValue] = {}
        for zone, own in (values.get("margins") or {}).items():
            row |= _columns_of(zone, own)
        return row
