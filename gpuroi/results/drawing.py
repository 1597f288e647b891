"""Drawing outlines and cells: for the pages of `label` and `review`, and for the report's pictures.

A line has a thin casing, dark around a light color and light around a dark one, so it shows on any stain.
A drawing's pixels index one palette. An index's low bits number its color, and its high bits give the shade.
"""

import io
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import shapely
from PIL import Image

from gpuroi.geometry.tracing import UNITS_PER_PX, TracedBatch, offsets_of
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.blend import blend
from gpuroi.results.report.class_colors import (
    BAND_COLORS,
    COLORS,
    GRADE_COLORS,
    UNSCORED_COLOR,
    Color,
    casing_of,
)

LINE_PX = 2
"""A thinner line would blend with its casing, and orange would look brown."""
_GLOW_PER_LINE = 3
"""A faint glow within an area's line tells the inside from the outside, and hides no cell."""
_LEAST_OUTLINED_PX = 7
"""A cell that is narrower in the picture is drawn as a dot."""
_LEAST_CASED_PX = 5
"""The casings of narrower cells would run together, and darken the tissue."""
_FRACTION_BITS = 4

_COLOR_BITS = 5
_SHADES = ((0.27, 0), (0, 0.2), (0, 0.4), (0, 0.55), (0, 0.65), (0.1, 0.6), (0.4, 0.45), (1, 0))
"""How much of a pixel the color covers, and how much its casing. The first is the glow's. A pixel beside a
line takes shade n if the line has n 16ths of its blurred neighborhood, up to 6. That smooths its steps."""
_SOLID = len(_SHADES) - 1 << _COLOR_BITS


def number_of(color: Color) -> int:
    """What stands for the color in a plane, where 0 is nothing."""
    return 1 + COLORS.index(color)


@cache
def _palette() -> HostArray:
    palette = np.zeros((len(_SHADES), 1 << _COLOR_BITS, 4), np.uint8)
    for shade, (own, cased) in enumerate(_SHADES):
        for color in COLORS:
            mixed = np.average([color, casing_of(color)], axis=0, weights=(own, cased))
            palette[shade, number_of(color)] = np.rint([*mixed, 255 * (own + cased)])
    return palette.reshape(-1, 4)


def png_of(indices: HostArray, palette: HostArray | None = None) -> bytes:
    """A transparent picture, from what `Drawing.finished` gave or from indices of another RGBA palette."""
    image = Image.fromarray(indices)
    image.putpalette((_palette() if palette is None else palette).tobytes(), "RGBA")
    image.save(file := io.BytesIO(), "PNG", compress_level=1, compress_type=zlib.Z_RLE)
    return file.getvalue()


def _rings_of(geometry: Any) -> tuple[HostArray, HostArray]:
    """The level-0 vertices of a batch's rings, or of Shapely's, and where each ring starts."""
    if isinstance(geometry, TracedBatch):
        return geometry.xy / UNITS_PER_PX, geometry.starts
    parts = shapely.get_parts(geometry)
    lines = np.append(shapely.get_rings(parts), parts[shapely.get_dimensions(parts) == 1])
    return shapely.get_coordinates(lines), offsets_of(shapely.get_num_coordinates(lines))


def _square(reach_px: int) -> HostArray:
    return np.ones((2 * reach_px + 1,) * 2, np.uint8)


