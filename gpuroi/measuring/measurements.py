"""Every measurement: how it is computed on a slide or a region, pooled over a case, and shown.

A new one is a subclass of `Measurement` and a place in `MEASUREMENTS`. result.json, the tables, the report
and the figures of a review all follow from that.
"""

from collections.abc import Sequence
from typing import Any

from gpuroi.measuring.areas import FurtherClasses, StromaPercent, TissueAndTumor, TumorStromaRatio
from gpuroi.measuring.artifacts import Artifacts, UntaughtTumor
from gpuroi.measuring.base import Column, Measured, Measurement, Part, joined
from gpuroi.measuring.foci import TumorFoci
from gpuroi.measuring.ihc.hot_spot import NuclearHotSpot
from gpuroi.measuring.ihc.measurement import Ihc
from gpuroi.measuring.zones import InvasiveMargin, TumorBed

MEASUREMENTS: list[Measurement[Any]] = [
    TissueAndTumor(),
    Artifacts(),
    FurtherClasses(),
    TumorStromaRatio(),
    Ihc(),
    StromaPercent(),
    UntaughtTumor(),
    NuclearHotSpot(),
    TumorFoci(),
    TumorBed(),
    InvasiveMargin(),
]


def measured(part: Part) -> Measured:
    return joined(measurement.compute(part) for measurement in MEASUREMENTS)


def pooled(parts: Sequence[Measured]) -> Measured:
    """Several cores or slides as one: areas and cells are added up, and the shares follow from the sums."""
    return joined(measurement.pool(parts) for measurement in MEASUREMENTS if parts)


def figures_of(*parts: Measured) -> dict[Column, Any]:
    """The numbers that the pages may show, in their order. Of several parts, it has the columns of all."""
    in_order = sorted(MEASUREMENTS, key=lambda measurement: not measurement.comes_first)
    pairs = (
        pair for measurement in in_order for part in parts for pair in measurement.by_column(part).items()
    )
    return {column: value for column, value in pairs if column.label}
