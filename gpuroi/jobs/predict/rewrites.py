"""Telling a large slide that was rewritten in part from one that was only copied or touched.

A fingerprint reads samples, so a result also notes the dates of its slide's files and a checksum of all their
bytes. The note is no part of result.json, which stays the same whatever the date.
"""

import json
import threading
from contextlib import suppress
from pathlib import Path

from imagecodecs import deflate_crc32

from gpuroi.files.atomic import write_atomically
from gpuroi.results.folder import BYTES_FILE
from gpuroi.results.result import TISSUE_FILE
from gpuroi.settings import limits
from gpuroi.slides.parts import sampled_parts

_CHUNK_BYTES = 1 << 20
_GRACE_SECONDS = 2.0
"""A finished slide waits no longer for its checksum. On so slow a drive, predicting again costs less."""


class SlideBytes:
    def __init__(self, slide: Path, result_folder: Path) -> None:
        self._folder, self._parts, self._dates = result_folder, list[Path](), list[int]()
        with suppress(OSError):  # Reading the slide will name the cause.
            self._parts = sampled_parts(slide)
            self._dates = [part.stat().st_mtime_ns for part in self._parts]
        self._checksum: int | None = None
        self._reading: threading.Thread | None = None

    def start_reading(self) -> None:
        """Take the checksum on a thread of its own, unless it is known."""
        if self._dates and self._checksum is None:
            self._reading = threading.Thread(target=self._read, name="gpuroi-checksum", daemon=True)
            self._reading.start()

    def stop_reading(self, wait_s: float = 0) -> None:
        if self._reading:
            self._reading.join(wait_s)
        self._reading = None

    def _read(self) -> None:
        checksum = 0
        with suppress(OSError):
            for part in self._parts:
                with part.open("rb", buffering=0) as file:
                    while chunk := file.read(_CHUNK_BYTES):
                        if self._reading is not threading.current_thread():
                            return
                        checksum = deflate_crc32(chunk, checksum)
            self._checksum = checksum

    def _noted(self) -> tuple[list[int], int | None]:
        """Without a note, files that are older than their result count as unchanged."""
        with suppress(OSError, ValueError, TypeError):
            dates, checksum = json.loads((self._folder / BYTES_FILE).read_bytes())
            return dates, checksum
        with suppress(OSError):
            if max(self._dates) <= (self._folder / TISSUE_FILE).stat().st_mtime_ns:
                return self._dates, None
        return [], None

    def may_differ_from_result(self) -> bool:
        """For a result with the slide's fingerprint. The files are read only if their dates have changed."""
        if not self._dates:
            return False
        dates, checksum = self._noted()
        if dates == self._dates:
            self._checksum = checksum
            return False
        if checksum is not None:
            self.start_reading()
            self.stop_reading(limits.READ_TIMEOUT_S)
        return checksum is None or checksum != self._checksum

    @property
    def is_noted(self) -> bool:
        return not self._dates or self._noted()[0] == self._dates

    def note(self) -> None:
        """Call it under the folder's lock, once its result is that of these bytes."""
        self.stop_reading(_GRACE_SECONDS)
        if self._dates:
            write_atomically(self._folder / BYTES_FILE, json.dumps([self._dates, self._checksum]))
