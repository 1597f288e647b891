"""A slide's result, and result.json. docs/outputs.md describes the fields."""

import json
import math
import re
import statistics
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, cast

from gpuroi import __version__
from gpuroi.errors import Message, in_python
from gpuroi.files.cache import json_hash
from gpuroi.files.keeping import FileRecord
from gpuroi.measuring.artifacts import share_in_doubt
from gpuroi.measuring.base import ClassArea, Doubt, Measured, RegionRow
from gpuroi.measuring.ihc.scores import IhcScores
from gpuroi.measuring.measurements import MEASUREMENTS
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.run import ExportOptions, RegionOptions
from gpuroi.tissue.regions import MISSING

FORMAT_VERSION = 1
RESULT_FILE = "result.json"
TUMOR_FILE = "tumor.geojson"
TISSUE_FILE = "tissue.geojson"
PROBABILITY_FILE = "probability.ome.tif"
CLASSES_FILE = "classes.geojson"
CLASS_MAP_FILE = "classes.ome.tif"
CELLS_FILE = "cells.npy"
CELL_OUTLINES_FILE = "cells.geojson"
DENSITY_FILE = "dab.ome.tif"
CORE_OUTLINES_FILE = "cores.geojson"
ZONES_FILE = "zones.geojson"
DISSECTION_FILE = "dissection.html"
REGIONS_FILE = "regions.csv"
CORES_FILE = "cores.csv"
SUMMARY_FILE = "summary.csv"
AGREEMENT_FOLDER = "agreement"

OK, NO_TISSUE, FAILED = "ok", "no_tissue", "failed"
WHOLE, CORES, REGIONS = _COVERAGES = "whole slide", "only cores", "only regions"
"""What a slide's numbers cover. The last two are its flag, beside results that cover more."""
OTHER_MODEL_FLAG, OTHER_SETTINGS_FLAG = "different model", "different settings"

_IHC_SETTINGS = IhcOptions().scoring.keys()
_NEUTRAL_SETTINGS = {"allow_unfamiliar", "reader", *vars(RegionOptions()), *vars(ExportOptions())}
"""Results are pooled only if all their other settings agree."""


class Crop(TypedDict):
    shows: str
    x: int
    y: int


class Pictures(TypedDict, total=False):
    """The report's close-ups: the crops' side and places, and the side and number of the cores' pictures."""

    crop_px: int
    crops: list[Crop]
    core_px: int
    cores: int


@dataclass(frozen=True)
class Manifest:
    """All that resuming compares."""

    keys: dict[str, Any] = field(default_factory=dict)
    """Digests of what the slide's probabilities, outlines and exports were made from."""
    files: dict[str, FileRecord] = field(default_factory=dict)
    """The size and SHA-256 of each file, by its path in the output folder."""


