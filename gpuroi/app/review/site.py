"""What the review page asks for, and what it saves."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.app.marks import described_classes, ring_of
from gpuroi.app.review.items import items_of
from gpuroi.app.review.places import doubtful_places
from gpuroi.app.review.stored_slide import StoredSlide, classes_of, overlays_of
from gpuroi.app.server import Closing, Site
from gpuroi.app.tiles import SLIDES_KEPT_OPEN, OpenSlides, Tile, numbered
from gpuroi.box import Box
from gpuroi.errors import InputError, UsageError
from gpuroi.labels.squares import SquareFolder, square_at
from gpuroi.results.region_tables import REGIONS_FILE
from gpuroi.results.result import FAILED, RESULT_FILE, Result, read_result
from gpuroi.results.verdicts import (
    ACCEPTED,
    REJECTED,
    ChangedResultError,
    Verdicts,
    basis_of,
    record_verdict,
)
from gpuroi.settings.classes import MOST_CLASSES
from gpuroi.settings.suggest import REST_CLASS
from gpuroi.slides.parts import name_key

CORRECTIONS_FOLDER = "corrections"

_SMALLEST_PART = 0.05
"""Of a drawn outline's area. Smaller parts are the loops that a hand makes where it closes."""


def _pen_classes(result: Result) -> tuple[str, ...]:
    """The model's classes, and one for tissue that is none of them."""
    classes = classes_of(result)
    return tuple(dict.fromkeys((*classes, REST_CLASS)))[:MOST_CLASSES] if classes else ()


def _measured_files(result: Result) -> dict[str, Any]:
    """The table of regions is left out, since each verdict changes it."""
    return {name: own for name, own in result.manifest.files.items() if Path(name).name != REGIONS_FILE}