class Drawing:
    """A transparent picture with its corner at the level-0 `origin`, and `step` level-0 pixels to a pixel."""

    def __init__(self, shape: Sequence[int], step: float, origin: Sequence[float] = (0, 0)) -> None:
        self._step, self._origin = step, np.array(origin)
        self.areas = np.zeros(shape[:2], np.uint8)
        """The number of each pixel's color, for the areas that are to be outlined."""
        self.lines = np.zeros(shape[:2], np.uint8)
        """The same, for the lines and dots that are to get a casing."""
        self._uncased = np.zeros(shape[:2], np.uint8)

    def _rings(self, geometries: Iterable[Any]) -> list[HostArray]:
        """In fixed point, as OpenCV takes them. Its integers are the centers of pixels."""
        rings = []
        for xy, starts in map(_rings_of, geometries):
            exact = ((xy - self._origin) / self._step - 0.5) * (1 << _FRACTION_BITS)
            points = np.rint(exact).clip(-(2**30), 2**30).astype(np.int32)
            rings += [points[start:stop] for start, stop in pairwise(starts.tolist())]
        return rings

    def add_areas(self, geometries: Iterable[Any], color: Color) -> None:
        """Batches or Shapely polygons, which do not overlap."""
        cv2.fillPoly(self.areas, self._rings(geometries), (number_of(color),), shift=_FRACTION_BITS)

    def add_lines(self, geometries: Iterable[Any], color: Color, width_px: int = 1) -> None:
        """Shapely's lines, or the edges of its polygons."""
        rings = self._rings(geometries)
        cv2.polylines(self.lines, rings, False, (number_of(color),), width_px, shift=_FRACTION_BITS)

    def add_points(self, points: HostArray, side_px: int, color: Color) -> None:
        """A square dot at each of (N, 2) level-0 points."""
        sides_px, numbers = np.full(len(points), side_px), np.full(len(points), number_of(color), np.uint8)
        if len(points):
            self._add_dots(points.T, sides_px, numbers, is_cased=True)

    def add_zones(self, zones: Mapping[Color, Sequence[Any]], line_px: int = LINE_PX) -> None:
        """Shapely's polygons by their color. Bands are tinted, since a line would run along the glass too."""
        for color, geometries in zones.items():
            if color not in BAND_COLORS:
                self.add_lines(geometries, color, line_px)
                continue
            for band in geometries:
                cv2.fillPoly(self._uncased, self._rings([band]), (number_of(color),), shift=_FRACTION_BITS)

    def add_cells(self, cells: HostArray) -> None:
        """Records of `read_cells`, in their grades' colors: as outlines, or as dots where they are small."""
        if not len(cells):
            return
        grades = np.where(cells["scored"], 1 + cells["grade"], 0)
        numbers = np.array([number_of(color) for color in (UNSCORED_COLOR, *GRADE_COLORS)], np.uint8)[grades]
        width_px = np.ptp(cells["outline"][:100], axis=1).mean() / self._step
        if width_px >= _LEAST_OUTLINED_PX:
            self._add_cell_outlines(cells["outline"], numbers)
        else:
            sides_px = np.maximum(round(width_px / 2), 1 + (grades > 1))  # Positive cells show even if tiny.
            self._add_dots((cells["x"], cells["y"]), sides_px, numbers, is_cased=width_px >= _LEAST_CASED_PX)

    def _add_cell_outlines(self, outlines: HostArray, numbers: HostArray) -> None:
        """Thin lines are drawn and then widened, as OpenCV is slow to draw wide ones."""
        rings = np.rint((outlines - self._origin) / self._step - LINE_PX / 2).astype(np.int32)
        thin = np.zeros_like(self.lines)
        for number in np.unique(numbers).tolist():
            cv2.polylines(thin, list(rings[numbers == number]), True, (number,))
        cv2.max(self.lines, cv2.dilate(thin, np.ones((LINE_PX, LINE_PX), np.uint8)), self.lines)

    def _add_dots(self, xy: Any, sides_px: HostArray, numbers: HostArray, is_cased: bool) -> None:
        middles = (xy - self._origin[:, None]) / self._step
        (x, y), (height, width) = np.rint(middles - sides_px / 2).astype(int), self.lines.shape
        is_inside = (np.minimum(x, y) >= 0) & (x + sides_px <= width) & (y + sides_px <= height)
        plane, values = (self.lines, numbers) if is_cased else (self._uncased, numbers | _SOLID)
        for down, right in np.ndindex(sides_px.max(), sides_px.max()):
            own = is_inside & (sides_px > max(down, right))
            plane[y[own] + down, x[own] + right] = values[own]

    def _outline_areas(self, line_px: int) -> None:
        """An area's line runs along its inside, so that neighbors keep one each."""
        cross = cv2.getStructuringElement(cv2.MORPH_CROSS, _square(line_px).shape)
        is_near_edge = cv2.morphologyEx(self.areas, cv2.MORPH_GRADIENT, cross)
        cv2.copyTo(self.areas, cv2.min(is_near_edge, self.areas), self.lines)
        # The glow runs along the picture's edge too, so a picture that is all one area has it.
        is_near_edge[[0, -1]] = is_near_edge[:, [0, -1]] = 1
        glows = cv2.dilate(is_near_edge, _square(_GLOW_PER_LINE * line_px), is_near_edge)
        cv2.copyTo(cv2.max(self.areas, self._uncased), glows, self._uncased)

    def finished(self, line_px: int = LINE_PX) -> HostArray:
        """The palette's indices. They take over the drawing's memory, so nothing can be added afterwards."""
        if self.areas.any():
            self._outline_areas(line_px)
        is_line = cv2.threshold(self.lines, 0, 255, cv2.THRESH_BINARY)[1]
        casing: Any = cv2.GaussianBlur(is_line, (3, 3), 0)
        cv2.threshold(casing, _SOLID // 2 - 1, 0, cv2.THRESH_TRUNC, casing)
        casing += casing  # This moves the 16ths to the shade's bits.
        casing &= _SOLID
        casing |= cv2.dilate(self.lines, _square(1), self.areas)
        self.lines |= _SOLID
        return np.asarray(cv2.copyTo(self.lines, is_line, cv2.max(casing, self._uncased, casing)))

    def lay_over(self, rgb: HostArray, line_px: int) -> None:
        """Finish it into a contiguous opaque picture."""
        blend(rgb.reshape(-1, 3), self.finished(line_px).reshape(-1), _palette())
