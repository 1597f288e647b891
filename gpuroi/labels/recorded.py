"""A project's answers or a results folder's corrections: their record, and the label files that show it.

An entry lists, for each slide, marks as they are from then on. Slides are known by their fingerprints, and
marks by their places, since QuPath gives an object a new id whenever it is imported twice.
"""

import json
import logging
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import shapely

from gpuroi.box import Box
from gpuroi.errors import InputError, OutputError
from gpuroi.files.atomic import clear_partials
from gpuroi.files.keeping import set_aside
from gpuroi.files.record import ChangedError, Entry, Record, Tab, Undone
from gpuroi.labels.formats import Geometry
from gpuroi.labels.project_state import ProjectState
from gpuroi.labels.squares import (
    CORRECTION,
    CORRECTIONS_FOLDER,
    LABELS_FOLDER,
    PROJECT_FILE,
    Mark,
    mark_at,
    one_for_each_place,
    project_of,
)
from gpuroi.labels.views import KnownSlide, SavedMeanwhileError, Shown, View
from gpuroi.settings.classes import class_identity
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import ANNOTATION_SUFFIXES, name_key, names_served

ANSWERS_FILE, CORRECTIONS_FILE = "answers.jsonl", "corrections.jsonl"

_EXPORT = "export"
_log = logging.getLogger("gpuroi")

_Files = Mapping[str, list[Path]]
_Place = tuple[Box, int]
_Version = set[tuple[Path, int, int, int]]


class _Change(NamedTuple):
    mark: Mark
    """Without a label, a square waits for an answer, and a correction is gone."""
    before: Mark
    entry: Entry
    stored: dict[str, Any]

    @property
    def is_from_browser(self) -> bool:
        return self.entry["kind"] not in (_EXPORT, "offer")


_History = dict[_Place, list[_Change]]


def _stored(mark: Mark) -> dict[str, Any]:
    stored = mark._asdict()
    stored["geometry"] = None if mark.geometry.equals(shapely.box(*mark.box)) else mark.geometry.wkt
    return stored if mark.label else stored | {"answered_at": None}


def _mark(stored: dict[str, Any]) -> Mark:
    box = Box(*stored["box"])
    area = shapely.from_wkt(stored["geometry"]) if stored["geometry"] else shapely.box(*box)
    return Mark(box, area, stored["label"], stored["answered_at"], stored["is_correction"])


