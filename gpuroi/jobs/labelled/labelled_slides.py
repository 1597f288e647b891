"""Slides with their labels, the fixed windows in which those lie, and the ones to learn from."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.survey import Survey, Surveys, for_each_slide
from gpuroi.labels.classes import UNKNOWN
from gpuroi.labels.drawn import Shapes
from gpuroi.labels.finding import current_labels, find_answers
from gpuroi.labels.loading import Ground, ground_of, load_labels
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.ops.arrays import Device
from gpuroi.runtime.pool import WorkerPool
from gpuroi.settings.fields import AnyPath, Paths
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import RunOptions, TrainingOptions
from gpuroi.slides.finding import SlideRef, find_slides, fingerprint, pixel_size, read_groups
from gpuroi.slides.opening import SlideInfo, open_slide

WINDOW_PX = 1024
"""Training and scoring go by squares of this many working pixels, from the slide's origin."""

_SAMPLES_PER_WINDOW = 100
_LEAST_WINDOWS = 4
_WINDOWS_FOR_OUTLINES = 256
"""Bounds the work on a slide with an outline around every cell."""
_log = logging.getLogger("gpuroi")


@dataclass(frozen=True)
class LabelledSlide:
    ref: SlideRef
    info: SlideInfo
    mpp: float | None
    fingerprint: str
    labels: SlideLabels

    @property
    def group(self) -> str:
        return self.ref.group or self.ref.name


class Window(NamedTuple):
    interior: Box
    has_tumor: bool
    has_tissue: bool


@dataclass(frozen=True)
class WindowedSlide(LabelledSlide):
    """A labelled slide at the working pixel size."""

    survey: Survey
    canvas: SlideCanvas
    windows: list[Window]
    """Those with labelled tissue, or with tumor that the tissue mask missed."""


def find_images(
    images: Paths, groups: AnyPath | None, exclude: Iterable[Path], dry_run: bool
) -> list[SlideRef]:
    """The slides with their patients, by name, so that the order of the arguments changes nothing."""
    refs, skipped = find_slides(images, exclude)
    if dry_run:
        for path, reason in skipped:
            _log.info("Skipped %s: %s.", path, reason)
    if groups is not None:
        patients = read_groups(Path(groups), refs)
        refs = [replace(ref, group=patient) for ref, patient in zip(refs, patients, strict=True)]
    return sorted(refs, key=lambda ref: ref.name)


def _identify(ref: SlideRef, run: RunOptions, device: Device) -> tuple[SlideInfo, str, Ground | None]:
    with open_slide(ref.path, run.reader) as slide:
        return slide.info, fingerprint(ref.path), ground_of(slide, pixel_size(ref, slide.info, run.mpp)[0])


def open_labelled(
    refs: Sequence[SlideRef], rules: LabelRules, run: RunOptions, workers: WorkerPool, training: bool
) -> tuple[list[LabelledSlide], dict[str, InputError]]:
    """The slides that open, with their labels, and the errors of the others, which stop `training`."""
    with current_labels(refs, rules) as rules:
        if (answered := find_answers(refs, rules.labels)) and (passed := len(refs) - len(answered.slides)):
            _log.info("%d image(s) have no labels or answers, and are skipped.", passed)
            refs = answered.slides
        opened, failed = [], {}
        tasks = [(ref.path, partial(_identify, ref, run)) for ref in refs]
        for ref, found in zip(refs, for_each_slide("Opening", tasks, workers), strict=True):
            if isinstance(found, InputError):
                failed[ref.name] = found
            else:
                opened.append((ref, *found))
        if training:
            raise_all(failed.values())
        if not opened:
            return [], failed
        refs, infos, fingerprints, grounds = zip(*opened, strict=True)
        sizes = [pixel_size(ref, info, run.mpp, aloud=True)[0] for ref, info, *_ in opened]
        sized = [replace(info, mpp=mpp) for info, mpp in zip(infos, sizes, strict=True)]
        labels = load_labels(refs, sized, rules, training, grounds)
    return list(map(LabelledSlide, refs, infos, sizes, fingerprints, labels)), failed


def raise_all(results: Iterable[object]) -> None:
    """Name every bad slide at once. A model from only some of the slides is not the one asked for."""
    errors = [result for result in results if isinstance(result, InputError)]
    for error in errors[:-1]:
        _log.error("%s", error)
    if errors:
        raise errors[-1]


def log_labels(slides: Sequence[LabelledSlide]) -> None:
    for slide in slides:
        _log.info("%s", slide.labels.describe(slide.mpp))


