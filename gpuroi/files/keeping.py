"""The rule of every command: a file that gpuroi did not write, or that was edited, is never destroyed.

A file is replaced or removed only if a record shows it to be as gpuroi wrote it. Any other is set aside.
A slide's records are in its result.json, a model carries its own, and the rest are in a hidden file of
checksums in their folder.
"""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TypedDict

from gpuroi.files.atomic import clear_partials, flush, partial_in, write_atomically, writing_in
from gpuroi.files.locks import FolderLock

_CHECKSUMS_FILE = ".gpuroi-written"
_log = logging.getLogger("gpuroi")


class FileRecord(TypedDict):
    bytes: int
    sha256: str


def file_record(file: Path) -> FileRecord:
    with file.open("rb") as opened:
        return {"bytes": file.stat().st_size, "sha256": hashlib.file_digest(opened, "sha256").hexdigest()}


def is_as_recorded(file: Path, *records: FileRecord | None) -> bool:
    try:
        return any(records) and file.is_file() and file_record(file) in records
    except PermissionError:
        return False


def set_aside(file: Path, known_as: Path | None = None) -> None:
    place = known_as or file
    names = (f"{place.stem}.kept-{number}{place.suffix}" for number in count(1))
    kept = next(path for path in map(place.with_name, names) if not os.path.lexists(path))
    file.rename(kept)
    _log.warning("%s is not as gpuroi wrote it, so it is kept as %s", place, kept.name)


def move_over(new: Path, target: Path, is_own: bool) -> None:
    """Put `new` in the place of `target`, which is kept unless it is gpuroi's own."""
    if not is_own and os.path.lexists(target):
        set_aside(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    new.replace(target)


def read_checksums(folder: Path) -> dict[str, list[FileRecord]]:
    """The versions of each file that gpuroi wrote. Without them, every file is someone else's."""
    try:
        stored = json.loads((folder / _CHECKSUMS_FILE).read_bytes())
        return {name: list(records) for name, records in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def is_as_written(folder: Path, name: str) -> bool:
    """Whether the file is there, and matches the folder's checksums."""
    return is_as_recorded(folder / name, *read_checksums(folder).get(name, ()))


class Replacement:
    """New files for a folder, which are written under `staged`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.staged = folder, partial_in(folder)
        self._checksums = read_checksums(folder)
        self._dropped: list[str] = []

    def is_own(self, name: str) -> bool:
        new = self.staged / name
        same = file_record(new) if new.is_file() else None
        return is_as_recorded(self.folder / name, same, *self._checksums.get(name, ()))

    def drop(self, names: Iterable[str]) -> None:
        """Remove files that would be out of date, as far as they are ours."""
        self._dropped += names

    def commit(self, lock: FolderLock) -> None:
        new = sorted(filter(Path.is_file, self.staged.rglob("*")))
        names = [file.relative_to(self.staged).as_posix() for file in new]
        is_own = {name: self.is_own(name) for name in names}
        for name, own in is_own.items():
            flush(self.staged / name)
            # The old file and the new one, since the run may end before or after the one replaces the other.
            versions = (self.staged, self.folder) if own else (self.staged,)
            self._checksums[name] = [file_record(version / name) for version in versions]
        lock.check_held()
        if self._checksums != read_checksums(self.folder):
            write_atomically(self.folder / _CHECKSUMS_FILE, json.dumps(self._checksums))
        for name, own in is_own.items():
            move_over(self.staged / name, self.folder / name, own)
        for name in filter(self.is_own, self._dropped):
            (self.folder / name).unlink()


@contextmanager
def replacing_in(folder: Path, is_shared: bool = True) -> Iterator[Replacement]:
    """Under the folder's lock. Nothing is replaced until every new file is written."""
    with writing_in(folder), FolderLock(folder, leaves_file=is_shared) as lock:
        clear_partials(folder)
        replacement = Replacement(folder)
        try:
            yield replacement
            replacement.commit(lock)
        finally:
            shutil.rmtree(replacement.staged, ignore_errors=True)


@contextmanager
def replacing_file(path: Path, is_own: Callable[[Path], bool]) -> Iterator[Path]:
    """For a file that stands alone, in a folder that is left with no hidden file of ours."""
    folder = path.absolute().parent
    lock, new = FolderLock(folder, leaves_file=False), partial_in(folder, path.suffix)
    with writing_in(folder, "choose another place"):
        try:
            with suppress(PermissionError):  # Another user's lock file must not cost a trained model.
                lock.acquire()
                clear_partials(folder)
            yield new
            flush(new)
            move_over(new, path, path.exists() and is_own(path))
        finally:
            with suppress(OSError):
                new.unlink()
            lock.release()
