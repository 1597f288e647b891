"""Which of a file's outlines gpuroi predicted, marked or not, and what the user changed in them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely

from gpuroi.labels.formats import NO_CLASS, Geometry, Outline
from gpuroi.labels.formats.signature import CLASS_STAMP, DRIFT_PX, TUMOR_STAMP, Ringed, unpacked
from gpuroi.labels.traces import Edits, Traces, may_have_signs
from gpuroi.settings.classes import class_key
from gpuroi.slides.opening import SlideInfo

_THINNEST_EDIT_UM, _THINNEST_EDIT_PX = 2.5, 2.5
"""Thinner differences come from rounding, or from simplifying an outline."""


def _is_tumor(outline: Outline) -> bool:
    """Any other class is the user's own word, and so is Tumor on what gpuroi wrote as something else."""
    is_own = outline.mark is not None and not outline.predicted
    return outline.kind == "area" and class_key(outline.label) == "tumor" and not is_own


def _is_further_class(outline: Outline) -> bool:
    """Whether gpuroi wrote it as this class, which is not tumor. Without a mark, only its stamps tell."""
    if outline.kind != "area" or class_key(outline.label) in ("tumor", "tissue", NO_CLASS):
        return False
    if outline.mark is not None:
        return outline.predicted
    return Ringed.of(outline.geometry, CLASS_STAMP).is_stamped


def is_predicted(outline: Outline) -> bool:
    """By its mark or its stamps, which need no slide."""
    if outline.predicted or _is_further_class(outline):
        return True
    return _is_tumor(outline) and Ringed.of(outline.geometry).is_stamped


def _has_the_same_shape(rings: Ringed, original: Ringed) -> bool:
    """Wherever it lies: a click can drag an outline."""
    now, then = (np.sort(own.xy[~own.in_stamp], axis=0) for own in (rings, original))
    return now.shape == then.shape and bool(np.ptp(now - then, axis=0).max() <= 2 * DRIFT_PX)


def _edits_of(original: Geometry, area: Geometry, traces: Traces) -> Edits | None:
    """None unless `area` came from `original` alone, and lies where that lay."""
    if _has_the_same_shape(traces.rings, Ringed.of(original, traces.stamp)):
        return Edits([], [])
    if not original.is_valid:
        return None
    border = original.boundary
    shapely.prepare(border)
    signs, vertices = (
        shapely.dwithin(border, shapely.points(xy), DRIFT_PX) for xy in (traces.signs, traces.rings.xy)
    )
    # A few of the brush's vertices lie on the grid by chance.
    if (~signs).sum() > signs.size // 50 or not (vertices.any() or original.covers(area)):
        return None
    return Edits([area.difference(original)], [original.difference(area)])


def _may_be_cut(outline: Outline, traces: Traces) -> bool:
    """The border of a region is no edit. Without stamps, only the region's name tells of one."""
    return not traces.rings.is_stamped and not (outline.name or "Annotation").startswith("Annotation")


def _wide_parts(areas: Sequence[Geometry], info: SlideInfo) -> list[Geometry]:
    parts = shapely.get_parts(np.array(areas, object))
    thinnest = _THINNEST_EDIT_UM / info.mpp if info.mpp else _THINNEST_EDIT_PX
    return list(parts[~shapely.is_empty(shapely.buffer(parts, -thinnest / 2, join_style="mitre"))])


def _holes_known(outlines: list[Outline], info: SlideInfo) -> list[Outline]:
    """A program that writes ASAP's XML turns the holes of a prediction into exclusions."""
    index = shapely.STRtree([outline.geometry for outline in outlines if outline.predicted])
    return [
        replace(outline, predicted=True)
        if outline.mark is None
        and class_key(outline.label) == "exclusion"
        and index.query(outline.geometry, "within").size
        and len(Traces(outline.geometry, info).signs)
        else outline
        for outline in outlines
    ]


def with_predictions_known(
    outlines: Sequence[Outline], info: SlideInfo
) -> tuple[list[Outline], list[Outline], list[Geometry]]:
    """The outlines, with `predicted` set on those that lost their mark; what was added; the tumor erased.

    What was erased from another class may be anything, tumor too, so it teaches nothing.
    """
    known, erased, guessed = list(outlines), [], []
    added: dict[str, list[Geometry]] = {}
    by_mark: dict[str | int | None, list[int]] = {}
    # Steps of whole pixels may be anyone's, unless 0.2.0 wrote the like into this file. It made no stamps.
    has_old_steps = any(
        o.mark == "yes" and _is_tumor(o) and Traces(o.geometry, info).is_staircase for o in outlines
    )
    suspects = may_have_signs([outline.geometry for outline in outlines], info)
    for place, outline in enumerate(outlines):
        if not (suspects[place] or outline.predicted or outline.mark or has_old_steps):
            continue
        # The pieces and the copies of one outline share its packed copy.
        if _is_tumor(outline) or _is_further_class(outline):
            has_copy = outline.mark and ":" in outline.mark
            by_mark.setdefault(outline.mark if has_copy else place, []).append(place)
    for places in by_mark.values():
        first, pieces = outlines[places[0]], [outlines[place].geometry for place in places]
        area = shapely.union_all(pieces) if len(pieces) > 1 else first.geometry
        is_tumor = _is_tumor(first)
        traces = Traces(area, info, TUMOR_STAMP if is_tumor else CLASS_STAMP)
        if not (first.predicted or len(traces.signs) or (has_old_steps and traces.is_staircase)):
            continue
        known[places[0]] = replace(first, predicted=True)
        if (original := unpacked(first.mark or "")) and (edits := _edits_of(original, area, traces)):
            added.setdefault(first.label, []).extend(edits.added)
            erased += edits.erased if is_tumor else []
        elif not _may_be_cut(first, traces):
            edits = traces.edits()
            added.setdefault(first.label, []).extend(edits.added)
            guessed += edits.erased if is_tumor else []
    # Where only an edge says that something is gone, it may have been split off.
    predicted = [outline.geometry for outline in known if outline.predicted and _is_tumor(outline)]
    index = shapely.STRtree(predicted)
    erased += [area.difference(shapely.union_all(index.geometries[index.query(area)])) for area in guessed]
    additions = [Outline(part, label) for label, areas in added.items() for part in _wide_parts(areas, info)]
    return _holes_known(known, info), additions, _wide_parts(erased, info)
