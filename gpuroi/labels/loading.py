"""Reading the labels of a set of slides, and refusing a set that would teach the wrong thing."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path

from gpuroi.errors import InputError, Message, UsageError, worded
from gpuroi.labels.classes import UNKNOWN, Role, is_built_in, rest_class, stroma_area, truth_of
from gpuroi.labels.drawn import DrawnLabels, Shapes, drawn_labels
from gpuroi.labels.finding import find_label_files
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.later import adjusts, marks_of
from gpuroi.labels.mask_files import named_value, value_name
from gpuroi.labels.masks import MaskLabels, mask_labels
from gpuroi.labels.placement import Ground, check_mask_place, place_outlines
from gpuroi.labels.slide_labels import SlideLabels
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.settings.classes import TUMOR_CLASS, class_key
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.companions import is_annotation_file
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import SlideInfo

_File = DrawnLabels | MaskLabels
_NAMES_LISTED = 20
_MOST_READERS = 4
"""Each may hold a whole mask, or a parsed file."""
_RULES = {
    "nothing": ("negative", "a tumor-free slide"),
    "tumor": ("negative", "only tumor was drawn"),
    "strokes": ("ignore", "other classes or lines were drawn"),
    "fields": ("ignore", "but non-tumor inside a Region* or roi"),
    "corrections": ("ignore", "it has only corrections"),
    "answers": ("ignore", "it has only answered squares"),
}


def _listed(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names[:_NAMES_LISTED]) + (", ..." if len(names) > _NAMES_LISTED else "") or "none"


def _read_files(
    rules: LabelRules, paths: Sequence[Path], info: SlideInfo, ground: Ground | None
) -> list[_File]:
    files: list[_File] = []
    next_id = 1
    for path in paths:
        try:
            if is_annotation_file(path):
                found = read_annotations(path, info.bounds_offset)
                if ground:
                    place_outlines(found, info, ground, rules)
                files.append(drawn := drawn_labels(found, info, rules, next_id))
                next_id += drawn.shapes.ids.size
            else:
                files.append(mask := mask_labels(path, info, rules))
                if ground:
                    check_mask_place(mask, info, ground)
        except InputError as error:  # without these labels, the set is not the one that was asked for
            raise UsageError(str(error)) from error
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
    if isinstance(base, MaskLabels):
        return "mask"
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
    if how == "mask":
        rule, reason = "mask", ""
    elif isinstance(files[0], DrawnLabels) and files[0].drawn == "answers":
        rule, reason = _RULES[how]
    elif slide.unlabeled:
        rule, reason = slide.unlabeled, "as the slide list says"
    elif option and how != "nothing" and not is_later:
        rule, reason = option, worded("{unlabeled=}")
    else:
        rule, reason = _RULES[how]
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
    later = list(takewhile(adjusts, reversed(later)))[::-1]
    marks = [mark for file in later for mark in marks_of(file, info)]
    class_areas = sum((file.class_areas_px for file in files), Counter[str]())
    about = areas, skipped, first, rest, class_areas, frozenset(first_drawn), marks, len(later)
    return SlideLabels(slide.name, info.width, info.height, rule, reason, (*ground, *layers), *about)


def _check_mask_values(masks: Sequence[MaskLabels]) -> None:
    """Without --tumor, each mask may hold one value besides 0. Only 1 and 255 may stand for each other."""
    guessed = [(mask, mask.counts.keys() - {0, *mask.rule.ignore}) for mask in masks if mask.rule.is_guessed]
    in_set = {value for _, values in guessed for value in values}
    if len(in_set) > 1 and (in_set != {1, 255} or any(len(values) > 1 for _, values in guessed)):
        mask, _ = max(guessed, key=lambda pair: len(pair[1]))
        found = sorted({value for mask, _ in guessed for value in mask.counts})
        raise UsageError(
            f"{mask.path}: the masks hold the values {_listed(map(value_name, found))}",
            "say which is tumor with {tumor=VALUE}, and which to leave out with {ignore=VALUE}, or name "
            "them with {classes=NAME=VALUE}",
        )


def _check_chosen(files: Sequence[_File], rules: LabelRules) -> None:
    drawn = {name for file in files for name in file.class_areas_px}
    for name, values in rules.chosen.items():
        if name not in drawn and name != TUMOR_CLASS:
            found = _listed(sorted(label for file in files for label, _ in file.areas_px))
            has_masks = any(isinstance(file, MaskLabels) for file in files)
            raise UsageError(
                worded("{classes=%s}", name)
                + f": no label has that class beside the tumor; the classes found are: {found}"
                + f"; give a mask's value as {name}=VALUE" * (has_masks and not values)
            )


def _check_names(files: Sequence[_File], rules: LabelRules, need_tumor: bool) -> None:
    classes = [key for file in files for key in file.areas_px]
    found = _listed(sorted(label for label, _ in classes))
    keys = {key for file in files if isinstance(file, DrawnLabels) for key in file.keys}
    has_tumor = any(role is Role.TUMOR for _, role in classes)
    has_others = any(role is Role.OTHER and label != "0" for label, role in classes)
    if not has_tumor and rules.first_class == TUMOR_CLASS and (need_tumor or has_others):
        raise UsageError(
            f"the labels hold no tumor; the classes found are: {found}",
            "name the tumor one with {tumor=}, or choose others with {classes=}",
        )
    for option, names in (("{tumor=%s}", rules.tumor), ("{ignore=%s}", rules.ignore)):
        for name in names:
            if (
                class_key(name) not in keys
                and named_value(name) is None
                and not is_built_in(name)
                and classes
            ):
                raise UsageError(
                    worded(option, name) + f": no outline has that class; the classes found are: {found}"
                )
    values = {value for file in files if isinstance(file, MaskLabels) for value in file.counts}
    for mask in files:
        if (
            isinstance(mask, MaskLabels)
            and mask.rule.tumor
            and values - {0, *mask.rule.ignore}
            and not values & set(mask.rule.tumor)
        ):
            raise UsageError(
                f"{mask.path}: no mask has a value that "
                + worded("{tumor=} names; the classes found are: %s", found)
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
    found = find_label_files(slides, rules.labels)
    grounds = grounds or [None] * len(slides)
    with ThreadPoolExecutor(min(thread_count(), _MOST_READERS)) as threads:
        read = list(
            threads.map(partial(_read_files, rules), (files.paths for files in found), infos, grounds)
        )
    every_file = [file for files in read for file in files]
    for files in read:
        _check_usable(files)
    _check_mask_values([file for file in every_file if isinstance(file, MaskLabels)])
    _check_names(every_file, rules, need_tumor)
    if need_tumor:
        _check_chosen(every_file, rules)
    later = [source.corrections_only for source in found]
    if rules.unlabeled is None:
        _check_one_kind(slides, list(map(_how_drawn, (files[0] for files in read), later)))
    has_stroma = any(stroma_area(file.class_areas_px) for file in every_file)
    return [_combined(*slide, rules, has_stroma) for slide in zip(slides, infos, read, later, strict=True)]