@dataclass(frozen=True)
class Result:
    """A new field needs a default, which earlier results then have. A new measurement needs no field."""

    slide: str
    path: str
    status: str = FAILED
    error: str | None = None
    flags: tuple[str, ...] = ()
    width: int | None = None
    height: int | None = None
    mpp: float | None = None
    mpp_source: str | None = None
    reader: str | None = None
    plane: str | None = None
    colors: str | None = None
    bounds_offset: Sequence[int] | None = None
    scale: float | None = None
    tissue_area_mm2: float | None = None
    tumor_area_mm2: float | None = None
    tumor_fraction: float | None = None
    tissue_area_px: float | None = None
    tumor_area_px: float | None = None
    tumor_regions: int | None = None
    classes: dict[str, ClassArea] | None = None
    tumor_stroma_ratio: float | None = None
    unfamiliar: Doubt | None = None
    untaught: Doubt | None = None
    out_of_focus: Doubt | None = None
    out_of_focus_area_mm2: float | None = None
    pen_area_mm2: float | None = None
    stain: str | None = None
    ihc: IhcScores | None = None
    patient: str | None = None
    marker: str | None = None
    uncertain: Doubt | None = None
    pictures: Pictures | None = None
    regions: list[RegionRow] | None = None
    model_hash: str | None = None
    model: dict[str, Any] | None = None
    device: str | None = None
    seconds: float | None = None
    earlier: dict[str, Any] | None = None
    named_in: list[str] = field(default_factory=list)
    """For a failure, the lists and folders that named its slide."""
    settings: dict[str, Any] = field(default_factory=dict)
    written_by: str = f"gpuroi {__version__}"
    manifest: Manifest = field(default_factory=Manifest)
    more: dict[str, object] = field(default_factory=dict)
    """Those fields of `MEASUREMENTS` that are no attributes above."""

    @property
    def measured(self) -> Measured:
        return cast(Measured, vars(self) | self.more)

    @property
    def contents(self) -> str:
        """Equal for copies of one slide. A file that could not be read has only its name."""
        return self.manifest.keys.get("slide") or self.slide

    @property
    def has_cores(self) -> bool:
        return any(row["row"] is not None for row in self.regions or ())

    @property
    def has_cases(self) -> bool:
        return any(row["case"] for row in self.regions or ())

    @property
    def coverage(self) -> str:
        if self.regions is None:
            return WHOLE
        return CORES if self.has_cores or self.settings.get("tma") else REGIONS

    @property
    def method(self) -> Hashable:
        """Equal for results that may be pooled. Releases that measure DAB differently have other keys."""
        settings = _settings(self, of_ihc=False), _settings(self, of_ihc=True)
        return self.model_hash, self.coverage, *settings, self.manifest.keys.get("dab")

    @property
    def method_flags(self) -> list[str]:
        """Those that say that it does not compare with the others, which holds for its cores too."""
        return [flag for flag in self.flags if flag in (OTHER_MODEL_FLAG, OTHER_SETTINGS_FLAG)]

    @property
    def last_good(self) -> "Result | None":
        """`earlier`, as a result."""
        return _parsed(self.earlier, self.slide)

    @property
    def map_step_px(self) -> int:
        """Working pixels per pixel of its map."""
        return int((self.model or {}).get("map_step_px", 1))

    def flagged(self, *flags: str) -> Self:
        return replace(self, flags=tuple(dict.fromkeys((*self.flags, *flags))))

    def with_values(self, measured: Measured) -> Self:
        own: Any = {name: value for name, value in measured.items() if name in vars(self) and name != "flags"}
        more = {name: measured.get(name) for name in _more_fields()}
        return replace(self, **own, more=more).flagged(*measured["flags"])

    def text(self) -> str:
        own = {name: value for name, value in vars(self).items() if name not in ("manifest", "more")}
        own |= {name: self.more.get(name) for name in _more_fields()}
        if in_python(self.error) != self.error:
            own["error_in_python"] = in_python(self.error)
        stored = {"format": FORMAT_VERSION} | own | vars(self.manifest)
        return _text(stored | {"checksum": _checksum(json.loads(json.dumps(stored)))})

    def as_dict(self) -> dict[str, Any]:
        """What result.json holds."""
        return dict(json.loads(self.text()))


def _more_fields() -> list[str]:
    return [name for each in MEASUREMENTS for name in each.fields if name not in Result.__dataclass_fields__]


def _settings(result: Result, of_ihc: bool) -> Hashable:
    """Those that shape the scores, or else those that shape the outlines. One that is unset is left out."""
    return frozenset(
        (name, tuple(value) if isinstance(value, list) else value)
        for name, value in result.settings.items()
        if value and name not in _NEUTRAL_SETTINGS and (name in _IHC_SETTINGS) == of_ihc
    )


def id_key(text: str | None) -> str:
    """Equal however a case or marker was typed or saved: pandas writes 12.0 in a column with a blank."""
    key = "".join(unicodedata.normalize("NFKC", text or "").casefold().split())
    return re.sub(r"^(\d+)[.,]0$", r"\1", key)


def _text(stored: dict[str, object]) -> str:
    return json.dumps(stored, indent=1) + "\n"


def _checksum(stored: dict[str, object]) -> str:
    """Of all but where and how fast it ran, so that equal results have equal checksums."""
    left_out = ("checksum", "path", "device", "seconds")
    counted = {name: value for name, value in stored.items() if name not in left_out}
    return json_hash(counted)


def is_unedited(slide_folder: Path) -> bool:
    """Whether result.json is as gpuroi wrote it. One from before the checksum is judged by its form."""
    if not read_result(slide_folder):
        return False
    stored = json.loads(contents := (slide_folder / RESULT_FILE).read_bytes())
    if "checksum" in stored:
        return bool(stored["checksum"] == _checksum(stored))
    return stored.keys() <= Result("", "").as_dict().keys() and contents == _text(stored).encode()


def _upgraded(stored: Any) -> Any:
    """result.json of any release, as this one writes it. A field that it still lacks takes its default."""
    settings, rows = stored.get("settings", {}), stored.get("regions")
    if settings.get("screen"):  # Until 0.2.0: the path of a second model, which chose where to predict.
        stored = stored | {"settings": settings | {"screen": True}}
    if rows and "bounds" not in rows[0]:  # Until 0.2.0. A square around a disc of the area stands in.
        stored = stored | {"regions": []}
        for row in rows:
            area_px = (row["tissue_area_mm2"] or 0) * 1e6 / (stored["mpp"] or 1) ** 2
            reach = 1.3 * math.sqrt((area_px or (stored["tissue_area_px"] or 1) / len(rows)) / math.pi)
            bounds = [row["x"] - reach, row["y"] - reach, row["x"] + reach, row["y"] + reach]
            stored["regions"].append(row | {"bounds": [round(edge, 1) for edge in bounds]})
    return stored


