"""Which label files belong to which slide."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import UsageError, worded
from gpuroi.slides.companions import (
    ANNOTATION_SUFFIXES,
    MASK_ENDINGS,
    MASK_SUFFIXES,
    files_by_slide,
    match_by_name,
    only_file,
)
from gpuroi.slides.finding import SlideRef

LABEL_SUFFIXES = (*ANNOTATION_SUFFIXES, *MASK_SUFFIXES)

log = logging.getLogger("gpuroi")


class LabelFiles(NamedTuple):
    paths: list[Path]
    """In the order in which they apply."""
    corrections_only: bool
    """None of them comes from the first --labels."""


def _is_preview(file: Path) -> bool:
    """Scanners put a.jpg beside a.svs."""
    return file.suffix.lower() in (".jpg", ".jpeg") and not file.stem.lower().endswith(MASK_ENDINGS)


def files_beside(slides: Sequence[SlideRef]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for folder in {slide.path.parent for slide in slides}:
        here = [slide for slide in slides if slide.path.parent == folder]
        found |= files_by_slide(here, folder, LABEL_SUFFIXES, subfolders=False)
    return {name: [file for file in files if not _is_preview(file)] for name, files in found.items()}


def _in_source(slides: Sequence[SlideRef], source: Path) -> dict[str, Path]:
    found = match_by_name(slides, source, LABEL_SUFFIXES)
    if not found:
        name = slides[0].name
        raise UsageError(
            f"{source}: no file in it is named after an image; {name} needs labels named "
            f"{name}.geojson, {name}.xml, {name}.png or {name}_mask.png"
        )
    return found


def find_label_files(slides: Sequence[SlideRef], sources: Sequence[Path]) -> list[LabelFiles]:
    """Files beside the images are the first source if some image has no other labels."""
    layers = [_in_source(slides, source) for source in sources]
    given = {path.resolve() for layer in layers for path in layer.values()}
    beside = {
        name: others
        for name, files in files_beside(slides).items()
        if (others := [file for file in files if file.resolve() not in given])
    }
    if any(all(slide.name not in layer for layer in layers) for slide in slides):
        layers.insert(0, {name: only_file(name, files) for name, files in beside.items()})
    elif beside:
        unused = next(iter(beside.values()))[0]
        log.info(worded("%s is not used; to correct it, give its folder as the first {labels=}"), unused)
    missing = [slide for slide in slides if all(slide.name not in layer for layer in layers)]
    if missing:
        name, more = missing[0].name, f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UsageError(
            f"{missing[0].path}{more}: no labels; put {name}.geojson, {name}.xml or {name}_mask.png "
            + worded("in {labels=} or beside it (a .geojson file that holds [] if it has no tumor)")
        )
    return [
        LabelFiles(
            [layer[slide.name] for layer in layers if slide.name in layer], slide.name not in layers[0]
        )
        for slide in slides
    ]
