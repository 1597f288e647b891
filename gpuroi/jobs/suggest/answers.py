"""From a slide's marks to the squares that they teach."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.labels.classes import UNSAID_CLASS
from gpuroi.labels.formats import Geometry
from gpuroi.labels.squares import UNSURE, Mark, dot_at
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.finding import SlideRef

_OUTLINE_WEIGHT = 4.0
"""The answers that an outline counts for at least."""
_DOT_WEIGHT = 0.5
"""The points of a tiny square are all one."""
_MOST_TRIED = 32
"""The places along each side of an outline at which a square is tried."""
_LEAST_BROAD_SQUARES = 50


class Answer(NamedTuple):
    ref: SlideRef
    box: Box
    label: str
    weight: float
    clicked: Box | None = None
    """In a mixed square, the place that is of its class."""


def is_square(mark: Mark, side_px: float) -> bool:
    return max(mark.box.shape) < 1.5 * side_px and mark.geometry.area > 0.9 * mark.box.area


def is_broad(mark: Mark, side_px: float) -> bool:
    return bool(mark.geometry.area >= _LEAST_BROAD_SQUARES * side_px**2)


def clicks_in_mixed(marks: Sequence[Mark]) -> dict[Mark, Mark]:
    """For each mixed square that has one, the dot or small outline that shows where in it a class lies."""
    mixed = [mark for mark in marks if mark.label == UNSURE and not mark.is_correction]
    own = [mark for mark in marks if mark.is_correction and mark.label and mark.label != UNSURE]
    middles = shapely.point_on_surface(np.array([mark.geometry for mark in own], object))
    found: dict[Mark, Mark] = {}
    for at, square in shapely.STRtree([mark.geometry for mark in mixed]).query(middles, "within").T.tolist():
        # A click on the map is larger than a dot, and stays a correction.
        most_share = 0.1 if own[at].answered_at else 1
        if own[at].geometry.area < most_share * mixed[square].geometry.area:
            found.setdefault(mixed[square], own[at])
    return found


def covered(boxes: HostArray, areas: Sequence[Mark], marks: Sequence[Mark]) -> HostArray:
    """Which of (N, 4) boxes lie in one of the `areas`, and are touched by none of the other `marks`."""
    squares = shapely.box(*boxes.T)
    shapely.prepare(area := shapely.union_all([mark.geometry for mark in areas]))
    is_covered = shapely.contains(area, squares)
    others = shapely.STRtree([mark.geometry for mark in marks if mark not in areas])
    is_covered[others.query(shapely.buffer(squares, -1, join_style="mitre"), "intersects")[0]] = False
    return np.asarray(is_covered)


def _squares_within(area: Geometry, side_px: float, most: int) -> list[Box]:
    """Spread over an outline; for a thin one, the box of its widest part."""
    x0, y0, x1, y1 = area.bounds
    xs, ys = (
        np.arange(math.ceil(low / side_px), high // side_px)[:: int((high - low) / side_px / _MOST_TRIED) + 1]
        for low, high in ((x0, x1), (y0, y1))
    )
    x, y = (steps.ravel() for steps in np.meshgrid(xs, ys))
    boxes = np.rint(np.column_stack([x, y, x + 1, y + 1]) * side_px).astype(int)
    shapely.prepare(area)
    if len(inside := boxes[shapely.contains(area, shapely.box(*boxes.T))]):
        return [Box(*box) for box in np.random.default_rng(0).permutation(inside)[:most].tolist()]
    radius = shapely.maximum_inscribed_circle(area)
    middle = [round(value) for value in radius.coords[0]]
    return [Box(*middle, *middle).grown(max(1, round(min(radius.length, side_px / 2))))]


def answers_on(
    ref: SlideRef, marks: Sequence[Mark], side_px: float, extent: Box, per_outline: int
) -> Iterator[Answer]:
    """The squares that marks teach. `side_px` is that of the project's squares, on level 0."""
    areas = shapely.STRtree([mark.geometry for mark in marks])
    clicks = clicks_in_mixed(marks)
    for square, click in clicks.items():
        assert click.label
        x, y = click.geometry.point_on_surface().coords[0]
        dot = dot_at(x, y, square.box)
        yield Answer(ref, dot, click.label, _DOT_WEIGHT)
        yield Answer(ref, square.box, click.label, 1.0, dot)
    dots = set(clicks.values())
    for mark in (mark for mark in marks if mark not in dots):
        assert mark.label is not None
        if is_square(mark, side_px):
            weight, boxes = _DOT_WEIGHT if 4 * mark.box.width < side_px else 1.0, [mark.box]
        elif mark.label == UNSURE or (mark.label == UNSAID_CLASS and is_broad(mark, side_px)):
            continue
        else:
            # As among any outlines, the smaller one wins, and so does one that says to leave tissue out.
            near = (marks[index] for index in areas.query(mark.geometry, "intersects"))
            holes = [o.geometry for o in near if o.geometry.area < mark.geometry.area or o.label == UNSURE]
            area = mark.geometry.intersection(shapely.box(*extent)).difference(shapely.union_all(holes))
            boxes = _squares_within(area, side_px, per_outline) if area.area else []
            weight = max(1.0, _OUTLINE_WEIGHT / max(len(boxes), 1))
        clipped = (box.clipped(extent) for box in boxes)
        yield from (Answer(ref, box, mark.label, weight) for box in clipped if not box.is_empty)
