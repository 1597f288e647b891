"""What is drawn over a slide, as transparent tiles: outlines, maps and cells.

Lines are drawn at each tile's own pixel size, so they stay thin at any zoom.
"""

import io
import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import shapely
from PIL import Image

from gpuroi.app.server import TileImage
from gpuroi.app.tiles import TILE_PX, Tile
from gpuroi.box import Box
from gpuroi.geometry.raster import Edges
from gpuroi.measuring.classes import called_classes
from gpuroi.ops.arrays import HostArray
from gpuroi.results.probability import LEVEL_STEP
from gpuroi.results.report.class_colors import Color

Ink = tuple[Color, HostArray]
"""A color, and how much of each of a tile's pixels it covers, up to 255."""

_SHADES = 15
"""Of each color. Seventeen colors and their shades fit a PNG's palette."""
_MOST_ENLARGED = 1.5
_MARGIN_PX = 10
_MOST_MARGIN_PX = 256
_FRACTION_BITS = 4
_LINE_SIGMA_PX = 0.9
_LINE_OF_BLURRED = np.interp(np.arange(256), (25, 100, 190, 245), (0, 255, 255, 0)).astype(np.uint8)
"""A blurred mask's edge as a line, which lies a little inside so that two classes' lines both show."""
_GLOW_OF_BLURRED = np.interp(np.arange(256), (128, 255), (105, 0)).astype(np.uint8)
"""A faint rim within the line, which tells the inside from the outside and hides no cell."""
_LEAST_OUTLINED_PX = 5


class Planes(Protocol):
    """A slide's probabilities, as a pyramid."""

    scale: float
    """Level-0 pixels per pixel of its first level."""
    levels: int

    def read(self, level: int, box: Box) -> list[HostArray]:
        """uint8 for each class, and zero outside the slide."""


class _Window(NamedTuple):
    """A part of a map that holds a tile."""

    level: int
    box: Box
    pixel_size: float
    tile: Tile

    @classmethod
    def of(cls, planes: Planes, tile: Tile, least_area_px: float = 0) -> "_Window":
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


def window_for(planes: Planes, tile: Tile) -> tuple[int, Box]:
    """The level and the box that a tile is drawn from."""
    return _Window.of(planes, tile)[:2]


def _png(indices: HostArray, palette: HostArray) -> TileImage:
    image = Image.fromarray(indices if indices.any() else indices[:1, :1])
    image.putpalette(palette.tobytes(), "RGBA")
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return TileImage(file.getvalue(), "image/png")


