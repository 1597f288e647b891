"""A folder's results, read again whenever a run changes one."""

import hashlib
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuroi.app.review.items import ReviewItem, items_of
from gpuroi.results.result import REGIONS_FILE, RESULT_FILE, Manifest, Result, read_results


class Snapshot(NamedTuple):
    results: dict[int, Result]
    """By the slide's number."""
    versions: dict[int, str]
    items: list[ReviewItem]

    @property
    def version(self) -> str:
        return _digest(self.versions)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def _version_of(result: Result) -> str:
    """A digest of all but what a verdict changes, which is the table of regions."""
    files = {name: own for name, own in result.manifest.files.items() if Path(name).name != REGIONS_FILE}
    return _digest(replace(result, manifest=Manifest(files=files)))


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        return (status := file.stat()).st_ino, status.st_mtime_ns
    return None


class WatchedResults:
    """A slide keeps its number while the server runs, so that no tab's request reaches another slide."""

    def __init__(self, folder: Path) -> None:
        self.names: list[str] = []
        self._folder, self._lock = folder, threading.Lock()
        self._stamps: dict[str, object] = {}
        self._snapshot = Snapshot({}, {}, [])

    def now(self, slide: str | None = None) -> Snapshot:
        """Up to date for all slides, or at least for this one, which is quicker to check."""
        with self._lock:
            if not slide or _stamp(self._folder / slide / RESULT_FILE) != self._stamps.get(slide):
                self._update()
            return self._snapshot

    def _update(self) -> None:
        stamps = {file.parent.name: _stamp(file) for file in self._folder.glob(f"*/{RESULT_FILE}")}
        if stamps == self._stamps:
            return
        found = {result.slide: result for result in read_results(self._folder)}
        self.names += [name for name in found if name not in self.names]
        results = {number: found[name] for number, name in enumerate(self.names) if name in found}
        versions = {number: _version_of(result) for number, result in results.items()}
        self._snapshot = Snapshot(results, versions, list(items_of(list(results.values()))))
        self._stamps = dict(stamps)
