"""A slide's thumbnail with the outlines of its classes, tissue and regions."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import simplejpeg

from gpuroi.box import Box
from gpuroi.files.atomic import write_atomically
from gpuroi.ops.arrays import HostArray
from gpuroi.results.drawing import LINE_PX, Drawing, number_of
from gpuroi.results.outlines import reading
from gpuroi.results.report.class_colors import (
    REGION_COLOR,
    STATUS_COLORS,
    TISSUE_COLOR,
    UNTAUGHT_COLOR,
    Color,
    class_colors,
)
from gpuroi.results.result import Result
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.regions import Region

OVERLAY_FILE = "overlay.jpg"
THUMBNAIL_FILE = "thumbnail.jpg"

_SIDE_PER_LINE_PX = 500
_SIDE_PER_DOT_PX, _LEAST_DOT_PX = 160, 4
_LEAST_SIDE_WITH_NAMES_PX = 1400


def write_overlay(
    folder: Path,
    tissue: TissueMask,
    tumor: Iterable[Any],
    regions: Sequence[Region] = (),
    further: Mapping[str, Iterable[Any]] | None = None,
    untaught: HostArray | None = None,
    zones: Mapping[Color, Sequence[Any]] | None = None,
) -> None:
    """Write the overlay, and beside it the plain thumbnail that the report switches to.

    `untaught` has level-0 points, which get a dot each.
    """
    rgb, step = tissue.thumbnail_pixels.copy(), float(tissue.thumbnail_step)
    if regions:
        rgb, step = enlarged(rgb, step)
    drawing, shown_tissue = Drawing(rgb.shape, step), tissue.read(Box.of_shape(rgb.shape), step)
    edges, _ = cv2.findContours(shown_tissue.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    edge_px = max(1, round(max(rgb.shape) / _SIDE_PER_LINE_PX / 2))
    cv2.drawContours(drawing.lines, edges, -1, (number_of(TISSUE_COLOR),), edge_px)
    outlines = {**(further or {}), TUMOR_CLASS: tumor}
    for name, color in class_colors(outlines).items():
        drawing.add_areas(outlines[name], color)
    if untaught is not None:
        drawing.add_points(untaught, max(_LEAST_DOT_PX, max(rgb.shape) // _SIDE_PER_DOT_PX), UNTAUGHT_COLOR)
    drawing.add_zones(zones or {}, max(LINE_PX, edge_px))
    draw_regions(rgb, step, regions, drawing)

    write_atomically(folder / THUMBNAIL_FILE, tissue.thumbnail)
    write_picture(folder / OVERLAY_FILE, rgb)


def read_thumbnail(folder: Path, result: Result) -> tuple[HostArray, int]:
    """That of a result in the output `folder`, and its level-0 pixels per pixel."""
    assert result.width and result.height
    with reading(file := folder / result.slide / THUMBNAIL_FILE):
        thumbnail = simplejpeg.decode_jpeg(file.read_bytes())
    return thumbnail, round(max(result.width, result.height) / max(thumbnail.shape))


def enlarged(rgb: HostArray, step: float) -> tuple[HostArray, float]:
    """A picture large enough for names to be legible, and its level-0 pixels per pixel."""
    factor = -(-_LEAST_SIDE_WITH_NAMES_PX // max(rgb.shape))
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC), step / factor


def draw_regions(
    rgb: HostArray, step: float, regions: Sequence[Region], drawing: Drawing | None = None
) -> None:
    """Draw each region's edge and name, in place, with whatever `drawing` holds."""
    drawing, font = drawing or Drawing(rgb.shape, step), cv2.FONT_HERSHEY_SIMPLEX
    colors = [STATUS_COLORS.get(region.status, REGION_COLOR) for region in regions]
    for region, color in zip(regions, colors, strict=True):
        drawing.add_lines([region.outline], color)
    drawing.lay_over(rgb, max(LINE_PX, round(max(rgb.shape) / _SIDE_PER_LINE_PX)))
    for region, color in zip(regions, colors, strict=True):
        left, top, right, _ = (edge / step for edge in region.outline.bounds)
        text = region.name[:40]
        unit_width = cv2.getTextSize(text + "00", font, 1, 1)[0][0]
        size = min(max(0.8 * (right - left) / unit_width, 0.36), 1.2)
        (width, height), _ = cv2.getTextSize(text, font, size, 1)
        x, y = round((left + right - width) / 2), max(round(top + height), height + 2)
        cv2.rectangle(rgb, (x - 1, y - height - 1), (x + width + 1, y + 2), color, cv2.FILLED)
        cv2.putText(rgb, text, (x, y), font, size, (255, 255, 255), 1, cv2.LINE_AA)


def write_picture(path: Path, rgb: HostArray) -> None:
    write_atomically(path, simplejpeg.encode_jpeg(rgb, 88, colorsubsampling="420"))
