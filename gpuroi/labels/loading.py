"""Reading a set of slides' labels, and refusing those that are misplaced or would teach the wrong thing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from gpuroi.errors import Message, UsageError, worded
from gpuroi.geometry.tracing import outline_of
from gpuroi.labels.classes import UNKNOWN, Role, is_built_in, rest_class, role_of, stroma_area, truth_of
from gpuroi.labels.drawn import DrawnLabels, Shapes, drawn_labels
from gpuroi.labels.finding import as_usage_error, find_label_files
from gpuroi.labels.formats import Annotations, Geometry, read_for_slide, scene_of
from gpuroi.labels.masks import MaskLabels, mask_labels, named_value, value_name
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.settings.classes import TUMOR_CLASS, class_key
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import Slide, SlideInfo
from gpuroi.slides.parts import is_annotation_file
from gpuroi.tissue.mask import find_tissue

_MOST_OUTLINES, _SAMPLES_PER_SIDE = 200, 12
_GOOD_FIT, _LEAST_GAIN = 0.8, 0.25
"""Shares of the outlines' area that lie on tissue."""
_File = DrawnLabels | MaskLabels
_NAMES_LISTED = 20
_MOST_READERS = 4
"""Each may hold a whole mask, or a parsed file."""
_RULES = {
    "mask": ("mask", ""),
    "nothing": ("negative", "a tumor-free slide"),
    "tumor": ("negative", "only tumor was drawn"),
    "strokes": ("ignore", "other classes or lines were drawn"),
    "fields": ("ignore", "but non-tumor inside a Region* or roi"),
    "corrections": ("ignore", "it has only corrections"),
    "answers": ("ignore", "it has only answered squares"),
}


class Ground(NamedTuple):
    """Where labels can lie on a slide that was scanned in part. Programs disagree on its origin."""

    scanned: Geometry
    corner: tuple[int, int]
    """The bounds offset: the top left of the scanned part, at which some programs crop the slide."""
    tissue: Geometry | None
    """None if that corner is the image's own."""


def ground_of(slide: Slide, mpp: float | None) -> Ground | None:
    """None for a slide that was scanned all over."""
    found, info = slide.scanned(), slide.info
    if found is not None and found[0].any() and not found[0].all():
        cells, (height, width) = found
        edges = np.arange(cells.shape[1] + 1) * width, np.arange(cells.shape[0] + 1) * height
        scanned = outline_of(cells, *edges)
    elif any(info.bounds_offset):
        scanned = shapely.box(*info.bounds_offset, info.width, info.height)
    else:
        return None
    # OpenSlide also gives one to a TIFF with tiles left out, which another reader serves, but not to DICOM.
    x, y = info.bounds_offset if info.reader in ("openslide", "dicom") else map(round, scanned.bounds[:2])
    return Ground(scanned, (x, y), find_tissue(slide, mpp).outline() if x or y else None)


def _samples(shape: Geometry) -> HostArray:
    steps = (np.arange(_SAMPLES_PER_SIDE) + 0.5) / _SAMPLES_PER_SIDE
    low, high = np.reshape(shape.bounds, (2, 2))
    xy = low + (high - low) * np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    return np.vstack([xy[shapely.contains_xy(shape, xy)], shapely.get_coordinates(shape.point_on_surface())])


def _check_origin(found: Annotations, shapes: Sequence[Geometry], info: SlideInfo, ground: Ground) -> None:
    samples = [_samples(shape) for shape in shapes[:: len(shapes) // _MOST_OUTLINES + 1]]
    shapely.prepare(ground.tissue)

    def fit(origin: tuple[int, int]) -> float:
        shift = np.subtract(origin, found.origin)
        return float(np.mean([shapely.contains_xy(ground.tissue, xy + shift).mean() for xy in samples]))

    option, other = ("image", (0, 0)) if any(found.origin) else ("scan", ground.corner)
    if fit(other) >= max(_GOOD_FIT, fit(found.origin) + _LEAST_GAIN):
        raise UsageError(
            f"{found.path}: its outlines fit the tissue of {info.path.name} only "
            f"{'with' if any(other) else 'without'} the bounds offset {ground.corner}, where some programs "
            + worded("crop the slide; give {label_origin=%s} if they were drawn so", option)
        )


def _place_outlines(found: Annotations, info: SlideInfo, ground: Ground, rules: LabelRules) -> None:
    """Move the outlines as --label-origin says, and refuse them if they are misplaced."""
    if rules.label_origin != "auto":
        x, y = ground.corner if rules.label_origin == "scan" else (0, 0)
        found.move_by(x - found.origin[0], y - found.origin[1])
    roles = [(outline.geometry, role_of(outline, found.format, rules)) for outline in found.outlines]
    # Other classes may well be drawn on glass, so they are judged only in want of tumor, and all together.
    tumor, other = ([shape for shape, role in roles if role is kind] for kind in (Role.TUMOR, Role.OTHER))
    if not (shapes := tumor or other):
        return
    if rules.label_origin == "auto" and ground.tissue is not None:
        _check_origin(found, shapes, info, ground)
    shapely.prepare(ground.scanned)
    stray = ~shapely.intersects(ground.scanned, shapes)
    if stray.any() if tumor else stray.all():
        x, y = shapely.get_coordinates(shapes[stray.argmax()].centroid)[0] - info.bounds_offset
        raise UsageError(
            f"{found.path}: the outline at ({x:.0f}, {y:.0f}) lies on unscanned glass of {info.path.name}",
            "check that it was drawn on this slide, and {label_origin=}, or delete it",
        )


def _check_mask_place(mask: MaskLabels, info: SlideInfo, ground: Ground) -> None:
    """A mask of the scanned part alone can pass for a reduced one of the whole slide."""
    rows, columns = np.nonzero(mask.shares[1])
    low = np.column_stack([columns, rows]) * mask.cell_px * np.array(mask.pixel_size)
    cells = shapely.box(*low.T, *(low + mask.cell_px * np.array(mask.pixel_size)).T)
    shapely.prepare(ground.scanned)
    if 2 * shapely.intersects(ground.scanned, cells).sum() < len(cells):
        raise UsageError(
            f"{mask.path}: most of its tumor lies on unscanned glass of {info.path.name}; "
            f"check that it was drawn on this slide, whole and not cropped at {ground.corner}"
        )


def _listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_NAMES_LISTED]) + (", ..." if len(names) > _NAMES_LISTED else "") or "none"


