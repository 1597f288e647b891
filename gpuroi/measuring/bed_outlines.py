"""The outlines of the tumor bed, and of its center and margins. All lengths are in level-0 pixels.

A disc is rolled around each group of foci, and the bed's outline joins the points that it touches. The disc's
path is found on a coarse grid, but the points are the foci's own, so a convex tumor is exactly its own bed.
Inward corners are then rounded by the same disc.
Each piece of tissue is taken by itself, so that nothing reaches across glass.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from gpuroi.geometry.tracing import TracedBatch
from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.planes import dilated

GAP_UM = 500
"""The disc's diameter. Foci that are closer together share a bed."""
THINNEST_RIM_UM = 100
"""Where less tissue than this lies between the bed and the glass, the bed has no margin."""

_GRID_UM = 25
_RADIUS = GAP_UM // 2 // _GRID_UM
"""In squares of the grid."""
_LONGEST_EDGE = 2
"""The same. Longer edges get more points, or the disc could slip between their ends."""
_STOPS_PER_SQUARE = 3
_EXACT_TREE: Any = {"algorithm": 4}
"""FLANN's single k-d tree. Importing SciPy's would take longer than all of the rest."""
_SMOOTHING_UM, _TOUCHING_UM = 10, 2


def _polygons_in(geometry: Any) -> HostArray:
    """Overlays also leave lines and points."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return np.asarray(parts[shapely.area(parts) > 0])


def _parts_near(area: Any, others: Any, distance: float) -> HostArray:
    shapely.prepare(parts := _polygons_in(area))
    return np.asarray(parts[shapely.dwithin(parts, others, distance)])


class _Swept:
    """Where on the grid the disc's center cannot get to from outside. Points are in squares of the grid."""

    def __init__(self, points: HostArray) -> None:
        x, y = (points[:, axis].astype(np.int32) for axis in (0, 1))
        self.corner = np.array([x.min(), y.min()]) - _RADIUS - 1
        self._at = y - self.corner[1], x - self.corner[0]
        held = np.zeros([int(own.max()) + _RADIUS + 2 for own in self._at], bool)
        held[self._at] = True
        blocked = dilated(held, _RADIUS).view(np.uint8)
        self.paths = cv2.findContours(blocked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        self._shape = held.shape

    def is_near_a_path(self) -> HostArray:
        """For each point, whether the disc may touch it."""
        on_path, (x, y) = np.zeros(self._shape, bool), np.concatenate(self.paths)[:, 0].T
        on_path[y, x] = True
        return np.asarray(dilated(on_path, _RADIUS + 2)[self._at])

    def groups(self) -> HostArray:
        """For each point, the number of the path around it."""
        numbers = np.zeros(self._shape, np.int32)
        for number, path in enumerate(self.paths):
            cv2.fillPoly(numbers, [path], (number,))
        return np.asarray(numbers[self._at])


def _touched(points: HostArray, path: HostArray) -> HostArray:
    """The point that is nearest at each stop along a closed path, without repeats."""
    along = np.arange(len(path) * _STOPS_PER_SQUARE) / _STOPS_PER_SQUARE
    stops = np.column_stack([np.interp(along, np.arange(len(path)), own, period=len(path)) for own in path.T])
    held, asked = ((own - path[0]).astype(np.float32) for own in (points, stops))
    nearest = cv2.flann.Index(held, _EXACT_TREE).knnSearch(asked, 1, params={})[0][:, 0]
    return np.asarray(points[nearest[nearest != np.roll(nearest, 1)]])


def _envelopes(points: HostArray) -> Iterator[Any]:
    """A polygon around each group of points."""
    groups = (swept := _Swept(points)).groups()
    for number, path in enumerate(swept.paths):
        if len(ring := _touched(points[groups == number], path[:, 0] + swept.corner + 0.5)) > 2:
            yield shapely.Polygon(ring)


def _filled(areas: Any) -> Any:
    """As one area without holes."""
    return shapely.union_all(shapely.polygons(shapely.get_exterior_ring(_polygons_in(areas))))


def _rounded(area: Any, radius: float) -> Any:
    """With an arc across each inward corner. Buffers cut outward ones a little, so the area is added."""
    return _filled([area, area.buffer(radius, quad_segs=12).buffer(-radius, quad_segs=12)])


def owners_of(points: HostArray, areas: Any, slack_px: float) -> HostArray:
    """For each Shapely point, the one area that it lies in, or else one within `slack_px`, or else -1."""
    owners, tree = np.full(len(points), -1), shapely.STRtree(points)
    for found, members in (tree.query(areas, "dwithin", slack_px), tree.query(areas, "intersects")):
        owners[members] = found
    return owners


class Bed(NamedTuple):
    """All that lies in one piece of tissue."""

    polygons: HostArray
    tissue: Any


def find_beds(
    foci: Iterable[tuple[TracedBatch, HostArray]], tissue: HostArray, mpp: float, slack_px: float
) -> list[Bed]:
    """Each batch of `foci` comes with a point inside each, and only its rim is kept.

    `tissue` has its pieces, which a focus may overstep by `slack_px`.
    """
    grid_px, rims, anchors = _GRID_UM / mpp, defaultdict(list), defaultdict(list)
    for batch, inside in foci:
        shells = shapely.get_exterior_ring(batch.where(np.ones(len(batch), bool), batch.is_shell).polygons())
        shells = shapely.segmentize(shells, _LONGEST_EDGE * grid_px)
        pieces = owners_of(inside, tissue, slack_px)
        for piece in np.unique(pieces[pieces >= 0]).tolist():
            points = shapely.get_coordinates(shells[pieces == piece]) / grid_px
            rims[piece].append(points[_Swept(points).is_near_a_path()])
            anchors[piece].extend(inside[pieces == piece])
    beds = []
    for piece in sorted(rims):
        envelopes = shapely.transform([*_envelopes(np.concatenate(rims[piece]))], lambda xy: xy * grid_px)
        filled = _rounded(_filled(shapely.make_valid(envelopes, method="structure")), _RADIUS * grid_px)
        # Beyond a cleft, an envelope may take in tissue that holds no tumor.
        polygons = _parts_near(filled & tissue[piece], shapely.multipoints(anchors[piece]), slack_px)
        if len(polygons):
            beds.append(Bed(polygons, tissue[piece]))
    return beds


class Margins(NamedTuple):
    """Arrays of polygons."""

    center: HostArray
    inner: HostArray
    outer: HostArray


def margins_of(bed: Bed, width_um: float, mpp: float) -> Margins:
    """Bands on both sides of the bed's edge, wherever that faces other tissue."""
    width, radius, smoothing, touching = (
        um / mpp for um in (width_um, THINNEST_RIM_UM / 2, _SMOOTHING_UM, _TOUCHING_UM)
    )
    whole = shapely.multipolygons(bed.polygons)
    # A bed's holes are glass, and may be thousands. The mask's steps too would make these buffers slow.
    solid = _filled(whole)
    rest = shapely.multipolygons(_polygons_in(bed.tissue - solid))
    beyond = rest.simplify(smoothing).buffer(-radius)
    beyond = beyond.buffer(radius + smoothing + touching, join_style="mitre", mitre_limit=2)
    front = shapely.line_merge(solid.boundary & beyond)
    band = shapely.union_all(shapely.buffer(shapely.get_parts(front), width, quad_segs=16))
    inner = _parts_near(whole & band, front, touching)
    outer = _parts_near(shapely.multipolygons(_polygons_in(band & beyond)) & rest, front, touching)
    return Margins(_polygons_in(whole - shapely.multipolygons(inner)), inner, outer)
