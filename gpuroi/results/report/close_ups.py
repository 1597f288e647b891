"""The report's close-ups: a few crops of a slide at full resolution, and a picture of each core or region.

They lie side by side on sheets, since a file for each would cost more than making it. A sheet is a JPEG of
the bare tissue, which a new threshold or new cuts leave as it is, and a PNG of the marks that lie over it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.geometry.tracing import TracedBatch
from gpuroi.measuring.artifacts import MUCH_UNTAUGHT
from gpuroi.measuring.doubts import Probes
from gpuroi.models.base import probability_level
from gpuroi.ops.arrays import HostArray
from gpuroi.results.cells import has_cells, read_cells
from gpuroi.results.drawing import Drawing, png_of
from gpuroi.results.report.class_colors import REGION_COLOR, class_colors
from gpuroi.results.report.overlay import write_picture
from gpuroi.results.result import Pictures, Result
from gpuroi.results.zones import ZoneOutline, by_color
from gpuroi.slides.opening import WHITE, Slide
from gpuroi.slides.view import best_level
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.regions import Region

CROPS_SHEET, CORES_SHEET = "crops", "cores"
BARE_PATTERNS = (f"{CROPS_SHEET}.jpg", f"{CORES_SHEET}-*.jpg")
SHEET_COLUMNS, SHEET_PICTURES = 8, 48
_MOST_CORES, _MOST_REGIONS = 2000, 96
"""A user's regions may be thousands of specks, whose pictures would take longer than their prediction."""

_JPEG_BLOCK_PX = 16
"""Sides are multiples of this, so that no picture bleeds into the next."""
_LEAST_SIDE_PX, _MOST_CROP_PX, _MOST_CORE_PX = 192, 384, 512
_CORE_SHRINK = 1.5
_CORE_MARGIN = 1.04
_ENLARGE_AT_MOST = 1.4
_SHRINK_AT_MOST = 4
_CELL_REACH_PX = 48
_WIDEST_WITH_CELLS_UM = 4000
"""In a wider picture the dots would run together, and there could be millions."""
_THUMBNAIL_SHRINK = 8
_EVEN_ODDS = 127.5
_FULL_ENOUGH = 0.9
_PALEST_SHARE = 0.15
"""Of the tissue, which is mostly fat and lumen, and would show nothing."""


