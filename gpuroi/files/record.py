"""The append-only record of what people did: a JSON object on each line, and undo as an entry of its own.

Each line has a checksum, and a file beside the record counts the lines that were confirmed. So a damaged or
missing line is noticed, while a line that a kill tore off before it was counted is passed over.
"""

import codecs
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.atomic import clear_partials, write_atomically, writing_in
from gpuroi.files.cache import json_hash
from gpuroi.files.locks import FolderLock

Entry = dict[str, Any]
Tab = int | str | None
"""The browser tab that made an entry."""


class Undone(NamedTuple):
    kind: str
    """answer, correction, verdict or class."""
    text: str
    slide: str | None = None
    region: str | None = None
    box: Box | None = None


class ChangedError(UsageError):
    """An act cannot be undone, since someone has changed its item."""

    def __init__(self, what: str, place: Undone) -> None:
        super().__init__(f"{what} cannot be undone, as it was changed elsewhere since")
        self.place = place


def _signed(entry: Entry) -> Entry:
    fields = {name: value for name, value in entry.items() if name != "checksum"}
    return fields | {"checksum": json_hash(fields)}


def _count_of(entries: Sequence[Entry]) -> bytes:
    return f"{len(entries)} {json_hash([entry['checksum'] for entry in entries])}".encode()


def _contents(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}") from error


def _is_torn(text: bytes) -> bool:
    """Whether this is the start of a line, or the zeros that a power cut leaves of one."""
    with suppress(ValueError):
        json.loads(text)
        return False
    return text.startswith((b"{", b"\0"))


class Record:
    """Any number of threads and processes may use one. Deleting its file starts it afresh."""

    def __init__(self, path: Path, upgrade: Callable[[Any], Entry]) -> None:
        """`upgrade` makes an entry of a line of gpuroi 0.3, which has no checksum, or raises ValueError."""
        self.path, self._upgrade = path, upgrade
        self.own_folder = path.with_name(f".{path.stem}")
        self._count_file, self._upgrades_file = self.own_folder / "count", self.own_folder / "upgraded.json"
        self._stored: tuple[bytes | None, bytes | None] = None, None
        self._lines: list[Entry] = []
        self._parsed: dict[bytes, Entry] = {}
        self._torn_bytes = 0
        self._is_writing = False
        self.turn = threading.RLock()
        """Held by the thread that reads or writes."""

    def entries(self) -> list[Entry]:
        """All of them, oldest first. Raises UsageError if a line is damaged or missing."""
        with self.turn:
            count, contents = _contents(self._count_file), _contents(self.path)
            if count != _contents(self._count_file):
                return self.entries()
            if (count, contents) != self._stored:
                self._lines, self._torn_bytes = ([], 0) if contents is None else self._read(count, contents)
                self._stored = count, contents
            return list(self._lines)

    def _read(self, count: bytes | None, contents: bytes) -> tuple[list[Entry], int]:
        texts, lines, upgrades = contents.removeprefix(codecs.BOM_UTF8).split(b"\n"), [], self._upgrades()
        torn = texts.pop() if count is not None and _is_torn(texts[-1]) else b""
        for number, text in enumerate(texts, 1):
            try:
                if text.strip():
                    lines.append(self._parsed.get(text) or self._parse(text, upgrades))
            except (ValueError, LookupError, TypeError, RecursionError):
                also = "" if count is None else f" and {self._count_file}"
                raise self._damaged(f"line {number} cannot be read", f"that line{also}") from None
        if count is None and not lines:
            raise self._damaged("it is empty", "it")
        counted = int(count.split()[0]) if count and count.split(b" ")[0].isdigit() else 0
        if count is not None and count.strip() != _count_of(lines[:counted]):
            problem = f"line {len(lines) + 1} of {counted} is missing or cut short"
            problem = problem if len(lines) < counted else "its lines are not those that were counted"
            raise self._damaged(problem, str(self._count_file))
        return lines, len(torn)

    def _damaged(self, problem: str, to_delete: str) -> UsageError:
        way_out = f"put back a good copy, or to go on without what is lost, delete {to_delete}"
        return UsageError(f"{self.path}: {problem}; {way_out}")

    def _parse(self, text: bytes, upgrades: dict[str, Entry]) -> Entry:
        entry = json.loads(text)
        if not (isinstance(entry, dict) and entry.keys() & {"id", "checksum"}):
            checksum = json_hash(entry)
            entry = (upgrades.get(checksum) or self._upgrade(entry)) | {"checksum": checksum}
        elif entry != _signed(entry):
            raise ValueError
        return self._parsed.setdefault(text, entry)

    def _upgrades(self) -> dict[str, Entry]:
        try:
            return dict(json.loads(_contents(self._upgrades_file) or "{}"))
        except ValueError:
            return {}

    def standing(self) -> list[Entry]:
        """The entries that are neither an undo nor undone."""
        entries = self.entries()
        undone = {entry["undoes"] for entry in entries if "undoes" in entry}
        return [entry for entry in entries if "undoes" not in entry and entry.get("id") not in undone]

    def last_act(self, tab: Tab) -> Entry | None:
        """The entry that this tab would undo."""
        own = (entry for entry in reversed(self.standing()) if tab is not None and entry.get("tab") == tab)
        return next(own, None)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the lock, so that what is read in the block is still so when it appends. Blocks may nest."""
        with self.turn:
            if self._is_writing:
                yield
                return
            with writing_in(self.path.parent, "work on a copy of it"), FolderLock(self.own_folder):
                self._is_writing = True
                try:
                    clear_partials(self.own_folder)
                    self._confirm()
                    yield
                finally:
                    self._is_writing = False

    def _confirm(self) -> None:
        """Count the lines. Also keep what old ones stand for, as that depends on files which will change."""
        self.entries()
        if (count := _count_of(self._lines)) != self._stored[0]:
            upgrades = {entry["checksum"]: entry for entry in self._lines if "id" not in entry}
            if upgrades.keys() - self._upgrades().keys():
                write_atomically(self._upgrades_file, json.dumps(upgrades))
            write_atomically(self._count_file, count)

    def append(self, fields: Entry, tab: Tab = None) -> None:
        """It is on disk at return. An undo has the field `undoes`, with the id of that entry."""
        time = datetime.now(UTC).isoformat(timespec="microseconds")
        entry = _signed(fields | {"time": time, "tab": tab, "id": uuid.uuid4().hex[:16]})
        line = json.dumps(entry).encode() + b"\n"
        with self.writing(), self.path.open("a+b") as file:
            end = file.truncate(file.tell() - self._torn_bytes)
            file.seek(max(0, end - 1))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
            self._confirm()
