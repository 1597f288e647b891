"""Squares to answer, and corrections from the browser: a QuPath GeoJSON file for each slide.

A square is known by its place, since QuPath gives an object a new id whenever it is imported twice. Whatever
else a file holds stays as it is.
"""

import json
import os
import time
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import shapely
import shapely.affinity
import shapely.geometry

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import atomic_path, clear_partials, flush, writing_in
from gpuroi.files.locks import FolderLock
from gpuroi.labels.classes import Role, class_of, role_of
from gpuroi.labels.formats import Annotations, Geometry, Outline, qupath_properties, read_annotations
from gpuroi.labels.formats.qupath import SQUARE_MARK, read_qupath
from gpuroi.labels.predictions import is_predicted
from gpuroi.settings.classes import class_identity
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.companions import ANNOTATION_SUFFIXES, names_served
from gpuroi.slides.parts import name_key

UNSURE = "Ignore*"
PROJECT_FILE, LABELS_FOLDER, CORRECTIONS_FOLDER = "project.json", "labels", "corrections"
CORRECTION = "correction"
"""How a label file's note on a square begins, if gpuroi did not offer it."""

_CORRECTION_UM, _CORRECTION_PX = 35.0, 32
_STROKE_PX = 4
_EDITABLE = (".geojson", ".json")
_ANY_CLASS = LabelRules()

Offset = tuple[int, int]
_Feature = dict[str, Any]


class AnsweredError(UsageError):
    """The square has another answer already."""


class _SavedMeanwhileError(Exception):
    pass


class Mark(NamedTuple):
    box: Box
    """In level-0 pixels."""
    geometry: Geometry
    label: str | None
    """A class or UNSURE; None while it waits for an answer."""
    answered_at: float | None
    """Unix time, for an answer from the browser."""
    is_correction: bool = False
    """Whether it is a click or an outline of the user's own, and no square that gpuroi offered."""

    @property
    def place(self) -> tuple[Box, int]:
        """Its box, and the percentage of that which it fills."""
        return self.box, round(100 * self.geometry.area / (self.geometry.envelope.area or 1))


def project_of(labels: Path) -> Path | None:
    """The project whose folder of labels this is."""
    labels = labels.resolve()
    return (
        labels.parent if labels.name == LABELS_FOLDER and (labels.parent / PROJECT_FILE).is_file() else None
    )


def holds_answers(found: Annotations) -> bool:
    """Such a file says nothing of the tissue outside its outlines."""
    return any(outline.square is not None for outline in found.outlines) or bool(
        project_of(found.path.parent)
    )


def square_at(x: float, y: float, mpp: float | None, extent: Box) -> Box:
    """What a click at this level-0 point corrects."""
    if not (extent.x0 <= x < extent.x1 and extent.y0 <= y < extent.y1):
        raise UsageError(f"({x:g}, {y:g}) lies outside the slide")
    half = max(1, round((_CORRECTION_UM / mpp if mpp else _CORRECTION_PX) / 2))
    return Box(int(x), int(y), int(x), int(y)).grown(half).clipped(extent)


def _box_of(geometry: Geometry) -> Box:
    return Box(*map(round, geometry.bounds))


def answer_of(outline: Outline, rules: LabelRules = _ANY_CLASS, file_format: str = "qupath") -> str | None:
    role = role_of(outline, file_format, rules)
    if role in (Role.TUMOR, Role.OTHER, Role.EXCLUSION):
        return class_of(outline, role, rules)
    return UNSURE if role is Role.IGNORE else None


def mark_of(outline: Outline, rules: LabelRules = _ANY_CLASS, file_format: str = "qupath") -> Mark:
    area = outline.geometry.buffer(_STROKE_PX) if outline.kind == "line" else outline.geometry
    label, stated, answered_at = answer_of(outline, rules, file_format), outline.square or "", None
    with suppress(ValueError):
        answered_at = float(stated.removeprefix(CORRECTION)) if label else None
    return mark_at(area, label, answered_at, outline.square is None or stated.startswith(CORRECTION))


def mark_at(
    shape: Box | Geometry, label: str | None, answered_at: float | None = None, is_correction: bool = False
) -> Mark:
    """On QuPath's grid of 0.01 px, so that it comes back from there with the same place."""
    area = shapely.box(*shape) if isinstance(shape, Box) else shapely.set_precision(shape, 0.01)
    area = shape if area.is_empty else shapely.set_precision(area, 0)
    return Mark(_box_of(area), area, label, answered_at, is_correction)


def one_for_each_place(marks: Iterable[Mark]) -> list[Mark]:
    """Among copies of a square, an answer wins, and two that differ make it unsure."""
    places: dict[object, Mark] = {}
    for mark in marks:
        before = places.setdefault(mark.place, mark)
        if before.label is None:
            places[mark.place] = mark
        elif mark.label is not None and class_identity(mark.label) != class_identity(before.label):
            places[mark.place] = before._replace(label=UNSURE)
    return list(places.values())


def marks_in(files: Iterable[Annotations], rules: LabelRules = _ANY_CLASS) -> list[Mark]:
    """All outlines but gpuroi's predictions."""
    return one_for_each_place(
        mark_of(outline, rules, found.format)
        for found in files
        for outline in found.outlines
        if outline.square is not None or not is_predicted(outline)
    )


def _features_in(document: Any) -> list[_Feature]:
    """The document's own list, where it has one."""
    if isinstance(document, list):
        return document
    return document.get("features", [document] if document else [])  # type: ignore[no-any-return]


