"""The tissue that counts in a folder's figures, and what its results say at any point of it."""

import statistics
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.errors import GpuroiError, InputError, OutputError
from gpuroi.files.cache import Cache, short_hash
from gpuroi.files.keeping import is_as_recorded
from gpuroi.geometry.raster import Edges
from gpuroi.labels.formats import read_annotations
from gpuroi.measuring.areas import class_areas
from gpuroi.measuring.base import Measured, RegionRow
from gpuroi.ops.arrays import HostArray
from gpuroi.results.outlines import classes_file, outline_batches, outline_rows, reading
from gpuroi.results.probability import MapSampler, ProbabilityMap, map_file
from gpuroi.results.result import CORE_OUTLINES_FILE, OK, TISSUE_FILE, Result
from gpuroi.results.reviews import known_slide
from gpuroi.results.verdicts import REJECTED, Verdicts
from gpuroi.settings.classes import ONLY_TUMOR
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import ANNOTATION_SUFFIXES, match_by_name
from gpuroi.tissue.regions import MISSING

_POINTS_AT_ONCE = 2048
"""It bounds the blocks of a map that are in memory."""


class Part(NamedTuple):
    """A core or region, or a whole slide."""

    box: Box
    areas_px: HostArray
    """Of its tissue that the model does not call the class, and of that which it does."""


def first_class(result: Result) -> str:
    return next(iter(result.classes or ONLY_TUMOR))


def _box(row: RegionRow) -> Box:
    return Box(*map(round, row["bounds"]))


