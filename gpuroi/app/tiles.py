"""The grid of tiles that the viewer asks for, and what is on it: a slide's pixels, its maps and outlines.

Lines are drawn at each tile's own pixel size, so they stay thin at any zoom.
"""

import math
import threading
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import cv2
import numpy as np
import shapely
import simplejpeg

from gpuroi.app.server import NotServedError, TileImage
from gpuroi.box import Box
from gpuroi.geometry.raster import Edges
from gpuroi.jobs.predict.outlining import called_classes
from gpuroi.ops.arrays import HostArray
from gpuroi.results.drawing import Drawing, number_of, png_of
from gpuroi.results.probability import LEVEL_STEP
from gpuroi.results.report.class_colors import Color
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from gpuroi.tissue.overview import finest_pyramid_step, read_overview, shrunk, step_for_side

TILE_PX = 512
"""static/tiles.js has the same."""
SLIDES_KEPT_OPEN = 8

_FINEST_LEVEL = -8
_OVERVIEW_SIDE_PX = 2048
_JPEG_QUALITY = 90
_MOST_ENLARGED = 1.5
_MARGIN_PX = 10
"""A tile is drawn with this much around it, so that lines and glows go on across its edges."""
_MOST_MARGIN_PX = 256

Overlay = dict[str, Any]
"""What a page is told of one: its name, the path of its tiles, and its legend."""
_Item = TypeVar("_Item")


def numbered(items: Sequence[_Item], number: int) -> _Item:
    """The page knows slides only by their place in a list, so no request can name a file."""
    if type(number) is not int or not 0 <= number < len(items):
        raise NotServedError(f"there is no number {number} here; load the page again")
    return items[number]


class Tile(NamedTuple):
    level: int
    """A pixel is 2 to this power level-0 pixels wide. What is drawn over a slide also has negative levels."""
    column: int
    row: int

    @property
    def step(self) -> float:
        return 2.0**self.level

    @property
    def box(self) -> Box:
        return Box(self.column, self.row, self.column + 1, self.row + 1).scaled(TILE_PX)

    def covered(self, pixel_size: float = 1.0) -> Box:
        """The pixels under it, of a grid with `pixel_size` level-0 pixels to one."""
        edges = np.multiply(self.box, self.step / pixel_size)
        return Box(*map(int, np.floor(edges[:2])), *map(int, np.ceil(edges[2:])))

    def within(self, extent: Box, finest_level: int = _FINEST_LEVEL) -> "Tile":
        """Itself, if a slide of this size has it."""
        has_level = finest_level <= self.level <= (max(extent.shape) // TILE_PX).bit_length()
        if not has_level or self.covered().clipped(extent).is_empty:
            raise NotServedError("the slide has no such tile")
        return self


def jpeg(rgb: HostArray) -> TileImage:
    return TileImage(simplejpeg.encode_jpeg(np.ascontiguousarray(rgb), _JPEG_QUALITY), "image/jpeg")


def cut_from(overview: HostArray, step: int, tile: Tile) -> HostArray:
    """From a picture of the whole slide, which has one pixel for each `step` of level 0."""
    ratio = tile.step / step
    if ratio < 1:
        x, y = ((edge + 0.5) * ratio - 0.5 for edge in tile.box[:2])
        matrix, flags = np.array([[ratio, 0, x], [0, ratio, y]]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(overview, matrix, tile.box.shape, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    part = shrunk(overview[tile.covered(step).slices], int(ratio))
    return np.pad(part, ((0, TILE_PX - part.shape[0]), (0, TILE_PX - part.shape[1]), (0, 0)), "edge")


class SlideTiles:
    """Any number of threads may read it."""

    def __init__(self, path: Path, reader: str) -> None:
        self.slide = open_slide(path, reader)
        self.info = self.slide.info
        self._overview_step = max(
            step_for_side(self.slide, _OVERVIEW_SIDE_PX), finest_pyramid_step(self.slide)
        )
        self._overview: HostArray | None = None
        self._lock = threading.Lock()

    def _whole(self) -> HostArray:
        with self._lock:
            if self._overview is None:
                self._overview = read_overview(self.slide, self._overview_step)
            return self._overview

    def read(self, tile: Tile) -> HostArray:
        tile.within(self.info.extent, finest_level=0)
        if tile.step >= self._overview_step:
            return cut_from(self._whole(), self._overview_step, tile)
        if SlideView(self.slide, tile.step).level:
            self._whole()  # It finds the levels that contradict level 0, which are then not shown.
        return np.asarray(SlideView(self.slide, tile.step).read(tile.box))


class OpenSlides:
    """The slides that were last looked at."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept = lru_cache(SLIDES_KEPT_OPEN)(lambda path, reader, _version: SlideTiles(path, reader))

    def get(self, path: Path, reader: str | None) -> SlideTiles:
        """One that is missing or broken is tried again each time, since its drive may be back."""
        version = path.stat().st_mtime_ns if path.exists() else None
        with self._lock:  # Only OpenSlide has to be asked for. The pixels are for the CPU.
            return self._kept(path, reader if reader == "openslide" else "auto", version)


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


def overlays_for(outlined: Mapping[str, Color], classes: Sequence[str]) -> list[Overlay]:
    """The outlines, and the probability if there are `classes`."""
    overlays: list[Overlay] = [{"name": "Outlines", "path": "outlines", "legend": list(outlined.items())}]
    if classes:
        legend = {"ramp": heat_palette()[::51, :3].tolist(), "classes": classes}
        overlays.append({"name": "Probability", "path": "heat", "fill": True, **legend})
    return overlays
