"""Every measurement: how it is computed on a slide or a region, pooled over a case, and shown.

A new one is a subclass of `Measurement` and a place in `MEASUREMENTS`. result.json, the tables, the report
and the figures of a review all follow from that.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, NamedTuple, NotRequired, TypedDict, TypeVar, cast

from gpuroi.files.tables import TableValue
from gpuroi.measuring.ihc.scores import (
    GRADE_COUNTS,
    NO_SCORE_FLAGS,
    GradeCounts,
    Grades,
    IhcScores,
    Scores,
    flag_of,
    scores_of,
)
from gpuroi.settings.classes import STROMA_IDENTITY, TISSUE_CLASS, TUMOR_CLASS, class_identity
from gpuroi.settings.ihc import AREA, CELL, NUCLEAR
from gpuroi.tissue.regions import MISSING, Region

UNLIKE_FLAG = "unlike the training data"
MUCH_UNTAUGHT = 0.25
"""Of the tumor: over twice what other patients' true tumor has on average."""
_LEAST_UNTAUGHT_UM2 = 50_000
"""About ten probes. Fewer could reach that share by chance."""
_UM_PER_MM = 1000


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


class Part(NamedTuple):
    """What is measured: a finished slide, or one of its regions."""

    region: Region | None
    areas: Areas
    grades: Grades | None
    """With `--ihc`. This and all above are the part's own, and all below are the whole slide's."""
    tissue: Any
    """Its outline, in level-0 pixels."""
    polygons: Mapping[str, Iterable[Sequence[Any]]]
    """Each class's, in batches, if a measurement `uses_polygons`."""
    unfamiliar: Doubt | None
    out_of_focus: Doubt
    pen_area_px: float
    calibration: Mapping[str, object]
    """With `--ihc`, the `cuts`, `scale` and `stains`."""
    folder: Path
    """Holds the outlines and the cells, as they were written."""
    untaught: Doubt | None = None
    """Its shares are of what is called tumor."""


_Values = TypeVar("_Values", bound=Mapping[str, object])


class Measurement(Generic[_Values]):
    """Its values are fields of result.json. Any `flags` among them are added to the part's.

    Results from before a measurement have None for its fields, and their regions lack them.
    """

    fields: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    """Each is named after a field, unless `by_column` is overridden."""
    uses_polygons = False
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


class AreaMeasurement(Measurement[Measured]):
    """One that follows from the areas alone, and so is pooled by adding those up."""

    def of(self, areas: Areas) -> Measured:
        raise NotImplementedError

    def compute(self, part: Part) -> Measured:
        return self.of(part.areas)

    def pool(self, parts: Sequence[Measured]) -> Measured:
        """Without a pixel size, slides are weighted by their pixels. Cores do not store those."""
        is_in_mm2 = all(part.get("tissue_area_mm2") is not None for part in parts)
        sizes: list[Any] = [part.get("tissue_area_mm2" if is_in_mm2 else "tissue_area_px") for part in parts]
        if len(parts) == 1 and not is_in_mm2:
            sizes = [1.0]
        if None in sizes:
            return {}
        sums: dict[str, float] = {}
        for part, size in zip(parts, sizes, strict=True):
            for name, own in class_areas(part).items():
                area = own["area_mm2"] if is_in_mm2 else size * own["fraction"]
                sums[name] = sums.get(name, 0) + (area or 0)
        return self.of(Areas(sum(sizes), sums, _UM_PER_MM if is_in_mm2 else None))


def class_areas(values: Measured) -> Mapping[str, ClassArea]:
    """Of each of the model's classes, even if that is only the tumor."""
    tumor = ClassArea(area_mm2=values.get("tumor_area_mm2"), fraction=values.get("tumor_fraction"))
    return values.get("classes") or ({} if tumor["fraction"] is None else {TUMOR_CLASS: tumor})


class TissueAndTumor(AreaMeasurement):
    fields = ("tissue_area_mm2", "tumor_area_mm2", "tumor_fraction")
    columns = (
        Column("tissue_area_mm2", "Tissue area", ",.3f", " mm²", heading="Tissue mm²"),
        Column("tumor_area_mm2", "Tumor area", ",.3f", " mm²", heading="Tumor mm²"),
        Column("tumor_fraction", "Tumor share", ".1%", full=1, heading="Tumor %", has_spread=True),
    )

    def of(self, areas: Areas) -> Measured:
        tumor = areas.of(TUMOR_CLASS)
        return {
            "tissue_area_mm2": areas.in_mm2(areas.tissue),
            "tumor_area_mm2": tumor["area_mm2"],
            "tumor_fraction": tumor["fraction"],
        }


class FurtherClasses(AreaMeasurement):
    fields = ("classes",)

    def of(self, areas: Areas) -> Measured:
        classes = {name: areas.of(name) for name in areas.classes}
        return {"classes": classes} if areas.has_further_classes else {}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        row: dict[Column, TableValue] = {}
        for name, own in (values.get("classes") or {}).items():
            if name != TUMOR_CLASS:
                area, fraction = _class_columns(name)
                row |= {area: own["area_mm2"], fraction: own["fraction"]}
        return row


