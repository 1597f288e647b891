"""`gpuroi review`: a folder's results over their slides, to accept, reject and correct."""

import logging
import shlex
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.app import pages
from gpuroi.app.points import PointsPage
from gpuroi.app.review_items import Snapshot, WatchedResults, disagreements
from gpuroi.app.server import NotServedError, Server, Site, by_name, serving
from gpuroi.app.stored_slide import StoredSlide, classes_of, overlays_of
from gpuroi.app.tiles import SLIDES_KEPT_OPEN, OpenSlides, Tile, numbered
from gpuroi.errors import GpuroiError, InputError, UsageError, worded
from gpuroi.files.record import Tab, Undone
from gpuroi.labels.squares import square_at
from gpuroi.measuring.measurements import figures_of
from gpuroi.results.check.figures import was_checked
from gpuroi.results.flags import MEANINGS
from gpuroi.results.folder import ResultFolder, clear_abandoned
from gpuroi.results.overview import write_overview
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import FAILED, Result, read_results
from gpuroi.results.reviews import Reviews
from gpuroi.results.verdicts import ACCEPTED, REJECTED, VERDICTS_FILE, Verdicts, record_verdict
from gpuroi.settings.classes import MOST_CLASSES
from gpuroi.settings.fields import Paths, several
from gpuroi.settings.run import REST_CLASS, ServerOptions, split_options
from gpuroi.slides.finding import find_slides
from gpuroi.slides.parts import name_key
from gpuroi.tissue.regions import MISSING

_TABLES_LAG_S = 1.0

_log = logging.getLogger("gpuroi")


