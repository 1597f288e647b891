"""Telling tissue from glass, pen and other artifacts on a small overview.

Tissue is what is darker than the glass at its place *and* has some color or texture, because shadows and air
under the coverslip are grey and smooth. No threshold is fitted to the image's histogram: such a cut lands
inside the tissue when there is no glass, and makes a pale core depend on the dark ones beside it.
"""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import balance_light, darkness_of
from gpuroi.tissue.ink import find_ink
from gpuroi.tissue.planes import (
    closed,
    dilated,
    extremes,
    length_and_breadth,
    pieces,
    spread,
    widened,
    without_specks,
)
from gpuroi.tissue.texture import find_textured, without_holes

_LEAST_DARKNESS, _CLEAR_DARKNESS = 7, 12
_MOST_GLARE = 17
_CLEAR_CHROMA, _MOST_GLUE_CHROMA = 30, 60
_RIM_PX = 12
_GAP_UM, _WIDEST_GAP_PX = 24, 4
_SPECK_UM, _LARGEST_SPECK_PX = 30, 40


class Staining(NamedTuple):
    balanced: HostArray
    """RGB with neutral, evenly lit glass."""
    darkness: HostArray
    """uint8: how far the darkest channel is below the glass."""
    chroma: HostArray
    """uint8: how far its channels are apart."""
    stained: HostArray
    """Booleans: pixels that look like tissue, before gaps are closed and specks removed."""
    artifact: HostArray
    """Booleans: pen, coverslip edges and unscanned black."""
    pen: HostArray
    """Booleans: the pen alone."""


def detect_tissue(rgb: HostArray, pixel_um: float) -> HostArray:
    """The tissue in an overview whose pixels are `pixel_um` wide, as booleans."""
    return tissue_in(measure_staining(rgb, pixel_um), pixel_um)


def tissue_in(staining: Staining, pixel_um: float) -> HostArray:
    """What is stained or textured, with its gaps closed and without specks."""
    tissue = without_specks(staining.stained, min((_SPECK_UM / pixel_um) ** 2, _LARGEST_SPECK_PX))
    tissue = closed(tissue, min(max(1, round(_GAP_UM / pixel_um)), _WIDEST_GAP_PX))
    tissue = without_holes(tissue, pixel_um)
    # A pixel on the rim that is mostly glass would add to every tissue area, and a core has much rim.
    grazed = staining.darkness < cv2.dilate(staining.darkness, np.ones((3, 3), np.uint8)) // 5
    return np.asarray(tissue & ~(grazed & dilated(~tissue, 1)) & ~staining.artifact)


def measure_staining(rgb: HostArray, pixel_um: float) -> Staining:
    """Balance the light, set the artifacts aside, and find what has color or texture."""
    balanced, noise = balance_light(rgb)
    lightest, darkest = extremes(balanced)
    darkness, chroma = darkness_of(darkest), lightest - darkest
    inked, pen = find_ink(balanced, pixel_um)
    # Flare and the ripples of JPEG darken the glass beside dense tissue.
    glare = (cv2.dilate(darkness, np.ones((_RIM_PX + 1,) * 2, np.uint8)) // 7).clip(0, _MOST_GLARE)
    dark = (darkness >= _LEAST_DARKNESS) & (darkness >= glare) & ~inked
    bluish = _bluish(balanced, darkness, dark)
    streaks = _streaks(darkness, dark & ~dilated(bluish, 1) & (chroma < _MOST_GLUE_CHROMA))
    dark, artifact = dark & ~streaks, inked | streaks

    colored = bluish | dark & (chroma >= _CLEAR_CHROMA)
    stained = colored | find_textured(balanced, pixel_um, noise, glare, colored, artifact)
    # A narrow rim that is neither belongs to the tissue beside it. A broad patch is a shadow.
    rest = dark & (darkness >= _CLEAR_DARKNESS) & ~stained
    shadows = widened(~widened(~rest, _RIM_PX), _RIM_PX)
    return Staining(balanced, darkness, chroma, spread(stained, rest & ~shadows, _RIM_PX), artifact, pen)


def _bluish(rgb: HostArray, darkness: HostArray, dark: HostArray) -> HostArray:
    """The `dark` pixels that pass more blue than green, as hematoxylin and eosin do, and glue does not.

    It is judged on average over their `dark` neighbors, so that noise and colored fringes cancel.
    """
    green, blue = (cv2.extractChannel(rgb, channel) for channel in (1, 2))
    excess = cv2.subtract(blue, green, dtype=cv2.CV_16S) - (darkness // 5).clip(5, 12)
    around = cv2.boxFilter(excess * dark, -1, (5, 5), normalize=False)
    return np.asarray(dark & (blue > green) & (around >= 0))


def _streaks(darkness: HostArray, dull: HostArray) -> HostArray:
    """Coverslip and slide edges and the glue beside them: dull streaks that change in one direction only."""
    streaks = np.zeros(dull.shape, bool)
    for window, piece in pieces(dull, max(30, max(dull.shape) / 25), margin_px=1):
        length, breadth = length_and_breadth(piece)
        if length > 8 * breadth:
            dx, dy = (slope[piece].astype(np.float32) for slope in cv2.spatialGradient(darkness[window]))
            slopes = dx + 1j * dy
            streaks[window] |= piece & (abs(np.sum(slopes**2)) > 0.75 * np.sum(abs(slopes) ** 2))
    return streaks
