"""The tumor bed and its margins on a slide and in each of its regions, from the finished outlines."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from gpuroi.geometry.raster import shares_covered
from gpuroi.geometry.tracing import PolygonBatches, TracedBatch
from gpuroi.measuring.base import Areas, Zone
from gpuroi.measuring.bed_outlines import find_beds, margins_of, owners_of
from gpuroi.measuring.foci import is_speck
from gpuroi.measuring.ihc.scores import Grades
from gpuroi.measuring.regions import AREA_DECIMALS, SlideRegions
from gpuroi.measuring.zones import BED, MARGIN_ZONES
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TUMOR_CLASS

_SAMPLE_STEP_UM = 4
"""Between the points at which the classes' shares of a zone are counted."""


class OneBed(NamedTuple):
    """The outline around one group of foci, with its area and the tumor's."""

    outline: Any
    areas: Areas


class SlideZones:
    """Its lists have the slide first, and then each region. `outlines` has each class's, in batches.

    They may overstep the `tissue` by `slack_px`.
    """

    def __init__(
        self,
        outlines: Mapping[str, Sequence[TracedBatch]],
        tissue: Any,
        regions: SlideRegions | None,
        mpp: float,
        slack_px: float,
        margin_um: float | None,
    ) -> None:
        self._outlines, self._regions, self._mpp = outlines, regions, mpp
        self._has_margins = bool(margin_um)
        self._inside = [shapely.point_on_surface(batch.polygons()) for batch in outlines[TUMOR_CLASS]]
        """A point within each of the tumor's outlines."""
        pieces = regions.apart(tissue) if regions else shapely.get_parts(tissue)
        beds = find_beds(self._foci(), np.array(pieces, object), mpp, slack_px)
        polygons = {BED: [polygon for bed in beds for polygon in bed.polygons]}
        if margin_um:
            margins = [margins_of(bed, margin_um, mpp) for bed in beds]
            for place, zone in enumerate(MARGIN_ZONES):
                polygons[zone] = [polygon for own in margins for polygon in own[place]]
        self._shapes = {
            zone: list(map(shapely.MultiPolygon, [own, *(regions.pieces_inside(own) if regions else ())]))
            for zone, own in polygons.items()
        }
        in_each_px, self._outside_beds_px = self._tumor_px(polygons[BED], slack_px)
        self.beds = [
            OneBed(bed, Areas(bed.area, {TUMOR_CLASS: min(tumor_px, bed.area)}, mpp, AREA_DECIMALS))
            for bed, tumor_px in zip(polygons[BED], in_each_px.tolist(), strict=True)
        ]

    def _foci(self) -> Iterator[tuple[TracedBatch, HostArray]]:
        for batch, inside in zip(self._outlines[TUMOR_CLASS], self._inside, strict=True):
            if (counts := ~is_speck(batch, self._mpp)).any():
                yield batch.where(counts), inside[counts]

    @property
    def to_score(self) -> list[Any]:
        """The outlines that get IHC scores: with a margin all, and else none."""
        return [shape for shapes in self._shapes.values() for shape in shapes] if self._has_margins else []

    def _tumor_px(self, beds: Sequence[Any], slack_px: float) -> tuple[HostArray, HostArray]:
        """The tumor in each bed; and the specks outside them all, on the slide and in each region."""
        inside, outside = np.zeros(len(beds)), np.zeros(len(self._shapes[BED]))
        shapely.prepare(outlines := np.array(beds, object))
        for batch, points in zip(self._outlines[TUMOR_CLASS], self._inside, strict=True):
            owners = owners_of(points, outlines, slack_px)
            np.add.at(inside, owners[owners >= 0], batch.areas[owners >= 0])
            lone = batch.where(owners < 0)
            outside[0] += batch.areas[owners < 0].sum()
            if self._regions:
                outside[1:] += self._regions.areas_inside(list(lone.polygons()))
        return inside, outside

    def _sampled_px(self, name: str, zone_names: Sequence[str]) -> dict[str, HostArray]:
        """A class's area in each of these zones."""
        shapes = [shape for zone in zone_names for shape in self._shapes[zone]]
        shares = shares_covered(shapes, PolygonBatches(self._outlines[name]), _SAMPLE_STEP_UM / self._mpp)
        areas = (shares * shapely.area(shapes)).reshape(-1, len(self._shapes[BED]))
        return dict(zip(zone_names, areas, strict=True))

    def measured(self, tumor_px: Sequence[float], grades: Sequence[Grades]) -> Iterator[dict[str, Zone]]:
        """`tumor_px` is the tumor's area on the slide and in each region; `grades` those of `to_score`."""
        in_zones = {}
        for name in self._outlines:  # The tumor's area in the bed is known exactly.
            in_zones[name] = self._sampled_px(
                name, [own for own in self._shapes if (own, name) != (BED, TUMOR_CLASS)]
            )
        in_zones[TUMOR_CLASS][BED] = (tumor_px - self._outside_beds_px).clip(
            0, shapely.area(self._shapes[BED])
        )
        for part in range(len(tumor_px)):
            scored, zones = dict(zip(self._shapes, grades[part :: len(tumor_px)], strict=False)), {}
            for zone, shapes in self._shapes.items():
                classes = {name: own[zone][part].item() for name, own in in_zones.items()}
                areas = Areas(shapes[part].area, classes, self._mpp, AREA_DECIMALS)
                zones[zone] = Zone(shapes[part], areas, scored.get(zone))
            yield zones
