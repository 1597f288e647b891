"""The JSON of the Digital Slide Archive and HistomicsUI."""

from typing import Any

import numpy as np

from gpuroi.labels.formats import outline
from gpuroi.labels.formats.outline import Annotations, Geometry, Kind, Outline, class_name

_NOT_AREAS = {"point", "arrow", "rectanglegrid", "heatmap", "griddata", "image", "pixelmap"}
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])


def _shape(element: dict[str, Any]) -> tuple[Geometry, Kind] | None:
    kind = element["type"].strip().lower()
    if kind in _NOT_AREAS:
        return None
    if kind == "polyline":
        points = element["points"]
        if element.get("closed") is False and points[:1] != points[-1:]:
            return outline.line(points), "line"
        return outline.polygon(points, element.get("holes") or ()), "area"
    if kind not in ("rectangle", "ellipse", "circle"):  # To skip it might turn tumor into non-tumor.
        raise ValueError(f"{element['type']!r} is not a type of DSA's")
    if kind == "circle":
        half = [float(element["radius"])] * 2
    else:
        half = [float(element["width"]) / 2, float(element["height"]) / 2]
    angle = float(element.get("rotation") or 0)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    points = _CORNERS * half if kind == "rectangle" else outline.ellipse_points(*half)
    return outline.polygon(points @ turn + np.array(element["center"][:2], np.float64)), "area"


def read_dsa(document: Any, found: Annotations) -> None:
    for entry in document if isinstance(document, list) else [document]:
        annotation = entry.get("annotation", entry)
        for element in annotation["elements"]:
            shape = _shape(element)
            if shape is None:
                found.skipped[f"{element['type']}s"] += 1
                continue
            caption = (element.get("label") or {}).get("value")
            label = class_name(element.get("group"), caption, annotation.get("name"))
            found.add(Outline(shape[0], label, None if caption is None else str(caption), shape[1]))