def _read_files(
    rules: LabelRules, paths: Sequence[Path], info: SlideInfo, ground: Ground | None
) -> list[_File]:
    files: list[_File] = []
    next_id = 1
    for path in paths:
        if is_annotation_file(path):
            found = read_for_slide(path, info, rules.label_origin != "auto")
            scene = scene_of(path, info)
            if ground and not scene:
                _place_outlines(found, info, ground, rules)
            files.append(drawn := drawn_labels(found, info, rules, next_id))
            if scene:  # Whoever drew them saw no other.
                drawn.doubts.append(shapely.box(*info.extent) - shapely.box(*scene))
            next_id += drawn.shapes.ids.size
        else:
            files.append(mask := mask_labels(path, info, rules))
            if ground:
                _check_mask_place(mask, info, ground)
    return files


def _check_usable(files: Sequence[_File]) -> None:
    """A file whose objects were all skipped must not pass for a tumor-free slide."""
    drawn = [file for file in files if isinstance(file, DrawnLabels)]
    if len(drawn) < len(files) or any(file.areas_px for file in drawn):
        return
    if any(file.fields and not file.doubts and not file.skipped["detections"] for file in drawn):
        return
    for file in drawn:
        if file.skipped.keys() - {"containers"}:
            skipped = Message(", ").join(file.skipped)
            raise UsageError(
                f"{file.path}: it has no labels, only " + skipped, "a tumor-free slide's file has no objects"
            )


def _how_drawn(base: _File, corrections_only: bool) -> str:
    return "corrections" if corrections_only and base.drawn in ("tumor", "strokes", "answers") else base.drawn


def _combined(
    slide: SlideRef,
    info: SlideInfo,
    files: Sequence[_File],
    is_later: bool,
    rules: LabelRules,
    has_stroma: bool,
) -> SlideLabels:
    """`is_later` if the first --labels has no file for the slide."""
    option, first, how = rules.unlabeled, rules.first_class, _how_drawn(files[0], is_later)
    rule, reason = _RULES[how]
    if files[0].drawn not in ("mask", "answers"):
        if slide.unlabeled:
            rule, reason = slide.unlabeled, "as the slide list says"
        elif option and how != "nothing" and not is_later:
            rule, reason = option, worded("{unlabeled=}")
    drawn = [file for file in files if isinstance(file, DrawnLabels)]
    # Fields and doubts lie under every label, so that those in a later file undo nothing.
    fields = [area for file in drawn for area in file.fields] if how != "mask" else []
    doubts = [area for file in drawn if file is files[0] or rule != "negative" for area in file.doubts]
    first_drawn = files[0].class_areas_px if how != "corrections" else Counter()
    whole_area = info.width * info.height if rule == "negative" else sum(field.area for field in fields)
    rest = rest_class(first_drawn, whole_area, has_stroma and not stroma_area({first: 1}))
    values = [truth_of(rest, first)] * len(fields) + [UNKNOWN] * len(doubts)
    ground = [Shapes.of(fields + doubts, values, [rest] * len(values))] if drawn else []
    layers = [file.shapes if isinstance(file, DrawnLabels) else file for file in files]
    areas: dict[tuple[str, Role], float] = {}
    for file in files:
        for (label, role), area in file.areas_px.items():
            areas[label if file is files[0] else f"{label} in {file.path.parent.name}", role] = area
    skipped = sum((file.skipped for file in drawn), Counter[str]())
    later = files if is_later and rule != "negative" and how != "fields" else files[1:]
    later = list(takewhile(lambda file: file.is_correction, reversed(later)))[::-1]
    marks = [mark for file in later for mark in file.marks(info)]
    class_areas = sum((file.class_areas_px for file in files), Counter[str]())
    about = areas, skipped, first, rest, class_areas, frozenset(first_drawn), marks, len(later)
    return SlideLabels(slide.name, info.width, info.height, rule, reason, (*ground, *layers), *about)


