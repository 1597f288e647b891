"""What is shown over a slide, as transparent tiles with a legend: its maps, and their outlines.

Lines are drawn at each tile's own pixel size, so they stay thin at any zoom.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import shapely

from gpuroi.app.server import TileImage
from gpuroi.app.tiles import Tile
from gpuroi.box import Box
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.predict.outlining import called_classes
from gpuroi.ops.arrays import HostArray
from gpuroi.results.drawing import Drawing, number_of, png_of
from gpuroi.results.probability import LEVEL_STEP
from gpuroi.results.report.class_colors import Color

_MOST_ENLARGED = 1.5
_MARGIN_PX = 10
"""A tile is drawn with this much around it, so that lines and glows go on across its edges."""
_MOST_MARGIN_PX = 256

Overlay = dict[str, Any]
"""What a page is told of one: its name, the path of its tiles, and its legend."""


class Planes(Protocol):
    """A slide's probabilities, as a pyramid."""

    scale: float
    """Level-0 pixels per pixel of its first level."""
    levels: int

    def read(self, level: int, box: Box) -> list[HostArray]:
        """uint8 for each class, and zero outside the slide."""


class Window(NamedTuple):
    """A part of a map that holds a tile."""

    level: int
    box: Box
    pixel_size: float
    tile: Tile

    @classmethod
    def of(cls, planes: Planes, tile: Tile, least_area_px: float = 0) -> "Window":
        level = math.floor(math.log(_MOST_ENLARGED * tile.step / planes.scale, LEVEL_STEP))
        size = planes.scale * LEVEL_STEP ** (level := min(max(level, 0), planes.levels - 1))
        margin = math.ceil(
            _MARGIN_PX * max(1, tile.step / size) + min(least_area_px / size**2, _MOST_MARGIN_PX)
        )
        return cls(level, tile.covered(size).grown(margin), size, tile)

    def on_tile(self, plane: HostArray, margin_px: int = 0, is_smooth: bool = True) -> HostArray:
        ratio, target = self.tile.step / self.pixel_size, self.tile.box.grown(margin_px)
        if is_smooth and ratio > _MOST_ENLARGED:
            plane = cv2.blur(plane, (3, 3))
        x, y = ((target[axis] + 0.5) * ratio - 0.5 - self.box[axis] for axis in (0, 1))
        matrix = np.array([[ratio, 0, x], [0, ratio, y]])
        flags = (cv2.INTER_LINEAR if is_smooth else cv2.INTER_NEAREST) | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, target.shape, flags=flags)


def _png(indices: HostArray, palette: HostArray | None = None) -> TileImage:
    return TileImage(png_of(indices if indices.any() else indices[:1, :1], palette), "image/png")


def blank_drawing(tile: Tile) -> Drawing:
    box = tile.box.grown(_MARGIN_PX)
    return Drawing(box.shape, tile.step, (box.x0 * tile.step, box.y0 * tile.step))


def inked(drawing: Drawing) -> TileImage:
    """The tile of a drawing that `blank_drawing` began."""
    return _png(drawing.finished()[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX])


def _without_specks(mask: HostArray, least_px: float) -> HostArray:
    """A region that reaches the mask's edge may go on beyond it, and stays."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    stays = stats[:, cv2.CC_STAT_AREA] >= least_px
    stays[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    return np.asarray(mask & stays.take(np.asarray(labels, np.intp)))


def class_outlines(
    planes: Planes, tile: Tile, colors: Sequence[Color], level: int, least_area_px: float = 0
) -> Drawing:
    """The edges of each class, as `predict` calls it: the first from the probability `level` on."""
    window, drawing = Window.of(planes, tile, least_area_px), blank_drawing(tile)
    probabilities = planes.read(window.level, window.box)
    called = called_classes(probabilities[0] >= level, probabilities)
    for place, color in reversed(list(enumerate(colors))):
        if (mask := called == place).any():
            if least_area_px:
                mask = _without_specks(mask, least_area_px / window.pixel_size**2)
            smooth = window.on_tile(mask.view(np.uint8) * np.uint8(255), _MARGIN_PX)
            np.copyto(drawing.areas, number_of(color), where=smooth > 127)
    return drawing


def written_outlines(polygons: Mapping[Color, Any], tile: Tile) -> Drawing:
    """The same from an STRtree of level-0 polygons for each color."""
    drawing, box = blank_drawing(tile), tile.box.grown(_MARGIN_PX)
    for color, tree in polygons.items():
        near = tree.geometries[tree.query(shapely.box(*np.multiply(box, tile.step)))]
        # OpenCV would go through all of a polygon's rows, which at a high zoom are millions.
        inside = Edges(near, tile.step).crossings(box.y0, box.y1).fill(box, number_of(color))
        np.maximum(drawing.areas, inside, out=drawing.areas)
    return drawing


def lines_near(lines: Any, tile: Tile) -> HostArray:
    """What a tile's drawing needs of an STRtree's level-0 lines."""
    bounds = np.multiply(tile.box.grown(_MARGIN_PX), tile.step)
    return np.asarray(shapely.clip_by_rect(lines.geometries[lines.query(shapely.box(*bounds))], *bounds))


@cache
def heat_palette() -> HostArray:
    """RGBA for each value of a map. Low values fade out, and leave the tissue to be seen."""
    values = np.arange(256, dtype=np.uint8)
    rgb = cv2.applyColorMap(values[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
    return np.column_stack([rgb, np.interp(values, (0, 110), (0, 255)).astype(np.uint8)])


def heat(planes: Planes, tile: Tile, place: int) -> TileImage:
    window = Window.of(planes, tile)
    return _png(window.on_tile(planes.read(window.level, window.box)[place]), heat_palette())


def graded(planes: Planes, tile: Tile, starts: Sequence[int], colors: Sequence[Color]) -> TileImage:
    """A map's first plane with a color for each range of values, which begin at `starts`."""
    window = Window.of(planes, tile)
    grades = np.searchsorted(starts, np.arange(256), side="right").astype(np.uint8)
    palette = np.array([(0, 0, 0, 0), *((*color, 255) for color in colors)], np.uint8)
    values = window.on_tile(planes.read(window.level, window.box)[0], is_smooth=False)
    return _png(cv2.LUT(values, grades), palette)


def offered(outlined: Mapping[str, Color], classes: Sequence[str]) -> list[Overlay]:
    """The outlines, and the probability if there are `classes`."""
    overlays: list[Overlay] = [{"name": "Outlines", "path": "outlines", "legend": list(outlined.items())}]
    if classes:
        legend = {"ramp": heat_palette()[::51, :3].tolist(), "classes": classes}
        overlays.append({"name": "Probability", "path": "heat", "fill": True, **legend})
    return overlays
