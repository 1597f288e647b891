"""Marks: the squares that gpuroi offers, and the corrections that people click or draw."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.labels.classes import Role, class_of, role_of
from gpuroi.labels.formats import Annotations, Geometry, Outline
from gpuroi.labels.predictions import is_predicted
from gpuroi.settings.classes import class_identity
from gpuroi.settings.labels import LabelRules

UNSURE = "Ignore*"
PROJECT_FILE, LABELS_FOLDER, CORRECTIONS_FOLDER = "project.json", "labels", "corrections"
CORRECTION = "correction"
"""How a label file's note on a square begins, if gpuroi did not offer it."""

_CORRECTION_UM, _CORRECTION_PX = 35.0, 32
_STROKE_PX = 4
_POINTS_ACROSS = 8
_ANY_CLASS = LabelRules()


class AnsweredError(UsageError):
    """The square has another answer already."""


class Mark(NamedTuple):
    box: Box
    """In level-0 pixels."""
    geometry: Geometry
    label: str | None
    """A class or UNSURE; None while it waits for an answer."""
    answered_at: float | None
    """Unix time, for an answer from the browser."""
    is_correction: bool = False
    """Whether it is a click or an outline of the user's own, and no square that gpuroi offered."""

    @property
    def place(self) -> tuple[Box, int]:
        """Its box, and the percentage of that which it fills."""
        return self.box, round(100 * self.geometry.area / (self.geometry.envelope.area or 1))


def project_of(labels: Path) -> Path | None:
    """The project whose folder of labels this is."""
    labels = labels.resolve()
    return (
        labels.parent if labels.name == LABELS_FOLDER and (labels.parent / PROJECT_FILE).is_file() else None
    )


def square_at(x: float, y: float, mpp: float | None, extent: Box) -> Box:
    """What a click at this level-0 point corrects."""
    if not (extent.x0 <= x < extent.x1 and extent.y0 <= y < extent.y1):
        raise UsageError(f"({x:g}, {y:g}) lies outside the slide")
    half = max(1, round((_CORRECTION_UM / mpp if mpp else _CORRECTION_PX) / 2))
    return Box(int(x), int(y), int(x), int(y)).grown(half).clipped(extent)


def point_in(square: Box) -> Box:
    """The tiny square that is asked about if a random one is mixed. Its place is as good as random."""
    side = max(1, min(square.shape) // _POINTS_ACROSS)
    x, y = np.random.default_rng(square).integers(square[:2], np.subtract(square[2:], side - 1)).tolist()
    return Box(x, y, x + side, y + side)


def dot_at(x: float, y: float, square: Box) -> Box:
    """The tiny square that a click at this level-0 point marks in a mixed one."""
    if not (square.x0 <= x < square.x1 and square.y0 <= y < square.y1):
        raise UsageError("click inside the square")
    half = max(1, min(square.shape) // (2 * _POINTS_ACROSS))
    return Box(int(x), int(y), int(x), int(y)).grown(half).clipped(square)


def answer_of(outline: Outline, rules: LabelRules = _ANY_CLASS, file_format: str = "qupath") -> str | None:
    role = role_of(outline, file_format, rules)
    if role in (Role.TUMOR, Role.OTHER, Role.EXCLUSION):
        return class_of(outline, role, rules)
    return UNSURE if role is Role.IGNORE else None


def mark_of(outline: Outline, rules: LabelRules = _ANY_CLASS, file_format: str = "qupath") -> Mark:
    area = outline.geometry.buffer(_STROKE_PX) if outline.kind == "line" else outline.geometry
    label, stated, answered_at = answer_of(outline, rules, file_format), outline.square or "", None
    with suppress(ValueError):
        answered_at = float(stated.removeprefix(CORRECTION)) if label else None
    return mark_at(area, label, answered_at, outline.square is None or stated.startswith(CORRECTION))


def mark_at(
    shape: Box | Geometry, label: str | None, answered_at: float | None = None, is_correction: bool = False
) -> Mark:
    """On QuPath's grid of 0.01 px, so that it comes back from there with the same place."""
    area: Geometry = shapely.box(*shape) if isinstance(shape, Box) else shapely.set_precision(shape, 0.01)
    area = shape if area.is_empty else shapely.set_precision(area, 0)
    return Mark(Box(*map(round, area.bounds)), area, label, answered_at, is_correction)


def one_for_each_place(marks: Iterable[Mark]) -> list[Mark]:
    """Among copies of a square, an answer wins, and two that differ make it unsure."""
    places: dict[object, Mark] = {}
    for mark in marks:
        before = places.setdefault(mark.place, mark)
        if before.label is None:
            places[mark.place] = mark
        elif mark.label is not None and class_identity(mark.label) != class_identity(before.label):
            places[mark.place] = before._replace(label=UNSURE)
    return list(places.values())


def marks_in(files: Iterable[Annotations], rules: LabelRules = _ANY_CLASS) -> list[Mark]:
    """All outlines but gpuroi's predictions."""
    return one_for_each_place(
        mark_of(outline, rules, found.format)
        for found in files
        for outline in found.outlines
        if outline.square is not None or not is_predicted(outline)
    )
