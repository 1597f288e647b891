"""A reviewer's verdicts on slides, cores and regions.

They are entries in a record of the output folder, so neither a second tab nor a rerun can lose one. An
acceptance holds while the numbers that were judged stay the same. A rejection holds while the tissue does:
a fold is still a fold under another threshold, or another name.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.files.cache import json_hash
from gpuroi.files.record import ChangedError, Entry, Record, Tab, Undone
from gpuroi.measuring.base import RegionRow
from gpuroi.results.result import FAILED, Result, read_result, read_results

VERDICTS_FILE = "verdicts.jsonl"
ACCEPTED, REJECTED = "accepted", "rejected"

_JUDGED = (
    *("status", "x", "y", "tissue_area_px", "tumor_area_px", "tissue_area_mm2", "tumor_area_mm2"),
    *("tumor_fraction", "classes", "ihc"),
)
_FIELDS_OF_0_3 = {"slide", "region", "verdict", "basis", "time", "place"}
_LEAST_OVERLAP_BY_NAME, _LEAST_OVERLAP = 0.5, 0.8
"""Of a core's bounds with those that were judged, for it to be the same core: with its name, or another."""

_Given = dict[str | None, list[Entry]]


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


def basis_of(result: Result, row: RegionRow | None = None, names: Iterable[str] = _JUDGED) -> str:
    """A digest of what is judged: the slide's pixels, and its numbers or those of one of its `regions`."""
    measured: Mapping[str, object] = vars(result) if row is None else row
    judged = {name: measured[name] for name in names if measured.get(name) is not None}
    return json_hash([_fingerprint(result), judged])


def _items(results: Iterable[Result]) -> Iterator[tuple[Result, RegionRow | None]]:
    """All that there is to judge: each slide, and its cores or regions."""
    return ((result, row) for result in results for row in (None, *(result.regions or ())))


def _fingerprint(result: Result) -> str | None:
    return result.manifest.keys.get("slide")


def _place_of(result: Result, row: RegionRow | None) -> str:
    return basis_of(result, row, ("x", "y"))


def _row_at(entry: Entry, result: Result) -> RegionRow | None:
    """The core or region that lies where the judged one lay, though its outline or its name was edited."""
    rows: Sequence[RegionRow] = result.regions or ()
    judged = entry.get("bounds")
    named = next((row for row in rows if row["name"] == entry["region"]), None)
    if named and entry["place"] == _place_of(result, named):
        return named
    if not judged or entry["fingerprint"] != _fingerprint(result):
        return None
    if named and _overlap(judged, named.get("bounds"), min) >= _LEAST_OVERLAP_BY_NAME:
        return named
    alike = [row for row in rows if _overlap(judged, row.get("bounds"), max) >= _LEAST_OVERLAP]
    return alike[0] if len(alike) == 1 else None


def _overlap(one: Sequence[float], other: Sequence[float] | None, choose: Callable[[int, int], int]) -> float:
    """What two boxes share, as a fraction of the one whose area is chosen."""
    first, second = Box(*map(round, one)), Box(*map(round, other or (0, 0, 0, 0)))
    shared = first.clipped(second)
    return 0 if shared.is_empty else shared.area / choose(first.area, second.area)


def _about(result: Result, row: RegionRow | None) -> Entry:
    """What is judged, so that it can be found again under other names."""
    return {"fingerprint": _fingerprint(result), "bounds": row.get("bounds") if row else None}


