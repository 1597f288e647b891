"""Taking the folders out of what is passed on, because their names are often patients'."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuroi.errors import changed
from gpuroi.results.result import FAILED, Result
from gpuroi.slides.parts import ANNOTATION_SUFFIXES, SLIDE_SUFFIXES
from gpuroi.tissue.tma.cases import MAP_SUFFIXES

_PATH_SETTINGS = ("regions", "tma_map")
_FILE_SUFFIXES = (*SLIDE_SUFFIXES, *ANNOTATION_SUFFIXES, *MAP_SUFFIXES)
_WORD_START = r"""(?<![^\s'"(\[=])"""
_ROOT = r"(?:file:/*|[A-Za-z]:|~|\.\.?)?[/\\]"
# A folder's name may hold spaces, so only the end of a clause, another path or a unit ends a path.
_FOLDER = rf"""(?:(?![:;] |\s['"(]?{_ROOT}| µm/)[^/\\])*[/\\]"""
_FOLDERS = re.compile(rf"{_WORD_START}{_ROOT}(?!\s)(?:{_FOLDER})*")


def without_folders(text: str, inputs: Iterable[str | os.PathLike[str]] = ()) -> str:
    """Cut each path in a message down to its file's name.

    `inputs` are files and folders that it may speak of, which are found even if relative or oddly named.
    """
    folders = set()
    for given in map(Path, inputs):
        for path in (given, given.absolute(), Path(os.path.realpath(given))):
            nearest = path.parent if path.name.lower().endswith(_FILE_SUFFIXES) else path
            folders |= {folder for folder in (nearest, *nearest.parents) if folder.name}
    # Absolute paths go first, since a relative one may match the middle of one.
    for is_absolute in (True, False):
        names = {str(folder) for folder in folders if folder.is_absolute() == is_absolute}
        names |= {" ".join(name.split()) for name in names}  # As an error's one line has them.
        for name in sorted(filter(text.__contains__, names), key=len, reverse=True):
            folder = _WORD_START + re.escape(name)
            text = re.sub(rf"{folder}[/\\]", "/", text)
            # A single word is a folder only where a message names its subject.
            alone = rf"{folder}(?![\w.-]|{_FOLDER})" if os.sep in name else rf"^{folder}(?=: )"
            text = re.sub(alone, "a folder", text)
        text = _FOLDERS.sub("", text)
    return text


def for_passing_on(result: Result, output: Path) -> Result:
    """The result as the tables and the report show it."""
    paths = {name: path for name in _PATH_SETTINGS if isinstance(path := result.settings.get(name), str)}
    # The folder of a DICOM slide is the slide, and its name is kept as a file's is.
    inputs = [Path(result.path).parent, output, *map(Path, paths.values())]

    def cleaned(value: Any) -> Any:
        has_path = isinstance(value, str) and ("/" in value or "\\" in value or ": " in value)
        return without_folders(value, inputs) if has_path else value

    return replace(
        result,
        # Earlier releases named a missing slide after the whole of a Windows path.
        slide=result.slide.rpartition("\\")[2] if result.status == FAILED else result.slide,
        path="",
        named_in=[],
        earlier=None,
        error=result.error and changed(result.error, cleaned),
        flags=tuple(map(cleaned, result.flags)),
        settings={name: name in paths or cleaned(value) for name, value in result.settings.items()},
    )
