"""The hot spot of a nuclear marker: of all groups of a scored nucleus and its nearest, the most positive."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import shapely

from gpuroi.files.tables import TableValue
from gpuroi.measuring.base import Column, Measured, Measurement, Part
from gpuroi.measuring.ihc.scores import HotSpot, flag_of
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.hot_spot import hottest_group
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS
from gpuroi.settings.ihc import NUCLEAR

GROUP_CELLS = 500
_PERCENT = Column("hot_spot_percent_positive", "Hot spot", ".1f", "%", 100, "Hot spot %")


class ScoredNuclei:
    """Their places on a grid of `scale` level-0 pixels, and which are positive: nine bytes for each."""

    def __init__(self, scale: float, band_px: int) -> None:
        self._scale, self._band_px = scale, band_px
        self._bands = [(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.uint8))]

    def add(self, x: HostArray, y: HostArray, is_positive: HostArray) -> None:
        """A band's, from left to right. Bands come from the top down."""
        self._bands.append((x.astype(np.int32), y.astype(np.int32), is_positive.astype(np.uint8)))

    def _band_starts(self, y: HostArray) -> HostArray:
        bands = y // self._band_px
        return np.searchsorted(bands, np.arange(bands.max(initial=0) + 2, dtype=bands.dtype))

    def _hot_spot(self, x: HostArray, y: HostArray, is_positive: HostArray) -> HotSpot | None:
        if len(x) < GROUP_CELLS:
            return None
        points = x, y, self._band_starts(y), self._band_px
        center, positives, radius = hottest_group(points, is_positive, GROUP_CELLS)
        return {
            "percent_positive": round(100 * positives / GROUP_CELLS, 3),
            "cells": GROUP_CELLS,
            "x": round((x.item(center) + 0.5) * self._scale, 2),
            "y": round((y.item(center) + 0.5) * self._scale, 2),
            "radius_px": round(radius * self._scale, 2),
        }

    def hot_spots(self, outlines: Sequence[Any]) -> list[HotSpot | None]:
        """That of them all, and then that of those within each outline."""
        x, y, is_positive = map(np.concatenate, zip(*self._bands, strict=True))
        self._bands = [(x, y, is_positive)]
        found, starts = [self._hot_spot(x, y, is_positive)], self._band_starts(y)
        for outline in outlines:
            left, top, right, bottom = np.nan_to_num(outline.bounds) // self._scale
            first, last = int(top // self._band_px), int(bottom // self._band_px)
            start, stop = starts.take([first, last + 1], mode="clip")
            near = start + np.flatnonzero((x[start:stop] >= left) & (x[start:stop] <= right))
            shapely.prepare(outline)
            own = near[shapely.contains_xy(outline, *((axis[near] + 0.5) * self._scale for axis in (x, y)))]
            found.append(self._hot_spot(x[own], y[own], is_positive[own]))
        return found


def hot_spot_of(values: Measured) -> HotSpot | None:
    return ihc.get("hot_spot") if (ihc := values.get("ihc")) else None


def _within_ihc(spot: HotSpot | None) -> Measured:
    return cast(Measured, {"ihc": {"hot_spot": spot}})


class NuclearHotSpot(Measurement[Measured]):
    """It adds `hot_spot` to the scores. What has no score has no hot spot, and a case takes its hottest."""

    comes_first = True

    def compute(self, part: Part) -> Measured:
        if not (grades := part.grades) or grades.mode != NUCLEAR or part.is_missing:
            return {}
        scored = grades.counts.get(TUMOR_CLASS, grades.counts[TISSUE_CLASS])
        return _within_ihc(None if flag_of(scored, NUCLEAR) else grades.hot_spot)

    def pool(self, parts: Sequence[Measured]) -> Measured:
        if not all("hot_spot" in (part.get("ihc") or {}) for part in parts):
            return {}
        spots = filter(None, map(hot_spot_of, parts))
        return _within_ihc(max(spots, key=lambda spot: spot["percent_positive"], default=None))

    def by_column(self, values: Measured) -> dict[Column, TableValue]:
        if "hot_spot" not in (values.get("ihc") or {}):
            return {}
        return {_PERCENT: spot["percent_positive"] if (spot := hot_spot_of(values)) else None}
