"""What a measurement is: how it is computed on a slide or a region, pooled over a case, and shown."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar, cast

from gpuroi.files.tables import TableValue
from gpuroi.measuring.ihc.scores import Grades, IhcScores
from gpuroi.settings.classes import TUMOR_CLASS, class_identity
from gpuroi.tissue.regions import MISSING, Region


class ClassArea(TypedDict):
    area_mm2: float | None
    fraction: float | None


class Doubt(TypedDict):
    """The share of the tissue that is in doubt, on the slide and in each region, and its largest places."""

    share: float
    regions: dict[str, float | None]
    places: NotRequired[list[list[int]]]


class Measured(TypedDict, total=False):
    """The values of a slide, a region or a case."""

    flags: Sequence[str]
    tissue_area_mm2: float | None
    tumor_area_mm2: float | None
    tumor_fraction: float | None
    tissue_area_px: float | None
    classes: dict[str, ClassArea] | None
    tumor_stroma_ratio: float | None
    stroma_percent: float | None
    out_of_focus_area_mm2: float | None
    pen_area_mm2: float | None
    untaught_tumor_area_mm2: float | None
    ihc: IhcScores | None
    largest_focus_mm: float | None
    tumor_foci: int | None
    tumor_bed_area_mm2: float | None
    tumor_bed: "Measured | None"
    margins: "dict[str, Measured] | None"
    positive_per_mm2: float | None
    """Only in `margins`."""


class RegionRow(Measured):
    """One of `regions` in result.json. Positions are in level-0 pixels."""

    name: str
    x: float
    y: float
    bounds: list[float]
    status: str
    block: int | None
    row: int | None
    column: int | None
    case: str | None


class Column(NamedTuple):
    name: str
    """Its heading in the CSV files, if they have it."""
    label: str = ""
    """Its name in a review. Without one, only the CSV files have it."""
    form: str = ""
    """Python's format of a number, of which the pages know `.3f` and `.1%`. Empty for text."""
    unit: str = ""
    """As it follows the number, with any space."""
    full: float | None = None
    """The top of its scale, if a grid of cores can be colored by it."""
    heading: str | None = None
    """In the report, where that is not the label and the unit. An empty one leaves it out."""
    has_spread: bool = False
    """Whether a case also gives the least, the greatest and the standard deviation of its parts."""


def column_stem(class_name: str) -> str:
    return class_identity(class_name).replace(" ", "_")


class Areas(NamedTuple):
    """In pixels of `mpp` µm."""

    tissue: float
    classes: Mapping[str, float]
    mpp: float | None
    decimals: int = 10

    def in_mm2(self, area: float) -> float | None:
        return round(area * self.mpp**2 / 1e6, self.decimals) if self.mpp else None

    def of(self, class_name: str) -> ClassArea:
        if (area := self.classes.get(class_name)) is None:
            return {"area_mm2": None, "fraction": None}
        fraction = round(min(1.0, area / self.tissue), 6) if self.tissue else None
        return {"area_mm2": self.in_mm2(area), "fraction": fraction}

    @property
    def has_further_classes(self) -> bool:
        return any(name != TUMOR_CLASS for name in self.classes)


class Foci(NamedTuple):
    number: int = 0
    largest_px: float = 0.0


class Zone(NamedTuple):
    """The tumor bed, its center or one of its bands."""

    outline: Any
    areas: Areas
    grades: Grades | None


class TumorShape(NamedTuple):
    foci: Foci
    zones: Mapping[str, Zone]


class Part(NamedTuple):
    """What is measured: a finished slide, or one of its regions."""

    region: Region | None
    areas: Areas
    tumor: TumorShape | None
    """Given a model of tumor and a pixel size."""
    grades: Grades | None
    """With `--ihc`. This and all above are the part's own, and all below are the whole slide's."""
    tissue: Any
    """Its outline, in level-0 pixels."""
    polygons: Mapping[str, Iterable[Sequence[Any]]]
    """Each class's, in batches."""
    unfamiliar: Doubt | None
    out_of_focus: Doubt
    pen_area_px: float
    calibration: Mapping[str, object]
    """With `--ihc`, the `cuts`, `scale` and `stains`."""
    folder: Path
    """Holds the outlines and the cells, as they were written."""
    untaught: Doubt | None = None
    """Its shares are of what is called tumor."""

    @property
    def is_missing(self) -> bool:
        return bool(self.region and self.region.status == MISSING)


_Values = TypeVar("_Values", bound=Mapping[str, object])


class Measurement(Generic[_Values]):
    """Its values are fields of result.json. Any `flags` among them are added to the part's.

    Results from before a measurement have None for its fields, and their regions lack them.
    """

    fields: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    """Each is named after a field, unless `by_column` is overridden."""
    comes_first = False
    """On the pages. In the CSV files, later measurements come last, so that columns keep their places."""
    pooled_flags: tuple[str, ...] = ()
    """Those that a case gets from `pool`, and does not take over from its parts."""

    def compute(self, part: Part) -> _Values:
        raise NotImplementedError

    def pool(self, parts: Sequence[_Values]) -> _Values:
        """A case's values, from one or more parts that hold tissue and were measured alike. Default: none."""
        return cast(_Values, {})

    def by_column(self, values: _Values) -> dict[Column, TableValue]:
        """Its share of a table's row."""
        known = (column for column in self.columns if values.get(column.name) is not None)
        return {column: cast(TableValue, values[column.name]) for column in known}


def joined(each: Iterable[Measured]) -> Measured:
    """The values of several measurements as one. A later one may add fields to an earlier one's `ihc`."""
    whole: Measured = {"flags": []}
    for values in each:
        earlier_ihc = whole.get("ihc")
        whole = {**whole, **values, "flags": [*whole["flags"], *values.get("flags", ())]}
        if earlier_ihc and (more := values.get("ihc")):
            whole["ihc"] = earlier_ihc | more
    return whole
