"""Which label files belong to which slide, and which of them hold answers, as their record has them today."""

import logging
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.locks import LOCK_FILE
from gpuroi.files.scratch import ScratchFolder
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.formats.qupath import SQUARE_MARK
from gpuroi.labels.project_state import ProjectState
from gpuroi.labels.recorded import RecordedMarks, check_same_slide, has_record
from gpuroi.labels.squares import PROJECT_FILE, UNSURE, marks_in, project_of
from gpuroi.labels.views import KnownSlide, check_stamps
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide, open_with_timeout
from gpuroi.slides.parts import (
    ANNOTATION_SUFFIXES,
    MASK_ENDINGS,
    MASK_SUFFIXES,
    files_by_slide,
    fingerprint,
    is_annotation_file,
    match_by_name,
    name_key,
    only_file,
)

_LABEL_SUFFIXES = (*ANNOTATION_SUFFIXES, *MASK_SUFFIXES)
_Files = dict[str, list[Path]]
"""By the slide's name."""

_log = logging.getLogger("gpuroi")
_LARGEST_FILE_BYTES = 64_000_000


def _is_preview(file: Path) -> bool:
    """Scanners put a.jpg beside a.svs."""
    return file.suffix.lower() in (".jpg", ".jpeg") and not file.stem.lower().endswith(MASK_ENDINGS)


def _in_source(slides: Sequence[SlideRef], source: Path) -> _Files:
    if source.is_dir():
        return files_by_slide(slides, source, _LABEL_SUFFIXES, subfolders=True)
    return {name: [path] for name, path in match_by_name(slides, source, _LABEL_SUFFIXES).items()}


def _paths_in(*layers: _Files) -> list[Path]:
    return [path for layer in layers for paths in layer.values() for path in paths]


def _label_files(slides: Sequence[SlideRef], sources: Sequence[Path]) -> tuple[list[_Files], _Files]:
    """Those in each source, and any others beside the slides."""
    layers, beside = [_in_source(slides, source) for source in sources], {}
    given = {path.resolve() for path in _paths_in(*layers)}
    suffixes = set(_LABEL_SUFFIXES) - ({".ndpa"} if sources else set())  # A viewer leaves these there.
    for folder in {slide.path.parent for slide in slides}:
        here = [slide for slide in slides if slide.path.parent == folder]
        for name, files in files_by_slide(here, folder, suffixes, subfolders=False).items():
            if others := [file for file in files if not _is_preview(file) and file.resolve() not in given]:
                beside[name] = others
    return layers, beside


def find_label_files(
    slides: Sequence[SlideRef], sources: Sequence[Path]
) -> tuple[list[list[Path]], list[bool]]:
    """Each slide's files, in the order in which they apply, and whether the first source lacks the slide.

    Files beside the images are the first source if some image has no other labels.
    """
    (layers, beside), name = _label_files(slides, sources), slides[0].name
    if {} in layers:
        raise UsageError(
            f"{sources[layers.index({})]}: no file in it is named after an image; {name} needs labels named "
            f"{name}.geojson, {name}.xml, {name}.png or {name}_mask.png"
        )
    if any(all(slide.name not in layer for layer in layers) for slide in slides):
        layers.insert(0, beside)
    elif unused := _paths_in(beside):
        _log.info(worded("%s is not used; to correct it, give its folder as the first {labels=}"), unused[0])
    paths = [[only_file(s.name, layer[s.name]) for layer in layers if s.name in layer] for s in slides]
    if missing := [slide for slide, own in zip(slides, paths, strict=True) if not own]:
        name, more = missing[0].name, f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise UsageError(
            f"{missing[0].path}{more}: no labels; put {name}.geojson, {name}.xml or {name}_mask.png "
            + worded("in {labels=} or beside it (a .geojson file that holds [] if it has no tumor)")
        )
    return paths, [slide.name not in layers[0] for slide in slides]


class Answered(NamedTuple):
    slides: list[SlideRef]
    """Those with answers or other labels."""
    files: dict[str, list[list[Path]]] | None
    """By slide and source, if the first source is answers, and any others are drawn corrections."""
    project: Path | None


