"""From corrections on slides to the points at which a model has to change."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.labels.formats import Geometry
from gpuroi.labels.squares import UNSURE, Mark
from gpuroi.ops.arrays import HostArray

_PIECE_PX = 384
"""A larger correction is learned in pieces of this many working pixels, since its tissue varies."""
_MOST_PIECES = 8
_MOST_POINTS = 64
_CLOSEST_PX = 6


def _pieces(area: Geometry, side: float) -> list[Geometry]:
    x0, y0, x1, y1 = area.bounds
    xs, ys = (np.linspace(low, high, int((high - low) // side) + 2) for low, high in ((x0, x1), (y0, y1)))
    cells = shapely.box(xs[:-1], ys[:-1, None], xs[1:], ys[1:, None]).ravel()
    shapely.prepare(area)
    cells = np.random.default_rng(0).permutation(cells[shapely.intersects(area, cells)])
    pieces = shapely.intersection(area, cells[: 4 * _MOST_PIECES])
    return sorted(pieces[shapely.area(pieces) > 0], key=lambda piece: -piece.area)[:_MOST_PIECES]


def _points_in(piece: Geometry, canvas: SlideCanvas) -> HostArray:
    """(N, 2) working pixels, as x and y, that are spread over its tissue."""
    piece = shapely.transform(piece, lambda points: points / canvas.scale)
    (x0, y0, x1, y1), apart = piece.bounds, max(_CLOSEST_PX, (piece.area / _MOST_POINTS) ** 0.5)
    grid = np.mgrid[x0 + apart / 2 : x1 : apart, y0 + apart / 2 : y1 : apart].reshape(2, -1).T
    points = np.vstack([grid[shapely.contains_xy(piece, grid)], piece.point_on_surface().coords])
    points = np.minimum(points.astype(int), np.subtract(canvas.extent[2:], 1))
    box = Box(*points.min(axis=0).tolist(), *(points.max(axis=0) + 1).tolist())
    return np.asarray(points[canvas.tissue(box)[points[:, 1] - box.y0, points[:, 0] - box.x0]])


def corrected_points(marks: Sequence[Mark], canvas: SlideCanvas) -> Iterator[tuple[HostArray, str]]:
    """Groups of working pixels that lie close together, each with its class. Later marks win."""
    index, slide = shapely.STRtree([mark.geometry for mark in marks]), shapely.box(*canvas.info.extent)
    for place, mark in enumerate(marks):
        later = [marks[other].geometry for other in index.query(mark.geometry) if other > place]
        area = (mark.geometry & slide) - shapely.union_all(later) if later else mark.geometry & slide
        if mark.label is None or mark.label == UNSURE or not area.area:
            continue
        for piece in _pieces(area, _PIECE_PX * canvas.scale):
            if len(points := _points_in(piece, canvas)):
                yield points, mark.label
