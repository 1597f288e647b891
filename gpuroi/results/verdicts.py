"""A reviewer's verdicts on slides, cores and regions.

They are lines that are only ever added to one file of the output folder, so neither a second tab nor a
rerun can lose one. An acceptance holds while the numbers that were judged stay the same. A rejection holds
while the tissue does: a fold is still a fold under another threshold.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.errors import InputError, UsageError
from gpuroi.files.atomic import append_line, writing_in
from gpuroi.results.result import FAILED, Result, read_result

VERDICTS_FILE = "verdicts.jsonl"
ACCEPTED, REJECTED = "accepted", "rejected"

_JUDGED = (
    *("status", "x", "y", "tissue_area_px", "tumor_area_px", "tissue_area_mm2", "tumor_area_mm2"),
    *("tumor_fraction", "classes", "ihc"),
)


class ChangedResultError(UsageError):
    """The result is no longer the one that the reviewer saw."""


class Verdict(NamedTuple):
    given: str | None = None
    is_outdated: bool = False
    """Whether it was given to other numbers or tissue than today's."""

    @property
    def holding(self) -> str | None:
        return None if self.is_outdated else self.given

    @property
    def text(self) -> str | None:
        """As the tables show it."""
        return f"changed since {self.given}" if self.is_outdated else self.given


LAPSED = Verdict(REJECTED, is_outdated=True)


def basis_of(result: Result, row: dict[str, Any] | None = None, names: Iterable[str] = _JUDGED) -> str:
    """A digest of what is judged: the slide's pixels, and its numbers or those of one of its `regions`."""
    measured = vars(result) if row is None else row
    judged = {name: measured[name] for name in names if measured.get(name) is not None}
    text = json.dumps([result.manifest.keys.get("slide"), judged], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _place_of(result: Result, row: dict[str, Any] | None) -> str:
    return basis_of(result, row, ("x", "y"))


class _Entry(NamedTuple):
    place: str
    basis: str
    verdict: str | None


class Verdicts:
    """Those of an output folder, as they were when it was read."""

    def __init__(self, folder: Path) -> None:
        self._given: dict[tuple[str, str | None], list[_Entry]] = defaultdict(list)
        for line in _lines(folder / VERDICTS_FILE):
            try:
                entry = json.loads(line)
                if entry["verdict"] in (ACCEPTED, REJECTED, None):
                    self._given[entry["slide"], entry["region"]].append(
                        _Entry(*(entry[name] for name in _Entry._fields))
                    )
            except (ValueError, LookupError, TypeError):
                continue  # Cut short by a crash, and so never confirmed to the reviewer.
        self.slides = {slide for slide, _ in self._given}

    def own(self, result: Result, row: dict[str, Any] | None = None) -> Verdict:
        """The latest on today's tissue, or else the latest on any."""
        if not (given := self._given.get((result.slide, row["name"] if row else None))):
            return Verdict()
        place = _place_of(result, row)
        if not (here := [entry for entry in given if entry.place == place]):
            return Verdict(given[-1].verdict, is_outdated=given[-1].verdict is not None)
        if (latest := here[-1].verdict) != ACCEPTED:
            return Verdict(latest)
        on_these_numbers = {entry.basis: entry.verdict for entry in here}.get(basis_of(result, row))
        return Verdict(REJECTED) if on_these_numbers == REJECTED else Verdict(ACCEPTED, not on_these_numbers)

    def of(self, result: Result, row: dict[str, Any] | None = None) -> Verdict:
        """As `own`, but the rejection of a slide is that of all its cores and regions."""
        own = self.own(result, row)
        whole = self.own(result) if row else own
        return whole if whole.holding == REJECTED or (whole.given == REJECTED and not own.given) else own

    def lapsed_rejections(self, results: Iterable[Result]) -> int:
        judged = (result for result in results if result.slide in self.slides)
        return sum(
            self.own(result, row) == LAPSED for result in judged for row in (None, *(result.regions or ()))
        )


def _lines(file: Path) -> list[bytes]:
    try:
        return file.read_bytes().splitlines()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"{file}: cannot read the verdicts: {error.strerror}") from error


def record_verdict(
    folder: Path, slide: str, region: str | None, verdict: str | None, basis: str | None = None
) -> Verdict:
    """Accept or reject a slide or one of its regions, or with None take that back. It is on disk at return.

    `basis` is `basis_of` what the reviewer was shown. `write_overview` brings the tables up to date.
    """
    if verdict not in (ACCEPTED, REJECTED, None):
        raise UsageError(f"a verdict is {ACCEPTED} or {REJECTED}, not {verdict!r}")
    result = read_result(folder / slide) if slide == Path(slide).name and slide != ".." else None
    if not result or result.status == FAILED:
        raise UsageError(f"{slide}: it has no finished result to judge")
    row = next((row for row in result.regions or () if row["name"] == region), None)
    if region is not None and row is None:
        raise UsageError(f"{slide}: it has no core or region named {region}")
    if basis not in (None, today := basis_of(result, row)):
        raise ChangedResultError(f"{slide}: it was measured again meanwhile; look at the new result first")
    time = datetime.now(UTC).isoformat(timespec="seconds")
    entry = {"slide": slide, "region": region, "verdict": verdict, "basis": today, "time": time}
    with writing_in(folder, "copy the results to a folder of yours"):
        append_line(folder / VERDICTS_FILE, json.dumps(entry | {"place": _place_of(result, row)}).encode())
    return Verdict(verdict)
