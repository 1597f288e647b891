"""The measurements that follow from the areas of the tissue and its classes."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from gpuroi.files.tables import TableValue
from gpuroi.measuring.base import Areas, ClassArea, Column, Measured, Measurement, Part, column_stem
from gpuroi.settings.classes import STROMA_IDENTITY, TUMOR_CLASS, class_identity

_UM_PER_MM = 1000
_TAKEN_STEMS = ("tissue", "out_of_focus", "pen", "tumor_bed", "center", "inner_margin", "outer_margin")
"""These have an area column already."""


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


@lru_cache(maxsize=256)
def _class_columns(name: str) -> tuple[Column, Column]:
    if (stem := column_stem(name)) in _TAKEN_STEMS:
        stem = f"class_{stem}"
    fraction = Column(f"{stem}_fraction", f"{name} share", ".1%", full=1, heading=f"{name} %")
    return Column(f"{stem}_area_mm2"), fraction


def _stroma_among(classes: Mapping[str, object]) -> str | None:
    """The stroma's name, if there is tumor too."""
    found = (name for name in classes if class_identity(name) == STROMA_IDENTITY and TUMOR_CLASS in classes)
    return next(found, None)


class TumorStromaRatio(AreaMeasurement):
    fields = ("tumor_stroma_ratio",)
    columns = (Column("tumor_stroma_ratio"),)
    """Not on the pages, where it would be taken for the stroma's share."""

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
    columns = (Column("stroma_percent", "Stroma of tumor and stroma", ".1f", "%", 100, "Stroma % of both"),)

    def of(self, areas: Areas) -> Measured:
        values = super().of(areas)
        return {"stroma_percent": _stroma_percent(values)} if values else {}

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        percent = values.get("stroma_percent")  # Results of 0.3.0 have only the ratio.
        return dict.fromkeys(
            super().by_column(values), _stroma_percent(values) if percent is None else percent
        )


def _stroma_percent(values: Measured) -> float | None:
    ratio = values.get("tumor_stroma_ratio")
    return None if ratio is None else round(100 * (1 - ratio), 4)
