"""What the review page asks for, and what it saves."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.app import marks
from gpuroi.app.review.background import Refitting
from gpuroi.app.review.stored_slide import StoredSlide, classes_of, doubtful_places, overlays_of
from gpuroi.app.review.watching import Snapshot, WatchedResults
from gpuroi.app.server import Closing, NotServedError, Site
from gpuroi.app.tiles import SLIDES_KEPT_OPEN, OpenSlides, Tile, numbered
from gpuroi.errors import GpuroiError, InputError, UsageError
from gpuroi.files.record import Tab, Undone
from gpuroi.labels.squares import square_at
from gpuroi.results.folder import ResultFolder
from gpuroi.results.result import FAILED, Result
from gpuroi.results.reviews import Reviews
from gpuroi.results.verdicts import ACCEPTED, REJECTED, Verdicts, basis_of, record_verdict
from gpuroi.settings.classes import MOST_CLASSES
from gpuroi.settings.run import REST_CLASS
from gpuroi.slides.finding import find_slides
from gpuroi.slides.parts import name_key


def _pen_places(result: Result) -> dict[str, int]:
    """The model's classes, and one for tissue that is none of them."""
    classes = classes_of(result)
    names = list(dict.fromkeys((*classes, REST_CLASS)))[:MOST_CLASSES] if classes else []
    return {name: place for place, name in enumerate(names)}