class CountedSlide:
    """A result without its rejected cores or regions. Points are level-0 pixels, as (n, 2) integers."""

    def __init__(self, folder: Path, result: Result, verdicts: Verdicts) -> None:
        self._folder, self.result, self.known = folder, result, known_slide(result)
        self.pixel_area = (result.mpp or 1) ** 2
        rows = [row for row in result.regions or () if row["status"] != MISSING]
        is_kept = [verdicts.of(result, row).holding != REJECTED for row in rows or [None]]  # type: ignore[list-item]
        self._rejected = [row for row, kept in zip(rows, is_kept, strict=False) if not kept]
        areas = self._areas(result.measured, result.tissue_area_px or 0)[None]
        if rows:  # Regions may overlap, and without a pixel size have no areas, so they share the slide's.
            shares = np.array([self._areas(row, _tissue_of(row)) for row in rows])
            areas = areas * shares / np.maximum(shares.sum(axis=0), 1e-12)
        parts = map(Part, map(_box, rows) if rows else [self.known.extent], areas)
        self.parts = [part for part, kept in zip(parts, is_kept, strict=True) if kept and part.areas_px.any()]
        self.area = self.pixel_area * sum(float(part.areas_px.sum()) for part in self.parts)

    def _areas(self, measured: Measured, tissue: float) -> HostArray:
        own: Any = class_areas(measured).get(first_class(self.result), {})
        called = min(own.get("fraction") or 0, 1)
        return np.multiply(tissue, [1 - called, called])

    def part_at(self, points: HostArray) -> HostArray:
        """The place in `parts` of the smallest one around each."""
        places = np.zeros(len(points), int)
        for place, (box, _) in sorted(enumerate(self.parts), key=lambda pair: -pair[1].box.area):
            places[((box[:2] <= points) & (points <= box[2:])).all(axis=1)] = place
        return places

    def _record_of(self, name: str) -> Any:
        return self.result.manifest.files.get(f"{self.result.slide}/{name}")

    def _check_unedited(self, name: str) -> Path:
        if not is_as_recorded(file := self._folder / self.result.slide / name, self._record_of(name)):
            raise InputError(f"{file}: missing, or not as gpuroi wrote it; run the slide again")
        return file

    @cached_property
    def _rejected_outlines(self) -> list[Any]:
        """Where a region's own outline is no longer to be had, the box around it."""
        result, file, drawn = self.result, self._folder / self.result.slide / CORE_OUTLINES_FILE, []
        with suppress(GpuroiError, LookupError):
            if self._rejected and (given := result.settings.get("regions")):
                ref = SlideRef(Path(result.path), result.slide)
                file = match_by_name([ref], Path(given), ANNOTATION_SUFFIXES)[ref.name]
            drawn = read_annotations(file, self.known.offset).outlines if self._rejected else []

        def outline(row: RegionRow) -> Any:
            named = shapely.union_all([own.geometry for own in drawn if own.name == row["name"]])
            shapes = named, *(own.geometry for own in drawn), shapely.box(*row["bounds"])
            return next(shape for shape in shapes if np.allclose(shape.bounds, row["bounds"], 0, 1))

        return list(map(outline, self._rejected))

    def _tissue(self) -> Any:
        self._check_unedited(TISSUE_FILE)
        polygons = [row["geometry"] for row in outline_rows(self._folder, self.result, "tissue")]
        return shapely.transform(polygons, lambda xy: xy + self.known.offset)

    def grid(self, step_px: int) -> HostArray:
        """Those of a grid's points that count, row by row. With an odd step, they are pixels' middles."""
        cells = self.known.extent.in_cells(step_px)
        inside = Edges(self._tissue(), step_px).crossings(0, cells.y1).fill(cells)
        points = np.argwhere(inside)[:, ::-1] * step_px + step_px // 2
        return points[~_inside(self._rejected_outlines, points)]

    def probabilities(self, points: HostArray) -> HostArray:
        """The stored uint8 of the first class, at points that run from the top down."""
        file = self._check_unedited(map_file(tuple(self.result.classes or ONLY_TUMOR)))
        cells = ((points + 0.5) / (self.result.scale or 1)).astype(np.int32, order="C")
        with reading(file):
            sample = MapSampler(ProbabilityMap(file))
            found = [sample(cells[at : at + _POINTS_AT_ONCE]) for at in range(0, len(cells), _POINTS_AT_ONCE)]
        return np.concatenate([np.empty(0, np.uint8), *found])

    def called(self, points: HostArray) -> HostArray:
        """Whether each lies in an outline of the first class, which is what the tables measure."""
        self._check_unedited(classes_file(self.result))
        found = np.zeros(len(points), bool)
        for name, polygons in outline_batches(self._folder, self.result):
            if name == first_class(self.result):
                found |= _inside(polygons, points)
        return found

    def calls(self, points: HostArray, cache: Cache) -> HostArray:
        """As `called`, in numbers, with NaN for a point on tissue that does not count."""
        key, files = short_hash(self.known.fingerprint), (TISSUE_FILE, classes_file(self.result))
        sources = [*map(self._record_of, files)], [*map(_box, self._rejected)], points.tolist()
        if entry := cache.get(key, sources):
            return entry.arrays["calls"]
        counts = _inside(self._tissue(), points) & ~_inside(self._rejected_outlines, points)
        calls = np.where(counts, self.called(points), np.nan)
        with suppress(OutputError):
            cache.put(key, {"calls": calls}, sources=sources)
        return calls


def _tissue_of(row: RegionRow) -> float:
    area_mm2 = row["tissue_area_mm2"]
    return _box(row).area * (row["tumor_fraction"] is not None) if area_mm2 is None else area_mm2


def _inside(polygons: Sequence[Any], points: HostArray) -> HostArray:
    found = np.zeros(len(points), bool)
    if len(polygons):
        found[shapely.STRtree(shapely.points(points + 0.5)).query(polygons, "intersects")[1]] = True
    return found


def counted_slides(folder: Path, results: Iterable[Result], verdicts: Verdicts) -> list[CountedSlide]:
    """Those with the usual first class. Copies count once, and a rejection of any copy holds."""
    predicted = [result for result in results if result.model_hash and result.status == OK]
    first = statistics.mode(map(first_class, predicted)) if predicted else None
    slides = [CountedSlide(folder, own, verdicts) for own in predicted if first_class(own) == first]
    distinct: dict[str, CountedSlide] = {}
    for slide in slides:
        if slide.area < distinct.setdefault(slide.known.fingerprint, slide).area:
            distinct[slide.known.fingerprint] = slide
    return [slide for slide in distinct.values() if slide.parts]
