"""QuPath's GeoJSON, read and written. Its coordinates leave out the slide's bounds offset."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.files.atomic import atomic_path
from gpuroi.geometry.tracing import TracedBatch
from gpuroi.labels.formats.outline import Annotations, Geometry, Kind, Outline, class_name, line, polygon
from gpuroi.labels.formats.signature import packed, stamp_of, stamped_if_valid

_GEOMETRIES = {
    "GeometryCollection", "Polygon", "MultiPolygon", "LineString", "MultiLineString", "Point", "MultiPoint",
}  # fmt: skip
GEOJSON_TYPES = {"FeatureCollection", "Feature", *_GEOMETRIES}

_CORES = {"tmaCore", "tma_core", "TMACoreObject"}
_DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}
_COLORS = {"Tumor": (200, 0, 0), "Tissue": (0, 150, 130)}
_OTHER_COLOR = (60, 100, 220)
_DECIMALS = 2
_RINGS, _TEXT, _NUMBER = "\0rings", "\0text", "\0number"
"""What stands in a template for each polygon's own values."""

SQUARE_MARK = "gpuroi square"


def _predicted_mark(label: str) -> str:
    """QuPath keeps measurements and metadata. An outline given another class is the user's own."""
    return f"gpuroi predicted {label}"


def named_values(properties: dict[str, Any], kind: str) -> dict[str, Any]:
    """An object's measurements or metadata. Before QuPath 0.4, measurements were a list."""
    stated = properties.get(kind) or {}
    if isinstance(stated, list):
        return {str(each.get("name")): each.get("value") for each in stated if isinstance(each, dict)}
    return stated if isinstance(stated, dict) else {}


def _marks(properties: dict[str, Any]) -> dict[str, str]:
    stated = dict.fromkeys(named_values(properties, "measurements"), "") | named_values(
        properties, "metadata"
    )
    own = _predicted_mark(""), SQUARE_MARK
    return {key: str(value) for key, value in stated.items() if key.startswith(own)}


def _label(properties: dict[str, Any], by_name: bool) -> str:
    stated = properties.get("classification")
    if isinstance(stated, dict):
        stated = stated.get("name") or stated.get("names")
    return class_name(
        ": ".join(stated) if isinstance(stated, list) else stated, properties.get("name") if by_name else None
    )


def _shapes(geometry: dict[str, Any], found: Annotations) -> Iterator[tuple[Geometry, Kind]]:
    kind = geometry["type"]
    if kind not in _GEOMETRIES:
        raise ValueError(f"{kind!r} is not a type of GeoJSON's")
    if kind == "GeometryCollection":
        for part in geometry["geometries"]:
            yield from _shapes(part, found)
        return
    parts = geometry["coordinates"] if kind.startswith("Multi") else [geometry["coordinates"]]
    if kind in ("Polygon", "MultiPolygon"):
        areas = [polygon(rings[0], rings[1:]) for rings in parts if rings]
        yield areas[0] if len(areas) == 1 else shapely.union_all(areas), "area"
    elif kind in ("LineString", "MultiLineString"):
        yield from ((line(points), "line") for points in parts)
    else:
        found.skipped["points"] += len(parts)
        yield from ((shapely.Point(point[:2]), "point") for point in parts)


def read_qupath(document: Any, found: Annotations) -> None:
    if isinstance(document, list) or document["type"] == "FeatureCollection":
        for feature in document if isinstance(document, list) else document["features"]:
            read_qupath(feature, found)
        return
    properties = document.get("properties") or {}
    geometry = document["geometry"] if document["type"] == "Feature" else document
    object_type = properties.get("objectType") or properties.get("object_type") or document.get("id")
    if object_type in _DETECTIONS:
        found.skipped["detections"] += 1
    elif object_type in _CORES and properties.get("isMissing"):
        found.skipped["missing TMA cores"] += 1
    elif not geometry:
        found.skipped["objects without a shape"] += object_type != "root"
    else:
        marks = _marks(properties)
        square = marks.pop(SQUARE_MARK, None)
        # A name on a square is a note, and no answer.
        label = _label(properties, by_name=square is None)
        name = " ".join(str(properties.get("name") or "").split()) or None
        mark = marks.get(_predicted_mark(label), next(iter(marks.values()), None))
        is_predicted = _predicted_mark(label) in marks
        for shape, kind in _shapes(geometry, found):
            kind = "core" if object_type in _CORES and kind == "area" else kind
            found.add(Outline(shape, label, name, kind, is_predicted, mark, square=square, feature=document))
    read_qupath(properties.get("childObjects") or [], found)


