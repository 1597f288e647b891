"""Outlines as ASAP XML, which has no holes: they become outlines of the group Exclusion."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gpuroi.files.atomic import atomic_path
from gpuroi.labels.formats import Geometry
from gpuroi.labels.formats.reading import PREDICTED_NAME
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.classes import TISSUE_CLASS, TUMOR_CLASS

_COLORS = {TUMOR_CLASS: "#C80000", TISSUE_CLASS: "#009682", "Exclusion": "#3C64DC"}


def _without_holes(area: Geometry) -> Iterator[Geometry]:
    """Pieces that together are `area`, made by cutting it through its holes."""
    for part in shapely.get_parts(area):
        if part.geom_type != "Polygon" or part.is_empty:
            continue
        if not part.interiors:
            yield part
            continue
        x0, y0, x1, y1 = part.bounds
        holes = shapely.bounds(shapely.get_rings(part)[1:])
        x = np.sort(holes[:, 0] + holes[:, 2])[len(holes) // 2] / 2
        for side in (shapely.box(x0, y0, x, y1), shapely.box(x, y0, x1, y1)):
            yield from _without_holes(part.intersection(side))


def _shells(polygons: Sequence[Geometry]) -> Any:
    return shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(polygons)))


def _rings(
    label: str, polygons: Sequence[Geometry], nearby: Iterable[Sequence[Geometry]]
) -> Iterator[tuple[str, Geometry]]:
    """No exclusion covers tumor, so a reader that subtracts them all keeps the islands within holes."""
    parts = shapely.get_parts(polygons)
    holes = [shapely.polygons(shapely.get_rings(part)[1:]) for part in parts]
    index, inside = shapely.STRtree(np.concatenate(holes)), [np.empty(0, object)]
    for shells in map(_shells, nearby if len(index) else ()):
        inside.append(shells[np.unique(index.query(shells, "covered_by")[0])])
    index = shapely.STRtree(shells := np.concatenate(inside))
    for shell, own in zip(_shells(parts), holes, strict=True):
        yield label, shell
        for hole in own:
            islands = shells[index.query(hole, "covers")]
            for piece in (
                _without_holes(hole.difference(shapely.union_all(islands))) if islands.size else [hole]
            ):
                yield "Exclusion", piece


def write_asap(
    path: Path, batches: Sequence[Sequence[Geometry]], spans: HostArray, label: str = TUMOR_CLASS
) -> None:
    nearby = (np.flatnonzero((spans[:, 0] < bottom) & (spans[:, 1] > top)) for top, bottom in spans)
    rings = map(
        partial(_rings, label), batches, (map(batches.__getitem__, indices.tolist()) for indices in nearby)
    )
    with atomic_path(path) as new, new.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0"?>\n<ASAP_Annotations>\n<Annotations>\n')
        for number, (group, ring) in enumerate(chain.from_iterable(rings), 1):
            file.write(
                f'<Annotation Name="{PREDICTED_NAME} {group} {number}" Type="Polygon" PartOfGroup="{group}" '
                f'Color="{_COLORS[group]}"><Coordinates>\n'
            )
            points = enumerate(shapely.get_coordinates(ring)[:-1].round(3).tolist())
            file.writelines(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>\n' for order, (x, y) in points)
            file.write("</Coordinates></Annotation>\n")
        file.write("</Annotations>\n<AnnotationGroups>\n")
        for group in (label, "Exclusion"):
            color = _COLORS[group]
            file.write(f'<Group Name="{group}" PartOfGroup="None" Color="{color}"><Attributes/></Group>\n')
        file.write("</AnnotationGroups>\n</ASAP_Annotations>\n")
