"""The points that `check` asks about: marks in a record of their own, which QuPath's files show."""

from collections.abc import Iterator

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.labels.formats import Annotations
from gpuroi.labels.recorded import RecordedMarks
from gpuroi.labels.squares import Mark, answer_of
from gpuroi.labels.views import Shown, View

CHECK_FOLDER, CHECK_RECORD = "check", "check.jsonl"


def point_mark(x: int, y: int, label: str | None = None) -> Mark:
    """In the middle of a level-0 pixel."""
    return Mark(Box(x, y, x + 1, y + 1), shapely.Point(x + 0.5, y + 0.5), label, None)


class _PointView(View):
    def _shown_in(self, found: Annotations) -> Iterator[Shown]:
        for point in found.points:
            x, y = map(int, np.nan_to_num(shapely.get_coordinates(point.geometry)[0]))
            yield Shown(point_mark(x, y, answer_of(point)), self._revision_of(point.feature), point.feature)


class RecordedPoints(RecordedMarks):
    """A point that somebody added or moved in QuPath is kept as a correction, and counts in no figure."""

    view_kind, record_name = _PointView, CHECK_RECORD