@contextmanager
def keeping_tables(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields a call that has the tables written soon. Many calls in a row cause one writing."""
    is_due, is_ending = threading.Lock(), threading.Event()

    def write() -> None:
        is_ending.wait(_TABLES_LAG_S)
        is_due.release()
        try:
            write_overview(folder)
        except GpuroiError as error:
            _log.warning(worded("%s; the verdicts are saved, and {report()} updates the tables", error))

    def ask() -> None:
        if is_due.acquire(blocking=False):
            writer.submit(write)

    with ThreadPoolExecutor(1) as writer:
        try:
            # An earlier review may have been killed.
            if (folder / VERDICTS_FILE).exists() or was_checked(folder):
                ask()
            yield ask
        finally:
            is_ending.set()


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
        self._refitting, self._refit_news, self._refit_error = threading.Thread(), "", ""
        self._points = PointsPage(folder, self._watched, on_verdict)
        self._watched.now()

    def site(self) -> Site:
        points = self._points
        return Site(
            "review",
            self._folder,
            reads=by_name(
                self.results, self.state, self.details, self.marks, self.slide_problem, points.points
            ),
            writes=by_name(self.judge, self.mark, self.erase, self.undo, self.refit, self.finish)
            | by_name(points.answer_point, points.undo_point),
            tiles={
                "pixels": lambda slide, level, x, y: self._slide(slide).pixels(Tile(level, x, y)),
                "outlines": lambda slide, level, x, y: self._slide(slide).outlines(Tile(level, x, y)),
                "untaught": lambda slide, level, x, y: self._slide(slide).untaught(Tile(level, x, y)),
                "zones": lambda slide, level, x, y: self._slide(slide).zones(Tile(level, x, y)),
                "grades": lambda slide, level, x, y: self._slide(slide).grades(Tile(level, x, y)),
                "heat": lambda slide, place, level, x, y: self._slide(slide).heat(place, Tile(level, x, y)),
            },
            # Points come first, since whoever has seen the outlines is no longer blind to them.
            pages={
                "": lambda: "points" if points.has_waiting() else "review",
                "points.html": lambda: "points",
                "results.html": lambda: "review",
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
                "classes": pages.pens(_pen_places(result)),
                "overlays": overlays_of(result),
            }
            for number, result in shown.results.items()
        ]
        items = [item.described() for item in shown.items]
        readers = disagreements(self._folder)
        items = [item | {"reader": readers.get(item["basis"])} for item in items]
        columns = figures_of(*(item.measured for item in shown.items))
        filled = set().union(*(item["values"] for item in items))
        scores = {column.label: column.full for column in columns if column.full and column.label in filled}
        listed = {"slides": slides, "items": items, "scores": scores, "meanings": MEANINGS}
        return self._state_of(shown) | listed

    def _state_of(self, shown: Snapshot) -> dict[str, Any]:
        refit = {"is_running": self._refitting.is_alive(), "news": self._refit_news}
        state: dict[str, Any] = {"version": shown.version, "refit": refit, "problems": [self._refit_error]}
        state["has_points"] = self._points.is_used
        try:
            given = Verdicts(self._folder)
        except GpuroiError as error:  # The slides can still be looked at.
            return state | {"verdicts": [None] * len(shown.items), "problems": [str(error)]}
        return state | {"verdicts": [given.of(item.result, item.row).text for item in shown.items]}

    def state(self) -> dict[str, Any]:
        """All that may change while the page is open."""
        return self._state_of(self._watched.now())

    def details(self, number: int) -> dict[str, Any]:
        return self._slide(number).details()

    def slide_problem(self, number: int) -> dict[str, Any]:
        return {"problem": self._slide(number).problem()}

    def judge(self, tab: Tab, slide: int, region: str | None, verdict: str | None, basis: str) -> Any:
        record_verdict(self._folder, self._result(slide).slide, region, verdict, basis, tab)
        self._on_verdict()
        return self.state()

    def marks(self, slide: int) -> dict[str, Any]:
        return pages.described_marks(self._reviews.marks(self._result(slide)))

    def mark(self, tab: Tab, slide: int, label: str, points: list[list[float]], step: float) -> Any:
        """One point stands for a square around it, and more for the outline through them."""
        own, xy = self._slide(slide), np.array(points, float).reshape(-1, 2)
        if label not in _pen_places(own.result) or not len(xy) or not np.isfinite(xy).all():
            raise UsageError("a correction needs a place, and one of the model's classes")
        if len(xy) == 1:
            shapes = [square_at(xy[0, 0], xy[0, 1], own.result.mpp, own.extent)]
        else:
            shapes = pages.enclosed(xy.tolist(), step, own.extent)
        self._reviews.correct(own.result, shapes, label, tab)
        return self.marks(slide)

    def erase(self, tab: Tab, slide: int, point: list[float], step: float) -> dict[str, Any]:
        result = self._result(slide)
        if touched := pages.mark_at(self._reviews.marks(result), point, step):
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

        return pages.undo_last(partial(self._reviews.undo_last, tab), place_of)

    def refit(self) -> dict[str, Any]:
        """Start `gpuroi refit` in the background, unless it is running."""
        if not self._refitting.is_alive():
            self._refit_news = "Refitting. Each slide's new result shows when it is ready."
            self._refit_error = ""
            self._refitting = threading.Thread(target=self._refit, name="gpuroi-refit", daemon=True)
            self._refitting.start()
        return self.state()

    def _refit(self) -> None:
        try:
            from gpuroi.jobs.refit import refit  # Its imports would slow the page's start.

            before = {result.model_hash for result in self._watched.now().results.values()}
            new = refit(self._folder, slides=self._given_slides)
            self._refit_news = "These are the refitted model's results. The earlier model is kept."
            if new and {new.hash} == before - {None}:
                self._refit_news = "The corrections did not change the model."
        except Exception as error:
            _log.error("%s", error, exc_info=not isinstance(error, GpuroiError | OSError))
            self._refit_news, self._refit_error = "", f"The refit failed: {error}"

    def end(self) -> None:
        if self._refitting.is_alive():
            _log.info(worded("Waiting for the refit to end. If you stop it, run {refit()} later."))
            self._refitting.join()
        pages.print_closing(self.finish)

    def _counts(self) -> Iterator[str]:
        given = Verdicts(self._folder)
        items = [item for item in self._watched.now().items if item.status not in (FAILED, MISSING)]
        has_regions = any(item.row for item in items)
        for kind, is_region in (("Slides", False), ("Cores and regions", True)):
            own = (item for item in items if bool(item.row) == is_region)
            counts = Counter(given.of(item.result, item.row).holding for item in own)
            if counts.keys() - {None} or is_region == has_regions:
                judged = f"{counts[ACCEPTED]} accepted, {counts[REJECTED]} rejected"
                yield f"{kind}: {judged}, {counts[None]} left."
        if given.slides:
            yield f"The tables in {self._folder} show the verdicts, in the column review."

    def finish(self) -> pages.Closing:
        """The figures of a check, the count of verdicts, and the command that learns from corrections."""
        lines = [*self._points.closing_lines(), *self._counts()]
        if self._refitting.is_alive():
            return pages.Closing(lines=[*lines, "The refit is still running. gpuroi ends after it."])
        if not self._reviews.corrections():
            return pages.Closing(lines=lines)
        lines.append("To refit the model with the corrections and predict again, run:")
        words = ["gpuroi", "refit", str(self._folder)]
        for path in self._given_slides:
            words += ["--slides", str(path)]
        return pages.Closing(lines=lines, command=shlex.join(words))


@contextmanager
def open_review(folder: Path | str, slides: Paths = (), **options: Any) -> Iterator[Server]:
    """Serve the page while the block runs. `slides` says where they are now, if they have moved."""
    [settings], folder = split_options(options, ServerOptions), Path(folder)
    clear_abandoned(folder)
    found = next((each for each in (folder, folder / PREDICTIONS_FOLDER) if read_results(each)), None)
    if not found:
        raise UsageError(f"{folder}: no results here; give a folder that predict or measure wrote")
    moved = list(map(Path, several(slides)))
    with keeping_tables(found) as write_tables:
        work = Review(found, moved, write_tables)
        with serving(work.site(), settings) as server:
            try:
                yield server
            finally:  # Also after Ctrl-C.
                work.end()
