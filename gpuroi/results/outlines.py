"""A result's GeoJSON files: the properties of their polygons, and reading those in the files' coordinates."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.errors import InputError, UsageError
from gpuroi.geometry.tracing import TracedBatch
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.result import (
    CLASSES_FILE,
    CORE_OUTLINES_FILE,
    TISSUE_FILE,
    TUMOR_FILE,
    ZONES_FILE,
    Result,
)
from gpuroi.tissue.regions import Region

MEASURES = ("area_mm2", "area_px", "mean_probability")
_BATCH_BYTES = 2 << 20


def polygon_measures(batch: TracedBatch, mpp: float | None, offset: Sequence[int]) -> dict[str, Any]:
    """Each is an array, with a value for each polygon."""
    (x0, y0, x1, y1), areas = batch.bounds.T, batch.areas
    box = {"bbox_x": x0 - offset[0], "bbox_y": y0 - offset[1], "bbox_width": x1 - x0, "bbox_height": y1 - y0}
    return {
        "area_mm2": (areas * mpp**2 / 1e6).round(10) if mpp else None,
        "area_px": areas.round(4),
        "mean_probability": batch.means.round(5),
        **{name: values.round(2) for name, values in box.items()},
    }


def write_cores(folder: Path, cores: Iterable[Region], offset: Any, name: str = CORE_OUTLINES_FILE) -> None:
    features = ((core.outline, qupath_properties("Tissue", name=core.name)) for core in cores)
    write_geojson(folder / name, features, offset)


@contextmanager
def reading(file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file}: missing, or not as gpuroi wrote it; run the slide again") from error


def classes_file(result: Result) -> str:
    return CLASSES_FILE if result.classes else TUMOR_FILE


def _as_shape(parsed: dict[str, Any]) -> Any:
    """As each geometry is parsed, since a slide's vertices would take gigabytes as lists."""
    if parsed.get("type") == "Polygon":
        shell, *holes = map(np.array, parsed["coordinates"])
        return shapely.Polygon(shell, holes)
    return shapely.geometry.shape(parsed) if "coordinates" in parsed else parsed


def _row(feature: dict[str, Any]) -> dict[str, Any]:
    properties = feature.get("properties") or {}
    measured, classification = properties.get("measurements") or {}, properties.get("classification") or {}
    row = {"class_name": classification.get("name"), "region": properties.get("name")}
    return dict.fromkeys(MEASURES) | measured | row | {"geometry": feature["geometry"]}


def outline_rows(folder: Path, result: Result, of: str) -> list[dict[str, Any]]:
    names = {
        "classes": result.model_hash and classes_file(result),
        "tissue": TISSUE_FILE,
        "cores": result.settings.get("tma") and result.regions and CORE_OUTLINES_FILE,
        "zones": f"{result.slide}/{ZONES_FILE}" in result.manifest.files and ZONES_FILE,
    }
    if of not in names:
        raise UsageError(f"of= must be one of {', '.join(names)}, not {of!r}")
    if not (name := names[of]):
        return []
    with reading(file := folder / result.slide / name):
        return list(map(_row, json.loads(file.read_bytes(), object_hook=_as_shape)["features"]))


def outline_batches(folder: Path, result: Result) -> Iterator[tuple[str, Any]]:
    """A class's name with some of its polygons, in level-0 pixels, and so on through all that were written.

    The file must be unedited, with a feature on each line, so that only a batch is held at a time.
    """
    offset = np.array(result.bounds_offset or (0, 0))
    with reading(path := folder / result.slide / classes_file(result)), path.open("rb") as file:
        while lines := file.readlines(_BATCH_BYTES):
            features = (line.rstrip(b",\r\n") for line in lines if line.startswith(b'{"type":"Feature",'))
            rows = [_row(json.loads(feature, object_hook=_as_shape)) for feature in features]
            for name, own in groupby(rows, lambda row: row["class_name"]):
                yield name, shapely.transform([row["geometry"] for row in own], lambda xy: xy + offset)