def _stem(class_name: str) -> str:
    return class_identity(class_name).replace(" ", "_")


@lru_cache(maxsize=256)
def _class_columns(name: str) -> tuple[Column, Column]:
    if (stem := _stem(name)) in ("tissue", "out_of_focus", "pen"):  # These have an area column already.
        stem = f"class_{stem}"
    fraction = Column(f"{stem}_fraction", f"{name} share", ".1%", full=1, heading=f"{name} %")
    return Column(f"{stem}_area_mm2"), fraction


def _stroma_among(classes: Mapping[str, object]) -> str | None:
    """The stroma's name, if there is tumor too."""
    found = (name for name in classes if class_identity(name) == STROMA_IDENTITY and TUMOR_CLASS in classes)
    return next(found, None)


class TumorStromaRatio(AreaMeasurement):
    fields = ("tumor_stroma_ratio",)
    columns = (Column("tumor_stroma_ratio", "Tumor-stroma ratio", ".1%", full=1, heading="TSR"),)

    def of(self, areas: Areas) -> Measured:
        if not areas.has_further_classes:
            return {}
        stroma = _stroma_among(areas.classes)
        both = areas.classes[TUMOR_CLASS] + areas.classes[stroma] if stroma else 0
        return {"tumor_stroma_ratio": round(areas.classes[TUMOR_CLASS] / both, 6) if both else None}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        has_ratio = _stroma_among(values.get("classes") or {})
        return dict.fromkeys(self.columns, values.get("tumor_stroma_ratio")) if has_ratio else {}


class StromaPercent(TumorStromaRatio):
    """What studies mean by the tumor-stroma ratio: the stroma's share of tumor and stroma together."""

    fields = ("stroma_percent",)
    columns = (Column("stroma_percent", "Stroma percentage", ".1f", "%", 100, heading=""),)

    def of(self, areas: Areas) -> Measured:
        values = super().of(areas)
        return {"stroma_percent": _stroma_percent(values)} if values else {}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        return dict.fromkeys(super().by_column(values), _stroma_percent(values))


def _stroma_percent(values: Measured) -> float | None:
    ratio = values.get("tumor_stroma_ratio")
    return None if ratio is None else round(100 * (1 - ratio), 4)


class Artifacts(Measurement[Measured]):
    """Flags what is unlike the training data or out of focus. A slide also has its areas of blur and pen."""

    fields = ("out_of_focus_area_mm2", "pen_area_mm2")
    columns = tuple(map(Column, fields))

    def compute(self, part: Part) -> Measured:
        flags = []
        for flag, doubt, least_share in (
            (UNLIKE_FLAG, part.unfamiliar, 0.25),
            ("out of focus", part.out_of_focus, 0.1),
        ):
            if not doubt:  # Without a model, nothing is unfamiliar.
                continue
            is_much = share_in_doubt(doubt, part.region.name if part.region else None) >= least_share
            if is_much or (flag == UNLIKE_FLAG and _has_much_untaught(part)):
                flags.append(flag)
            elif doubt["places"] and not part.region:
                flags.append(f"partly {flag}")
        if part.region:
            return {"flags": flags}
        return {
            "flags": flags,
            "out_of_focus_area_mm2": part.areas.in_mm2(part.out_of_focus["share"] * part.areas.tissue),
            "pen_area_mm2": part.areas.in_mm2(part.pen_area_px),
        }


def share_in_doubt(doubt: Doubt, region: str | None) -> float:
    return (doubt["regions"].get(region) if region else doubt["share"]) or 0


def _untaught_share(part: Part) -> float:
    return share_in_doubt(part.untaught, part.region.name if part.region else None) if part.untaught else 0


def _untaught_px(part: Part) -> float:
    return _untaught_share(part) * part.areas.classes.get(TUMOR_CLASS, 0)


def _has_much_untaught(part: Part) -> bool:
    area_um2 = _untaught_px(part) * (part.areas.mpp or 1) ** 2
    return _untaught_share(part) >= MUCH_UNTAUGHT and area_um2 >= _LEAST_UNTAUGHT_UM2


class UntaughtTumor(Measurement[Measured]):
    """The part of the tumor's area that is unlike the tumor that the model was taught."""

    fields = ("untaught_tumor_area_mm2",)
    columns = (Column(*fields, "Untaught tumor", ",.3f", " mm²", heading="Untaught mm²"),)

    def compute(self, part: Part) -> Measured:
        return {"untaught_tumor_area_mm2": part.areas.in_mm2(_untaught_px(part))} if part.untaught else {}

    def pool(self, parts: Sequence[Measured]) -> Measured:
        areas = [area for part in parts if (area := part.get("untaught_tumor_area_mm2")) is not None]
        return {"untaught_tumor_area_mm2": round(sum(areas), 10)} if len(areas) == len(parts) else {}


