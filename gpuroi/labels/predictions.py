"""Which of a file's outlines gpuroi predicted, marked or not, and what the user added to them or erased."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.labels.formats import NO_CLASS, Geometry, Outline
from gpuroi.labels.formats.outline import polygon
from gpuroi.labels.formats.signature import (
    CLASS_STAMP,
    DRIFT_PX,
    LONG_EDGE_PX,
    LONGEST_STAMP_PX,
    TUMOR_STAMP,
    Ringed,
    fitting_pitch,
    is_halved,
    is_whole,
    on_lines,
    sought_pitch,
    unpacked,
)
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.follow_edges import NODE_PX
from gpuroi.settings.classes import class_key
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.slic import SlicSettings
from gpuroi.slides.opening import SlideInfo

_WORKING_MPPS = sorted({0.778, 1.1, 1.556, SlicSettings.working_mpp, MroidSettings.working_mpp})
"""The defaults of every release."""
_LEAST_OFF_PIXEL = 3
_LEAST_STEPS = 12
_LEAST_SHARE_ON_LINES = {False: 0.5, True: 0.1}
"""Of a smooth outline's vertices, without stamps and with them."""
_SOUGHT_AMONG = 60
_SOUGHT_ERROR_PX = 0.01
_SHORTEST_TRACE_PX = 12
_MOST_STRETCHES = 3000
_STRIP_UM = 16
_FLAT = 0.05
"""A stretch is nearly straight if it encloses this share of the square on its chord."""
_THINNEST_EDIT_UM, _THINNEST_EDIT_PX = 2.5, 2.5
"""Thinner differences come from rounding, or from simplifying an outline."""


class Edits(NamedTuple):
    added: list[Geometry]
    erased: list[Geometry]


def _on_pixel_edges(xy: HostArray, pitch: float) -> HostArray:
    return np.asarray(abs(xy - np.round(xy / pitch) * pitch) <= DRIFT_PX)


def _pitches(info: SlideInfo) -> list[float]:
    return [mpp / info.mpp for mpp in _WORKING_MPPS] if info.mpp else [1.0]


def _on_grid(xy: HostArray, pitch: float, info: SlideInfo) -> HostArray:
    at_border = xy >= np.array([info.width, info.height]) - DRIFT_PX
    return np.asarray((_on_pixel_edges(xy, pitch) | at_border).all(axis=1))


def may_have_signs(areas: Sequence[Geometry], info: SlideInfo) -> HostArray:
    """False for most that were drawn by hand, and never for one with `Traces.signs` or any stamp."""
    xy, owner = shapely.get_coordinates(np.array(areas, object), return_index=True)
    is_short = np.hypot(*np.diff(xy, axis=0).T) <= LONGEST_STAMP_PX
    found = np.bincount(owner[1:][is_short], minlength=len(areas)) > 0
    between = ~_on_pixel_edges(xy, 1).all(axis=1)
    xy, owner = xy[between], owner[between]
    counts = np.bincount(owner, minlength=len(areas))
    for pitch in _pitches(info):
        found |= np.bincount(owner[_on_grid(xy, pitch, info)], minlength=len(areas)) >= _LEAST_OFF_PIXEL
        smooth = np.bincount(owner[on_lines(xy, NODE_PX * pitch).any(axis=1)], minlength=len(areas))
        found |= smooth >= np.maximum(_LEAST_OFF_PIXEL, counts / 4)
    return found


def _is_most(found: HostArray) -> bool:
    return bool(found.sum() >= max(_LEAST_OFF_PIXEL, found.size / 2))


def _runs(flags: HostArray) -> list[HostArray]:
    """The indices of each run of equal flags around a ring."""
    order = np.roll(np.arange(len(flags)), -np.argmax(flags != np.roll(flags, 1)))
    return np.split(order, np.flatnonzero(np.diff(flags[order])) + 1)


