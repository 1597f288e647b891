"""Outlines as lines that run along the inside of each class, so that neighbors keep a line each."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
import shapely

from gpuroi.geometry.traced_polygon import UNITS_PER_PX, TracedBatch, offsets_of
from gpuroi.ops.arrays import HostArray

FRACTION_BITS = 4
GLOW_OPACITY = 0.27


def in_fixed_point(points: HostArray, step: float, origin: tuple[float, float] = (0, 0)) -> HostArray:
    """Level-0 points as OpenCV takes them for a picture. Its integers are the centers of pixels."""
    points = ((points - origin) / step - 0.5) * (1 << FRACTION_BITS)
    return np.rint(points).clip(-(2**30), 2**30).astype(np.int32)


def _rings_of(geometry: Any) -> tuple[HostArray, HostArray]:
    if isinstance(geometry, TracedBatch):
        return geometry.xy / UNITS_PER_PX, geometry.starts
    rings = shapely.get_rings(shapely.get_parts(geometry))
    return shapely.get_coordinates(rings), offsets_of(shapely.get_num_coordinates(rings))


def fixed_rings(
    geometries: Iterable[Any], step: float, origin: tuple[float, float] = (0, 0)
) -> list[HostArray]:
    """Those of Shapely's geometries, or of batches."""
    found = []
    for xy, starts in map(_rings_of, geometries):
        points = in_fixed_point(xy, step, origin)
        found += [points[start:stop] for start, stop in pairwise(starts.tolist())]
    return found


def fill(plane: HostArray, rings: list[HostArray], value: int) -> None:
    if rings:
        cv2.fillPoly(plane, rings, (value,), shift=FRACTION_BITS)


def inner_lines(classes: HostArray, width_px: int) -> HostArray:
    """The uint8 plane, cleared but for the pixels near another value."""
    square = np.ones((2 * width_px + 1,) * 2, np.uint8)
    return np.asarray(classes * (cv2.erode(classes, square) != cv2.dilate(classes, square)))


def inner_glow(classes: HostArray, width_px: int) -> HostArray:
    """A wider band, to be drawn faintly, which tells the inside from the outside as a fill would.

    It runs along the picture's edge too, so a picture that is all one class has it.
    """
    return inner_lines(np.pad(classes, 1), width_px)[1:-1, 1:-1]