def _matches(features: list[_Feature], offset: Offset, box: Box) -> Iterator[tuple[list[_Feature], _Feature]]:
    """The features that lie at `box`, each with the list that holds it."""
    for feature in list(features):
        read_qupath(
            {"type": "Feature", "geometry": feature.get("geometry")}, found := Annotations(Path(), "")
        )
        found.move_by(*offset)
        if any(_box_of(outline.geometry) == box for outline in found.outlines):
            yield features, feature
        yield from _matches((feature.get("properties") or {}).get("childObjects") or [], offset, box)


def _give(feature: _Feature, label: str | None) -> _Feature:
    properties = feature["properties"] = feature.get("properties") or {}
    properties.pop("classification", None)
    properties |= qupath_properties(label)
    properties.setdefault("measurements", {SQUARE_MARK: 1})
    when = "to answer" if label is None else f"{time.time():.3f}"
    properties["metadata"] = (properties.get("metadata") or {}) | {SQUARE_MARK: when}
    return feature


def _new_feature(shape: Box | Geometry, offset: Offset, label: str | None) -> _Feature:
    area = shapely.box(*shape) if isinstance(shape, Box) else shapely.set_precision(shape, 0.01)
    geometry = shapely.geometry.mapping(shapely.affinity.translate(area, -offset[0], -offset[1]))
    return _give({"type": "Feature", "geometry": geometry}, label)


class SquareFolder:
    """Any number of threads and processes may use one folder. Every change is on disk when it returns."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder)
        self._read: dict[str, tuple[object, list[Mark]]] = {}
        self._served: dict[str, tuple[Path, list[str]]] = {}
        self.slide_keys: Container[str] = ()
        """The `name_key` of all slides, where known. Then a_labels.geojson is not taken for that of a."""

    def files(self) -> dict[str, list[Path]]:
        """By the `name_key` of each slide that a file could belong to. QuPath writes a.svs.geojson."""
        found: dict[str, list[Path]] = {}
        for name in sorted(os.listdir(self.folder)) if self.folder.is_dir() else ():  # noqa: PTH208, for speed
            if name not in self._served:
                keys = list(dict.fromkeys(names_served(Path(name), ANNOTATION_SUFFIXES)))
                self._served[name] = self.folder / name, keys
            path, keys = self._served[name]
            for key in [key for key in keys if key in self.slide_keys][:1] or keys:
                found.setdefault(key, []).append(path)
        return found

    def _paths(self, slide: str) -> list[Path]:
        return self.files().get(name_key(slide), [])

    def read(self, slide: str, offset: Offset, paths: Sequence[Path] | None = None) -> list[Mark]:
        """Raises InputError for a damaged file. `paths` are the slide's `files`, where they are at hand."""
        paths = self._paths(slide) if paths is None else paths
        try:
            version = offset, [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, paths)]
        except FileNotFoundError:
            return self.read(slide, offset, [path for path in paths if path.exists()])
        known = self._read.get(slide)
        if known is None or known[0] != version:
            known = self._read[slide] = version, marks_in(read_annotations(path, offset) for path in paths)
        return known[1]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The lock is the parent's, so that the folder holds nothing but labels."""
        with writing_in(self.folder), FolderLock(self.folder.parent):
            yield

    def _edit(self, path: Path, change: Callable[[list[_Feature]], object]) -> None:
        """QuPath takes no lock, so the change is made again if the file was saved meanwhile."""

        def contents() -> bytes | None:
            return path.read_bytes() if path.exists() else None

        while True:
            if (before := contents()) is not None and (
                read_annotations(path).format != "qupath" or path.suffix.lower() not in _EDITABLE
            ):
                raise UsageError(f"{path}: only plain GeoJSON can be changed here; export it as that")
            document = json.loads(before or "[]")
            change(features := _features_in(document))
            if not features:
                path.unlink(missing_ok=True)
                return
            if not isinstance(document, dict) or "features" not in document:
                document = {"type": "FeatureCollection", "features": features}
            with suppress(_SavedMeanwhileError), atomic_path(path) as partial:
                partial.write_text(json.dumps(document), "utf-8")
                flush(partial)
                if contents() != before:
                    raise _SavedMeanwhileError
                return

    def _change(self, slide: str, offset: Offset, box: Box, change: Callable[..., object]) -> None:
        for path in self._paths(slide):
            if any(mark.box == box for mark in marks_in([read_annotations(path, offset)])):
                self._edit(path, lambda features: [change(*each) for each in _matches(features, offset, box)])

    def add(
        self, slide: str, offset: Offset, shapes: Sequence[Box | Geometry], label: str | None = None
    ) -> None:
        """The caller holds the lock."""
        plain = (path for path in self._paths(slide) if path.name.lower().endswith(_EDITABLE[0]))
        new = [_new_feature(shape, offset, label) for shape in shapes]
        self._edit(next(plain, self.folder / f"{slide}.geojson"), lambda features: features.extend(new))

    def put(
        self,
        slide: str,
        offset: Offset,
        shape: Box | Geometry,
        label: str | None,
        over: Sequence[str | None] = (),
    ) -> Mark:
        """Give the mark at this place its label, or else add it.

        With `over`, raises AnsweredError unless the mark has one of those labels.
        """
        box = shape if isinstance(shape, Box) else _box_of(shapely.set_precision(shape, 0.01))
        with self.locked():
            clear_partials(self.folder)
            self._read.pop(slide, None)  # Some file systems give dates in whole seconds.
            if not (there := [mark for mark in self.read(slide, offset) if mark.box == box]):
                self.add(slide, offset, [shape], label)
            elif over and there[0].label not in over:
                raise AnsweredError(f"{slide}: that square was answered as {there[0].label} meanwhile")
            else:
                self._change(slide, offset, box, lambda _, feature: _give(feature, label))
            return next(mark for mark in self.read(slide, offset) if mark.box == box)

    def remove(self, slide: str, offset: Offset, box: Box) -> None:
        with self.locked():
            self._change(slide, offset, box, list.remove)
