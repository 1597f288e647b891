"""dissection.html: the slide with its tumor bed at true size, to print and lay under an unstained section."""

from base64 import b64encode
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.files.atomic import write_atomically
from gpuroi.measuring.zones import BED, ZONE_NAMES
from gpuroi.results.report.page import render
from gpuroi.results.result import DISSECTION_FILE, Result
from gpuroi.results.zones import ZoneOutline
from gpuroi.tissue.mask import TissueMask

_MOST_LISTED, _LEAST_LISTED_MM2 = 12, 0.25
"""A number would hide a smaller bed."""
_DRAWN_WITHIN_MM = 0.01


def _svg_path(polygon: Any) -> str:
    rings = map(shapely.get_coordinates, shapely.get_rings(polygon.simplify(_DRAWN_WITHIN_MM)))
    return "".join("M" + " ".join(f"{x:.3f},{y:.3f}" for x, y in ring[:-1].tolist()) + "Z" for ring in rings)


def write_dissection_page(
    folder: Path, result: Result, tissue: TissueMask, zones: Iterable[ZoneOutline]
) -> None:
    """The page's lengths are in mm."""
    assert result.mpp
    mm_per_px = result.mpp / 1000
    beds = sorted((own for own in zones if own.kind == ZONE_NAMES[BED]), key=lambda own: -own.geometry.area)
    in_mm = [shapely.transform(own.geometry, lambda xy: xy * mm_per_px) for own in beds]
    listed = [
        {**bed.measures, "place": shapely.maximum_inscribed_circle(shape).coords[0]}
        for bed, shape in zip(beds[:_MOST_LISTED], in_mm, strict=False)
        if shape.area >= _LEAST_LISTED_MM2 or bed is beds[0]
    ]
    picture_px = np.multiply(tissue.thumbnail_pixels.shape[1::-1], tissue.thumbnail_step)
    facts = {
        "result": result,
        "bed": result.measured["tumor_bed"],
        "size": (tissue.width * mm_per_px, tissue.height * mm_per_px),
        "picture": b64encode(tissue.thumbnail).decode(),
        "picture_size": (picture_px * mm_per_px).tolist(),
        "outlines": "".join(map(_svg_path, in_mm)),
        "listed": listed,
        "unlisted": len(beds) - len(listed),
    }
    write_atomically(folder / DISSECTION_FILE, render("dissection.html", **facts))
