"""From the marks in label files to the squares that a classifier is taught."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.labels.formats import Geometry
from gpuroi.labels.squares import UNSURE, Mark
from gpuroi.slides.finding import SlideRef

_OUTLINE_WEIGHT = 4.0
"""The answers that an outline counts for at least."""
_SQUARES_FOR_OUTLINES, _MOST_PER_OUTLINE = 400, 6
_MOST_TRIED = 32
"""The places along each side of an outline at which a square is tried."""


class Answer(NamedTuple):
    ref: SlideRef
    box: Box
    label: str
    weight: float


class SlideMarks(NamedTuple):
    marks: Sequence[Mark]
    side_px: float
    """Of the project's squares, on level 0."""
    extent: Box


def _is_square(mark: Mark, side_px: float) -> bool:
    return max(mark.box.shape) < 1.5 * side_px and mark.geometry.area > 0.9 * mark.box.area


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


def _answers_on(ref: SlideRef, slide: SlideMarks, per_outline: int) -> Iterator[Answer]:
    marks, side_px = [mark for mark in slide.marks if mark.label is not None], slide.side_px
    areas = shapely.STRtree([mark.geometry for mark in marks])
    for mark in marks:
        assert mark.label is not None
        if _is_square(mark, side_px):
            weight, boxes = 1.0, [mark.box]
        elif mark.label == UNSURE:
            continue
        else:
            # As among any outlines, the smaller one wins, and so does one that says to leave tissue out.
            near = (marks[index] for index in areas.query(mark.geometry, "intersects"))
            holes = [o.geometry for o in near if o.geometry.area < mark.geometry.area or o.label == UNSURE]
            area = mark.geometry.intersection(shapely.box(*slide.extent)).difference(shapely.union_all(holes))
            boxes = _squares_within(area, side_px, per_outline) if area.area else []
            weight = max(1.0, _OUTLINE_WEIGHT / max(len(boxes), 1))
        clipped = (box.clipped(slide.extent) for box in boxes)
        yield from (Answer(ref, box, mark.label, weight) for box in clipped if not box.is_empty)


def answers_in(slides: Mapping[SlideRef, SlideMarks]) -> list[Answer]:
    """In an order that does not depend on the files. Unsure squares are among them."""
    outlines = sum(not _is_square(mark, each.side_px) for each in slides.values() for mark in each.marks)
    per_outline = max(1, min(_SQUARES_FOR_OUTLINES // max(outlines, 1), _MOST_PER_OUTLINE))
    answers = [answer for ref, slide in slides.items() for answer in _answers_on(ref, slide, per_outline)]
    return sorted(answers, key=lambda answer: (answer.ref.name, answer.box))
