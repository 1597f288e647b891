"""The page of `review` that asks about the points of `check`.

It never learns a point's band or the model's call there. Nor does it show the figures before the end, since
each answer's effect on them would give the call away.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from gpuroi.app import pages
from gpuroi.app.review_items import WatchedResults
from gpuroi.app.tiles import numbered
from gpuroi.errors import GpuroiError, UsageError
from gpuroi.files.cache import short_hash
from gpuroi.files.record import Tab, Undone
from gpuroi.labels.points import CHECK_FOLDER, RecordedPoints
from gpuroi.labels.squares import UNSURE
from gpuroi.results.check.figures import check_lines, figures_of, was_checked
from gpuroi.results.check.points import CheckPoints
from gpuroi.results.reviews import known_slide
from gpuroi.results.verdicts import Verdicts
from gpuroi.settings.run import REST_CLASS


class PointsPage:
    def __init__(self, folder: Path, watched: WatchedResults, write_tables: Callable[[], None]) -> None:
        self._folder, self._watched, self._write_tables = folder, watched, write_tables
        self._marks = RecordedPoints(folder / CHECK_FOLDER)

    def _checked(self) -> CheckPoints:
        results = self._watched.now().results.values()
        return CheckPoints(self._folder, results, Verdicts(self._folder), self._marks)

    @property
    def is_used(self) -> bool:
        return was_checked(self._folder)

    def has_waiting(self) -> bool:
        try:
            return self.is_used and any(point.label is None for point in self._checked().points)
        except GpuroiError:  # The page says what is wrong.
            return True

    def points(self) -> dict[str, Any]:
        """In an order that is as good as random, so that any first ones are a fair sample of all."""
        checked, names = self._checked(), self._watched.names
        ordered = sorted(
            checked.points, key=lambda own: short_hash(own.slide.known.fingerprint, own.x, own.y)
        )
        numbers, versions = {name: at for at, name in enumerate(names)}, self._watched.now().versions
        slides = {
            (number := numbers[result.slide]): {"number": number, "version": versions.get(number)}
            | {name: getattr(result, name) for name in ("width", "height", "mpp")}
            for result in (slide.result for slide in {point.slide for point in ordered})
        }
        return {
            "class": checked.first,
            "labels": [checked.first, REST_CLASS if checked.first != REST_CLASS else "Rest", UNSURE],
            "slides": slides,
            "points": [
                {"slide": numbers[own.slide.known.name], "x": own.x, "y": own.y, "label": own.label}
                for own in ordered
            ],
            "problems": checked.problems,
        }

    def answer_point(self, tab: Tab, slide: int, x: int, y: int, label: str) -> dict[str, Any]:
        """Gives the answer that it has then, which is another's if that came first."""
        result = self._watched.now(numbered(self._watched.names, slide)).results.get(slide)
        with self._marks.record.writing():
            marks = self._marks.marks(known_slide(result)) if result else []
            mark = next((own for own in marks if own.box[:2] == (x, y) and not own.is_correction), None)
            if not (result and mark and label and isinstance(label, str)):
                raise UsageError("that point is no longer there; load the page again")
            if mark.label is None:
                mark = mark._replace(label=label)
                self._marks.change("answer", f"the answer {label}", {known_slide(result): [mark]}, tab)
        self._write_tables()
        return {"label": mark.label}

    def _undo_last(self, tab: Tab) -> Undone | None:
        slides = [slide.known for slide in self._checked().slides]
        with self._marks.record.writing():
            act = self._marks.record.last_act(tab)
            undone = self._marks.undo(act, slides) if act else None
        self._write_tables()
        return undone

    def undo_point(self, tab: Tab) -> dict[str, Any]:
        def place_of(act: Undone) -> dict[str, Any] | None:
            if not act.box or not act.slide:
                return None
            return {"slide": self._watched.names.index(act.slide), "x": act.box.x0, "y": act.box.y0}

        return pages.undo_last(partial(self._undo_last, tab), place_of)

    def closing_lines(self) -> list[str]:
        if not self.is_used:
            return []
        self._write_tables()
        try:
            return check_lines(figures_of(self._checked()))
        except GpuroiError as error:
            return [str(error)]
