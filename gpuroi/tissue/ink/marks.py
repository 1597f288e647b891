"""All the ink on a slide."""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.ink.colors import black_marks, green_and_blue_pen
from gpuroi.tissue.ink.strokes import smooth_strokes
from gpuroi.tissue.ink.view import CLEAR, InkView, ink_view
from gpuroi.tissue.planes import dilated, without_specks

_DUST_UM = 100


class InkMarks(NamedTuple):
    covered: HostArray
    """Booleans: all that is hidden or discolored."""
    pen: HostArray
    """Booleans: the part of it that was drawn with a pen."""


def find_ink(rgb: HostArray, darkest: HostArray, pixel_um: float, greyscale: bool) -> InkMarks:
    """`rgb` is an overview with neutral glass, and `darkest` its darkest channel."""
    view = ink_view(rgb, darkest, pixel_um)
    black_pen, other_black = black_marks(view, greyscale)
    pen = green_and_blue_pen(view, rgb) | black_pen
    pen |= smooth_strokes(view, pen)
    return InkMarks(dilated(pen | other_black, 1), _drawn(pen, view))


def _drawn(pen: HostArray, view: InkView) -> HostArray:
    """The strokes as far as they have half their strength, without the dust that has a pen's color."""
    if not pen.any():
        return pen
    strongest = cv2.erode(view.darkest, np.ones((9, 9), np.uint8))
    strong = view.darkest < np.minimum(strongest // 2 + int(GLASS / 2), CLEAR)
    return np.asarray(strong & without_specks(pen, min((_DUST_UM / view.pixel_um) ** 2, pen.size / 200)))