def labelled_windows(labels: SlideLabels, canvas: SlideCanvas, _device: Device) -> list[Window]:
    labelled, tumor = labels.coverage(canvas.scale, WINDOW_PX)
    windows = []
    for row, column in np.argwhere(labelled > 0).tolist():
        interior = Box(column, row, column + 1, row + 1).scaled(WINDOW_PX).clipped(canvas.extent)
        has_tissue = canvas.mask.bounds(interior, canvas.scale) is not None
        if tumor[row, column] or has_tissue:
            windows.append(Window(interior, bool(tumor[row, column]), has_tissue))
    return windows


def in_windows(
    slides: Sequence[LabelledSlide], mpp: float | None, surveys: Surveys, workers: WorkerPool
) -> list[WindowedSlide]:
    """Survey the slides, and find their labelled windows at the working pixel size `mpp`."""
    raise_all(surveys.update([slide.ref for slide in slides], lambda: workers).values())
    canvases = {slide.ref: surveys.canvas(slide.ref, mpp) for slide in slides}
    tasks = [(each.ref.path, partial(labelled_windows, each.labels, canvases[each.ref])) for each in slides]
    found: list[Any] = list(for_each_slide("Finding labelled tissue", tasks, workers))
    raise_all(found)
    windowed = []
    for slide, windows in zip(slides, found, strict=True):
        labelled = slide.ref, slide.info, slide.mpp, slide.fingerprint, slide.labels
        windowed.append(WindowedSlide(*labelled, surveys[slide.ref], canvases[slide.ref], windows))
    return windowed


def seed_for(*parts: object) -> int:
    """The same on every machine, unlike `hash`."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def window_limit(options: TrainingOptions, slides: int) -> int:
    """With many slides each gives fewer windows, as reading one for a handful of samples does not pay."""
    worth_reading = max(_LEAST_WINDOWS, options.samples // _SAMPLES_PER_WINDOW // slides)
    return min(options.windows_per_slide, worth_reading)


def samples_per_window(options: TrainingOptions, windows: int) -> int:
    """The windows are counted to three bits, so that one more seldom changes all that is cached."""
    dropped = max(windows.bit_length() - 3, 0)
    return -(-options.samples // max(1, windows >> dropped << dropped))


def _outline_places(labels: SlideLabels, scale: float) -> Iterator[tuple[int, int]]:
    """A window's origin for each outline: the latest label file first, and in it the smallest outline."""
    for layer in reversed(labels.layers):
        if isinstance(layer, Shapes):
            areas = layer.geometries[layer.values != UNKNOWN]
            points = shapely.point_on_surface(areas[np.argsort(shapely.area(areas), kind="stable")])
            for x, y in (shapely.get_coordinates(points) / scale // WINDOW_PX * WINDOW_PX).tolist():
                yield int(x), int(y)
        elif len(labels.layers) > 1:
            # A mask that corrects other labels says little, and only that is worth a window.
            extent = Box(0, 0, int(labels.width / scale) + 1, int(labels.height / scale) + 1)
            cells = extent.in_cells(WINDOW_PX)
            places = np.argwhere(layer.coverage(cells, WINDOW_PX * scale)[0] > 0) * WINDOW_PX
            if 4 * len(places) <= cells.area:
                yield from ((x, y) for y, x in places.tolist())


def choose_windows(
    windows: Sequence[Window], labels: SlideLabels, scale: float, limit: int, seed: int
) -> dict[Box, float]:
    """The chosen interiors, each with the number of windows that it stands for.

    Every outline gets a window. Of the other windows `limit` are drawn, half of them with tumor if possible.
    """
    usable = {window.interior[:2]: window for window in windows if window.has_tissue}
    if len(usable) <= limit:
        return {window.interior: 1.0 for window in usable.values()}
    places = dict.fromkeys(place for place in _outline_places(labels, scale) if place in usable)
    chosen = {usable.pop(place).interior: 1.0 for place in islice(places, _WINDOWS_FOR_OUTLINES)}
    tumor, other = ([w.interior for w in usable.values() if w.has_tumor == kind] for kind in (True, False))
    rng = np.random.default_rng(seed_for(seed, labels.name))
    tumor_count = min(len(tumor), max(limit // 2, limit - len(other)))
    for interiors, count in ((tumor, tumor_count), (other, min(len(other), limit - tumor_count))):
        for index in rng.permutation(len(interiors))[:count]:
            chosen[interiors[index]] = len(interiors) / count
    return chosen
