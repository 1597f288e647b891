"""One slide's place in the output folder: its lock, and replacing its files all together.

New files are written to a hidden copy of the output folder's layout. Renaming that copy marks it complete,
and whoever next holds the lock finishes moving it into place. result.json leaves first and arrives last.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gpuroi.errors import OutputError
from gpuroi.files.atomic import PARTIAL_PREFIX, clear_partials, flush, partial_in, writing_in
from gpuroi.files.keeping import FileRecord, is_as_recorded, move_over, set_aside
from gpuroi.files.locks import LOCK_FILE, FolderLock
from gpuroi.results.result import (
    DISSECTION_FILE,
    FAILED,
    RESULT_FILE,
    Manifest,
    Result,
    is_unedited,
    read_result,
)

LOCK_POLL_SECONDS = 0.25
MOVED_FILE = ".gpuroi-moved"
"""The contents of a slide that has moved, a space, and its new place."""
BYTES_FILE = ".gpuroi-bytes"
"""The dates and the checksum of a large slide's files."""

_COMPLETE = ".gpuroi-complete"


def listed_files(result: Result | None) -> dict[str, FileRecord]:
    """Those of a result's files that lie in the output folder, whatever its result.json has come to say."""
    files = result.manifest.files if result else {}
    return {name: files[name] for name in files if not Path(name).anchor and ".." not in Path(name).parts}


def kept_model(folder: Path, model_hash: str) -> Path:
    """Where an output folder keeps its copy of a model that has predicted into it."""
    return folder / "models" / f"{model_hash}.safetensors"


def side_name(name: str, telling_apart: str) -> str:
    """A name for a result that cannot have its slide's own."""
    return f"{name}~{hashlib.sha256(os.fsencode(telling_apart)).hexdigest()[:6]}"