class Review:
    def __init__(self, folder: Path, slides: Sequence[Path], on_verdict: Callable[[], None]) -> None:
        """`slides` says where they are now, if they have moved."""
        self._folder, self._given_slides, self._on_verdict = folder, slides, on_verdict
        found = find_slides(slides, [folder])[0] if slides else []
        self._moved = {name_key(ref.name): ref.path for ref in found}
        self._watched, self._reviews = WatchedResults(folder), Reviews(folder)
        self._slides, self._opened = OpenSlides(), lru_cache(SLIDES_KEPT_OPEN)(self._open)
        self.refitting = Refitting(folder, slides)
        self._watched.now()

    def site(self) -> Site:
        return Site(
            "review.html",
            reads={
                "results": self.results,
                "state": self.state,
                "details": self.details,
                "marks": self.marks,
            },
            writes={
                "judge": self.judge,
                "mark": self.mark,
                "erase": self.erase,
                "undo": self.undo,
                "refit": self.refit,
                "finish": self.closing,
            },
            tiles={
                "pixels": lambda slide, level, x, y: self._slide(slide).pixels(Tile(level, x, y)),
                "outlines": lambda slide, level, x, y: self._slide(slide).outlines(Tile(level, x, y)),
                "grades": lambda slide, level, x, y: self._slide(slide).grades(Tile(level, x, y)),
                "heat": lambda slide, place, level, x, y: self._slide(slide).heat(place, Tile(level, x, y)),
            },
        )

    def _result(self, number: int) -> Result:
        name = numbered(self._watched.names, number)
        if not (result := self._watched.now(name).results.get(number)):
            raise NotServedError(f"{name}: its result is no longer in the folder")
        return result

    def _open(self, number: int, _version: str | None) -> StoredSlide:
        result = self._result(number)
        place = ResultFolder(self._folder, result.slide)
        path = self._moved.get(name_key(result.slide)) or Path(place.last_seen(result))
        return StoredSlide(place.path, result, path, self._slides)

    def _slide(self, number: int) -> StoredSlide:
        shown = self._watched.now(numbered(self._watched.names, number))
        return self._opened(number, shown.versions.get(number))

    def results(self) -> dict[str, Any]:
        if not (shown := self._watched.now()).results:
            raise InputError(f"{self._folder}: its results are gone")
        slides = [
            {
                "number": number,
                "version": shown.versions[number],
                "name": result.slide,
                **{name: getattr(result, name) for name in ("status", "width", "height", "mpp")},
                "error": result.error if result.status == FAILED else None,
                "has_regions": bool(result.regions),
                "classes": marks.pens(_pen_places(result)),
                "overlays": overlays_of(result),
            }
            for number, result in shown.results.items()
        ]
        items = [
            item.described() | {"number": number, "basis": basis_of(item.result, item.row)}
            for number, item in enumerate(shown.items)
        ]
        fullest_first = sorted((item.figures() for item in shown.items), key=len, reverse=True)
        measures = dict.fromkeys(measure for figures in fullest_first for measure in figures)
        return self._state_of(shown) | {
            "title": self._folder.resolve().name,
            "slides": slides,
            "items": items,
            "measures": [measure._asdict() for measure in measures],
        }

    def _state_of(self, shown: Snapshot) -> dict[str, Any]:
        state = {"version": shown.version, "refit": self.refitting.state._asdict()}
        try:
            given = Verdicts(self._folder)
        except GpuroiError as error:  # The slides can still be looked at.
            return state | {"verdicts": [None] * len(shown.items), "problems": [str(error)]}
        return state | {"verdicts": [given.of(item.result, item.row).text for item in shown.items]}

    def state(self) -> dict[str, Any]:
        """All that may change while the page is open."""
        return self._state_of(self._watched.now())

    def details(self, number: int) -> dict[str, Any]:
        slide = self._slide(number)
        details: dict[str, Any] = {"problem": slide.problem(), "tissue": None, "rings": {}, "places": []}
        with suppress(InputError):  # The tiles say which of the result's files is damaged.
            details |= {"tissue": slide.tissue_bounds(), "rings": slide.core_rings()}
            details["places"] = doubtful_places(slide)
        return details

    def judge(self, tab: Tab, slide: int, region: str | None, verdict: str | None, basis: str) -> Any:
        record_verdict(self._folder, self._result(slide).slide, region, verdict, basis, tab)
        self._on_verdict()
        return self.state()

    def marks(self, slide: int) -> dict[str, Any]:
        return marks.described(self._reviews.marks(self._result(slide)))

    def mark(self, tab: Tab, slide: int, label: str, points: list[list[float]], step: float) -> Any:
        """One point stands for a square around it, and more for the outline through them."""
        own, xy = self._slide(slide), np.array(points, float).reshape(-1, 2)
        if label not in _pen_places(own.result) or not len(xy) or not np.isfinite(xy).all():
            raise UsageError("a correction needs a place, and one of the model's classes")
        if len(xy) == 1:
            shapes = [square_at(xy[0, 0], xy[0, 1], own.result.mpp, own.extent)]
        else:
            shapes = marks.enclosed(xy.tolist(), step, own.extent)
        self._reviews.correct(own.result, shapes, label, tab)
        return self.marks(slide)

    def erase(self, tab: Tab, slide: int, point: list[float], step: float) -> dict[str, Any]:
        result = self._result(slide)
        if touched := marks.mark_at(self._reviews.marks(result), point, step):
            inside = touched.geometry.point_on_surface()
            self._reviews.erase(result, inside.x, inside.y, tab)
        return self.marks(slide)

    def undo(self, tab: Tab) -> dict[str, Any]:
        def place_of(act: Undone) -> dict[str, Any] | None:
            if act.kind == "verdict":
                self._on_verdict()
            if act.slide not in self._watched.names:
                return None
            return {"slide": self._watched.names.index(act.slide), "region": act.region, "box": act.box}

        return marks.undo_last(partial(self._reviews.undo_last, tab), place_of)

    def refit(self) -> dict[str, Any]:
        self.refitting.start()
        return self.state()

    def _counts(self) -> Iterator[str]:
        given, items = Verdicts(self._folder), self._watched.now().items
        has_regions = any(item.row for item in items)
        for kind, is_region in (("Slides", False), ("Cores and regions", True)):
            own = (item for item in items if bool(item.row) == is_region and item.can_be_judged)
            counts = Counter(given.of(item.result, item.row).holding for item in own)
            if counts.keys() - {None} or is_region == has_regions:
                judged = f"{counts[ACCEPTED]} accepted, {counts[REJECTED]} rejected"
                yield f"{kind}: {judged}, {counts[None]} left."
        if given.slides:
            yield f"The tables in {self._folder} show the verdicts, in the column review."

    def closing(self) -> Closing:
        """The count of verdicts, and the command that learns from the corrections."""
        lines = list(self._counts())
        if self.refitting.state.is_running:
            return Closing(lines=[*lines, "The refit is still running. gpuroi ends after it."], commands=[])
        if not self._reviews.corrections():
            return Closing(lines=lines, commands=[])
        lines.append("To refit the model with the corrections and predict again, run:")
        words = ["gpuroi", "refit", str(self._folder)]
        for path in self._given_slides:
            words += ["--slides", str(path)]
        return Closing(lines=lines, commands=[shlex.join(words)])
