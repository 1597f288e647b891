"""Slides with their labels, and the fixed windows in which those lie."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, WorkerCrashError
from gpuroi.jobs.canvas import SlideCanvas, survey_slide
from gpuroi.labels import SlideLabels, load_labels
from gpuroi.labels.answered import find_answers
from gpuroi.labels.placement import Ground, ground_of
from gpuroi.ops.arrays import Device
from gpuroi.runtime.pool import WorkerPool
from gpuroi.runtime.progress import track
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef, find_slides, fingerprint, pixel_size, read_groups
from gpuroi.slides.opening import SlideInfo, open_slide
from gpuroi.tissue.appearance import find_stain
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.stain import Stain

WINDOW_PX = 1024
"""Training and scoring go by squares of this many working pixels, from the slide's origin."""

AnyPath: TypeAlias = str | os.PathLike[str]
_Result = TypeVar("_Result")
_log = logging.getLogger("gpuroi")


class LabelledSlide(NamedTuple):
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


class FoundTissue(NamedTuple):
    """What no label changes. It has neither a picture nor the slide's name."""

    mask: TissueMask
    unused_levels: frozenset[int]
    stain: Stain | None


class MappedSlide(NamedTuple):
    """A slide at the working pixel size."""

    canvas: SlideCanvas
    thumbnail: bytes
    thumbnail_step: int
    windows: list[Window]
    """Those with labelled tissue, or with tumor that the tissue mask missed."""
    stain: Stain | None

    @property
    def found(self) -> FoundTissue:
        return FoundTissue(self.canvas.mask, self.canvas.info.unused_levels, self.stain)


def paths_of(images: AnyPath | Iterable[AnyPath]) -> list[Path]:
    return [Path(images)] if isinstance(images, str | os.PathLike) else list(map(Path, images))


def find_images(
    images: AnyPath | Iterable[AnyPath], groups: AnyPath | None, exclude: Iterable[Path], dry_run: bool
) -> list[SlideRef]:
    """The slides with their patients, by name, so that the order of the arguments changes nothing."""
    refs, skipped = find_slides(paths_of(images), exclude)
    if dry_run:
        for path, reason in skipped:
            _log.info("Skipped %s: %s.", path, reason)
    if groups is not None:
        patients = read_groups(Path(groups), refs)
        refs = [replace(ref, group=patient) for ref, patient in zip(refs, patients, strict=True)]
    return sorted(refs, key=lambda ref: ref.name)


def _call(task: Callable[[Device], _Result], device: Device) -> _Result:
    return task(device)


def for_each_slide(
    title: str, tasks: Sequence[tuple[Path, Callable[[Device], _Result]]], workers: WorkerPool
) -> Iterator[_Result | InputError]:
    """Run each slide's task, and yield in order its result or the error that its file caused."""
    started = workers.start_each(_call, [task for _, task in tasks])
    with track(title, len(tasks)) as advance:
        for (path, _), handle in zip(tasks, started, strict=True):
            try:
                yield workers.fetch(handle)
            except InputError as error:
                yield InputError(f"{path}: {error}") if isinstance(error, WorkerCrashError) else error
            advance(1)


def _identify(ref: SlideRef, run: RunOptions, device: Device) -> tuple[SlideInfo, str, Ground | None]:
    with open_slide(ref.path, run.reader) as slide:
        return slide.info, fingerprint(ref.path), ground_of(slide, pixel_size(ref, slide.info, run.mpp)[0])


def open_labelled(
    refs: Sequence[SlideRef], rules: LabelRules, run: RunOptions, workers: WorkerPool, training: bool
) -> tuple[list[LabelledSlide], dict[str, InputError]]:
    """The slides that open, with their labels, and the errors of the others, which stop `training`."""
    if (answered := find_answers(refs, rules.labels)) and len(answered.slides) < len(refs):
        _log.info(
            "%d image(s) have no labels or answers, and are passed over.", len(refs) - len(answered.slides)
        )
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
    sized = [replace(info, mpp=pixel_size(ref, info, run.mpp, aloud=True)[0]) for ref, info, *_ in opened]
    labels = load_labels(
        [ref for ref, *_ in opened], sized, rules, training, [ground for *_, ground in opened]
    )
    slides = [
        LabelledSlide(ref, info, known.mpp, content, own)
        for (ref, info, content, _), known, own in zip(opened, sized, labels, strict=True)
    ]
    return slides, failed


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


def map_slide(
    slide: LabelledSlide, scale: float, run: RunOptions, device: Device, earlier: FoundTissue | None = None
) -> MappedSlide:
    if earlier:
        info = replace(slide.info, unused_levels=earlier.unused_levels)
        return map_tissue(slide, info, earlier.mask, scale, run)._replace(stain=earlier.stain)
    survey = survey_slide(slide.ref, run, device)
    mapped = map_tissue(slide, survey.info, survey.tissue, scale, run)
    return mapped._replace(stain=find_stain(survey.tissue, slide.mpp))


def map_tissue(
    slide: LabelledSlide, info: SlideInfo, tissue: TissueMask, scale: float, run: RunOptions
) -> MappedSlide:
    """For a slide that has been surveyed. Its stain is left out."""
    canvas = SlideCanvas(info, scale, tissue, run.reader)
    labelled, tumor = slide.labels.coverage(scale, WINDOW_PX)
    windows = []
    for row, column in np.argwhere(labelled > 0).tolist():
        interior = Box(column, row, column + 1, row + 1).scaled(WINDOW_PX).clipped(canvas.extent)
        window = Window(interior, bool(tumor[row, column]), tissue.bounds(interior, scale) is not None)
        if window.has_tumor or window.has_tissue:
            windows.append(window)
    return MappedSlide(canvas, tissue.thumbnail, tissue.thumbnail_step, windows, None)
