"""The largest focus of tumor, and the number of foci. A focus is one of the tumor's outlines."""

from collections.abc import Sequence

import cv2
import numpy as np

from gpuroi.geometry.tracing import UNITS_PER_PX, TracedBatch
from gpuroi.measuring.base import Column, Foci, Measured, Measurement, Part
from gpuroi.ops.arrays import HostArray

SPECK_UM2 = 2500
"""A smaller outline, of under about 25 cells, is not counted and has no bed. It may be the largest focus."""
_CORNERS_AT_ONCE = 256


def is_speck(batch: TracedBatch, mpp: float) -> HostArray:
    return np.asarray(batch.areas * mpp**2 < SPECK_UM2)


def _diameter_px(ring: HostArray) -> float:
    """The furthest two points are corners of the convex hull."""
    corners = (cv2.convexHull(ring)[:, 0] / UNITS_PER_PX) @ (1, 1j)
    some = np.array_split(corners, len(corners) // _CORNERS_AT_ONCE + 1)
    return float(max(abs(own[:, None] - corners).max() for own in some))


def with_foci_of(batch: TracedBatch, mpp: float, so_far: Foci) -> Foci:
    if not len(batch):
        return so_far
    sides = batch.bounds[:, 2:] - batch.bounds[:, :2]
    may_be_largest = np.hypot(*sides.T) >= max(sides.max(), so_far.largest_px)
    rings = (batch.xy[batch.starts[at] : batch.starts[at + 1]] for at in batch.shells[:-1][may_be_largest])
    largest_px = max([so_far.largest_px, *map(_diameter_px, rings)])
    return Foci(so_far.number + int(np.count_nonzero(~is_speck(batch, mpp))), largest_px)


class TumorFoci(Measurement[Measured]):
    fields = ("largest_focus_mm", "tumor_foci")
    columns = (
        Column("largest_focus_mm", "Largest focus", ".2f", " mm"),
        Column("tumor_foci", "Foci", ",.0f", heading=""),
    )

    def compute(self, part: Part) -> Measured:
        if not part.tumor or not part.areas.mpp:
            return {}
        number, largest_px = part.tumor.foci
        return {"largest_focus_mm": round(largest_px * part.areas.mpp / 1000, 5), "tumor_foci": number}

    def pool(self, parts: Sequence[Measured]) -> Measured:
        if any(part.get("tumor_foci") is None for part in parts):
            return {}
        return {
            "largest_focus_mm": max(part["largest_focus_mm"] or 0.0 for part in parts),
            "tumor_foci": sum(part["tumor_foci"] or 0 for part in parts),
        }