class Review:
    def __init__(
        self, folder: Path, results: Sequence[Result], paths: Sequence[Path], on_verdict: Callable[[], None]
    ) -> None:
        self._folder, self._results, self._paths, self._on_verdict = folder, results, paths, on_verdict
        self._items = list(items_of(results))
        self._corrections = SquareFolder(folder / CORRECTIONS_FOLDER)
        self._slides, self._opened = OpenSlides(), lru_cache(SLIDES_KEPT_OPEN)(self._open)
        self._is_unchanged = lru_cache(self._compare)

    def site(self) -> Site:
        return Site(
            "review.html",
            reads={
                "results": self.results,
                "verdicts": self.verdicts,
                "details": self.details,
                "marks": self.marks,
            },
            writes={"judge": self.judge, "mark": self.mark, "unmark": self.unmark, "finish": self.closing},
            tiles={
                "pixels": lambda slide, level, x, y: self._slide(slide).pixels(Tile(level, x, y)),
                "outlines": lambda slide, level, x, y: self._slide(slide).outlines(Tile(level, x, y)),
                "grades": lambda slide, level, x, y: self._slide(slide).grades(Tile(level, x, y)),
                "heat": lambda slide, place, level, x, y: self._slide(slide).heat(place, Tile(level, x, y)),
            },
        )

    def _open(self, number: int) -> StoredSlide:
        result = self._results[number]
        return StoredSlide(self._folder / result.slide, result, self._paths[number], self._slides)

    def _compare(self, number: int, _version: int | None) -> bool:
        now = read_result(self._folder / self._results[number].slide)
        return now is not None and _measured_files(now) == _measured_files(self._results[number])

    def _slide(self, number: int) -> StoredSlide:
        """A new map is never drawn beside the old one's numbers."""
        file = self._folder / (name := numbered(self._results, number).slide) / RESULT_FILE
        if not self._is_unchanged(number, file.stat().st_mtime_ns if file.exists() else None):
            raise ChangedResultError(f"{name}: it was measured again meanwhile; run gpuroi review again")
        return self._opened(number)

    def results(self) -> dict[str, Any]:
        slides = [
            {
                "number": number,
                "name": result.slide,
                **{name: getattr(result, name) for name in ("status", "width", "height", "mpp")},
                "error": result.error if result.status == FAILED else None,
                "has_regions": bool(result.regions),
                "classes": described_classes(_pen_classes(result)),
                "overlays": overlays_of(result),
            }
            for number, result in enumerate(self._results)
        ]
        fullest_first = sorted((item.figures() for item in self._items), key=len, reverse=True)
        measures = dict.fromkeys(measure for figures in fullest_first for measure in figures)
        return {
            "title": self._folder.resolve().name,
            "slides": slides,
            "items": [item.described() | {"number": number} for number, item in enumerate(self._items)],
            "measures": [measure._asdict() for measure in measures],
        }

    def verdicts(self) -> dict[str, Any]:
        given = Verdicts(self._folder)
        return {"verdicts": [given.of(item.result, item.row).text for item in self._items]}

    def details(self, number: int) -> dict[str, Any]:
        slide = self._slide(number)
        details: dict[str, Any] = {"problem": slide.problem(), "tissue": None, "rings": {}, "places": []}
        with suppress(InputError):  # The tiles say which of the result's files is damaged.
            details |= {"tissue": slide.tissue_bounds(), "rings": slide.core_rings()}
            details["places"] = doubtful_places(slide)
        return details

    def judge(self, item: int, verdict: str | None) -> dict[str, Any]:
        _, result, row = numbered(self._items, item)
        record_verdict(
            self._folder, result.slide, row["name"] if row else None, verdict, basis_of(result, row)
        )
        self._on_verdict()
        return self.verdicts()

    def marks(self, number: int) -> dict[str, Any]:
        slide = self._slide(number)
        marks = self._corrections.read(slide.result.slide, slide.offset)
        return {"marks": [{"box": m.box, "ring": ring_of(m.geometry), "label": m.label} for m in marks]}

    def mark(self, slide: int, label: str, points: list[list[float]]) -> dict[str, Any]:
        """One point stands for a square around it, and more for the outline through them."""
        own, xy = self._slide(slide), np.array(points, float).reshape(-1, 2)
        if label not in _pen_classes(own.result) or not len(xy) or not np.isfinite(xy).all():
            raise UsageError("a correction needs a place, and one of the model's classes")
        shapes = (
            [square_at(xy[0, 0], xy[0, 1], own.result.mpp, own.extent)]
            if len(xy) == 1
            else _enclosed(xy, own.extent)
        )
        added = [self._corrections.put(own.result.slide, own.offset, shape, label).box for shape in shapes]
        return self.marks(slide) | {"added": added}

    def unmark(self, slide: int, box: list[int]) -> dict[str, Any]:
        own = self._slide(slide)
        self._corrections.remove(own.result.slide, own.offset, Box(*box))
        return self.marks(slide)

    def _counts(self) -> Iterator[str]:
        given, has_regions = Verdicts(self._folder), any(result.regions for result in self._results)
        for kind, is_region in (("Slides", False), ("Cores and regions", True)):
            items = (item for item in self._items if bool(item.row) == is_region and item.can_be_judged)
            counts = Counter(given.of(item.result, item.row).holding for item in items)
            if counts.keys() - {None} or is_region == has_regions:
                judged = f"{counts[ACCEPTED]} accepted, {counts[REJECTED]} rejected"
                yield f"{kind}: {judged}, {counts[None]} left."
        if given.slides:
            yield f"The tables in {self._folder} show the verdicts, in the column review."

    def closing(self) -> Closing:
        files, lines = self._corrections.files(), list(self._counts())
        corrected = [
            own for own in zip(self._results, self._paths, strict=True) if name_key(own[0].slide) in files
        ]
        if not corrected:
            return Closing(lines=lines, commands=[])
        lines.append(
            "To learn from the corrections, run this with the SLIDES and LABELS that made the model:"
        )
        words = ["gpuroi", "train", "SLIDES", *(str(path) for _, path in corrected), "--labels", "LABELS"]
        words += ["--labels", str(self._corrections.folder), "-o", "model.safetensors"]
        if sizes := [result.mpp for result, _ in corrected if result.mpp_source == "option"]:
            words += ["--mpp", f"{sizes[0]:g}"]
        return Closing(lines=lines, commands=[shlex.join(words)])


def _enclosed(points: Any, extent: Box) -> list[Any]:
    """The polygons inside a hand-drawn line, which may cross itself and the slide's edge."""
    drawn = shapely.Polygon(points if len(points) > 2 else None)
    inside = shapely.make_valid(drawn, method="structure", keep_collapsed=False) & shapely.box(*extent)
    parts = [part for part in shapely.get_parts(inside) if part.area > max(1, _SMALLEST_PART * inside.area)]
    if not parts:
        raise UsageError("that line encloses nothing on the slide; draw around the tissue, or click it")
    return parts
