"""One slide's job: how much of it an earlier result already holds, and what a failure leaves of that."""

import json
import logging
import os
import threading
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any, Final

from imagecodecs import deflate_crc32

from gpuroi import __version__
from gpuroi.errors import GpuroiError, InputError, OutputError, UnfamiliarError, UsageError, changed, worded
from gpuroi.files.atomic import write_atomically
from gpuroi.files.cache import digest
from gpuroi.jobs.predict.identity import Contents
from gpuroi.jobs.predict.ihc_tile import DAB_FILES
from gpuroi.jobs.predict.plan import KEPT_PATTERNS
from gpuroi.jobs.predict.request import Request
from gpuroi.jobs.predict.stain_check import REFUSAL_FLAGS, NotIhcError
from gpuroi.measuring.regions import RegionFiles
from gpuroi.results.exports import PATCH_EXPORTS
from gpuroi.results.folder import BYTES_FILE, MOVED_FILE, ResultFolder, side_name
from gpuroi.results.probability import map_file
from gpuroi.results.result import (
    CELL_OUTLINES_FILE,
    DISSECTION_FILE,
    FAILED,
    TISSUE_FILE,
    ZONES_FILE,
    Manifest,
    Result,
)
from gpuroi.results.untaught import UNTAUGHT_FILE
from gpuroi.settings import limits
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.parts import sampled_parts

_CHUNK_BYTES = 1 << 20
_GRACE_SECONDS = 2.0
"""A finished slide waits no longer for its checksum. On so slow a drive, predicting again costs less."""
RERUN_FLAG = "kept from an earlier run"
USE_LESS: Final = "free some, or use fewer {workers=}"
_log = logging.getLogger("gpuroi")


class SlideBytes:
    """Tells a large slide that was rewritten in part from one that was only copied or touched.

    A fingerprint reads samples, so a result also notes the dates of its slide's files and a checksum of all
    their bytes. The note is no part of result.json, which stays the same whatever the date.
    """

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


class Work(Enum):
    ALL = "to predict"
    DAB = "to score, with its stored probabilities"
    OUTLINES = "to measure again from its stored results"
    NONE = "finished already"


def _digest(*parts: Any) -> str:
    return digest(json.dumps(parts).encode())


def _size(path: str | Path) -> int | None:
    with suppress(OSError):
        return Path(path).stat().st_size
    return None


