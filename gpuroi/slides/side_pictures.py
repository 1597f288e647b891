"""The pictures that scanners and converters save beside a slide. A label's often shows the patient's name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from gpuroi.slides.parts import PLAIN_SUFFIXES, SLIDE_SUFFIXES, name_key, without_slide_suffix

_SUFFIXES = {*PLAIN_SUFFIXES, ".tif", ".tiff"}
_WITH_THE_LABEL = ("label", "barcode", "macro")
_KIND = (
    r"(slide[ _-]?)?(?P<kind>label|barcode|macro|thumbnail|thumb|overview|preview|map)([ _-]?(image|img))?"
)
_NAMES = (
    re.compile(rf"((?P<slide>.*?)[ _.(\[-]+)?{_KIND}[ _-]?\d{{0,2}}[)\]]?"),
    re.compile(rf"{_KIND}[ _.-]+(?P<slide>.+)"),
)


def _slides_in(folder: Path, given: set[str]) -> dict[str, list[str]]:
    listed = os.listdir(folder) if os.access(folder, os.R_OK) else ()  # noqa: PTH208
    slides = defaultdict(list)
    for name in sorted(given.union(listed)):
        if Path(name).suffix.lower() in {*SLIDE_SUFFIXES, ".dcm"} or os.path.isdir(folder / name):  # noqa: PTH112
            slides[name_key(without_slide_suffix(name))].append(name)
    return slides


def side_pictures(files: Iterable[Path]) -> dict[Path, str]:
    """Those of `files` that are such pictures, each with the reason to give for skipping it.

    All of `files` count as lying in their folders, even if they are no longer on disk.
    """
    files = list(files)
    found, folders, given = {}, {}, defaultdict(set)
    for file in files:
        given[file.parent].add(file.name)
    for file in files:
        stem = name_key(without_slide_suffix(file.name))
        matches = [match for name in _NAMES if (match := name.fullmatch(stem))]
        if not matches or file.suffix.lower() not in _SUFFIXES:
            continue
        if file.parent not in folders:
            beside = _slides_in(file.parent, given[file.parent])
            suffixes = {Path(name).suffix.lower() for names in beside.values() for name in names}
            folders[file.parent] = beside, bool(suffixes & {*SLIDE_SUFFIXES, ".dcm"} - PLAIN_SUFFIXES)
        beside, has_scans = folders[file.parent]
        for match in matches:
            kind, slide = match["kind"], without_slide_suffix(match["slide"] or "")
            is_unnamed = not slide and len(beside) > 1
            is_stray = kind in _WITH_THE_LABEL and has_scans and file.suffix.lower() in PLAIN_SUFFIXES
            if slide in beside or is_unnamed or (is_stray and match.re is _NAMES[0]):
                found[file] = f"the {kind} picture of {beside[slide][0] if slide in beside else 'a slide'}"
    return found
