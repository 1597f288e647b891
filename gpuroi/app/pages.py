"""What both pages do: pens, drawn outlines, the eraser, undo, and closing."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import shapely

from gpuroi.box import Box
from gpuroi.errors import GpuroiError, UsageError
from gpuroi.files.record import ChangedError, Undone
from gpuroi.labels.formats import Geometry
from gpuroi.labels.squares import Mark
from gpuroi.results.report.class_colors import class_colors

_CLASS_KEYS = "1234567890qwtyig"
"""The digits, and then letters that nothing else uses."""
_ERASER_REACH_PX, _THINNEST_PX = 4, 6
"""On the screen."""
_THINNEST_SHARE_OF_GAP = 0.2
"""Of the gap between a line's ends. An outline comes back to its start, and a slip of the hand does not."""
_SMALLEST_PART = 0.05
"""Of a drawn outline's area. Smaller parts are the loops that a hand makes where it closes."""


def pens(places: Mapping[str, int]) -> list[dict[str, Any]]:
    """Each class's color and key, given its place among the keys."""
    colors = class_colors(places)
    return [
        {"name": name, "color": colors[name], "key": _CLASS_KEYS[place : place + 1]}
        for name, place in places.items()
    ]


def rings_of(geometry: Geometry) -> list[list[list[float]]]:
    rings = shapely.get_rings(shapely.get_parts(geometry))
    return [shapely.get_coordinates(ring).round(2).tolist() for ring in rings]


def described_marks(marks: Iterable[Mark]) -> dict[str, Any]:
    return {"marks": [{"label": mark.label, "rings": rings_of(mark.geometry)} for mark in marks]}


def mark_at(marks: Sequence[Mark], point: Sequence[float], step: float) -> Mark | None:
    """The mark that the eraser touches. `step` is level-0 pixels per pixel of the screen."""
    at = shapely.Point(point)
    touched = [mark for mark in reversed(marks) if mark.geometry.dwithin(at, _ERASER_REACH_PX * step)]
    return min(touched, key=lambda mark: mark.geometry.distance(at), default=None)


def enclosed(points: Sequence[Sequence[float]], step: float, extent: Box) -> list[Geometry]:
    """The polygons inside a hand-drawn line, but for slivers. It may cross itself and the slide's edge."""
    drawn = shapely.Polygon(points if len(points) > 2 else None)
    inside = shapely.make_valid(drawn, method="structure", keep_collapsed=False) & shapely.box(*extent)
    least_width = max(_THINNEST_PX * step, _THINNEST_SHARE_OF_GAP * math.dist(points[0], points[-1]))
    large = (part for part in shapely.get_parts(inside) if part.area > _SMALLEST_PART * inside.area)
    if not (parts := [part for part in large if not part.buffer(-least_width / 2).is_empty]):
        raise UsageError("that line encloses nothing on the slide; draw around the tissue, or click it")
    return parts


def undo_last(undo: Callable[[], Undone | None], place_of: Callable[[Undone], Any]) -> dict[str, Any]:
    """Take a tab's last act back, and tell the page where it was: also if another has changed it since."""
    try:
        if not (undone := undo()):
            return {"message": "This tab has nothing to undo"}
    except ChangedError as error:
        return {"message": str(error), "is_refused": True, "place": place_of(error.place)}
    return {"message": undone.text, "place": place_of(undone)}


class Closing(TypedDict):
    """What a page ends with, which the terminal repeats."""

    lines: list[str]
    command: NotRequired[str]
    """What to run next."""


def print_closing(closing_of: Callable[[], Closing]) -> None:
    try:
        closing = closing_of()
    except GpuroiError as error:  # It must not hide why the page ended.
        closing = Closing(lines=[str(error)])
    for line in closing["lines"]:
        logging.getLogger("gpuroi").info("%s", line)
    if "command" in closing:
        print(closing["command"])