class ResultFolder:
    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name, self.path = root, name, root / name
        self._partial, self._complete = partial_in(self.path), self.path / _COMPLETE
        self._lock = FolderLock(self.path)

    def try_lock(self) -> bool:
        with writing_in(self.path):
            return self._lock.acquire(blocking=False)

    def unlock(self) -> None:
        self._lock.release()

    @contextmanager
    def locked(self) -> Iterator[Result | None]:
        """Wait for the lock, and yield the result."""
        with writing_in(self.path), self._lock:
            self.recover()
            yield self.read()

    @property
    def is_being_replaced(self) -> bool:
        return os.access(self._complete, os.F_OK)  # False, and no error, in a folder closed to this user.

    def read(self) -> Result | None:
        return None if self.is_being_replaced else read_result(self.path)

    def has_files_of(self, result: Result) -> bool:
        """By size alone, which keeps resuming a large batch quick."""
        files = [(self.root / name, record["bytes"]) for name, record in result.manifest.files.items()]
        return bool(files) and all(file.is_file() and file.stat().st_size == size for file, size in files)

    def is_as_written(self, name: str, result: Result | None) -> bool:
        return is_as_recorded(self.root / name, listed_files(result).get(name))

    def last_seen(self, result: Result) -> str:
        """Where the result's slide was read, or where a later run found that it had moved to."""
        with suppress(OSError):
            content, _, path = os.fsdecode((self.path / MOVED_FILE).read_bytes()).partition(" ")
            if content == result.contents:
                return path
        return result.path

    def is_anothers(self, result: Result | None, path: Path, contents: object) -> bool:
        """Whether this is the finished result of another file of the same name, wherever that is by now."""
        if result and result.status == FAILED:
            result = result.last_good
        if not result or result.contents == contents:
            return False
        return os.path.realpath(self.last_seen(result)) != os.path.realpath(path)

    def remove(self) -> None:
        """Delete the result and its files, and the folder unless someone's own files are left in it."""
        with self.locked() as result:
            self._delete(listed_files(result))
            if is_unedited(self.path):
                (self.path / RESULT_FILE).unlink()
            elif result:
                set_aside(self.path / RESULT_FILE)
            for name in (MOVED_FILE, BYTES_FILE, LOCK_FILE):
                (self.path / name).unlink(missing_ok=True)
        with suppress(OSError):
            self.path.rmdir()

    def rename(self, name: str, path: Path | None = None) -> "ResultFolder":
        """Give the folder, with all that is in it, another name. `path` is its slide's new place."""
        renamed = ResultFolder(self.root, name)
        with self.locked() as result:
            files = listed_files(result)
            # Patch coordinates, which lie elsewhere, and the page to print state the slide's name.
            page = f"{self.name}/{DISSECTION_FILE}"
            named = [file for file in files if Path(file).parts[0] != self.name or file == page]
            self._delete({file: files.pop(file) for file in named})
        if os.path.lexists(renamed.path):
            set_aside(renamed.path)
        self.path.rename(renamed.path)
        if result:
            exports = {kind: key for kind, key in result.manifest.keys.get("exports", {}).items() if not key}
            files = {name + file.removeprefix(self.name): record for file, record in files.items()}
            manifest = Manifest(result.manifest.keys | {"exports": exports}, files)
            result = replace(result, slide=name, path=str(path or result.path), manifest=manifest)
            with renamed.locked():
                renamed.replace_result(result)
                if path:
                    (renamed.path / MOVED_FILE).unlink(missing_ok=True)
        return renamed

    def _delete(self, files: dict[str, FileRecord]) -> None:
        for name, record in files.items():
            if is_as_recorded(self.root / name, record):
                (self.root / name).unlink()

    def clear_if_abandoned(self) -> bool:
        """Recover from a run that is dead. False while it cannot be told whether it is."""
        with suppress(OSError, OutputError):
            if not self.try_lock():
                return self._lock.holder_is_alive()
            try:
                self.recover()
            finally:
                self.unlock()
        return True

    def recover(self) -> None:
        """Finish or discard what a killed run left. This and all that follows needs the lock."""
        with writing_in(self.path):
            clear_partials(self.path)
            if self.is_being_replaced:
                self._move_into_place()

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """A stand-in for the output folder, which holds an empty folder for this slide."""
        try:
            with writing_in(self.path):
                (self._partial / "new" / self.name).mkdir(parents=True)
                yield self._partial / "new"
        finally:
            shutil.rmtree(self._partial, ignore_errors=True)

    def commit(self, result: Result) -> None:
        """Replace the slide's files by the staged ones. Those that it lists and are not staged stay."""
        self._stage_result(result)
        self._partial.rename(self._complete)
        self._move_into_place()

    def replace_result(self, result: Result) -> None:
        """Write result.json alone."""
        with self.staging():
            move_over(self._stage_result(result), self.path / RESULT_FILE, is_unedited(self.path))

    def _stage_result(self, result: Result) -> Path:
        file = self._partial / "new" / self.name / RESULT_FILE
        file.write_bytes(result.text().encode())
        for staged in filter(Path.is_file, self._partial.rglob("*")):
            flush(staged)
        self._lock.check_held()
        return file

    def withdraw(self, result: Result) -> None:
        """Take a result's files from where other programs read them. It only renames, so it needs no room."""
        self._lock.check_held()
        with writing_in(self.path):
            for name, record in listed_files(result).items():
                file, withdrawn = self.root / name, self._withdrawn(name)
                if is_as_recorded(file, record):
                    move_over(file, withdrawn, is_as_recorded(withdrawn, record))
                elif file.exists() and not withdrawn.exists():
                    set_aside(file)

    def _withdrawn(self, name: str) -> Path:
        return self.path / f"earlier-{name.removeprefix(f'{self.name}/').replace('/', '-')}"

    def _move_into_place(self) -> None:
        """Each step may be repeated."""
        staged, retired = self._complete / "new", self._complete / "old" / self.name
        if result := read_result(staged / self.name):
            if (self.path / RESULT_FILE).exists():
                retired.mkdir(parents=True, exist_ok=True)
                (self.path / RESULT_FILE).replace(retired / RESULT_FILE)
            old, new = listed_files(read_result(retired)), listed_files(result)
            for name, record in new.items():
                if (staged / name).exists():
                    target = self.root / name
                    move_over(staged / name, target, is_as_recorded(target, record, old.get(name)))
            self._delete({name: record for name, record in old.items() if name not in new})
            for name, record in old.items():
                if is_as_recorded(self._withdrawn(name), record):
                    self._withdrawn(name).unlink()
            if (retired / RESULT_FILE).exists() and not is_unedited(retired):
                set_aside(retired / RESULT_FILE, known_as=self.path / RESULT_FILE)
            for name in (MOVED_FILE, BYTES_FILE):
                (self.path / name).unlink(missing_ok=True)
            (staged / self.name / RESULT_FILE).replace(self.path / RESULT_FILE)
        shutil.rmtree(self._complete)


def clear_abandoned(root: Path) -> None:
    """Recover every slide's folder in which a dead run has left something."""
    leftovers = (*root.glob(f"*/{PARTIAL_PREFIX}*"), *root.glob(f"*/{_COMPLETE}"))
    names = {left.parent.name for left in leftovers if not left.parent.name.startswith(PARTIAL_PREFIX)}
    folders = [ResultFolder(root, name) for name in sorted(names)]
    while folders := [folder for folder in folders if not folder.clear_if_abandoned()]:
        time.sleep(LOCK_POLL_SECONDS)