def qupath_properties(
    label: str | None,
    name: str | None = None,
    measurements: Mapping[str, Any] | None = None,
    predicted: bool = False,
    color: tuple[int, int, int] = _OTHER_COLOR,
) -> dict[str, Any]:
    """The properties of an annotation of the class `label`. Measurements without a value are left out."""
    properties: dict[str, Any] = {"objectType": "annotation"}
    numbers = {key: n for key, n in (measurements or {}).items() if n is not None and np.isfinite(n).all()}
    if name is not None:
        properties["name"] = name
    if label is not None:
        properties["classification"] = {"name": label, "color": list(_COLORS.get(label, color))}
        if predicted:
            numbers[_predicted_mark(label)] = 1
            properties["metadata"] = {_predicted_mark(label): "yes"}
    return properties | ({"measurements": numbers} if numbers else {})


def _as_imported(geometry: Geometry, bounds_offset: tuple[int, int]) -> Geometry:
    """QuPath snaps to 0.01 px, and one polygon that is then invalid fails the whole file."""
    rounded = shapely.transform(geometry, lambda xy: np.round(xy - bounds_offset, _DECIMALS))
    if rounded.is_valid:
        return rounded
    moved = shapely.transform(geometry, lambda xy: xy - bounds_offset)
    if not moved.is_valid:  # Repairing a bed with thousands of holes takes longer than finding it.
        moved = shapely.make_valid(moved, method="structure", keep_collapsed=False)
    return shapely.set_precision(moved, 10**-_DECIMALS)


def _feature(geometry: str, properties: Mapping[str, Any]) -> str:
    stated = json.dumps(properties, separators=(",", ":"), allow_nan=False)
    return f'{{"type":"Feature","geometry":{geometry},"properties":{stated}}}'


def _traced_features(
    batch: TracedBatch, properties: Mapping[str, Any], bounds_offset: tuple[int, int]
) -> list[bytes]:
    """All from one template. They are valid on QuPath's grid already. Predicted ones get their signature."""
    columns: list[list[Any]] = []
    blank = dict(properties)
    label = properties.get("classification", {}).get("name")
    if label != "Tissue" and _predicted_mark(label) in properties.get("metadata", {}):
        columns.append(packed(batch))
        batch = batch if batch.is_stamped else stamped_if_valid(batch, stamp_of(label))
        blank["metadata"] = blank["metadata"] | {_predicted_mark(label): _TEXT}
    if measured := properties.get("measurements"):
        columns += [np.broadcast_to(values, len(batch)).tolist() for values in measured.values()]
        blank["measurements"] = dict.fromkeys(measured, _NUMBER)
    rings = json.dumps({"type": "Polygon", "coordinates": [_RINGS]}, separators=(",", ":"))
    template = _feature(rings, blank).replace("%", "%%")
    for place, field in ((_RINGS, "%b"), (_TEXT, '"%b"'), (_NUMBER, "%.15g")):
        template = template.replace(json.dumps(place), field)
    return list(map(template.encode().__mod__, zip(batch.coordinates(bounds_offset), *columns, strict=True)))


def write_geojson(
    path: Path,
    features: Iterable[tuple[Geometry, Mapping[str, Any]]],
    bounds_offset: tuple[int, int] = (0, 0),
) -> None:
    """Write a FeatureCollection with a feature on each line, whole or not at all.

    A `TracedBatch` gives a feature for each of its polygons, and its measurements may be arrays.
    """
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        separator = b"\n"
        for geometry, properties in features:
            lines = []
            if isinstance(geometry, TracedBatch):
                lines = _traced_features(geometry, properties, bounds_offset)
            elif not (shape := _as_imported(geometry, bounds_offset)).is_empty:
                lines = [_feature(shapely.to_geojson(shape), properties).encode()]
            if lines:
                file.writelines([separator, b",\n".join(lines)])
                separator = b",\n"
        file.write(b"\n]}\n")