class Verdicts:
    """Those of an output folder, as they were when it was read. Raises UsageError if they are damaged."""

    def __init__(self, folder: Path, record: Record | None = None) -> None:
        self._folder = folder
        self._entries = (record or verdict_record(folder)).standing()
        self._by_slide: dict[str | None, list[int]] = defaultdict(list)
        for number, entry in enumerate(self._entries):
            for key in {entry["slide"], entry["fingerprint"]} - {None}:
                self._by_slide[key].append(number)
        self._sorted: dict[str, tuple[Result, _Given, _Given]] = {}

    @cached_property
    def _fingerprints(self) -> dict[str, str | None]:
        return {result.slide: _fingerprint(result) for result in read_results(self._folder)}

    @cached_property
    def slides(self) -> set[str]:
        """Today's names of the slides that may have verdicts."""
        fingerprints = self._fingerprints.items() if self._entries else ()
        return {name for name, own in fingerprints if name in self._by_slide or own in self._by_slide}

    def _given(self, result: Result) -> tuple[_Given, _Given]:
        """By region: the entries on today's tissue, and those on other tissue that had its name."""
        if (known := self._sorted.get(result.slide)) and known[0] is result:
            return known[1:]
        here: _Given = defaultdict(list)
        elsewhere: _Given = defaultdict(list)
        own = _fingerprint(result)
        for number in sorted({*self._by_slide.get(result.slide, ()), *self._by_slide.get(own, ())}):
            entry = self._entries[number]
            name, judged, region = entry["slide"], entry["fingerprint"], entry["region"]
            if name != result.slide and self._fingerprints.get(name) == judged:
                continue  # A copy of the slide has verdicts of its own.
            if judged not in (own, None) and judged in self._fingerprints.values():
                continue  # The judged slide has another name now.
            if region is None and entry["place"] == _place_of(result, None):
                here[None].append(entry)
            elif region is not None and (row := _row_at(entry, result)):
                here[row["name"]].append(entry)
            else:
                elsewhere[region].append(entry)
        self._sorted[result.slide] = result, here, elsewhere
        return here, elsewhere

    def entries_on(self, result: Result, row: RegionRow | None = None) -> list[Entry]:
        return self._given(result)[0].get(row["name"] if row else None, [])

    def own(self, result: Result, row: RegionRow | None = None) -> Verdict:
        """The latest on today's tissue, or else the latest on any that had its name."""
        if not (here := self.entries_on(result, row)):
            earlier = self._given(result)[1].get(row["name"] if row else None)
            given = earlier[-1]["verdict"] if earlier else None
            return Verdict(given, is_outdated=given is not None)
        if (latest := here[-1]["verdict"]) != ACCEPTED:
            return Verdict(latest)
        on_these_numbers = {entry["basis"]: entry["verdict"] for entry in here}.get(basis_of(result, row))
        return Verdict(REJECTED) if on_these_numbers == REJECTED else Verdict(ACCEPTED, not on_these_numbers)

    def of(self, result: Result, row: RegionRow | None = None) -> Verdict:
        """As `own`, but the rejection of a slide is that of all its cores and regions."""
        own = self.own(result, row)
        whole = self.own(result) if row else own
        return whole if whole.holding == REJECTED or (whole.given == REJECTED and not own.given) else own

    def lapsed_rejections(self, results: Iterable[Result]) -> int:
        judged = (result for result in results if any(self._given(result)))
        return sum(self.own(result, row) == LAPSED for result, row in _items(judged))


def verdict_record(folder: Path) -> Record:
    @cache
    def judged(name: str | None) -> dict[tuple[str | None, str], Entry]:
        """The items of this slide, or of any, by region and place."""
        results = read_results(folder) if name is None else filter(None, [read_result(folder / name)])
        return {
            (row["name"] if row else None, _place_of(r, row)): _about(r, row) for r, row in _items(results)
        }

    def upgrade(line: Any) -> Entry:
        """gpuroi 0.3 knew the tissue only by a digest, `place`. The results tell what that stands for."""
        if set(line) != _FIELDS_OF_0_3 or line["verdict"] not in (ACCEPTED, REJECTED, None):
            raise ValueError
        item = line["region"], line["place"]
        return dict(line) | (judged(line["slide"]).get(item) or judged(None).get(item, {"fingerprint": None}))

    return Record(folder / VERDICTS_FILE, upgrade)


def record_verdict(
    folder: Path,
    slide: str,
    region: str | None,
    verdict: str | None,
    basis: str | None = None,
    tab: Tab = None,
) -> None:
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
        raise UsageError(f"{slide}: it was measured again meanwhile; look at the new result first")
    entry = {"slide": slide, "region": region, "verdict": verdict, "basis": today}
    entry |= {"place": _place_of(result, row)} | _about(result, row)
    with (record := verdict_record(folder)).writing():
        last = next(reversed(record.standing()), {})
        if tab is None or not (entry | {"tab": tab}).items() <= last.items():  # Not twice in a row.
            record.append(entry, tab)


def undo_verdict(folder: Path, record: Record, act: Entry) -> Undone:
    """Bring back the verdict from before `act`, or raise ChangedError. The caller holds the lock."""
    verdicts, what = Verdicts(folder, record), f"the verdict {act['verdict'] or 'none'}"
    for result, row in _items(read_results(folder)):
        if act in (here := verdicts.entries_on(result, row)):
            region = row["name"] if row else None
            text = f"Undid {what} on {' '.join(filter(None, [result.slide, region]))}."
            undone = Undone("verdict", text, result.slide, region)
            if here[-1] != act:
                raise ChangedError(what, undone)
            # The line says what holds from now on, for programs that go by the last one.
            earlier = here[-2]["verdict"] if here[1:] else None
            record.append(act | {"verdict": earlier, "undoes": act["id"]}, act["tab"])
            return undone
    raise ChangedError(what, Undone("verdict", f"Undid {what}."))