def _is_of_squares(path: Path) -> bool:
    if project_of(path.parent):
        return is_annotation_file(path)
    if path.suffix.lower() not in (".geojson", ".json") or not path.is_file():
        return False
    return path.stat().st_size < _LARGEST_FILE_BYTES and SQUARE_MARK.encode() in path.read_bytes()


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Without one of its label files, the set is not the one that was asked for."""
    try:
        yield
    except InputError as error:
        raise UsageError(str(error)) from error


def _fingerprints(slides: Iterable[SlideRef]) -> dict[SlideRef, str]:
    found = {}
    for ref in slides:
        with suppress(InputError):  # Opening it says what is wrong.
            found[ref] = open_with_timeout(ref.path, fingerprint)
    return found


def _update_views(folder: Path, slides: Mapping[SlideRef, str], is_scratch: bool = False) -> bool:
    """Bring a folder up to date with its record. Returns whether it then serves these slides.

    Only in a scratch copy does a slide get a new name, which is otherwise for its project or results to give.
    """
    labels, keys = RecordedMarks(folder), {name_key(ref.name) for ref in slides}
    expected, files = labels.expected_fingerprints(), labels.files()
    names, renamed, marked = {own: key for key, own in expected.items()}, {}, []
    for ref, own in slides.items():
        check_same_slide(ref, own, expected)
        if (key := name_key(ref.name)) in expected or (key in files and own not in names):
            marked.append(ref)
        elif own in names and names[own] not in keys:
            renamed[names[own]] = ref
    labels.slide_keys = keys | (expected.keys() - renamed.keys())
    for key, ref in renamed.items() if is_scratch else ():
        labels.note(key, slides[ref])
        marked.append(ref)
        if old := next((name for name in labels.state.slides if name_key(name) == key), None):
            (state := ProjectState.read(folder.with_name(PROJECT_FILE))).rename(old, ref.name)
            state.slides[ref.name]["path"] = str(ref.path)
            state.write(folder.with_name(PROJECT_FILE))
    for ref in marked:
        # A slide that does not open is named later.
        with suppress(InputError), open_slide(ref.path) as slide, as_usage_error():
            labels.marks(KnownSlide(ref.name, slides[ref], slide.info.bounds_offset, slide.info.extent))
    return not renamed and not labels.is_read_only


def _copied(folder: Path, scratch: Path) -> Path:
    """The label files and their record, beside links to the rest of the project or the results."""
    record = RecordedMarks(folder).record
    for path in folder.parent.iterdir():
        if path in (folder, record.own_folder):
            (scratch / path.name).mkdir()
            for file in filter(Path.is_file, path.iterdir()):
                if file.name != LOCK_FILE:
                    shutil.copyfile(file, scratch / path.name / file.name)
        elif path == record.path:
            shutil.copyfile(path, scratch / path.name)
        else:
            (scratch / path.name).symlink_to(path)
    return scratch / folder.name


@contextmanager
def current_labels(slides: Sequence[SlideRef], rules: LabelRules) -> Iterator[LabelRules]:
    """Rules under which a project's labels and a results folder's corrections show what their records hold.

    Raises InputError if a slide is not the one that was answered on, also for a copy of such label files.
    """
    with ExitStack() as stack:
        sources, fingerprints = [], cache(lambda: _fingerprints(slides))
        for source in rules.labels:
            given = source.resolve()
            folder = given.parent if is_annotation_file(given) else given
            if has_record(folder) and not _update_views(folder, fingerprints()):
                copy = _copied(folder, stack.enter_context(ScratchFolder()))
                _update_views(copy, fingerprints(), is_scratch=True)
                source = copy / given.relative_to(folder)
            sources.append(source)
        layers, beside = _label_files(slides, sources)
        for files, ref in product((beside, *layers), slides):
            for path in filter(_is_of_squares, files.get(ref.name, ())):
                if ref in fingerprints():
                    check_stamps(path, path.read_bytes(), ref.name, fingerprints()[ref])
        yield replace(rules, labels=tuple(sources))


def find_answers(slides: Sequence[SlideRef], sources: Sequence[Path]) -> Answered | None:
    """None unless some source holds squares. Nobody answers on every slide, so the others are passed over."""
    (layers, beside), is_of_squares = _label_files(slides, sources), cache(_is_of_squares)
    project, every_file = next(filter(None, map(project_of, sources)), None), _paths_in(*layers)
    if project:
        beside = {}
    elif not any(map(is_of_squares, every_file)):
        return None

    def says_something(path: Path) -> bool:
        with as_usage_error():
            return not is_of_squares(path) or any(
                mark.label not in (None, UNSURE) for mark in marks_in([read_annotations(path)])
            )

    files = {slide.name: [layer.get(slide.name, []) for layer in layers] for slide in slides}
    labelled = [
        ref for ref in slides if ref.name in beside or any(map(says_something, chain(*files[ref.name])))
    ]
    if not labelled:
        raise UsageError(
            f"{sources[0]}: no square on these slides has an answer", "give some a class, or use {label()}"
        )
    starts_with_answers = not beside and all(map(is_of_squares, _paths_in(layers[0])))
    is_all_drawn = all(map(is_annotation_file, every_file))
    return Answered(labelled, files if starts_with_answers and is_all_drawn else None, project)