_DENSITY = Column("mean_density", "Mean DAB density", ".2f", heading="")
_SCORE_COLUMNS = {
    NUCLEAR: (
        Column("percent_positive", "Positive cells", ".1f", "%", 100, "Positive %", has_spread=True),
        Column("h_score", "H-score", ".0f", full=300, has_spread=True),
        Column("allred", "Allred score", ".0f", full=8, heading="Allred"),
        _DENSITY,
        *map(Column, ("positive", *GRADE_COUNTS)),
    ),
    AREA: (
        Column("positive_area_fraction", "Positive area", ".1%", "", 1, "Positive area %", has_spread=True),
        _DENSITY._replace(has_spread=True),
        *(Column(f"{grade}_area_fraction") for grade in GRADE_COUNTS),
    ),
}
_SCORE_COLUMNS[CELL] = _SCORE_COLUMNS[NUCLEAR]
_SCORED_IN, _CELL_COUNT = Column("scored_in"), Column("", "Cells", ".0f", heading="")


class Ihc(Measurement[Measured]):
    """A core with too few cells for a score still adds them to its case."""

    fields = ("ihc",)
    comes_first = True
    pooled_flags = NO_SCORE_FLAGS

    def _of(self, grades: Grades, **calibration: object) -> Measured:
        """The headline is the tumor's, or the tissue's where no model outlines a tumor."""
        classes = {name: scores_of(own, grades.mode) for name, own in grades.counts.items()}
        inside = TUMOR_CLASS if TUMOR_CLASS in classes else TISSUE_CLASS
        headline = {"mode": grades.mode, "inside": inside, **classes.pop(inside)}
        ihc = cast(IhcScores, {**headline, "classes": classes, **calibration})
        flag = flag_of(grades.counts[inside], grades.mode)
        return {"ihc": ihc, "flags": [flag] if flag else []}

    def compute(self, part: Part) -> Measured:
        if not part.grades:
            return {}
        if not part.region:
            return self._of(part.grades, **part.calibration)
        return {"ihc": None} if part.region.status == MISSING else self._of(part.grades)

    def pool(self, parts: Sequence[Measured]) -> Measured:
        if not (scored := [ihc for part in parts if (ihc := part.get("ihc"))]):
            return {}
        sums: dict[str, GradeCounts] = {}
        for ihc in scored:
            for name, own in {ihc["inside"]: ihc, **ihc["classes"]}.items():
                sums[name] = sums.get(name, GradeCounts()) + GradeCounts.from_scores(own)
        return self._of(Grades(scored[0]["mode"], sums))

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        if not (ihc := values.get("ihc")):
            return {}
        columns = _SCORE_COLUMNS[ihc["mode"]]
        row: dict[Column, TableValue] = {_SCORED_IN: ihc["inside"]}
        row.update(zip(columns, _picked(ihc, columns), strict=True))
        if ihc["mode"] != AREA:
            row[_CELL_COUNT] = ihc["positive"] + ihc["negative"]
        for name, own in ihc["classes"].items():
            row.update(zip(_score_columns_of(name, ihc["mode"]), _picked(own, columns), strict=True))
        return row


def _picked(scores: Scores, columns: Sequence[Column]) -> list[Any]:
    known: dict[str, Any] = dict(scores)
    if scores.get("positive_area_fraction") is not None:
        total = scores["positive"] + scores["negative"]
        known |= {f"{grade}_area_fraction": round(known[grade] / total, 6) for grade in GRADE_COUNTS}
    return [known.get(column.name) for column in columns]


@lru_cache(maxsize=256)
def _score_columns_of(class_name: str, mode: str) -> list[Column]:
    return [Column(f"{_stem(class_name)}_{column.name}") for column in _SCORE_COLUMNS[mode]]


MEASUREMENTS: list[Measurement[Any]] = [
    TissueAndTumor(),
    Artifacts(),
    FurtherClasses(),
    TumorStromaRatio(),
    Ihc(),
    StromaPercent(),
    UntaughtTumor(),
]


def _joined(each: Iterable[Measured]) -> Measured:
    joined: Measured = {"flags": []}
    for values in each:
        joined = {**joined, **values, "flags": [*joined["flags"], *values.get("flags", ())]}
    return joined


def measured(part: Part) -> Measured:
    return _joined(measurement.compute(part) for measurement in MEASUREMENTS)


def pooled(parts: Sequence[Measured]) -> Measured:
    """Several cores or slides as one: areas and cells are added up, and the shares follow from the sums."""
    return _joined(measurement.pool(parts) for measurement in MEASUREMENTS if parts)


def figures_of(*parts: Measured) -> dict[Column, Any]:
    """The numbers that the pages may show, in their order. Of several parts, it has the columns of all."""
    in_order = sorted(MEASUREMENTS, key=lambda measurement: not measurement.comes_first)
    pairs = (
        pair for measurement in in_order for part in parts for pair in measurement.by_column(part).items()
    )
    return {column: value for column, value in pairs if column.label}
