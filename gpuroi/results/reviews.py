"""What a reviewer does to a folder of results: verdicts, corrections, and undoing either."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpuroi.box import Box
from gpuroi.errors import InputError, OutputError
from gpuroi.files.record import Tab, Undone
from gpuroi.labels.formats import Geometry
from gpuroi.labels.recorded import RecordedMarks
from gpuroi.labels.squares import CORRECTIONS_FOLDER, Mark
from gpuroi.labels.views import KnownSlide
from gpuroi.results.result import FAILED, Result, read_results
from gpuroi.results.verdicts import undo_verdict, verdict_record
from gpuroi.slides.parts import name_key


def known_slide(result: Result) -> KnownSlide:
    x, y = result.bounds_offset or (0, 0)
    extent = Box(0, 0, result.width or 0, result.height or 0)
    return KnownSlide(result.slide, result.contents, (x, y), extent)


class Reviews:
    """Any number of threads and processes may review one folder. Every act is on disk when it returns."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._verdicts = folder, verdict_record(folder)
        self._corrections = RecordedMarks(folder / CORRECTIONS_FOLDER)

    def _slides(self) -> list[KnownSlide]:
        results = read_results(self._folder)
        self._corrections.slide_keys = {name_key(result.slide) for result in results}
        return [known_slide(result) for result in results if result.status != FAILED]

    def _slide(self, result: Result) -> KnownSlide:
        if name_key(result.slide) not in self._corrections.slide_keys:
            self._slides()
        return known_slide(result)

    def marks(self, result: Result) -> list[Mark]:
        return [] if result.status == FAILED else self._corrections.marks(self._slide(result))

    def correct(
        self, result: Result, shapes: Sequence[Box | Geometry], label: str, tab: Tab = None
    ) -> list[Mark]:
        return self._corrections.correct(self._slide(result), shapes, label, tab)

    def erase(self, result: Result, x: float, y: float, tab: Tab = None) -> bool:
        return self._corrections.erase(self._slide(result), x, y, tab)

    def corrections(self) -> dict[str, list[Mark]]:
        """By slide, for those that have any. The label files are brought up to date."""
        slides, files = self._slides(), self._corrections.files()
        return {slide.name: marks for slide in slides if (marks := self._corrections.marks(slide, files))}

    def undo_last(self, tab: Tab) -> Undone | None:
        """Undo the tab's last verdict or correction. Raises ChangedError if its item has changed since."""
        with self._verdicts.writing(), self._corrections.record.writing():
            verdict, correction = self._verdicts.last_act(tab), self._corrections.record.last_act(tab)
            if correction and (not verdict or correction["time"] > verdict["time"]):
                return self._corrections.undo(correction, self._slides())
            return undo_verdict(self._folder, self._verdicts, verdict) if verdict else None


def adopt_reviews(folder: Path) -> None:
    """Tie verdicts and label files that know their slides only by name to them, before any result changes."""
    if (verdicts := verdict_record(folder)).entries():
        with suppress(OutputError), verdicts.writing():
            pass
    if (folder / CORRECTIONS_FOLDER).is_dir():
        reviews = Reviews(folder)
        for result in read_results(folder):
            with suppress(InputError):  # A bad label file is named when it is used.
                reviews.marks(result)