class Sheet(NamedTuple):
    name: str
    side_px: int
    boxes: Sequence[Box]
    """The level-0 square of each picture."""

    def joined(self, pictures: Sequence[HostArray], blank: int) -> HostArray:
        side, columns = self.side_px, min(SHEET_COLUMNS, len(pictures))
        shape = -(-len(pictures) // columns) * side, columns * side, *pictures[0].shape[2:]
        sheet = np.full(shape, blank, np.uint8)
        for place, picture in zip(Box.of_shape(shape).tiles(side), pictures, strict=False):
            sheet[place.slices] = picture
        return sheet


def _side_px(wanted: float, most_px: int) -> int:
    return int(np.clip(wanted, _LEAST_SIDE_PX, most_px)) // _JPEG_BLOCK_PX * _JPEG_BLOCK_PX


def _are_cores(regions: Sequence[Region]) -> bool:
    return any(region.row is not None for region in regions)


def _squares(regions: Sequence[Region]) -> list[Box]:
    """Cores share one scale, so that a fragment looks as small as it is."""
    bounds = np.array([region.outline.bounds for region in regions])
    sides = (bounds[:, 2:] - bounds[:, :2]).max(axis=1)
    if _are_cores(regions):
        sides = np.maximum(sides, np.median(sides))
    sides = np.maximum(np.ceil(sides * _CORE_MARGIN), _JPEG_BLOCK_PX)[:, None]
    corners = np.floor((bounds[:, :2] + bounds[:, 2:] - sides) / 2)
    return [Box(*edges) for edges in np.hstack([corners, corners + sides]).astype(int).tolist()]


def _brightness(tissue: TissueMask, centers: HostArray) -> HostArray:
    gray = shrunk(cv2.cvtColor(tissue.thumbnail_pixels, cv2.COLOR_RGB2GRAY), _THUMBNAIL_SHRINK)
    x, y = (centers // (tissue.thumbnail_step * _THUMBNAIL_SHRINK)).astype(int).T
    return np.asarray(cv2.blur(gray, (3, 3))[y.clip(0, len(gray) - 1), x.clip(0, gray.shape[1] - 1)], float)


def _untaught_tumor(result: Result, probes: Probes) -> HostArray | None:
    """The probes of untaught tumor, if there is much of it at the model's own threshold."""
    if not result.untaught or not result.model:
        return None
    tumor = probes.inner_tumor(probability_level(result.model["threshold"]))
    untaught = tumor & probes.untaught
    return untaught if untaught.sum() > MUCH_UNTAUGHT * tumor.sum() else None


def _wanted(
    result: Result, centers: HostArray, is_full: HostArray, brightness: HostArray, probability: Any
) -> Iterator[tuple[str, HostArray]]:
    """Each crop's caption, and how badly each center suits it."""
    if probability is None:
        for caption, share in (("Dark tissue", 0.1), ("Typical tissue", 0.5), ("Pale tissue", 0.8)):
            wanted = np.quantile(brightness[is_full], share)
            yield caption, np.where(is_full, abs(brightness - wanted), np.inf)
    else:
        shows_much = is_full & (brightness <= np.quantile(brightness[is_full], 1 - _PALEST_SHARE))
        yield "Highest probability", np.where(is_full, -probability, np.inf)
        yield "Closest call", np.where(is_full, abs(probability - _EVEN_ODDS), np.inf)
        yield "Lowest probability", np.where(shows_much, probability, np.inf)
    doubts = {"Unlike the training data": result.unfamiliar, "Out of focus": result.out_of_focus}
    for caption, summary in doubts.items():
        if summary and summary["places"]:
            middle = np.reshape(summary["places"][0], (2, 2)).mean(axis=0)
            yield caption, abs(centers - middle).sum(axis=1)


def _choose_crops(result: Result, tissue: TissueMask, probes: Probes, side_px: int) -> list[tuple[str, Box]]:
    """Captions and level-0 squares on the slide that do not overlap. No threshold or cut has a say."""
    rows, columns = np.nonzero(probes.judged)
    if not len(rows):
        return []

    def around(plane: HostArray) -> HostArray:
        window = (max(2, round(side_px / probes.step_px) - 1) | 1,) * 2
        sums = cv2.boxFilter(plane, cv2.CV_32S, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
        return np.asarray(sums[rows, columns])

    counts = around(probes.judged.view(np.uint8))
    centers = np.column_stack([columns, rows]) * probes.step_px
    corners = (centers - side_px / 2).clip(0, (tissue.width - side_px, tissue.height - side_px)).astype(int)
    probability = None if probes.probability is None else around(probes.probability) / counts
    is_full, is_free, crops = counts >= _FULL_ENOUGH * counts.max(), np.ones(len(rows), bool), []
    wanted = list(_wanted(result, centers, is_full, _brightness(tissue, centers), probability))
    if (untaught := _untaught_tumor(result, probes)) is not None:
        nearby = around(untaught.view(np.uint8))
        wanted.append(("Untaught tumor", np.where(nearby > 0, -nearby, np.inf)))
    for caption, cost in wanted:
        if np.isfinite((cost := np.where(is_free, cost, np.inf))[best := cost.argmin()]):
            x, y = corners[best].tolist()
            crops.append((caption, Box(x, y, x + side_px, y + side_px)))
            is_free &= abs(corners - (x, y)).max(axis=1) >= side_px
    return crops


def lay_out(result: Result, tissue: TissueMask, probes: Probes, regions: Sequence[Region]) -> Pictures:
    """The `pictures` of a result. `regions` are those that are there."""
    shorter = min(tissue.width, tissue.height)
    side_px = min(_side_px(shorter / 4, _MOST_CROP_PX), shorter)
    crops = _choose_crops(result, tissue, probes, side_px)
    layout: Pictures = {
        "crop_px": side_px,
        "crops": [{"shows": shows, "x": box.x0, "y": box.y0} for shows, box in crops],
    }
    if shown := regions[: _MOST_CORES if _are_cores(regions) else _MOST_REGIONS]:
        usual_px = np.median([square.width for square in _squares(shown)])
        layout["core_px"], layout["cores"] = _side_px(usual_px / _CORE_SHRINK, _MOST_CORE_PX), len(shown)
    return layout


def crop_sheet(layout: Pictures) -> Sheet:
    side = layout["crop_px"]
    boxes = [Box(crop["x"], crop["y"], crop["x"] + side, crop["y"] + side) for crop in layout["crops"]]
    return Sheet(CROPS_SHEET, side, boxes)


def core_sheets(layout: Pictures, regions: Sequence[Region]) -> Iterator[Sheet]:
    squares = _squares(regions[: layout["cores"]]) if "cores" in layout else []
    for number, start in enumerate(range(0, len(squares), SHEET_PICTURES), 1):
        yield Sheet(f"{CORES_SHEET}-{number}", layout["core_px"], squares[start : start + SHEET_PICTURES])


def bare_files(layout: Pictures) -> list[str]:
    sheets = range(1, -(-layout.get("cores", 0) // SHEET_PICTURES) + 1)
    cores = [f"{CORES_SHEET}-{number}.jpg" for number in sheets]
    return [f"{CROPS_SHEET}.jpg", *cores] if layout["crops"] else cores


def _picture(slide: Slide, tissue: TissueMask, box: Box, side_px: int) -> HostArray:
    """From a level of about its size. The thumbnail stands in for a level that is far too fine."""
    info, scale = slide.info, box.width / side_px
    level = best_level(info, scale * _ENLARGE_AT_MOST) if scale > 1 else 0
    downsample, step = info.levels[level].downsample, tissue.thumbnail_step
    if scale > _SHRINK_AT_MOST * downsample or 1 < step <= scale:
        held = Box(*(round(edge / step) for edge in box))
        pixels: HostArray = np.full((*held.shape, 3), WHITE, np.uint8)
        if not (inside := held.clipped(Box.of_shape(tissue.thumbnail_pixels.shape))).is_empty:
            pixels[inside.relative_to(held).slices] = tissue.thumbnail_pixels[inside.slices]
    else:
        pixels = slide.in_srgb(slide.read(level, info.box_in(level, box, 0)))
    while len(pixels) >= 2 * side_px:  # Halving is the only fast way of OpenCV's to average.
        even = pixels[: len(pixels) & ~1, : pixels.shape[1] & ~1]
        pixels = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, (side_px, side_px))


def write_bare_sheets(
    folder: Path, layout: Pictures, slide: Slide, tissue: TissueMask, regions: Sequence[Region]
) -> None:
    for sheet in (crop_sheet(layout), *core_sheets(layout, regions)):
        if pictures := [_picture(slide, tissue, box, sheet.side_px) for box in sheet.boxes]:
            write_picture(folder / f"{sheet.name}.jpg", sheet.joined(pictures, WHITE))


class Marks:
    """What lies over the close-ups: each class's outline, and the scored cells. It reads no pixel."""

    def __init__(self, folder: Path, layout: Pictures | None, classes: Sequence[str]) -> None:
        self._folder, self._colors = folder, class_colors(classes)
        self._layout: Pictures = layout or {"crop_px": 0, "crops": []}
        self._crops = {box: Drawing(box.shape, 1, box[:2]) for box in crop_sheet(self._layout).boxes}

    def add_exact(self, name: str, batch: TracedBatch) -> None:
        """Some of a class's polygons, before they are thinned for small pictures."""
        for box, drawing in self._crops.items():
            drawing.add_areas([batch.near(box)], self._colors[name])

    def write(
        self,
        result: Result,
        drawn: Mapping[str, Sequence[TracedBatch]],
        regions: Sequence[Region],
        zones: Sequence[ZoneOutline],
    ) -> None:
        self._write_sheet(crop_sheet(self._layout), self._crops.values(), result)
        left, near = iter(regions), shapely.STRtree([zone.geometry for zone in zones])

        def draw_next_core(box: Box, side_px: int) -> Drawing:
            outline, drawing = next(left).outline, Drawing((side_px, side_px), box.width / side_px, box[:2])
            for name, batches in drawn.items():
                drawing.add_areas((batch.near(outline.bounds) for batch in batches), self._colors[name])
            drawing.add_zones(by_color([zones[at] for at in sorted(near.query(outline))]))
            drawing.add_lines([outline], REGION_COLOR)
            return drawing

        for sheet in core_sheets(self._layout, regions):
            self._write_sheet(sheet, (draw_next_core(box, sheet.side_px) for box in sheet.boxes), result)

    def _write_sheet(self, sheet: Sheet, drawings: Iterable[Drawing], result: Result) -> None:
        pictures = []
        for box, drawing in zip(sheet.boxes, drawings, strict=True):
            if has_cells(result) and box.width * (result.mpp or 0) <= _WIDEST_WITH_CELLS_UM:
                cells = read_cells(self._folder, result, box.grown(_CELL_REACH_PX))
                drawing.add_cells(cells[cells["scored"]])
            pictures.append(drawing.finished())
        if pictures:
            (self._folder / f"{sheet.name}.png").write_bytes(png_of(sheet.joined(pictures, 0)))