def _parsed(stored: Any, slide: str) -> Result | None:
    try:
        if stored["format"] != FORMAT_VERSION or not stored["written_by"].startswith("gpuroi "):
            return None
        # In a folder that was copied or renamed, the listed files are another folder's.
        manifest = Manifest(stored["keys"], stored["files"] if stored["slide"] == slide else {})
        stored = _upgraded(stored) | {"slide": slide, "flags": tuple(stored["flags"]), "manifest": manifest}
        stored["error"] = stored.get("error") and Message(stored["error"], stored.get("error_in_python"))
        stored["more"] = {name: stored.get(name) for name in _more_fields()}
        return Result(**{each.name: stored[each.name] for each in fields(Result) if each.name in stored})
    except (KeyError, TypeError, AttributeError):
        return None


def read_result(slide_folder: Path) -> Result | None:
    """None where there is no result.json, or it is damaged, another program's, or of a later format."""
    try:
        return _parsed(json.loads((slide_folder / RESULT_FILE).read_bytes()), slide_folder.name)
    except (OSError, ValueError, RecursionError):
        return None


def stored_results(folder: Path, but: Container[str] = ()) -> list[Result]:
    """Every result in `folder`, by name."""
    files = sorted(file for file in folder.glob(f"*/{RESULT_FILE}") if file.parent.name not in but)
    return [result for file in files if (result := read_result(file.parent))]


def _unusual(results: Iterable[Result], trait: Callable[[Result], Any], by_model: bool = False) -> set[str]:
    """The slides whose trait is not the commonest among those of their marker, and perhaps of their model."""
    groups: dict[Hashable, dict[str, Hashable]] = defaultdict(dict)
    for result in results:
        groups[id_key(result.marker), by_model and result.model_hash][result.slide] = trait(result)
    unusual = set()
    for traits in groups.values():
        usual = statistics.mode(traits.values())
        unusual |= {slide for slide, own in traits.items() if own != usual}
    return unusual


def widest_coverage(finished: Iterable[Result]) -> str:
    return min((result.coverage for result in finished), key=_COVERAGES.index, default=WHOLE)


def read_results(folder: Path) -> list[Result]:
    """`stored_results`, with a flag on those that do not compare with the others."""
    results = stored_results(folder)
    finished = [result for result in results if result.status != FAILED]
    flagged = {
        OTHER_MODEL_FLAG: _unusual(finished, lambda result: result.model_hash),
        OTHER_SETTINGS_FLAG: _unusual((own for own in finished if own.ihc), partial(_settings, of_ihc=True)),
    }
    flagged[OTHER_SETTINGS_FLAG] |= _unusual(finished, partial(_settings, of_ihc=False), by_model=True)
    widest = widest_coverage(finished)
    for result in finished:
        # An array that a map shares among cases cannot be taken for one patient's whole slide.
        if result.coverage != widest and (result.patient or not result.has_cases):
            flagged.setdefault(result.coverage, set()).add(result.slide)
    return [
        result.flagged(*(flag for flag in flagged if result.slide in flagged[flag])) for result in results
    ]


def doubt_of(result: Result, row: RegionRow | None = None) -> float:
    """How much a slide or one of its `regions` needs a second look, from 0 to 1: the order of a review.

    All that are flagged lie above all that are not. Within each half it is the share of the tissue that is a
    close call, unlike the training data or out of focus, were those independent.
    """
    if result.status == FAILED:
        return 1.0
    if row and row["status"] == MISSING:
        return 0.0
    sound = 1.0
    for summary in filter(None, (result.uncertain, result.unfamiliar, result.out_of_focus)):
        sound *= 1 - share_in_doubt(summary, row["name"] if row else None)
    if result.untaught:  # Its share is one of the tumor.
        tumor_fraction = (row.get("tumor_fraction") if row else result.tumor_fraction) or 0
        sound *= 1 - tumor_fraction * share_in_doubt(result.untaught, row["name"] if row else None)
    flags, status = (row["flags"], row["status"]) if row else (result.flags, result.status)
    is_flagged = bool(flags) or status != OK
    return round((is_flagged + 1 - sound) / 2, 4)
