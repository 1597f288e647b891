"""A slide's thumbnail with the outlines of its classes, tissue and regions."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.files.atomic import write_atomically
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled
from gpuroi.results.report.class_colors import TUMOR_COLOR, Color, class_colors
from gpuroi.results.report.lines import (
    FRACTION_BITS,
    GLOW_OPACITY,
    fill,
    fixed_rings,
    inner_glow,
    inner_lines,
)
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.regions import MISSING, OFF_GRID, Region

OVERLAY_FILE = "overlay.jpg"
THUMBNAIL_FILE = "thumbnail.jpg"

TISSUE_COLOR: Color = (60, 64, 72)
REGION_COLOR: Color = (30, 70, 160)
_STATUS_COLORS: dict[str, Color] = {MISSING: (140, 140, 140), OFF_GRID: (210, 40, 30)}

_SIDE_PER_LINE_PX = 500
_GLOW_IN_256THS = round(256 * GLOW_OPACITY)
_LEAST_SIDE_WITH_NAMES_PX = 1400


@compiled
def _tint(rgb: HostArray, glow: HostArray, lines: HostArray, colors: HostArray) -> None:
    for y in range(rgb.shape[0]):
        for x in range(rgb.shape[1]):
            if glow[y, x]:
                weight = 256 if lines[y, x] else _GLOW_IN_256THS
                for channel in range(3):
                    mixed = weight * colors[glow[y, x], channel] + (256 - weight) * rgb[y, x, channel]
                    rgb[y, x, channel] = mixed + 128 >> 8


def write_overlay(
    folder: Path,
    tissue: TissueMask,
    tumor: Iterable[Any],
    regions: Sequence[Region] = (),
    further: Mapping[str, Iterable[Any]] | None = None,
) -> None:
    """Write the overlay, and beside it the plain thumbnail that the report switches to."""
    rgb, step = tissue.thumbnail_pixels.copy(), float(tissue.thumbnail_step)
    if regions:
        rgb, step = enlarged(rgb, step)
    shown_tissue = tissue.read(Box.of_shape(rgb.shape), step)
    line_px = max(1, round(max(rgb.shape) / 1000))

    edges, _ = cv2.findContours(shown_tissue.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(rgb, edges, -1, TISSUE_COLOR, line_px)
    colors = np.array([(0, 0, 0), *class_colors(further or ()).values(), TUMOR_COLOR], np.uint8)
    classes = np.zeros(rgb.shape[:2], np.uint8)
    for value, outlines in enumerate((*(further or {}).values(), tumor), 1):
        fill(classes, fixed_rings(outlines, step), value)
    width_px = max(2, round(max(rgb.shape) / _SIDE_PER_LINE_PX))
    _tint(rgb, inner_glow(classes, 3 * width_px), inner_lines(classes, width_px), colors)
    draw_regions(rgb, step, regions)

    write_atomically(folder / THUMBNAIL_FILE, tissue.thumbnail)
    write_picture(folder / OVERLAY_FILE, rgb)


def enlarged(rgb: HostArray, step: float) -> tuple[HostArray, float]:
    """A picture large enough for names to be legible, and its level-0 pixels per pixel."""
    factor = -(-_LEAST_SIDE_WITH_NAMES_PX // max(rgb.shape))
    return cv2.resize(rgb, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC), step / factor


def draw_regions(rgb: HostArray, step: float, regions: Sequence[Region]) -> None:
    """Draw each region's edge and name, in place."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    for region in regions:
        color = _STATUS_COLORS.get(region.status, REGION_COLOR)
        cv2.polylines(rgb, fixed_rings([region.outline], step), True, color, 1, cv2.LINE_AA, FRACTION_BITS)
    for region in regions:
        left, top, right, _ = (edge / step for edge in region.outline.bounds)
        text = region.name[:40]
        size = float(
            np.clip(0.8 * (right - left) / cv2.getTextSize(text + "00", font, 1, 1)[0][0], 0.36, 1.2)
        )
        (width, height), _ = cv2.getTextSize(text, font, size, 1)
        x, y = round((left + right - width) / 2), max(round(top + height), height + 2)
        color = _STATUS_COLORS.get(region.status, REGION_COLOR)
        cv2.rectangle(rgb, (x - 1, y - height - 1), (x + width + 1, y + 2), color, cv2.FILLED)
        cv2.putText(rgb, text, (x, y), font, size, (255, 255, 255), 1, cv2.LINE_AA)


def write_picture(path: Path, rgb: HostArray) -> None:
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    write_atomically(path, jpeg.tobytes())