class SlideJob:
    """What a run asks of one slide. Its `keys` are compared with those of the result in its folder."""

    def __init__(
        self, request: Request, ref: SlideRef, contents: Contents, root: Path, regions: RegionFiles | None
    ) -> None:
        self.request, self.ref, self.contents, self.regions = request, ref, contents, regions
        self.folder = ResultFolder(root, ref.name)
        exports, kinds = request.exports, sorted(request.exports.export)
        model_hash = request.model and request.model.hash
        threshold, min_area = float(request.threshold), float(request.outputs.min_area)
        patches = exports.patch_size, float(exports.patch_magnification), float(exports.patch_min_tumor)
        made_from = dict.fromkeys(PATCH_EXPORTS, _digest(patches)) | {"dissection": _digest(ref.name)}
        self.keys: dict[str, Any] = {
            "slide": contents if isinstance(contents, str) else None,
            "probability": _digest(__version__, model_hash, request.decoder, regions and regions.key),
            "outlines": _digest(threshold, min_area, regions and regions.map_key),
            "zones": _digest(float(request.outputs.margin or 0)),
            "exports": {kind: made_from.get(kind, "") for kind in kinds},
        }
        earlier, self.bytes = self.folder.read(), SlideBytes(ref.path, self.folder.path)
        seems_unchanged = earlier is not None and earlier.contents == contents
        self._is_rewritten = seems_unchanged and self.bytes.may_differ_from_result()
        if not request.ihc.ihc:
            self._go_on_scoring(earlier)
        if (ihc := self.request.ihc).ihc:
            self.keys |= {"dab": _digest(ihc.pixel_settings), "cuts": _digest(ihc.cuts)}

    def _go_on_scoring(self, earlier: Result | None) -> None:
        """A run without `--ihc` that only outlines or exports anew should not cost a slide its scores."""
        if earlier and earlier.ihc and self._has_same_probabilities(earlier):
            with suppress(UsageError, KeyError):  # Edited settings.
                scoring = {name: earlier.settings[name] for name in self.request.ihc.scoring}
                self.request = replace(self.request, ihc=replace(self.request.ihc, **scoring))

    def _may_be_same_slide(self, earlier: Result) -> bool:
        """A file that is out of reach may be unchanged, but an empty one is not."""
        if isinstance(self.contents, InputError):
            return _size(self.ref.path) != 0 and not self._is_name_taken(earlier)
        return earlier.contents == self.contents

    def _is_name_taken(self, earlier: Result | None) -> bool:
        return self.folder.is_anothers(earlier, self.ref.path, self.contents)

    def patient_and_marker(self, earlier: Result | None) -> dict[str, Any]:
        """What the run states, and otherwise what is known of the slide. A table's blank is a statement."""
        patient, marker = self.ref.patient, self.ref.marker or self.request.ihc.marker
        if earlier and self._may_be_same_slide(earlier):
            if not self.ref.columns:
                patient = patient or earlier.patient
            if "marker" not in self.ref.columns:
                marker = marker or earlier.marker
        return {"patient": patient, "marker": marker}

    def brought_up_to_date(self, finished: Result) -> Result:
        """A result that needs no work, as this run would describe it."""
        described = self.request.described() | self.patient_and_marker(finished)
        if finished.manifest.keys["exports"] != self.keys["exports"]:  # It has those of earlier runs too.
            earlier_exports = {name: finished.settings.get(name) for name in vars(self.request.exports)}
            described["settings"] |= earlier_exports
        flags = tuple(flag for flag in finished.flags if flag != RERUN_FLAG)
        source = "list" if self.ref.mpp else finished.mpp_source
        return replace(finished, flags=flags, error=None, mpp_source=source, **described)

    def _has_moved(self, finished: Result) -> bool:
        """A copy is no move."""
        seen = self.folder.last_seen(finished)
        return seen != str(self.ref.path) and _size(seen) != _size(self.ref.path)

    def note_place_and_date(self, finished: Result) -> None:
        """Under the lock, so that the slide is still known if its file changes in its new place."""
        with suppress(OutputError):
            self.bytes.note()
            if self._has_moved(finished):
                note = os.fsencode(f"{finished.contents} {self.ref.path}")
                write_atomically(self.folder.path / MOVED_FILE, note)

    def finished_result(self) -> Result | None:
        """The folder's result, if it needs neither work nor another description."""
        result = self.folder.read()
        if not result or self.work_left(result) is not Work.NONE or self.brought_up_to_date(result) != result:
            return None
        if self._has_moved(result) or not self.bytes.is_noted:
            with suppress(OutputError), self.folder.locked() as still_there:
                if still_there == result:
                    self.note_place_and_date(result)
        return result

    def check_can_replace(self, earlier: Result | None) -> None:
        if isinstance(self.contents, InputError):
            raise self.contents
        if self._is_name_taken(earlier):
            raise InputError(
                f"{self.ref.path}: {self.folder.path} holds the result of another file with the same name "
                "(result.json has its path)",
                "rename this slide, choose another {output=}, or delete that result",
            )

    def _has_same(self, key: str, earlier: Result) -> bool:
        return earlier.manifest.keys.get(key) == self.keys.get(key)

    def _has_same_scores(self, earlier: Result) -> bool:
        return all(self._has_same(key, earlier) for key in ("dab", "cuts"))

    def _has_same_decoder(self, earlier: Result) -> bool:
        """cuCIM's pixels differ between the devices. `--device auto` asks for neither."""
        device, was_on_gpu = self.request.run.device, "cuda" in (earlier.device or "")
        return earlier.reader != "cucim" or device == "auto" or was_on_gpu == (device == "cuda")

    def _has_same_probabilities(self, earlier: Result) -> bool:
        files_own = earlier.mpp if earlier.mpp_source == "file" else None
        return (
            earlier.status != FAILED
            and earlier.contents == self.contents
            and not self._is_rewritten
            and self._has_same("probability", earlier)
            and self._has_same_decoder(earlier)
            and earlier.out_of_focus is not None
            and (self.request.outputs.allow_unfamiliar or not set(earlier.flags) & set(REFUSAL_FLAGS))
            and earlier.mpp == (self.ref.mpp or files_own or self.request.run.mpp)
            # A list's pixel size may have hidden the file's own, which would now win over --mpp.
            and (earlier.mpp_source != "list" or self.ref.mpp is not None)
        )

    def with_kept_files(self, manifest: Manifest, reused: Result | None) -> Manifest:
        """Exports add up for as long as the outlines stay the same."""
        if not reused or not self._has_same("outlines", reused):
            return manifest
        files, exports = reused.manifest.files, reused.manifest.keys["exports"]
        if not self._has_same_scores(reused):
            of_scores = *DAB_FILES.values(), CELL_OUTLINES_FILE, ZONES_FILE, DISSECTION_FILE
            stale = [f"{self.ref.name}/{name}" for name in of_scores]
            files = {name: record for name, record in files.items() if name not in stale}
            exports = {name: key for name, key in exports.items() if name not in ("cells", "dissection")}
        kept = {name: record for name, record in files.items() if self.folder.is_as_written(name, reused)}
        exports = (exports if kept == files else {}) | self.keys["exports"]
        return Manifest(self.keys | {"exports": exports}, dict(sorted((kept | manifest.files).items())))

    def _is_stored(self, file: str, earlier: Result) -> bool:
        return self.folder.is_as_written(f"{self.ref.name}/{file}", earlier)

    def kept_files(self, reused: Result) -> dict[str, bytes]:
        files = (file for pattern in KEPT_PATTERNS for file in self.folder.path.glob(pattern))
        return {file.name: file.read_bytes() for file in files if self._is_stored(file.name, reused)}

    def work_left(self, earlier: Result | None) -> Work:
        if not earlier or not self._has_same_probabilities(earlier):
            return Work.ALL
        has_exports = self.keys["exports"].items() <= earlier.manifest.keys["exports"].items()
        is_same = all(self._has_same(key, earlier) for key in ("outlines", "zones", "dab", "cuts"))
        if earlier.regions and earlier.marker != self.patient_and_marker(earlier)["marker"]:
            is_same = False  # Its regions.csv shows the marker.
        if is_same and has_exports and self.folder.has_files_of(earlier):
            return Work.NONE
        classes, mode = self.request.classes, self.request.ihc.ihc
        if classes and not self._is_stored(map_file(classes), earlier):
            return Work.ALL
        if earlier.untaught and not self._is_stored(UNTAUGHT_FILE, earlier):
            return Work.ALL
        if mode and not (self._has_same("dab", earlier) and self._is_stored(DAB_FILES[mode], earlier)):
            return Work.DAB if classes else Work.ALL
        return Work.OUTLINES

    def record_failure(self, begun: Result, error: Exception) -> Result:
        """Store the failure of a result that was `begun`, as far as it takes nothing from an earlier one."""
        earlier, sources = self.folder.read(), {str(self.ref.source)} if self.ref.source else set()
        if earlier and earlier.path == begun.path:
            sources.update(earlier.named_in)
        stored = failed = replace(begun, error=describe_failure(self.ref, error), named_in=sorted(sources))
        if self._is_name_taken(earlier):
            beside = ResultFolder(self.folder.root, side_name(failed.slide, failed.path))
            with suppress(OutputError), beside.locked():
                beside.replace_result(replace(failed, slide=beside.name))
            return failed
        if self.folder.is_being_replaced:
            return failed
        # A refusal holds for what the same model measured before.
        is_void = isinstance(error, UnfamiliarError) and earlier and earlier.model_hash == failed.model_hash
        if isinstance(error, NotIhcError):  # Its areas were never in doubt.
            is_void = bool(earlier and earlier.ihc)
        holds = earlier and not is_void and self._may_be_same_slide(earlier) and not self._is_rewritten
        if earlier and earlier.status != FAILED and holds:
            known = self.patient_and_marker(earlier)
            stored = replace(earlier.flagged(RERUN_FLAG), error=failed.error, **known)
        elif earlier:
            last_good = earlier.earlier if earlier.status == FAILED else earlier.as_dict()
            stored = replace(failed, manifest=Manifest(self.keys, earlier.manifest.files), earlier=last_good)
            with suppress(OutputError):
                self.folder.withdraw(earlier)
        with suppress(OutputError):
            self.folder.replace_result(stored)
        return failed


def describe_failure(ref: SlideRef, error: Exception) -> str:
    text = changed(str(error), lambda said: " ".join(said.split()))
    if isinstance(error, MemoryError):
        text = "memory ran out; " + worded(USE_LESS)
    elif not isinstance(error, GpuroiError):
        _log.debug("%s failed", ref.path, exc_info=error)
        text = f"unexpected {type(error).__name__}: {text}"
    is_named = isinstance(error, InputError | OutputError) and (
        ref.name in text[: max(0, text.find(": "))] or str(error).startswith(str(ref.path))
    )
    return text if is_named else f"{ref.path}: " + text
