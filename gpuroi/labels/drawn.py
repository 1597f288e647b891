"""Labels from one annotation file."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.errors import UsageError, worded
from gpuroi.geometry.raster import Edges
from gpuroi.labels.classes import (
    UNKNOWN,
    UNSAID_CLASS,
    Role,
    class_of,
    keys_of,
    number_of,
    role_of,
    truth_of,
)
from gpuroi.labels.formats import Annotations, Geometry, Outline
from gpuroi.labels.formats.outline import union_areas
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.labels.squares import UNSURE, Mark, mark_at, mark_of, project_of
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import class_key
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.opening import SlideInfo

_STROKE_UM, _STROKE_PX = 5.0, 10.0
_ERASED, _ADDED = "erased from predictions", "added to predictions"


@dataclass(frozen=True, eq=False)
class Shapes:
    """Areas in the order in which they are painted, each with its value, number on the slide and class."""

    geometries: HostArray
    values: HostArray
    ids: HostArray
    names: HostArray

    @classmethod
    def of(
        cls, geometries: list[Geometry], values: list[int], names: list[str], first_id: int = 0
    ) -> "Shapes":
        ids = np.arange(len(values), dtype=np.int32) + first_id
        known = np.array(values, np.uint8)
        ids = np.where(known == UNKNOWN, 0, ids * (first_id > 0))
        return cls(np.array(geometries, object), known, ids, np.array(names, object))

    def numbers(self, classes: Sequence[str]) -> HostArray:
        by_name = {name: number_of(name, classes) for name in set(self.names)}
        numbers = np.array([by_name[name] for name in self.names], np.uint8)
        return np.where(self.values == UNKNOWN, self.values, numbers)

    @cached_property
    def _bounds(self) -> HostArray:
        return np.reshape(shapely.bounds(self.geometries), (-1, 4))

    def _reaching(self, box: Box, scale: float) -> HostArray:
        """Which areas reach into `box`."""
        bounds = self._bounds / scale
        low = np.maximum(np.floor(bounds[:, :2]), box[:2])
        high = np.minimum(np.ceil(bounds[:, 2:]), box[2:])
        return np.asarray((low < high).all(axis=1))

    def where(self, chosen: HostArray) -> "Shapes":
        return Shapes(self.geometries[chosen], self.values[chosen], self.ids[chosen], self.names[chosen])

    def within(self, box: Box, scale: float) -> "Shapes":
        return self.where(self._reaching(box, scale))

    def paint(self, plane: HostArray, box: Box, scale: float, colors: HostArray) -> None:
        near = self._reaching(box, scale)
        Edges(self.geometries[near], scale).paint(plane, box, colors[near])


@dataclass(frozen=True, eq=False)
class DrawnLabels:
    path: Path
    shapes: Shapes
    fields: list[Geometry]
    """Containers within which everything was outlined."""
    doubts: list[Geometry]
    """Outlines that are no labels, but under which tissue cannot be assumed to be non-tumor."""
    areas_px: dict[tuple[str, Role], float]
    keys: set[str]
    skipped: Counter[str]
    drawn: str
    """What the file is like: nothing, tumor (all of it outlined), strokes, fields, corrections or answers."""
    offered: frozenset[Box]
    """The squares that gpuroi asked about."""
    is_correction = True

    @cached_property
    def class_areas_px(self) -> Counter[str]:
        areas: Counter[str] = Counter()
        for name, area in zip(self.shapes.names, shapely.area(self.shapes.geometries).tolist(), strict=True):
            areas[name] += round(area) or 1
        return areas

    def marks(self, _info: SlideInfo) -> Iterator[Mark]:
        """Where they overlap, the later one wins."""
        names = np.where(self.shapes.values == UNKNOWN, UNSURE, self.shapes.names)
        for mark in map(mark_at, self.shapes.geometries, names):
            yield mark._replace(is_correction=mark.box not in self.offered)


def _on_slide(found: Annotations, info: SlideInfo) -> list[Outline]:
    shapely.prepare(slide := shapely.box(*info.extent))
    inside = list(compress(found.outlines, shapely.intersects(slide, [o.geometry for o in found.outlines])))
    if (outside := len(found.outlines) - len(inside)) > len(inside):
        raise UsageError(
            f"{found.path}: {outside} of its {len(found.outlines)} outlines lie outside {info.path.name} "
            f"({info.width} × {info.height}); check that they were drawn on this image, at its full size"
        )
    found.skipped["outlines outside the image"] += outside
    return inside


def _how_drawn(labelled: Sequence[tuple[Outline, Role]], has_fields: bool, has_predicted: bool) -> str:
    if has_fields:
        return "fields"
    tumor = [outline for outline, role in labelled if role is Role.TUMOR]
    if has_predicted:  # unless it was trusted, a prediction leaves the tumor only partly outlined
        return "tumor" if any(outline.predicted for outline in tumor) else "corrections"
    tumor_areas = shapely.STRtree([outline.geometry for outline in tumor])
    for outline, role in labelled:
        is_cut = role is Role.EXCLUSION and (
            "exclusion" in class_key(outline.label) or tumor_areas.query(outline.geometry, "intersects").size
        )
        if role is Role.OTHER or (role is Role.EXCLUSION and not is_cut):
            return "strokes"
    if not tumor:
        return "nothing"
    return "tumor" if any(outline.kind == "area" for outline in tumor) else "strokes"


def drawn_labels(found: Annotations, info: SlideInfo, rules: LabelRules, first_id: int) -> DrawnLabels:
    radius = (_STROKE_UM / info.mpp if info.mpp else _STROKE_PX) / 2
    labelled: list[tuple[Outline, Role]] = []
    fields, doubts, unclassified = [], [], []
    skipped, has_predicted = found.skipped, False
    outlines, added, erased = with_predictions_known(_on_slide(found, info), info)
    for outline in outlines:
        role = role_of(outline, found.format, rules)
        if outline.kind == "line":
            outline = replace(outline, geometry=outline.geometry.buffer(radius))
        has_predicted |= outline.predicted and role in (Role.TUMOR, Role.OTHER)
        if role is Role.CONTAINER:
            skipped["containers"] += 1
        elif role is Role.UNCLASSIFIED and outline.square is not None:
            skipped["squares without an answer"] += 1
        elif outline.predicted and not rules.trust_predicted:
            skipped[worded("outlines that gpuroi predicted ({trust_predicted=True} takes them)")] += 1
            doubts += [outline.geometry] if role in (Role.TUMOR, Role.OTHER) else []
        elif role is Role.FIELD:
            fields.append(outline.geometry)
        elif role is Role.UNCLASSIFIED:
            skipped[worded("outlines without a class ({tumor='(none)'} takes them)")] += 1
            unclassified.append(outline.geometry)
        else:
            labelled.append((outline, role))
    labelled.sort(
        key=lambda pair: (pair[1] is Role.IGNORE, -pair[0].geometry.area, pair[1] is not Role.TUMOR)
    )
    # Edits lie under the outlines, so that whatever was drawn in an erased place counts.
    edits = [(Outline(area, _ERASED), Role.OTHER, UNSAID_CLASS) for area in erased]
    for outline in () if rules.trust_predicted else added:
        role = role_of(outline, found.format, rules)
        title = _ADDED if role is Role.TUMOR else f"{_ADDED} of {outline.label}"
        edits.append((Outline(outline.geometry, title), role, class_of(outline, role, rules)))
    names = [name for *_, name in edits] + [class_of(outline, role, rules) for outline, role in labelled]
    labelled[:0] = [(outline, role) for outline, role, _ in edits]
    values = [
        UNKNOWN if role is Role.IGNORE else truth_of(name, rules.first_class)
        for (_, role), name in zip(labelled, names, strict=True)
    ]
    geometries = [outline.geometry for outline, _ in labelled]
    # An outline without a class is a frame if it holds labels. Any other may be tumor that was not named.
    index = shapely.STRtree(geometries)
    doubts += [area for area in unclassified if not index.query(area, "contains").size]
    squares = [mark_of(outline) for outline in outlines if outline.square is not None]
    # A file of answers says nothing of the tissue outside its outlines.
    has_answers = any(o.square is not None for o in found.outlines) or project_of(found.path.parent)
    return DrawnLabels(
        path=found.path,
        shapes=Shapes.of(geometries, values, names, first_id),
        fields=fields,
        doubts=doubts,
        areas_px=union_areas(((outline.label, role), outline.geometry) for outline, role in labelled),
        keys={key for outline in outlines for key in keys_of(outline)},
        skipped=+skipped,
        drawn="answers" if has_answers else _how_drawn(labelled, bool(fields), has_predicted),
        offered=frozenset(mark.box for mark in squares if not mark.is_correction),
    )
