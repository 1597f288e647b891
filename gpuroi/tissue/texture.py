"""Tissue has texture. Ink, glass and shadows have little.

Texture is what a median filter takes away, so neither a shading nor the edge of a flat patch has any.
"""

from functools import reduce

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import enlarged, eroded

_GRAIN_PIXEL_UM = 8
_LEAST_SIDE_PX = 96
_LEAST_GRAIN = 0.09
"""The share of its optical density by which even dense tissue varies."""
_FLARE = 8
_LEVELS = np.arange(256, dtype=np.float32) + _FLARE
_PER_DENSITY = 1 / (_LEVELS * np.log((GLASS + _FLARE) / _LEVELS).clip(0.1))
"""Turns a small change of each grey level into a share of its optical density."""


def grain(
    plane: HostArray,
    pixel_um: float,
    at_um: float = _GRAIN_PIXEL_UM,
    streaks: bool = True,
    within: HostArray | None = None,
) -> HostArray:
    """How much the optical density varies around each pixel, on pixels of about `at_um`: over 1 in tissue.

    It is taken along the direction in which it varies least. Without `streaks`, what varies far more across
    that direction counts as smooth: the track of a dry pen does, and so do some fibers.
    Only what lies well `within` a mask counts, if one is given.
    """
    factor = shrink_factor(plane, at_um / pixel_um)
    small = shrunk(plane, factor)
    detail = cv2.addWeighted(small, 1, cv2.medianBlur(small, 5), -1, 128)
    padded = cv2.copyMakeBorder(detail, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    ends = np.s_[:-2], np.s_[1:-1], np.s_[2:]
    changes = [
        cv2.absdiff(padded[ends[y], ends[x]], padded[ends[2 - y], ends[2 - x]])
        for y, x in ((0, 0), (0, 1), (0, 2), (1, 0))
    ]
    count: int | HostArray = 49
    if within is not None:
        inner = eroded(shrunk_mask(within, factor), 2).view(np.uint8)
        changes = [change * inner for change in changes]
        count = cv2.boxFilter(inner, -1, (7, 7), normalize=False).clip(12)
    sums = [cv2.boxFilter(change, cv2.CV_16U, (7, 7), normalize=False) for change in changes]
    least = reduce(cv2.min, sums)
    if not streaks:
        least = cv2.min(least, cv2.addWeighted(least, 2.5, reduce(cv2.max, sums), -1, 0))
    per_level = _PER_DENSITY / _LEAST_GRAIN * smoothing(factor * pixel_um)
    return enlarged(least * cv2.LUT(cv2.blur(small, (7, 7)), per_level) / count, factor, plane.shape)


def smoothing(pixel_um: float) -> float:
    """How many times less texture tissue shows on pixels this coarse. `grain` makes up for it."""
    return float(max(1, pixel_um / _GRAIN_PIXEL_UM) ** 0.4)


def shrunk_mask(mask: HostArray, factor: int) -> HostArray:
    return mask if factor == 1 else np.asarray(shrunk(mask.view(np.uint8) * np.uint8(255), factor) > 127)


def shrink_factor(plane: HostArray, wanted: float) -> int:
    """The factor nearest to the one wanted that leaves enough pixels to judge by."""
    return max(1, min(round(wanted), max(plane.shape) // _LEAST_SIDE_PX))