def _part(name: str, fingerprint: str, marks: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The part of an entry that is about one slide."""
    return {"slide": name, "fingerprint": fingerprint, "marks": list(marks)}


def _version(paths: Iterable[Path]) -> _Version:
    """The files' inodes, sizes and dates, by which a change is noticed without reading them."""
    version = set()
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            version.add((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return version


def _labelled(marks: Iterable[Mark]) -> list[Mark]:
    return [mark for mark in marks if mark.label is not None]


def _is_gone(mark: Mark) -> bool:
    return mark.is_correction and mark.label is None


def _look_alike(one: Mark, other: Mark) -> bool:
    """Whether two marks at one place have the same class and shape."""
    labels = {None if mark.label is None else class_identity(mark.label) for mark in (one, other)}
    return len(labels) == 1 and abs(one.geometry.area - other.geometry.area) <= 0.02 * one.geometry.length


def _is_edited(shown: Shown, history: Sequence[_Change]) -> bool:
    """Whether a mark in a file differs both from the record, and from what gpuroi wrote into the file."""
    written = history[: shown.revision or 0][-1:]
    return not any(_look_alike(shown.mark, change.mark) for change in (*written, *history[-1:]))


def _is_outdated(shown: Shown, history: Sequence[_Change]) -> bool:
    """Whether an edit was made on an older copy of the file, and something later overrules it."""
    if not history:
        return False
    alike = [change for change in history if _look_alike(shown.mark, change.mark)]
    if shown.revision is None:
        # Under gpuroi 0.3, an answer without a time came from QuPath, and overruled the browser's.
        is_overruling = "id" not in history[-1].entry and not shown.mark.answered_at
        return bool(alike) and history[-1].is_from_browser and not is_overruling
    if any(change.is_from_browser for change in history[shown.revision :]):
        return bool(alike) or history[-1].mark.label is not None
    was_read = any(change.stored.get("revision") == shown.revision for change in alike)
    return was_read and history[-1].stored.get("revision") != shown.revision


def _giving_way(earlier: Iterable[Mark], later: Sequence[Mark]) -> Iterator[Mark]:
    """The changes that cut later corrections out of earlier ones of another class."""
    for mark in earlier:
        over = [new.geometry for new in later if new.label != mark.label and new.is_correction]
        over = [area for area in over if mark.is_correction and area.intersection(mark.geometry).area]
        if over:
            yield mark._replace(label=None)
            rest = mark.geometry.difference(cover := shapely.union_all(over))
            # What a second click leaves of the first is no tissue that anybody meant.
            is_clicked_again = mark.place[1] == 100 and rest.area <= 0.75 * mark.box.area <= cover.area
            parts = [part for part in shapely.get_parts(rest) if not part.buffer(-1).is_empty]
            if parts and not is_clicked_again:
                yield mark_at(shapely.union_all(parts), *mark[2:])


def _fingerprint_in(result: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(result.read_bytes())["keys"]["slide"] or None
    return None


def check_same_slide(ref: SlideRef, fingerprint: str, expected: Mapping[str, str]) -> None:
    """Raises InputError if `expected_fingerprints` has another slide by this one's name."""
    if expected.get(name_key(ref.name), fingerprint) != fingerprint:
        raise InputError(
            f"{ref.path}: it is not the file on which the squares of {ref.name} were chosen; "
            "put that one back, or give this one another name"
        )


def has_record(folder: Path) -> bool:
    """Whether this is a project's folder of labels, or the corrections of a folder of results."""
    if folder.name != CORRECTIONS_FOLDER:
        return project_of(folder) is not None
    is_of_results = folder.is_dir() and any(folder.parent.glob("*/result.json"))
    return is_of_results or folder.with_name(CORRECTIONS_FILE).exists()


class RecordedMarks:
    """Any number of threads and processes may use one folder. Every act is on disk when it returns."""

    view_kind, record_name = View, CORRECTIONS_FILE

    def __init__(self, folder: Path) -> None:
        """`folder` holds the label files, and the record lies beside it."""
        self.folder, self._is_project = folder, folder.name == LABELS_FOLDER
        name = ANSWERS_FILE if self._is_project else self.record_name
        self.record = Record(folder.with_name(name), self._upgrade)
        self.slide_keys: Collection[str] = ()
        """The `name_key` of all slides. Then a_labels.geojson is not taken for that of a."""
        self.is_read_only = False
        """Whether a file could not be brought up to date."""
        self._replayed: list[Entry] = []
        self._histories: dict[str, _History] = defaultdict(dict)
        self._fingerprints: dict[str, str] = {}
        self._names: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._known: dict[KnownSlide, tuple[_History, object, list[Mark]]] = {}
        self._served: dict[str, tuple[Path, list[str]]] = {}
        self._state, self._state_version = ProjectState(), _Version()

    @property
    def state(self) -> ProjectState:
        """The project's, as it is on disk. It is the same object until that changes, and only for reading."""
        path = self.folder.with_name(PROJECT_FILE)
        if self._is_project and (version := _version([path])) != self._state_version:
            self._state, self._state_version = ProjectState.read(path), version
        return self._state

    def _upgrade(self, line: Any) -> Entry:
        """gpuroi 0.3 wrote [slide, box, label] for each answer in the browser, and no label for an undo."""
        (name, box, label), project = line, self.state
        if not isinstance(label, str | None) or {type(edge) for edge in box} != {int}:
            raise ValueError
        mark = mark_at(Box(*box), label, None, (name, Box(*box)) not in project.offered)
        fingerprint = project.fingerprints.get(name_key(name))
        return {
            "kind": "answer",
            "slides": [_part(name, fingerprint, [_stored(mark)])] if fingerprint else [],
        }

    def _replay(self) -> None:
        with self.record.turn:
            entries = self.record.entries()
            if entries[: len(self._replayed)] != self._replayed:
                self._replayed, self._fingerprints = [], {}
                self._histories, self._names = defaultdict(dict), defaultdict(tuple)
            for entry in entries[len(self._replayed) :]:
                for part in entry["slides"]:
                    fingerprint, key = part["fingerprint"], name_key(part["slide"])
                    self._fingerprints[key] = fingerprint
                    self._names[fingerprint] = (*{*self._names[fingerprint], key},)
                    history = dict(self._histories[fingerprint])  # Other threads may be reading the old one.
                    for stored in part["marks"]:
                        mark = _mark(stored)
                        earlier = history.get(mark.place, [])
                        before = earlier[-1].mark if earlier else mark._replace(label=None)
                        history[mark.place] = [*earlier, _Change(mark, before, entry, stored)]
                    self._histories[fingerprint] = history
            self._replayed = entries

    def fingerprints(self) -> dict[str, str]:
        """The slide's fingerprint for every `name_key` under which one was given marks."""
        self._replay()
        return dict(self._fingerprints)

    def expected_fingerprints(self) -> dict[str, str]:
        """The fingerprints of the slides with marks, by the `name_key` that each has today."""
        recorded = self.fingerprints()
        if self._is_project:
            known = self.state.fingerprints
        else:
            paths = {name_key(path.parent.name): path for path in self.folder.parent.glob("*/result.json")}
            known = {key: own for key, path in paths.items() if (own := _fingerprint_in(path))}
            marked = {*self.files(), *recorded}
            known = {key: own for key, own in known.items() if key in marked or own in recorded.values()}
        taken = set(known.values())
        return {key: own for key, own in recorded.items() if own not in taken} | known

    def files(self) -> dict[str, list[Path]]:
        """The files, by the `name_key` of each slide that they may serve. QuPath writes a.svs.geojson."""
        self._replay()
        found: dict[str, list[Path]] = {}
        for name in sorted(os.listdir(self.folder)) if self.folder.is_dir() else ():  # noqa: PTH208, for speed
            if name not in self._served:
                keys = list(dict.fromkeys(names_served(Path(name), ANNOTATION_SUFFIXES)))
                self._served[name] = self.folder / name, keys
            path, keys = self._served[name]
            for key in [key for key in keys if key in self.slide_keys][:1] or keys:
                found.setdefault(key, []).append(path)
        return found

    def recorded(self, slide: KnownSlide) -> list[Mark]:
        """Its marks, without a look at its files."""
        latest = (history[-1].mark for history in self._histories[slide.fingerprint].values())
        return [mark for mark in latest if not _is_gone(mark)]

    def note(self, name: str, fingerprint: str, edits: Sequence[dict[str, Any]] = ()) -> None:
        """Record an export's edits, and the slide's name, by which its file is found after a renaming."""
        if edits or self.fingerprints().get(name_key(name)) != fingerprint:
            self.record.append({"kind": _EXPORT, "slides": [_part(name, fingerprint, edits)]})
            self._replay()

    def _edits(self, slide: KnownSlide, views: Sequence[View]) -> list[Entry]:
        """The marks in the files that are new to the record. A missing mark or class changes nothing."""
        histories, offered = self._histories[slide.fingerprint], self.state.offered
        everything, news, outdated = [shown for view in views for shown in view.shown], [], 0
        for shown in everything:
            mark, history = shown.mark, histories.get(shown.mark.place, [])
            is_offered = not history[0].mark.is_correction if history else (slide.name, mark.box) in offered
            if (mark.label is not None or (is_offered and not history)) and _is_edited(shown, history):
                if _is_outdated(shown, history):
                    outdated += 1
                else:
                    news.append(shown._replace(mark=mark._replace(is_correction=not is_offered)))
        if outdated:
            _log.warning(
                "%s: %d answer(s) in it are older than later changes, which stay. "
                "To change those in QuPath, import the file again.",
                *(views[0].path, outdated),
            )
        marks = one_for_each_place(shown.mark for shown in news)
        about = {
            shown.mark.place: {"revision": shown.revision, "object": (shown.feature or {}).get("id")}
            for shown in news
        }
        # What the files lack stays, unless it is there in a new shape. A new outline is cut out of that, and
        # of the browser's corrections. Among QuPath's own, the smaller one wins, as in any label file.
        places, objects = {shown.mark.place for shown in everything}, {a["object"] for a in about.values()}
        replaced = []
        for mark in self.recorded(slide) if marks else ():
            first, is_absent = histories[mark.place][0], mark.place not in places
            if mark.is_correction and is_absent and first.stored.get("object") in objects - {None}:
                replaced.append(mark._replace(label=None))
            elif mark.place not in about and (is_absent or first.entry["kind"] == CORRECTION):
                replaced += _giving_way([mark], marks)
        return [*map(_stored, replaced), *(_stored(mark) | about[mark.place] for mark in marks)]

    def _show(self, slide: KnownSlide, views: Sequence[View], warns: bool) -> list[View]:
        """Write the record's marks into the files. Returns those that there are then."""
        histories, places, kept = self._histories[slide.fingerprint], set(), []
        for view in views:
            known = [(shown, own) for shown in view.shown if (own := histories.get(shown.mark.place))]
            if not view.is_editable and any(not _look_alike(s.mark, own[-1].mark) for s, own in known):
                set_aside(view.path)
                continue
            kept.append(view)
            places |= {shown.mark.place for shown, _ in known}
            for shown, history in known if view.is_editable else ():
                if _is_gone(mark := history[-1].mark):
                    view.remove(shown)
                elif not (is_alike := _look_alike(shown.mark, mark)) or shown.revision != len(history):
                    view.show(mark, len(history), shown, keeps_look=is_alike)
        missing = [mark for mark in self.recorded(slide) if mark.place not in places]
        if missing and not any(view.is_editable for view in kept):
            kept.append(self.view_kind(self.folder / f"{slide.name}.geojson", slide))
        for mark in missing:
            next(view for view in kept if view.is_editable).show(mark, len(histories[mark.place]))
        if warns and (lost := len(_labelled(missing))):
            _log.warning(
                "%d answer(s) on %s were missing from %s, and are put back; Ignore* withdraws one.",
                *(lost, slide.name, self.folder),
            )
        for view in kept:
            view.save()
        return kept

    def _paths(self, slide: KnownSlide, files: _Files) -> tuple[list[Path], list[Path]]:
        """The slide's files, and those under its former names."""
        own = name_key(slide.name)
        former = (key for key in self._names[slide.fingerprint] if key != own and key not in self.slide_keys)
        former = (key for key in former if self._fingerprints[key] == slide.fingerprint)
        return files.get(own, []), [path for key in former for path in files.get(key, ())]

    def _update(self, slide: KnownSlide, warns: bool) -> _Version:
        """Read the slide's files into the record, and make them show it. Returns their version."""
        own, former = self._paths(slide, self.files())
        if self._fingerprints.get(name_key(slide.name), slide.fingerprint) != slide.fingerprint:
            while own:  # They show the marks of a slide that had this name.
                set_aside(own.pop())
        if former and not own:
            suffix = next(each for each in ANNOTATION_SUFFIXES if former[0].name.lower().endswith(each))
            own = [former.pop(0).rename(self.folder / f"{slide.name}{suffix}")]
        views = [self.view_kind(path, slide) for path in (*own, *former)]
        self.note(slide.name, slide.fingerprint, self._edits(slide, views))
        for path in former:
            set_aside(path)
        views = self._show(slide, views[: len(own)], warns)
        version = _version(view.path for view in views)
        for view in views:
            view.check_unsaved()
        return version

    def marks(self, slide: KnownSlide, files: _Files | None = None, warns: bool = True) -> list[Mark]:
        """The slide's marks, with its files brought up to date. Raises InputError for a bad one of those.

        The list is the same object until something changes. Many calls may share one `files()`.
        """
        files = self.files() if files is None else files
        own, former = self._paths(slide, files)
        history, version = self._histories[slide.fingerprint], _version([*own, *former])
        if (known := self._known.get(slide)) and known[0] is history and known[1] == version:
            return known[2]
        if not (own or former or history):
            return []
        try:
            with self.record.writing():
                self._replay()
                clear_partials(self.folder)
                version = self._update(slide, warns)
                history, marks = self._histories[slide.fingerprint], self.recorded(slide)
        except SavedMeanwhileError:
            return self.marks(slide)
        except OutputError:  # A folder that is read-only can still be looked at.
            edits = map(_mark, self._edits(slide, [self.view_kind(path, slide) for path in (*own, *former)]))
            latest = {mark.place: mark for mark in (*self.recorded(slide), *edits)}
            marks, self.is_read_only = [mark for mark in latest.values() if not _is_gone(mark)], True
        self._known[slide] = history, version, marks
        return marks

    def change(
        self, kind: str, what: str, marks: Mapping[KnownSlide, Iterable[Mark]], tab: Tab, **more: Any
    ) -> None:
        """Record one act, which is `what` in words. The caller holds the lock, and has read the `marks`."""
        parts = [
            _part(slide.name, slide.fingerprint, {mark.place: _stored(mark) for mark in own}.values())
            for slide, own in marks.items()
        ]
        self.record.append({"kind": kind, "what": what, "slides": parts} | more, tab)
        for slide in marks:
            self.marks(slide, warns=False)

    def correct(
        self, slide: KnownSlide, shapes: Sequence[Box | Geometry], label: str, tab: Tab = None
    ) -> list[Mark]:
        """Add corrections, and cut them out of earlier ones of another class."""
        new = [mark_at(shape, label, time.time(), is_correction=True) for shape in shapes]
        with self.record.writing():
            earlier = self.marks(slide)
            offered = {mark.place for mark in earlier if not mark.is_correction}
            new = [mark._replace(is_correction=mark.place not in offered) for mark in new]
            changed = [*_giving_way(earlier, new), *new]
            self.change(CORRECTION, f"the correction {label}", {slide: changed}, tab)
        return new

    def erase(self, slide: KnownSlide, x: float, y: float, tab: Tab = None) -> bool:
        """Erase the smallest correction that holds this point. Returns whether there was one."""
        with self.record.writing():
            corrections = (mark for mark in self.marks(slide) if mark.is_correction)
            if hit := [mark for mark in corrections if shapely.intersects_xy(mark.geometry, x, y)]:
                mark = min(hit, key=lambda mark: mark.geometry.area)
                erased = mark._replace(label=None)
                self.change(CORRECTION, f"the erasing of {mark.label}", {slide: [erased]}, tab)
        return bool(hit)

    def undo(self, act: Entry, slides: Iterable[KnownSlide]) -> Undone:
        """Bring back what was there before `act`, or raise ChangedError. The caller holds the lock."""
        slides, restored, what = list(slides), {}, act["what"]
        undone = Undone(act["kind"], f"Undid {what}.")
        for part in act["slides"]:
            alike = [slide for slide in slides if slide.fingerprint == part["fingerprint"]]
            if not alike:
                raise ChangedError(what, undone)
            slide = next((slide for slide in alike if slide.name == part["slide"]), alike[0])
            if act["kind"] != "class":
                box = Box(*part["marks"][-1]["box"])
                undone = Undone(act["kind"], f"Undid {what} on {slide.name}.", slide.name, None, box)
            self.marks(slide)
            standing = self.record.standing()
            since = {entry["checksum"] for entry in standing[standing.index(act) + 1 :]}
            changes = list(chain(*self._histories[slide.fingerprint].values()))
            restored[slide] = [change.before for change in changes if change.entry == act]
            later = [change.mark for change in changes if change.entry["checksum"] in since]
            is_covered = any(_giving_way(_labelled(restored[slide]), _labelled(later)))
            if is_covered or {mark.place for mark in later} & {mark.place for mark in restored[slide]}:
                raise ChangedError(what, undone)
        self.change("undo", what, restored, act["tab"], undoes=act["id"])
        return undone