def _loops(stretches: list[HostArray]) -> Iterator[list[HostArray]]:
    """Join the stretches end to start by the shortest chords, as the two sides of one stroke would be."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    chords = cdist([stretch[-1] for stretch in stretches], [stretch[0] for stretch in stretches])
    following = dict(enumerate(linear_sum_assignment(chords)[1].tolist()))
    while following:
        loop, index = [], next(iter(following))
        while index in following:
            loop.append(stretches[index])
            index = following.pop(index)
        yield loop


class Traces:
    """A prediction runs along the edges of the model's pixels, whose corners seldom lie on the slide's.

    A smooth one has its vertices on the lines through the points of the model's grid instead.
    """

    def __init__(self, area: Geometry, info: SlideInfo, stamp: int = TUMOR_STAMP) -> None:
        self._area, self._mpp, self.stamp = area, info.mpp or 1.0, stamp
        self.rings = rings = Ringed.of(area, stamp)
        self._upright = abs(rings.xy[rings.after] - rings.xy).min(axis=1) < 1e-6
        self._square = self._upright & self._upright[rings.before]
        self._pitches = _pitches(info)
        # A grid's last line lies just within the slide, if it would lie beyond it.
        far_side = np.array([info.width, info.height]) - 2 * DRIFT_PX
        self._at_border = np.asarray(((rings.xy <= DRIFT_PX) | (rings.xy >= far_side)).any(axis=1))
        # The vertices that gpuroi may have put there. Without a grid, that is every right angle.
        self._ours, self._off_pixel = self._square, np.zeros(len(rings.xy), bool)
        between = ~_on_pixel_edges(rings.xy, 1).all(axis=1) & ~rings.in_stamp
        for pitch in self._pitches if between.any() else ():
            on_grid = _on_grid(rings.xy, pitch, info)
            if _is_most(on_grid[between]) or _is_most(on_grid[between & self._square]):
                self._ours, self._off_pixel = on_grid, on_grid & between
                break
        self._grid_pitch = None if self._off_pixel.any() else self._default_grid()
        if self._grid_pitch:
            self._off_pixel = self._on_grid_lines(self._grid_pitch)

    @property
    def _is_free(self) -> HostArray:
        """Whether each vertex is part of no stamp and of no step, and was not drawn with a brush."""
        return np.asarray(~(self.rings.in_stamp | self._square | is_whole(self.rings.xy)))

    def _default_grid(self) -> float | None:
        xy, is_stamped = self.rings.xy[self._is_free], self.rings.is_stamped
        if not is_stamped:
            xy = xy[~is_halved(xy)]
        pitches = (NODE_PX * pitch for pitch in self._pitches)
        return fitting_pitch(xy, pitches, _LEAST_SHARE_ON_LINES[is_stamped])

    def _own_grid(self) -> float | None:
        """That of a model with its own pixel size. The vertices around the furthest stamps tell it."""
        rings = self.rings
        furthest = rings.stamps[np.argsort(-rings.xy[rings.stamps].max(axis=1), kind="stable")]
        around = [furthest[:_SOUGHT_AMONG]] * 2
        for _ in range(8):
            around += rings.before[around[-2]], rings.after[around[-1]]
        near = np.array(list(dict.fromkeys(np.transpose(around).ravel().tolist())), int)
        if not (pitch := sought_pitch(rings.xy[near[self._is_free[near]][:_SOUGHT_AMONG]])):
            return None
        beside_stamps = on_lines(rings.xy[rings.before[rings.stamps]], pitch, _SOUGHT_ERROR_PX)
        return pitch if beside_stamps.any(axis=1).mean() >= 0.5 else None

    def _on_grid_lines(self, pitch: float) -> HostArray:
        """The vertices of a smooth outline, less its stamps. One alone lies on a line by chance."""
        rings = self.rings
        on = np.asarray(on_lines(rings.xy, pitch).any(axis=1) & ~rings.in_stamp)
        before, after = rings.past_stamps(rings.before), rings.past_stamps(rings.after)
        return np.asarray(on & (on[before] | on[after]))

    @property
    def signs(self) -> HostArray:
        """The vertices that nobody else would have put there."""
        return np.asarray(self.rings.xy[self._off_pixel | (self.rings.in_stamp & self.rings.is_stamped)])

    @property
    def is_staircase(self) -> bool:
        """Whether it is all steps of a default model's pixels. Where those are whole, a mask's may be too."""
        on_grid = (_on_pixel_edges(self.rings.xy, pitch).all(axis=1) for pitch in self._pitches)
        return any((on & self._square).sum() >= max(_LEAST_STEPS, 0.9 * on.size) for on in on_grid)

    def _traced_steps(self) -> HostArray:
        rings, ours = self.rings, self._ours.copy()
        if rings.is_stamped and not self._off_pixel.any():  # A long upright edge without a stamp was drawn.
            high = abs(rings.xy[rings.after, 1] - rings.xy[:, 1]) > LONG_EDGE_PX + DRIFT_PX
            high &= ~(rings.in_stamp | rings.in_stamp[rings.after])
            ours &= ~(high | high[rings.before])
        sides = rings.before[rings.stamps], rings.after[rings.after[rings.stamps]]
        on_a_step = self._upright[rings.stamps] & (ours[sides[0]] | ours[sides[1]])
        is_step = (ours & ~self._at_border)[np.array(sides)].any(axis=0) & on_a_step
        if rings.is_stamped and not (is_step.any() or self._off_pixel.any()):  # Smooth, on an unknown grid.
            return np.zeros(len(ours), bool)
        ours[rings.stamps] = ours[rings.after[rings.stamps]] = on_a_step
        return np.asarray((ours & ours[rings.after]) | (self._upright & (ours | ours[rings.after])))

    def _traced_curves(self, pitch: float) -> HostArray:
        rings, xy = self.rings, self.rings.xy
        before, after = rings.past_stamps(rings.before), rings.past_stamps(rings.after)
        ours = self._on_grid_lines(pitch) | self._at_border
        # Simplifying may keep a vertex of a stamp in place of the one beside it.
        near = on_lines(xy, pitch, _SOUGHT_ERROR_PX if rings.is_stamped else LONGEST_STAMP_PX).any(axis=1)
        near = np.asarray(near & ~rings.in_stamp)
        ours |= near & (ours[before] | ours[after] | near[before] | near[after])
        # A lone vertex was dragged, unless it only divides an edge.
        (ax, ay), (bx, by) = (xy - xy[before]).T, (xy[after] - xy[before]).T
        is_lone = ours[before] & ours[after]
        ours |= is_lone & (abs(ax * by - ay * bx) <= 2 * DRIFT_PX * np.hypot(bx, by))
        # An edit ends on an edge, and leaves a part of it.
        is_end = ~(is_lone | is_whole(xy)) & (ours[before] | ours[after])
        kept = ours | is_end
        start = np.where(rings.in_stamp, before, np.arange(len(xy)))
        return np.asarray((ours[start] & kept[after]) | (kept[start] & ours[after]))

    def _traced_edges(self) -> HostArray:
        pitch = self._grid_pitch
        if not self._off_pixel.any() and self.rings.is_stamped:
            pitch = pitch or self._own_grid()
        return self._traced_curves(pitch) if pitch else self._traced_steps()

    def _stretches(self, traced: HostArray) -> Iterator[HostArray]:
        """The vertices of each run of edges that were drawn by hand."""
        rings = self.rings
        for edges in np.split(np.arange(len(traced)), np.flatnonzero(np.diff(rings.ring)) + 1):
            if not (drawn := ~traced[edges]).any():
                continue
            for run in _runs(drawn):  # A brush that snaps to pixels makes a step now and then.
                drawn[run] |= rings.lengths[edges[run]].sum() < _SHORTEST_TRACE_PX
            for run in _runs(drawn):
                # A stamp away from the steps marks where a region's border cut the prediction.
                if drawn[run[0]] and not rings.in_stamp[edges[run]].any():
                    yield rings.xy[[*edges[run], rings.after[edges[run[-1]]]]]

    def edits(self) -> Edits:
        """What lies between each stretch drawn by hand and its chord. The old border is lost."""
        traced, found = self._traced_edges(), Edits([], [])
        is_ours = len(self.signs) or self.rings.lengths @ traced >= self.rings.lengths.sum() / 2
        stretches = list(self._stretches(traced)) if traced.any() and is_ours else []
        for loop in _loops(stretches) if 0 < len(stretches) <= _MOST_STRETCHES else ():
            points = np.concatenate(loop)
            x, y = (points - points[0]).T
            gained, chord = (x[:-1] @ y[1:] - y[:-1] @ x[1:]) / 2, np.hypot(x[-1], y[-1]) * (len(loop) == 1)
            if gained > _FLAT * chord**2:
                found.added.append(polygon(points).intersection(self._area))
            elif gained < -_FLAT * chord**2:
                found.erased.append(polygon(points).difference(self._area))
            elif len(loop) == 1 and x.any() and y.any():  # a tip was wiped off, so a strip at least is gone
                width = min(chord / 4, _STRIP_UM / self._mpp)
                strip = shapely.LineString(points).buffer(width, cap_style="flat")
                found.erased.append(strip.difference(self._area))
        return found


def _is_tumor(outline: Outline) -> bool:
    """Any other class is the user's own word, and so is Tumor on what gpuroi wrote as something else."""
    is_own = outline.mark is not None and not outline.predicted
    return outline.kind == "area" and class_key(outline.label) == "tumor" and not is_own


def _is_further_class(outline: Outline) -> bool:
    """Whether gpuroi wrote it as this class, which is not tumor. Without a mark, only its stamps tell."""
    key = class_key(outline.label)
    if outline.kind != "area" or key in ("tumor", "tissue", NO_CLASS) or key.startswith("tissue: "):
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
