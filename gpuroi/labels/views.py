"""A label file as a view of the record: reading what QuPath saved in it, and showing the record's marks.

Each mark is stamped with its slide's fingerprint and its revision, both as a measurement and as metadata,
since QuPath's versions differ in which they export. Whatever else the file holds stays as it is.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import shapely
import shapely.affinity
import shapely.geometry

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.files.atomic import atomic_path, flush
from gpuroi.labels.formats import Annotations, qupath_properties, read_annotations
from gpuroi.labels.formats.qupath import SQUARE_MARK, named_values
from gpuroi.labels.squares import CORRECTION, Mark, mark_at, marks_in

_PLAIN_SUFFIXES = (".geojson", ".json")
_STAMP = "gpuroi slide "

_Feature = dict[str, Any]


class KnownSlide(NamedTuple):
    name: str
    fingerprint: str
    offset: tuple[int, int]
    """Its bounds offset, which QuPath's coordinates leave out."""
    extent: Box


class Shown(NamedTuple):
    """A mark in a file."""

    mark: Mark
    revision: int | None = None
    """How many changes the record had at this place when gpuroi wrote it."""
    feature: _Feature | None = None


class SavedMeanwhileError(Exception):
    """QuPath takes no lock, so it may save a file between gpuroi's reading and writing."""


def check_stamps(path: Path, contents: bytes, slide: str, fingerprint: str) -> None:
    if set(re.findall(f'"{_STAMP}([^"]+)"'.encode(), contents)) - {fingerprint.encode()}:
        raise InputError(
            f"{path}: its squares were chosen on another slide than the one that is now {slide}; "
            "put that slide back, or name this file after it"
        )


class View:
    def __init__(self, path: Path, slide: KnownSlide) -> None:
        """Raises InputError for a damaged file, or another slide's. It need not exist."""
        self.path, self._slide, self._stamp = path, slide, _STAMP + slide.fingerprint
        self._stored, self._is_changed, self._removed = self._contents(), False, set[int]()
        found = Annotations(path, "qupath") if self._stored is None else read_annotations(path, slide.offset)
        check_stamps(path, self._stored or b"", slide.name, slide.fingerprint)
        self.is_editable = found.format == "qupath" and path.suffix.lower() in _PLAIN_SUFFIXES
        document = found.document or []
        if not (isinstance(document, dict) and "features" in document):
            features = document if isinstance(document, list) else [document]
            document = {"type": "FeatureCollection", "features": features}
        self._document = document
        self.shown = list(self._shown_in(found) if self.is_editable else map(Shown, marks_in([found])))
        if any(shown.mark.label and shown.mark.box.clipped(slide.extent).is_empty for shown in self.shown):
            raise InputError(
                f"{path}: some outlines for {slide.name} lie outside it; check that they are its own"
            )

    def _contents(self) -> bytes | None:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{self.path}: cannot read it: {error.strerror}") from error

    def _shown_in(self, found: Annotations) -> Iterator[Shown]:
        for _, outlines in groupby(found.outlines, lambda outline: id(outline.feature)):
            own = list(outlines)
            if parts := marks_in([replace(found, outlines=own)]):
                area = shapely.union_all([part.geometry for part in parts]) if parts[1:] else None
                mark = parts[0] if area is None else mark_at(area, *parts[0][2:])
                yield Shown(mark, self._revision_of(own[0].feature), own[0].feature)

    def _revision_of(self, feature: _Feature | None) -> int | None:
        properties = (feature or {}).get("properties") or {}
        stamps = named_values(properties, "metadata") | named_values(properties, "measurements")
        revision = re.match(r"\d+", str(stamps.get(self._stamp)))
        return int(revision[0]) if revision else None

    def show(self, mark: Mark, revision: int, over: Shown | None = None, keeps_look: bool = False) -> None:
        """Add the mark, or put it in the place of `over`, whose class and shape stay if it `keeps_look`."""
        feature: _Feature = over.feature if over and over.feature else {"type": "Feature"}
        if not over:
            self._document["features"].append(feature)
        properties = feature["properties"] = feature.get("properties") or {}
        notes = named_values(properties, "metadata") | {self._stamp: str(revision)}
        measurements = named_values(properties, "measurements") | {self._stamp: revision}
        if not keeps_look:
            area = shapely.affinity.translate(mark.geometry, -self._slide.offset[0], -self._slide.offset[1])
            feature["geometry"] = shapely.geometry.mapping(area)
            properties.pop("classification", None)
            properties |= qupath_properties("Exclusion" if mark.label == "" else mark.label)
            measurements[SQUARE_MARK] = 1
        if SQUARE_MARK in measurements | notes:
            when = f"{mark.answered_at:.3f}" if mark.answered_at else ""
            notes[SQUARE_MARK] = f"{CORRECTION} {when}".strip() if mark.is_correction else when or "to answer"
        properties |= {"measurements": measurements, "metadata": notes}
        self._is_changed = True

    def remove(self, shown: Shown) -> None:
        self._removed.add(id(shown.feature))
        self._is_changed = True

    def _remaining(self, features: list[_Feature]) -> Iterator[_Feature]:
        """The children of a removed object take its place."""
        for feature in features:
            if children := (feature.get("properties") or {}).get("childObjects") or []:
                children[:] = list(self._remaining(children))
            yield from children if id(feature) in self._removed else [feature]

    def check_unsaved(self) -> None:
        if self._contents() != self._stored:
            raise SavedMeanwhileError

    def save(self) -> None:
        if not self._is_changed:
            return
        features = list(self._remaining(self._document["features"]))
        contents = json.dumps(self._document | {"features": features}).encode()
        with atomic_path(self.path) as partial:
            partial.write_bytes(contents)
            flush(partial)
            self.check_unsaved()
        self._stored = contents if features else None
        if not features:
            self.path.unlink()
