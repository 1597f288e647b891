"""One result as tiles: its slide's pixels, what its files draw over them, and its doubtful places."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import simplejpeg

from gpuroi.app import tiles
from gpuroi.app.pages import rings_of
from gpuroi.app.server import NotServedError, TileImage
from gpuroi.app.tiles import OpenSlides, SlideTiles, Tile, cut_from, jpeg, numbered
from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.files.keeping import is_as_recorded
from gpuroi.labels.formats import read_annotations
from gpuroi.measuring.doubts import CLOSE_CALL
from gpuroi.measuring.ihc.scores import GRADE_NAMES
from gpuroi.models.base import probability_level
from gpuroi.ops.arrays import HostArray
from gpuroi.results.cells import read_cells
from gpuroi.results.drawing import Drawing
from gpuroi.results.outlines import classes_file, outline_batches
from gpuroi.results.probability import LEVEL_STEP, ProbabilityMap, map_file
from gpuroi.results.report.class_colors import (
    GRADE_COLORS,
    TISSUE_COLOR,
    UNSCORED_COLOR,
    UNTAUGHT_COLOR,
    Color,
    class_colors,
)
from gpuroi.results.report.overlay import THUMBNAIL_FILE
from gpuroi.results.result import CORE_OUTLINES_FILE, DENSITY_FILE, FAILED, TISSUE_FILE, Result
from gpuroi.results.untaught import is_flagged_as_untaught, probe_step_px, untaught_points
from gpuroi.results.zones import by_color, read_zones, zone_legend
from gpuroi.settings.classes import ONLY_TUMOR
from gpuroi.settings.ihc import AREA, CELL, NUCLEAR
from gpuroi.slides.opening import open_with_timeout
from gpuroi.slides.parts import fingerprint
from gpuroi.slides.readers.timeouts import damage_reported

_COARSEST_CELLS_UM = 6
"""A tile of pixels this wide holds up to about 100,000 cells."""
_NUCLEUS_REACH_UM = 25
_REASONS = {
    "untaught": "untaught tumor",
    "unfamiliar": "unlike the training data",
    "out_of_focus": "out of focus",
}
_PLACE_SIDE_PX = 256
"""In working pixels."""
_LEAST_CLOSE_SHARE = 0.2
_MOST_BLOCKS = 200
_MOST_PLACES = 400


def classes_of(result: Result) -> tuple[str, ...]:
    """Those that it has maps of."""
    return tuple(result.classes or ONLY_TUMOR) if result.model_hash and result.status != FAILED else ()


def overlays_of(result: Result) -> list[tiles.Overlay]:
    if result.status == FAILED:
        return []
    classes, mode = classes_of(result), result.ihc["mode"] if result.ihc else None
    offered = tiles.overlays_for(class_colors(classes) | {"Tissue": TISSUE_COLOR}, classes)
    if is_flagged_as_untaught(result):
        legend = [("Unlike the taught tumor", UNTAUGHT_COLOR)]
        offered.append({"name": "Untaught", "path": "untaught", "legend": legend})
    grades = list(zip(GRADE_NAMES, GRADE_COLORS, strict=True))
    if mode in (NUCLEAR, CELL):
        if classes:
            grades.append(("Not scored", UNSCORED_COLOR))
        zoom = {"coarsest": _coarsest_cells(result), "hint": "Zoom in to see the cells"}
        offered.append({"name": "Cells", "path": "grades", "legend": grades, **zoom})
    elif mode == AREA:
        offered.append({"name": "Stain", "path": "grades", "legend": grades, "fill": True})
    if zones := zone_legend(result):
        offered.append({"name": "Zones", "path": "zones", "legend": list(zones.items())})
    return offered


def _coarsest_cells(result: Result) -> int:
    return math.floor(math.log2(_COARSEST_CELLS_UM / (result.mpp or 1)))


class StoredPlanes:
    def __init__(self, file: Path, count: int, scale: float) -> None:
        self._file, self.scale = file, scale
        with damage_reported(file, "the map cannot be read"):
            self.levels = ProbabilityMap(file).levels
            self.maps = [
                [ProbabilityMap(file, at, level) for at in range(count)] for level in range(self.levels)
            ]

    def read(self, level: int, box: Box) -> list[HostArray]:
        with damage_reported(self._file, "the map cannot be read"):
            return [stored.read(box) for stored in self.maps[level]]


@lru_cache(64)
def _fingerprint(path: Path, *_version: int) -> str:
    return open_with_timeout(path, fingerprint)


class StoredSlide:
    """Each of its files is opened when it is first needed."""

    def __init__(self, folder: Path, result: Result, path: Path, slides: OpenSlides) -> None:
        if not result.width or not result.height or result.status == FAILED:
            raise NotServedError(f"{result.slide}: it has no finished result")
        self.folder, self.result, self._path, self._slides = folder, result, path, slides
        self.extent, self.classes = Box(0, 0, result.width, result.height), classes_of(result)

    def _source(self) -> SlideTiles:
        """Never another slide's pixels under these outlines."""
        if not self._path.exists():
            raise InputError(f"{self._path}: the slide is not there", "give its new place with {slides=}")
        status, measured = self._path.stat(), self.result.manifest.keys.get("slide")
        if measured not in (None, _fingerprint(self._path, status.st_size, status.st_mtime_ns)):
            raise InputError(f"{self._path}: it is not the file that was measured", "give that by {slides=}")
        return self._slides.get(self._path, self.result.reader)

    @cached_property
    def _thumbnail(self) -> HostArray | None:
        with suppress(OSError, ValueError):
            return np.asarray(simplejpeg.decode_jpeg((self.folder / THUMBNAIL_FILE).read_bytes()))
        return None

    def pixels(self, tile: Tile) -> TileImage:
        try:
            source = self._source()
        except InputError:
            if self._thumbnail is None:
                raise
            step = 2 ** round(math.log2(max(self.extent.shape) / max(self._thumbnail.shape[:2])))
            return jpeg(cut_from(self._thumbnail, step, tile.within(self.extent)))
        return jpeg(source.read(tile))

    @cached_property
    def planes(self) -> StoredPlanes:
        if not self.classes:
            raise NotServedError(f"{self.result.slide}: it was measured without a model")
        return StoredPlanes(self.folder / map_file(self.classes), len(self.classes), self.result.scale or 1)

    @property
    def level(self) -> int:
        return probability_level(self.result.settings["threshold"])

    def _outlines_in(self, name: str) -> Sequence[Any]:
        file, (x, y) = self.folder / name, self.result.bounds_offset or (0, 0)
        return read_annotations(file, (x, y)).outlines if file.exists() else []

    @cached_property
    def _tissue_edges(self) -> Any:
        shapes = np.array([outline.geometry for outline in self._outlines_in(TISSUE_FILE)], object)
        return shapely.STRtree(shapely.get_parts(shapely.boundary(shapes)))

    @cached_property
    def _smooth_outlines(self) -> dict[str, Any] | None:
        """An STRtree for each class, if its outlines run between the map's points and are as written."""
        name = f"{self.result.slide}/{classes_file(self.result)}"
        file, record = self.folder.parent / name, self.result.manifest.files.get(name)
        if self.result.map_step_px == 1 or not is_as_recorded(file, record):
            return None
        polygons: dict[str, list[Any]] = {label: [] for label in self.classes}
        for label, batch in outline_batches(self.folder.parent, self.result):
            polygons[label] += list(batch)
        return {label: shapely.STRtree(own) for label, own in polygons.items()}

    def _class_outlines(self, tile: Tile) -> Drawing:
        colors = class_colors(self.classes)
        # Where the map's points are wider than the tile's pixels, they cannot say where an outline runs.
        if self.planes.scale > tile.step and (trees := self._smooth_outlines):
            return tiles.written_outlines({colors[name]: own for name, own in trees.items()}, tile)
        least_area_px = self.result.settings.get("min_area", 0) / (self.result.mpp or 1) ** 2
        return tiles.class_outlines(self.planes, tile, list(colors.values()), self.level, least_area_px)

    def outlines(self, tile: Tile) -> TileImage:
        tile = tile.within(self.extent)
        drawing = self._class_outlines(tile) if self.classes else tiles.blank_drawing(tile)
        drawing.add_lines([tiles.lines_near(self._tissue_edges, tile)], TISSUE_COLOR)
        return tiles.inked(drawing)

    @cached_property
    def _untaught_squares(self) -> Any:
        points, reach = untaught_points(self.folder, self.result), probe_step_px(self.result) / 2
        return shapely.STRtree(shapely.box(*(points - reach).T, *(points + reach).T))

    def untaught(self, tile: Tile) -> TileImage:
        squares = {UNTAUGHT_COLOR: self._untaught_squares}
        return tiles.inked(tiles.written_outlines(squares, tile.within(self.extent)))

    @cached_property
    def _zones(self) -> dict[Color, Any]:
        offset, trees = np.array(self.result.bounds_offset or (0, 0)), {}
        for color, shapes in by_color(read_zones(self.folder.parent, self.result)).items():
            trees[color] = shapely.STRtree(
                shapely.transform(shapely.get_parts(shapes), lambda xy: xy + offset)
            )
        return trees

    def zones(self, tile: Tile) -> TileImage:
        if not zone_legend(self.result):
            raise NotServedError(f"{self.result.slide}: it has no tumor bed and no hot spot")
        drawing = tiles.blank_drawing(tile := tile.within(self.extent))
        drawing.add_zones({color: [tiles.lines_near(own, tile)] for color, own in self._zones.items()})
        return tiles.inked(drawing)

    def heat(self, place: int, tile: Tile) -> TileImage:
        numbered(self.classes, place)
        return tiles.heat(self.planes, tile.within(self.extent), place)

    @cached_property
    def _densities(self) -> StoredPlanes:
        assert self.result.ihc
        return StoredPlanes(self.folder / DENSITY_FILE, 1, 4 * self.result.ihc["scale"])

    def grades(self, tile: Tile) -> TileImage:
        ihc, tile = self.result.ihc, tile.within(self.extent)
        if ihc and ihc["mode"] == AREA:
            starts = [1, *(1 + math.ceil(100 * cut - 1e-9) for cut in ihc["cuts"])]
            return tiles.graded(self._densities, tile, starts, GRADE_COLORS)
        if not ihc or tile.level > _coarsest_cells(self.result):
            raise NotServedError(f"{self.result.slide}: it has no cells to show at this zoom")
        box = tile.covered().grown(math.ceil(_NUCLEUS_REACH_UM / (self.result.mpp or 1)))
        drawing = tiles.blank_drawing(tile)
        drawing.add_cells(read_cells(self.folder, self.result, box))
        return tiles.inked(drawing)

    def _close_calls(self) -> list[list[float]]:
        """The squares with most tissue near the threshold. A large slide is sampled evenly."""
        step = self.result.map_step_px
        level = min(1, self.planes.levels - 1) if step == 1 else 0
        stored, side = self.planes.maps[level][0], _PLACE_SIDE_PX // (step * LEVEL_STEP**level)
        size, blocks, found = self.planes.scale * LEVEL_STEP**level, stored.varied_blocks(), []
        for block in blocks[:: len(blocks) // _MOST_BLOCKS + 1]:
            values = self.planes.read(level, block)[0].astype(np.int16)
            is_close = (abs(values - self.level) < 255 * CLOSE_CALL) & (values > 0)
            for square in block.tiles(side):
                if (share := is_close[square.relative_to(block).slices].mean()) >= _LEAST_CLOSE_SHARE:
                    found.append((share, [edge * size for edge in square.clipped(stored.extent)]))
        return [box for _, box in sorted(found, reverse=True)[:_MOST_PLACES]]

    def problem(self) -> str | None:
        """Why its pixels cannot be shown."""
        try:
            self._source()
        except InputError as error:
            return str(error)
        return None

    def details(self) -> dict[str, Any]:
        """Why its pixels cannot be shown, its tissue's bounds, its cores' edges, and its doubtful places."""
        details: dict[str, Any] = {"problem": self.problem(), "tissue": None, "rings": {}, "places": []}
        if details["problem"] and self._thumbnail is not None:
            details["problem"] += ". This is only its thumbnail."
        for field, why in _REASONS.items():
            if summary := getattr(self.result, field):
                details["places"] += [{"why": why, "box": box} for box in summary["places"]]
        with suppress(InputError):  # The tiles say which of the result's files is damaged.
            if len(edges := self._tissue_edges.geometries):
                details["tissue"] = shapely.total_bounds(edges).tolist()
            for core in self._outlines_in(CORE_OUTLINES_FILE):
                details["rings"][core.name] = rings_of(core.geometry)
            if self.classes:
                details["places"] += [{"why": "a close call", "box": box} for box in self._close_calls()]
        return details
