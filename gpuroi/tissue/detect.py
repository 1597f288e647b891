"""Telling stained tissue from glass, pen and other artifacts on a small overview.

No threshold is fitted to the image's histogram: such a cut lands inside the tissue when there is no glass,
and between the pale and the dark cores of an IHC slide. Tissue is what is darker than the glass *and* has
some color or texture, because shadows, air under the coverslip and vignetting are grey and smooth.
"""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS, glass_color
from gpuroi.tissue.ink.marks import find_ink
from gpuroi.tissue.mesh import mesh, without_holes
from gpuroi.tissue.planes import (
    closed,
    dilated,
    eroded,
    extremes,
    length_and_breadth,
    opened,
    pieces,
    reached,
    roughness,
    spread,
    widened,
    without_specks,
)
from gpuroi.tissue.texture import grain

_LEAST_DARKNESS = 7
_FAINT_CHROMA = 2
_CLEAR_CHROMA = 7
_FAINT_RADIUS_PX = 3
_GAP_UM = 24
_WIDEST_GAP_PX = 4
_SPECK_UM = 30
_LARGEST_SPECK_PX = 40
_RIM_PX = 12
_BARE_UM = 60


class Staining(NamedTuple):
    balanced: HostArray
    """RGB with neutral glass."""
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
    grey = cv2.cvtColor(staining.balanced, cv2.COLOR_RGB2GRAY)
    tissue = staining.stained | mesh(grey, staining.stained, staining.artifact, pixel_um)
    tissue = without_specks(tissue, min((_SPECK_UM / pixel_um) ** 2, _LARGEST_SPECK_PX))
    tissue = closed(tissue, min(max(1, round(_GAP_UM / pixel_um)), _WIDEST_GAP_PX))
    tissue = without_holes(tissue, pixel_um)
    # A pixel on the rim that is mostly glass would add to every tissue area, and a core has much rim.
    grazed = staining.darkness < cv2.dilate(staining.darkness, np.ones((3, 3), np.uint8)) // 3
    return np.asarray(tissue & ~(grazed & dilated(~tissue, 1)) & ~staining.artifact)


def measure_staining(rgb: HostArray, pixel_um: float, evenly_lit: bool = False) -> Staining:
    """If `evenly_lit`, no broad shading can pass for tissue, so texture may stand in for color."""
    gains = (GLASS / glass_color(rgb)).tolist()
    balanced = cv2.transform(rgb, np.diag(gains))
    lightest, darkest = extremes(balanced)
    darkness = cv2.subtract(np.full_like(darkest, GLASS), darkest)
    raw_chroma = np.subtract(*extremes(rgb))
    greyscale = not raw_chroma.any()
    chroma = np.minimum(lightest - darkest, raw_chroma)
    dark = darkness >= _LEAST_DARKNESS
    ink = find_ink(balanced, darkest, pixel_um, greyscale)
    dark &= ~ink.covered
    clear = _colored(dark, chroma, np.maximum(darkness // 5, _CLEAR_CHROMA), radius_px=2)
    bluish = balanced[..., 2] > balanced[..., 1]
    artifacts = _artifacts(darkness, dark & ~dilated(clear & (bluish | (chroma > 25)), 1))
    dark &= ~artifacts

    # Pale IHC is nearly as grey as a scratch or a bubble's rim, but it comes in solid patches.
    faint = _colored(dark & ~clear, chroma, np.maximum(darkness // 12, _FAINT_CHROMA), radius_px=5)
    texture = roughness(darkest)
    faint &= (texture > 3) | (chroma > 2 * _FAINT_CHROMA)
    if greyscale or evenly_lit:
        faint |= dark & (texture > 6)
    faint = closed(faint | clear & dark, 1)
    faint = opened(faint, _FAINT_RADIUS_PX)
    stained = spread((clear | faint) & dark, dark, _FAINT_RADIUS_PX + 1)
    if (rims := _rims(darkness, dark & ~stained)).any():
        stained &= ~rims | opened(clear, _FAINT_RADIUS_PX)
    stained &= ~_tinted_glass(darkness, stained, pixel_um)
    return Staining(balanced, darkness, chroma, stained, ink.covered | artifacts, ink.pen)


def _artifacts(darkness: HostArray, dull: HostArray) -> HostArray:
    """Coverslip and slide edges and the glue beside them: dull streaks that change in one direction only."""
    artifacts = np.zeros(dull.shape, bool)
    for window, piece in pieces(dull, max(30, max(dull.shape) / 25), margin_px=1):
        length, breadth = length_and_breadth(piece)
        if length > 4 * breadth:
            dx, dy = (slope[piece].astype(np.float32) for slope in cv2.spatialGradient(darkness[window]))
            slopes = dx + 1j * dy
            artifacts[window] |= piece & (abs(np.sum(slopes**2)) > 0.75 * np.sum(abs(slopes) ** 2))
    return artifacts


def _rims(darkness: HostArray, grey: HostArray) -> HostArray:
    """The tinted edge of an air pocket: what lies beside a broad grey sheet and is hardly darker than it."""
    window = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    sheets = widened(~widened(~grey, _RIM_PX), _RIM_PX)
    if not sheets.any():
        return sheets
    smooth = cv2.blur(darkness, (3, 3))
    shade = cv2.dilate(smooth * sheets, window, iterations=2)
    return np.asarray((shade > 0) & (cv2.subtract(smooth, shade) < _LEAST_DARKNESS))


def _tinted_glass(darkness: HostArray, stained: HostArray, pixel_um: float) -> HostArray:
    """A tint that is uneven, so that balancing leaves some: pale, bare, and reaching the picture's border."""
    side = 2 * round(np.clip(_BARE_UM / 2 / pixel_um, 5, 20)) + 1
    window = np.ones((side, side), np.uint8)
    smooth = cv2.blur(darkness, (3, 3))
    relief = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, window)
    bare = stained & (relief <= 2) & (smooth <= 35)
    border = np.ones_like(bare)
    border[1:-1, 1:-1] = False
    # Without textured tissue to compare with, this may be all the tissue that there is.
    if not (bare & border).any() or not eroded(stained & (grain(255 - darkness, pixel_um) > 1), 8).any():
        return np.zeros_like(bare)
    shade = cv2.dilate(smooth * without_specks(reached(border, bare), bare.size / 100), window, iterations=2)
    return np.asarray((shade > 0) & (cv2.subtract(darkness, shade) <= 3))


def _colored(among: HostArray, chroma: HostArray, needed: HostArray, radius_px: int) -> HostArray:
    """Where chroma reaches what is needed, on average over those neighbors that are `among`."""
    excess = cv2.subtract(chroma, needed, dtype=cv2.CV_16S) * among
    return np.asarray(among & (cv2.boxFilter(excess, -1, (2 * radius_px + 1,) * 2, normalize=False) >= 0))