def inked(inks: Iterable[Ink]) -> TileImage:
    """Where inks meet, the one that covers more shows, and on a tie the later."""
    indices, most, palette = np.zeros((TILE_PX,) * 2, np.uint8), np.uint8(1), [(0, 0, 0, 0)]
    for color, coverage in inks:
        shades = coverage // (255 // _SHADES)
        np.copyto(indices, shades + np.uint8(len(palette) - 1), where=shades >= most)
        most = np.maximum(most, shades)
        palette += [(*color, 255 * shade // _SHADES) for shade in range(1, _SHADES + 1)]
    return _png(indices, np.array(palette, np.uint8))


def _without_specks(mask: HostArray, least_px: float) -> HostArray:
    """A region that reaches the mask's edge may go on beyond it, and stays."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=4)
    stays = stats[:, cv2.CC_STAT_AREA] >= least_px
    stays[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = True
    return np.asarray(mask & stays.take(np.asarray(labels, np.intp)))


def _edge_of(mask: HostArray) -> HostArray:
    """`mask` is 0 or 255, and has a margin around the tile."""
    line = cv2.LUT(cv2.GaussianBlur(mask, (5, 5), _LINE_SIGMA_PX), _LINE_OF_BLURRED)
    glow = cv2.LUT(cv2.blur(mask, (2 * _MARGIN_PX - 1,) * 2), _GLOW_OF_BLURRED) & mask
    return np.asarray(np.maximum(line, glow)[_MARGIN_PX:-_MARGIN_PX, _MARGIN_PX:-_MARGIN_PX])


def class_outlines(
    planes: Planes, tile: Tile, colors: Sequence[Color], level: int, least_area_px: float = 0
) -> list[Ink]:
    """The edges of each class, as `predict` calls it: the first from the probability `level` on."""
    window, inks = _Window.of(planes, tile, least_area_px), []
    probabilities = planes.read(window.level, window.box)
    called = called_classes(probabilities[0] >= level, probabilities)
    for place, color in reversed(list(enumerate(colors))):
        if (mask := called == place).any():
            if least_area_px:
                mask = _without_specks(mask, least_area_px / window.pixel_size**2)
            smooth = window.on_tile(mask.view(np.uint8) * np.uint8(255), _MARGIN_PX)
            inks.append((color, _edge_of(cv2.threshold(smooth, 127, 255, cv2.THRESH_BINARY)[1])))
    return inks


def written_outlines(polygons: Any, tile: Tile, color: Color) -> list[Ink]:
    """One class's edge, as `class_outlines` draws it, from an STRtree of its polygons in level-0 pixels."""
    box = tile.box.grown(_MARGIN_PX)
    bounds = np.multiply(box, tile.step)
    if not len(near := polygons.geometries[polygons.query(shapely.box(*bounds))]):
        return []
    return [(color, _edge_of(Edges(near, tile.step).crossings(box.y0, box.y1).fill(box, 255)))]


def is_enlarged(planes: Planes, tile: Tile) -> bool:
    """Whether a pixel of the map is too wide on this tile to say where an outline runs."""
    return planes.scale > _MOST_ENLARGED * tile.step


@cache
def heat_palette() -> HostArray:
    """RGBA for each value of a map. Low values fade out, and leave the tissue to be seen."""
    values = np.arange(256, dtype=np.uint8)
    rgb = cv2.applyColorMap(values[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
    return np.column_stack([rgb, np.interp(values, (0, 110), (0, 255)).astype(np.uint8)])


def heat(planes: Planes, tile: Tile, place: int) -> TileImage:
    window = _Window.of(planes, tile)
    return _png(window.on_tile(planes.read(window.level, window.box)[place]), heat_palette())


def graded(planes: Planes, tile: Tile, starts: Sequence[int], colors: Sequence[Color]) -> TileImage:
    """A map's first plane with a color for each range of values, which begin at `starts`."""
    window = _Window.of(planes, tile)
    grades = np.searchsorted(starts, np.arange(256), side="right").astype(np.uint8)
    palette = np.array([(0, 0, 0, 0), *((*color, 255) for color in colors)], np.uint8)
    values = window.on_tile(planes.read(window.level, window.box)[0], is_smooth=False)
    return _png(cv2.LUT(values, grades), palette)


def _fixed_point(points: HostArray, tile: Tile) -> HostArray:
    """Level-0 points as OpenCV takes them, whose integers are the centers of the tile's pixels."""
    return np.asarray(np.rint((points / tile.step - tile.box[:2] - 0.5) * (1 << _FRACTION_BITS)), np.int32)


def _stroked(lines: Sequence[HostArray], is_closed: bool) -> HostArray:
    coverage = np.zeros((TILE_PX,) * 2, np.uint8)
    return cv2.polylines(coverage, lines, is_closed, (255,), 1, cv2.LINE_AA, _FRACTION_BITS)


def edges(rings: Any, tile: Tile, color: Color) -> Ink:
    """`rings` is an STRtree of lines in level-0 pixels."""
    bounds = np.multiply(tile.box.grown(_MARGIN_PX), tile.step)
    near = shapely.clip_by_rect(rings.geometries[rings.query(shapely.box(*bounds))], *bounds)
    lines = [_fixed_point(shapely.get_coordinates(line), tile) for line in shapely.get_parts(near)]
    return color, _stroked(lines, is_closed=False) // 2


def nuclei(outlines: HostArray, tile: Tile, color: Color) -> Ink:
    """(N, corners, 2) in level-0 pixels. Those too small for an outline are dots."""
    corners = _fixed_point(outlines, tile)
    if len(corners) and np.ptp(outlines[:64], axis=1).mean() / tile.step >= _LEAST_OUTLINED_PX:
        coverage = _stroked(list(corners), is_closed=True)
    else:
        coverage = np.zeros((TILE_PX,) * 2, np.uint8)
        x, y = np.rint(corners.mean(axis=1) / (1 << _FRACTION_BITS)).astype(int).T
        inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < TILE_PX)
        coverage[y[inside], x[inside]] = 255
        coverage = cv2.dilate(coverage, np.ones((2, 2), np.uint8))
    return color, cv2.convertScaleAbs(coverage, alpha=1.3)
