"""zones.geojson: the tumor bed, its margins and the hot spot, for QuPath and for the pictures."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import shapely

from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.measuring.areas import TissueAndTumor
from gpuroi.measuring.base import Measured, TumorShape
from gpuroi.measuring.ihc.hot_spot import hot_spot_of
from gpuroi.measuring.slide_zones import OneBed
from gpuroi.measuring.zones import BED, INNER, OUTER, ZONE_NAMES, zone_figures, zones_of
from gpuroi.results.outlines import outline_rows
from gpuroi.results.report.class_colors import BED_COLOR, HOT_SPOT_COLOR, INNER_COLOR, OUTER_COLOR, Color
from gpuroi.results.result import ZONES_FILE, Result
from gpuroi.settings.classes import TISSUE_CLASS

HOT_SPOT = "Hot spot"
_DRAWN = {
    ZONE_NAMES[OUTER]: OUTER_COLOR,
    ZONE_NAMES[INNER]: INNER_COLOR,
    ZONE_NAMES[BED]: BED_COLOR,
    HOT_SPOT: HOT_SPOT_COLOR,
}
"""From the bottom up. The center is what the others leave."""
_CENTER_COLOR = (200, 120, 0)
_CLASS_PREFIX = f"{TISSUE_CLASS}: "
"""Under this class they are no labels, if they come back from QuPath among corrections."""


class ZoneOutline(NamedTuple):
    kind: str
    region: str | None
    geometry: Any
    measures: Mapping[str, Any]


def _parts(result: Result) -> list[tuple[str | None, Measured]]:
    """Where there are regions, each has its own zones."""
    return [(row["name"], row) for row in result.regions] if result.regions else [(None, result.measured)]


def has_hot_spots(result: Result) -> bool:
    return any(hot_spot_of(values) for _, values in _parts(result))


def bed_outlines(beds: Iterable[OneBed]) -> Iterator[ZoneOutline]:
    for outline, areas in beds:
        own = TissueAndTumor().of(areas)
        yield ZoneOutline(ZONE_NAMES[BED], None, outline, {"area_mm2": own.pop("tissue_area_mm2"), **own})


def zone_outlines(result: Result, shapes: Sequence[TumorShape | None]) -> Iterator[ZoneOutline]:
    """The margins' zones and the hot spots. `shapes` has the slide's, and then each region's."""
    for (region, values), shape in zip(_parts(result), shapes[1:] or shapes, strict=True):
        for zone, own in (values.get("margins") or {}).items():
            assert shape
            measures = {column.name: value for column, value in zone_figures(own).items()}
            yield ZoneOutline(ZONE_NAMES[zone], region, shape.zones[zone].outline, measures)
        if spot := hot_spot_of(values):
            circle = shapely.Point(spot["x"], spot["y"]).buffer(spot["radius_px"])
            measures = {"percent_positive": spot["percent_positive"], "cells": spot["cells"]}
            yield ZoneOutline(HOT_SPOT, region, circle, measures)


def write_zones(folder: Path, outlines: Sequence[ZoneOutline], offset: tuple[int, int]) -> None:
    def properties(own: ZoneOutline) -> dict[str, Any]:
        color = _DRAWN.get(own.kind, _CENTER_COLOR)
        return qupath_properties(_CLASS_PREFIX + own.kind, own.region, own.measures, True, color)

    write_geojson(folder / ZONES_FILE, ((own.geometry, properties(own)) for own in outlines), offset)


def read_zones(folder: Path, result: Result) -> list[ZoneOutline]:
    """Of a result in the output `folder`, in the file's coordinates."""
    zones = []
    for row in outline_rows(folder, result, "zones"):
        kind, region, geometry = (row.pop(key) for key in ("class_name", "region", "geometry"))
        measures = {name: value for name, value in row.items() if value is not None and name.isidentifier()}
        zones.append(ZoneOutline(str(kind).removeprefix(_CLASS_PREFIX), region, geometry, measures))
    return zones


def by_color(outlines: Sequence[ZoneOutline]) -> dict[Color, list[Any]]:
    """What the pictures draw, from the bottom up."""
    return {color: [own.geometry for own in outlines if own.kind == kind] for kind, color in _DRAWN.items()}


def zone_legend(result: Result) -> dict[str, Color]:
    """The kinds that a slide's pictures show."""
    kinds = {ZONE_NAMES[zone] for zone, own in zones_of(result.measured).items() if own["tissue_area_mm2"]}
    if has_hot_spots(result):
        kinds.add(HOT_SPOT)
    return {kind: color for kind, color in reversed(_DRAWN.items()) if kind in kinds}
