"""An overview's colors and texture, as the searches for ink need them."""

from functools import reduce
from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.texture import grain

CLEAR = 230
"""A pixel is as good as glass if no channel is darker than this."""

_PEN_WIDTH_UM = 50
_PEN_FRINGE_UM = 150
_DEFOCUS_UM = 32
"""Tissue that is far out of focus still has texture on pixels of this size."""


class InkView(NamedTuple):
    pixel_um: float
    planes: tuple[HostArray, ...]
    """int16: red, green and blue, slightly blurred."""
    lightest: HostArray
    darkest: HostArray
    fine_grain: HostArray
    grain: HostArray
    """On fine pixels or on coarse ones, whichever have more."""

    @property
    def radius_px(self) -> int:
        """Half the width of the thinnest stroke."""
        return int(min(_PEN_WIDTH_UM / 2 / self.pixel_um, max(self.darkest.shape) / 60))

    @property
    def fringe_px(self) -> int:
        return max(2, round(_PEN_FRINGE_UM / self.pixel_um))


def ink_view(rgb: HostArray, sharp: HostArray, pixel_um: float) -> InkView:
    """`sharp` is the darkest channel of `rgb`."""
    smooth = cv2.split(cv2.blur(rgb, (3, 3)))
    planes = tuple(plane.astype(np.int16) for plane in smooth)
    lightest, darkest = reduce(cv2.max, smooth), reduce(cv2.min, smooth)
    fine = either = grain(sharp, pixel_um)
    if pixel_um < _DEFOCUS_UM / 1.5:
        either = np.maximum(fine, grain(sharp, pixel_um, _DEFOCUS_UM, within=darkest < CLEAR - 10))
    return InkView(pixel_um, planes, lightest, darkest, fine, either)