def _check_mask_values(masks: Sequence[MaskLabels]) -> None:
    """Without --tumor, each mask may hold one value besides 0. Only 1 and 255 may stand for each other."""
    guessed = [mask for mask in masks if mask.rule.is_guessed]
    in_set = {value for mask in guessed for value in mask.nonzero_values}
    if len(in_set) > 1:
        most = max(guessed, key=lambda mask: len(mask.nonzero_values))
        if in_set != {1, 255} or len(most.nonzero_values) > 1:
            found = sorted({value for mask in guessed for value in mask.counts})
            raise UsageError(
                f"{most.path}: the masks hold the values {_listed(map(value_name, found))}",
                "say which is tumor with {tumor=VALUE}, and which to leave out with {ignore=VALUE}, or name "
                "them with {classes=NAME=VALUE}",
            )


def _check_names(files: Sequence[_File], rules: LabelRules, need_tumor: bool) -> None:
    """Refuse a set without tumor, and an option that names what no label has."""
    classes = [key for file in files for key in file.areas_px]
    found = f"; the classes found are: {_listed(sorted(label for label, _ in classes))}"
    masks = [file for file in files if isinstance(file, MaskLabels)]
    _check_mask_values(masks)
    has_tumor = any(role is Role.TUMOR for _, role in classes)
    has_others = any(role is Role.OTHER and label != "0" for label, role in classes)
    if not has_tumor and rules.first_class == TUMOR_CLASS and (need_tumor or has_others):
        raise UsageError(
            "the labels hold no tumor" + found,
            "name the tumor one with {tumor=}, or choose others with {classes=}",
        )
    keys = {key for file in files if isinstance(file, DrawnLabels) for key in file.keys}
    for option, names in (("{tumor=%s}", rules.tumor), ("{ignore=%s}", rules.ignore)):
        for name in names:
            is_known = class_key(name) in keys or named_value(name) is not None or is_built_in(name)
            if classes and not is_known:
                raise UsageError(worded(option + ": no outline has that class%s", name, found))
    wanted, exact = set(map(named_value, rules.tumor)) - {None}, [mask for mask in masks if not mask.is_jpeg]
    held = {value for mask in exact for value in mask.counts}
    if wanted and wanted.isdisjoint(held) and any(mask.nonzero_values for mask in exact):
        raise UsageError(worded("%s: no mask has a value that {tumor=} names%s", exact[0].path, found))
    drawn = {name for file in files for name in file.class_areas_px}
    for name, values in rules.chosen.items():
        if need_tumor and name not in drawn and name != TUMOR_CLASS:
            hint = f"; give a mask's value as {name}=VALUE" if masks and not values else ""
            raise UsageError(
                worded("{classes=%s}: no label has that class beside the tumor%s", name, found + hint)
            )


def _check_one_kind(slides: Sequence[SlideRef], hows: Sequence[str]) -> None:
    undecided = {how: slide.name for slide, how in zip(slides, hows, strict=True) if not slide.unlabeled}
    if {"tumor", "strokes"} <= undecided.keys():
        raise UsageError(
            f"{undecided['tumor']} has only tumor outlined but {undecided['strokes']} has other classes too, "
            "so it is unclear what tissue outside the outlines is",
            "give {unlabeled=negative} or {unlabeled=ignore}, or that column in a slide list",
        )


def load_labels(
    slides: Sequence[SlideRef],
    infos: Sequence[SlideInfo],
    rules: LabelRules,
    need_tumor: bool = True,
    grounds: Sequence[Ground | None] = (),
) -> list[SlideLabels]:
    """Each slide's labels. Any fault in a file or in the set is a UsageError.

    Without `need_tumor`, a set in which every slide is labelled tumor-free is accepted.
    `grounds` has each slide's `ground_of`, against which the labels' place is checked.
    """
    paths, later = find_label_files(slides, rules.labels)
    grounds = grounds or [None] * len(slides)
    with as_usage_error(), ThreadPoolExecutor(min(thread_count(), _MOST_READERS)) as threads:
        read = list(threads.map(partial(_read_files, rules), paths, infos, grounds))
    every_file = [file for files in read for file in files]
    for files in read:
        _check_usable(files)
    _check_names(every_file, rules, need_tumor)
    if rules.unlabeled is None:
        _check_one_kind(slides, list(map(_how_drawn, (files[0] for files in read), later)))
    has_stroma = any(stroma_area(file.class_areas_px) for file in every_file)
    return [_combined(*slide, rules, has_stroma) for slide in zip(slides, infos, read, later, strict=True)]
