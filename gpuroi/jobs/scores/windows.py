"""Comparing a slide's prediction with its labels, window by window."""

import math
from collections.abc import Sequence
from functools import reduce
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuroi.box import Box
from gpuroi.geometry.raster import BatchedEdges, Edges
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.labelled.labelled_slides import Window
from gpuroi.jobs.scores.measures import BOUNDARY_REACH_PX, Tally, confusion_of, tally_window
from gpuroi.jobs.survey import Survey
from gpuroi.labels.classes import UNKNOWN
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.follow_edges import between_nodes
from gpuroi.results.report.plots import PANEL_SIDE_PX, draw_panel
from gpuroi.settings.classes import ONLY_TUMOR


class WindowScore(NamedTuple):
    tally: Tally
    place: Box
    """Where the preview lies, in steps from the slide's origin."""
    preview: HostArray
    """The labels, the probabilities and the calls, at every step; then the labelled and the called class."""


def called_inside(canvas: SlideCanvas, interior: Box, outlines: Sequence[Edges | BatchedEdges]) -> HostArray:
    """Each working pixel's place among the classes that have these outlines, or the next for none."""
    # A last pixel whose center lies beyond the slide goes with the one before it.
    ends = (max(1, math.ceil(side / canvas.scale - 0.5)) for side in canvas.info.extent[2:])
    on_slide = interior.grown(1).clipped(Box(0, 0, *ends))
    called = np.full(on_slide.shape, len(outlines), np.uint8)
    for place, edges in enumerate(outlines):
        called[edges.crossings(on_slide.y0, on_slide.y1).fill(on_slide).view(bool)] = place
    return np.pad(called, (0, 1), "edge")[interior.relative_to(on_slide).slices]


def at_working_size(plane: HostArray, box: Box, step: int, canvas: SlideCanvas, interior: Box) -> HostArray:
    """The probabilities of `interior`, from a `plane` over `box` whose points are `step` pixels apart."""
    inside = interior.relative_to(box.scaled(step))
    return between_nodes(plane, inside) * canvas.tissue(interior) if step > 1 else plane[inside.slices]


def score_window(
    canvas: SlideCanvas,
    labels: SlideLabels,
    interior: Box,
    classes: Sequence[str],
    probability: HostArray,
    called: HostArray,
    step: int,
) -> WindowScore:
    """`probability` is that of the first class, and `called` what `called_classes` gives."""
    around = interior.grown(BOUNDARY_REACH_PX).clipped(canvas.extent)
    truth, tissue = labels.read(around, canvas.scale), canvas.tissue(interior)
    inside = interior.relative_to(around)
    tally, planes = Tally(), [truth[inside.slices], probability, called == 0]
    if classes[0] in ONLY_TUMOR:
        tally = tally_window(truth, inside, tissue, probability, planes[2], labels.rule != "negative")
    if classes != ONLY_TUMOR:
        planes += labels.read(interior, canvas.scale, classes), called
        tally = tally._replace(confusion=confusion_of(planes[3], called, tissue, len(classes)))
    sampled = np.s_[-interior.y0 % step :: step, -interior.x0 % step :: step]
    place = Box(*(-(-edge // step) for edge in interior))
    return WindowScore(tally, place, np.array([plane[sampled] for plane in planes], np.uint8))


def preview_of(canvas: SlideCanvas, windows: Sequence[Window]) -> tuple[Box, int]:
    """The frame of a small picture of these windows, and the working pixels in one of its own."""
    frame = reduce(Box.joined, [window.interior for window in windows] or [canvas.extent])
    step = max(1, max(frame.shape) // PANEL_SIDE_PX)
    return frame.in_cells(step), step


class SlideScore:
    """Adds up the windows of one slide, and keeps a small picture of its labelled part."""

    def __init__(
        self, survey: Survey, canvas: SlideCanvas, windows: Sequence[Window], classes: Sequence[str]
    ) -> None:
        self._classes = () if classes == ONLY_TUMOR else classes
        no_confusion = np.zeros((len(classes) + 2, len(classes) + 1), np.int64)
        self.tally = Tally(confusion=no_confusion)
        self._frame, self.step = preview_of(canvas, windows)
        self._tissue, self._scale = survey.tissue, canvas.scale
        self._preview = np.zeros((5, *self._frame.shape), np.uint8)
        self._preview[[0, 3, 4]] = UNKNOWN

    def add(self, window: WindowScore) -> None:
        self.tally += window.tally
        self._preview[: len(window.preview), *window.place.relative_to(self._frame).slices] = window.preview

    def panel(self) -> bytes:
        factor = self.step * self._scale / self._tissue.thumbnail_step
        thumbnail = Image.open(BytesIO(self._tissue.thumbnail))
        # libjpeg shrinks by up to 8 for less than a whole decoding costs.
        (width, height), spare = thumbnail.size, max(1, factor * max(self._frame.shape) / PANEL_SIDE_PX)
        if drafted := thumbnail.draft("RGB", (math.ceil(width / spare), math.ceil(height / spare))):
            factor *= drafted[1][2] / width
        crop = Box(*(round(edge * factor) for edge in self._frame))
        crop = crop._replace(x1=max(crop.x1, crop.x0 + 1), y1=max(crop.y1, crop.y0 + 1))
        truth, probability, called, *class_planes = self._preview
        image = thumbnail.crop(crop).reduce(max(1, max(crop.shape) // PANEL_SIDE_PX))
        return draw_panel(image, truth, probability, called > 0, self._classes, class_planes)
