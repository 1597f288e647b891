"""What is reviewed: a folder's slides and their cores or regions, read again whenever a run changes one."""

import json
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.files.cache import short_hash
from gpuroi.measuring.base import Measured, RegionRow
from gpuroi.measuring.ihc.hot_spot import hot_spot_of
from gpuroi.measuring.ihc.scores import GRADE_COUNTS, GRADE_NAMES
from gpuroi.measuring.measurements import figures_of
from gpuroi.measuring.zones import zone_table
from gpuroi.results.result import (
    AGREEMENT_FOLDER,
    REGIONS_FILE,
    RESULT_FILE,
    Manifest,
    Result,
    doubt_of,
    read_results,
)
from gpuroi.results.verdicts import basis_of
from gpuroi.settings.ihc import AREA


class ReviewItem(NamedTuple):
    slide: int
    result: Result
    row: RegionRow | None
    measured: Measured
    status: str

    def grades(self) -> list[Sequence[str]]:
        """A table of each grade's cut, count and share, from which a score can be checked."""
        ihc: Mapping[str, Any] | None = self.measured.get("ihc")
        if not ihc or not self.result.ihc:
            return []
        counts, cuts = [ihc[key] for key in GRADE_COUNTS], self.result.ihc.get("cuts")
        ranges = [f"< {cuts[0]:g}", *(f"≥ {cut:g}" for cut in cuts)] if cuts else [""] * len(counts)
        shares = [f"{count / (sum(counts) or 1):.1%}" for count in counts]
        headings = "Grade", "DAB", "Sampled points" if ihc["mode"] == AREA else "Cells", "Share"
        return [headings, *zip(GRADE_NAMES, ranges, map("{:,}".format, counts), shares, strict=True)]

    def described(self) -> dict[str, Any]:
        row: Mapping[str, object] = self.row or {}
        ihc = self.measured.get("ihc")
        scored = ihc and f"The stain is scored in the {ihc['inside'].lower()}."
        figures = {column: value for column, value in figures_of(self.measured).items() if value is not None}
        sizes_last = sorted(figures, key=lambda column: column.unit not in ("", "%"))
        return {
            "slide": self.slide,
            "region": row.get("name"),
            "name": row.get("name", self.result.slide),
            "case": row.get("case") if row else self.result.patient,
            "marker": self.result.marker,
            "grades": self.grades(),
            "zones": zone_table(self.measured),
            "hot_spot": hot_spot_of(self.measured),
            **{key: row.get(key) for key in ("row", "column", "bounds")},
            "status": self.status,
            "flags": self.measured["flags"],
            "doubt": doubt_of(self.result, self.row),
            "basis": basis_of(self.result, self.row),
            "values": {column.label: value for column, value in figures.items()},
            "texts": {own.label: f"{figures[own]:,{own.form.lstrip(',')}}{own.unit}" for own in sizes_last},
            "note": ihc and (ihc.get("note") or scored),
        }


def items_of(results: Iterable[Result]) -> Iterator[ReviewItem]:
    for slide, result in enumerate(results):
        yield ReviewItem(slide, result, None, result.measured, result.status)
        yield from (ReviewItem(slide, result, row, row, row["status"]) for row in result.regions or ())


def disagreements(folder: Path) -> dict[str, dict[str, Any]]:
    """How the latest `agree` found a reader to differ, by the `basis` of the numbers that it compared."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        files = (folder / AGREEMENT_FOLDER).glob("*.json")
        stored = json.loads(max(files, key=lambda file: file.stat().st_mtime_ns).read_bytes())
        found: dict[str, dict[str, Any]] = {}
        for row in stored["rows"]:
            about = f"{stored['ours']} of this {stored['by']} is {row['measured']:.4g}."
            own = {"size": abs(row["difference"]), "text": f"The {about} The reader wrote {row['written']}."}
            found |= dict.fromkeys(row["basis"], own)
        return found
    return {}


class Snapshot(NamedTuple):
    results: dict[int, Result]
    """By the slide's number."""
    versions: dict[int, str]
    items: list[ReviewItem]
    version: str


def _version_of(result: Result) -> str:
    """A digest of all but what a verdict changes, which is the table of regions."""
    files = {name: own for name, own in result.manifest.files.items() if Path(name).name != REGIONS_FILE}
    return short_hash(replace(result, manifest=Manifest(files=files)))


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
        self._snapshot = Snapshot({}, {}, [], "")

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
        self._snapshot = Snapshot(results, versions, list(items_of(results.values())), short_hash(versions))
        self._stamps = dict(stamps)
