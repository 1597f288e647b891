"""What `--regions` and `--tma` add to a prediction: named parts of a slide, each with its own areas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from gpuroi.measuring.ihc.scores import Grades
from gpuroi.measuring.measurements import Areas, Part, RegionRow, measured
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.regions import MISSING, NO_TISSUE, OFF_GRID, Region

_DECIMALS = 8
"""Of a region's areas in mm²."""


@dataclass(frozen=True)
class SlideRegions:
    regions: tuple[Region, ...]
    found_here: bool
    """Whether these are cores that gpuroi found, as opposed to the user's outlines."""

    @property
    def present(self) -> list[Region]:
        return [region for region in self.regions if region.status != MISSING]

    @property
    def flags(self) -> list[str]:
        flags = {flag for region in self.regions for flag in region.flags}
        if any(region.status == OFF_GRID for region in self.regions):
            flags.add("cores off the grid")
        return sorted(flags)

    def restrict(self, tissue: TissueMask) -> TissueMask:
        return tissue.within(region.outline for region in self.present)

    def clip(self, tissue_outline: Any) -> Any:
        inside = shapely.union_all([region.outline for region in self.present])
        pieces = _pieces_inside(shapely.STRtree(shapely.get_parts(tissue_outline)), inside)
        return shapely.MultiPolygon([piece for _, piece in pieces])

    @cached_property
    def _owned(self) -> list[tuple[str, Any]]:
        """Where regions overlap, the smaller one has the tumor."""
        regions, owned = self.present, []
        outlines = shapely.STRtree([region.outline for region in regions])
        for index, region in enumerate(regions):
            own = region.outline
            for other in sorted(outlines.query(own, predicate="intersects")):
                if (regions[other].outline.area, other) < (region.outline.area, index):
                    own = own.difference(regions[other].outline)
            owned.append((region.name, own))
        return owned

    def cut(self, tumor: Sequence[Any]) -> list[tuple[str, Any]]:
        """The tumor inside each region, with its name, in the order of the polygons."""
        tree = shapely.STRtree(tumor)
        pieces = [(at, name, piece) for name, own in self._owned for at, piece in _pieces_inside(tree, own)]
        return [(name, piece) for _, name, piece in sorted(pieces, key=lambda found: found[0])]

    def areas_inside(self, polygons: Sequence[Any]) -> Any:
        """An array of their area in each region."""
        tree = shapely.STRtree(polygons)
        return np.array(
            [sum(p.area for _, p in _pieces_inside(tree, region.outline)) for region in self.regions]
        )

    def rows(
        self, slide: Part, areas_px: Mapping[str, Any], grades: Sequence[Grades], flags: Sequence[str]
    ) -> list[RegionRow]:
        """Measure each region. `areas_px` has each class's `areas_inside`; `flags` go to all present."""
        rows, tissue_areas = [], self.areas_inside(shapely.get_parts(slide.tissue)).tolist()
        for index, (region, tissue_px) in enumerate(zip(self.regions, tissue_areas, strict=True)):
            if is_there := region.status != MISSING:
                classes = {name: own[index].item() for name, own in areas_px.items()}
                areas = Areas(tissue_px, classes, slide.areas.mpp, _DECIMALS)
            else:
                areas = Areas(0, dict.fromkeys(areas_px, 0), None)
            own = measured(
                slide._replace(region=region, areas=areas, grades=grades[index] if grades else None)
            )
            center, is_empty = (
                region.outline.centroid,
                not tissue_px and region.status not in (MISSING, OFF_GRID),
            )
            row: RegionRow = {
                "name": region.name,
                "x": round(center.x, 1),
                "y": round(center.y, 1),
                "bounds": [round(edge, 1) for edge in region.outline.bounds],
                "status": NO_TISSUE if is_empty else region.status,
                "block": region.block,
                "row": region.row,
                "column": region.column,
                "case": region.case,
                **own,
                "flags": [*region.flags, *own["flags"], *(flags if is_there else ())],
            }
            rows.append(row)
        return rows


def _pieces_inside(tree: Any, outline: Any) -> list[tuple[int, Any]]:
    """The tree's polygons cut to an outline, on the 0.01 px grid that QuPath snaps to, by their index."""
    # By bounds alone: with a predicate, GEOS takes gigabytes over a polygon that runs through many regions.
    touching = tree.geometries[indices := np.sort(tree.query(outline))]
    shapely.prepare(outline)
    crossing = ~shapely.covers(outline, touching)
    touching[crossing] = shapely.intersection(touching[crossing], outline, grid_size=0.01)
    pieces, owners = shapely.get_parts(touching, return_index=True)
    return [(at, piece) for at, piece in zip(indices[owners], pieces, strict=True) if piece.area > 0]
