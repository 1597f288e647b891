"""What a slide's thumbnail shows: tissue in some stain, or a picture that is not histology."""

import math

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.mask import TissueMask
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import extremes
from gpuroi.tissue.stain import HE, HE_OR_IHC, IHC, LEAST_DENSITY, NOT_HISTOLOGY, Stain, density_of, stain_of

_PIXEL_UM = 4
"""Finer pixels add noise. Coarser ones blend a trichrome's red and blue to the purple of H&E."""
_SIDE_PX = 192
_LEAST_PIXELS, _MOST_PIXELS = 16, 4000
_UNSCANNED, _FILL = 3, 254
"""Scanners fill what they skip with pure black or white."""
_DIMMEST_GLASS = 140
_STRONGEST_CAST, _FULL = 0.8, 0.95
_DARKEST_IHC = 115
"""Many scenes are brown and blue, but IHC leaves much of any tissue almost unstained."""


def find_stain(mask: TissueMask, mpp: float | None) -> Stain | None:
    """None for glass with next to nothing on it."""
    rgb = mask.thumbnail_pixels
    most = max(1, max(rgb.shape) // _SIDE_PX)
    factor = min(math.ceil(_PIXEL_UM / ((mpp or 1) * mask.thumbnail_step)), most)
    rgb, step = shrunk(rgb, factor), mask.thumbnail_step * factor
    small = shrunk(rgb, further := max(1, most // factor))
    tissue = mask.read(Box.of_shape(small.shape), step * further)
    glass = _lamp(small, tissue)

    stain = _stain_among(rgb, among := mask.read(Box.of_shape(rgb.shape), step), glass)
    if stain and stain.name == IHC and not stain.has_brown and tissue.mean() > _FULL:
        # Without glass to go by, a pink lamp may as well be pale eosin.
        in_white_light = _stain_among(rgb, among, np.full(3, max(glass.max(), GLASS)))
        if in_white_light and in_white_light.name in (HE, HE_OR_IHC):
            stain = stain._replace(name=HE_OR_IHC)
    if _is_a_scene(small, tissue, stain.name if stain else None):
        whole = _stain_among(small, np.ones_like(tissue), glass)
        return whole and whole._replace(name=NOT_HISTOLOGY)
    return stain


def _lamp(rgb: HostArray, tissue: HostArray) -> HostArray:
    """The color of the light, with any cast: that of the brightest gaps in and beside the tissue."""
    near = rgb[cv2.dilate(tissue.view(np.uint8), np.ones((7, 7), np.uint8)) >= tissue.max()]
    brightness = near.sum(axis=1, dtype=int) * (near.min(axis=1) < _FILL)
    gaps = near[brightness >= np.quantile(brightness, 0.98)].mean(axis=0)
    return np.asarray(gaps.clip(_STRONGEST_CAST * gaps.max()))


def _stain_among(rgb: HostArray, among: HostArray, glass: HostArray) -> Stain | None:
    places = np.flatnonzero(among)
    density = density_of(rgb.reshape(-1, 3)[places[:: len(places) // _MOST_PIXELS + 1]], glass)
    density = density[density.sum(axis=1) > LEAST_DENSITY]
    return stain_of(density) if len(density) >= _LEAST_PIXELS else None


def _is_a_scene(rgb: HostArray, tissue: HostArray, stain: str | None) -> bool:
    """Whether this is light reflected by things, rather than light that came through a section.

    A slide shows bare glass, or else is full of tissue, which is colored and has fine texture all over. A
    scene has shadows and smooth surfaces, and much of its contrast is between large shapes.
    """
    lightest, darkest = extremes(rgb)
    grey, scanned = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), lightest > _UNSCANNED
    if np.count_nonzero(scanned) < _LEAST_PIXELS:
        return False
    light = np.quantile(grey[scanned], 0.99)
    lit = (darkest >= max(0.8 * light, _DIMMEST_GLASS)) & (grey >= 0.88 * light)
    if (lit_share := lit[scanned].mean()) > 0.25:
        return False

    density = density_of(grey, GLASS).clip(LEAST_DENSITY).astype(np.float32)
    around = cv2.blur(density, (11, 11))
    smooth = cv2.blur(abs(density - around), (9, 9)) < 0.05 * around
    inner = cv2.erode(scanned.view(np.uint8), np.ones((21, 21), np.uint8)).view(bool)
    if smooth[inner].all():
        return False  # Blank, and dimly lit.
    dark = scanned & ~lit
    # Few scenes are pink all over, while H&E can lie under a pen or out of focus, so it gets more doubt.
    least_tissue, least_odd, most_local = (0.1, 0.15, 0.5) if stain == HE else (1 / 3, 0.06, 0.85)
    if tissue[dark].mean() < least_tissue:
        return True
    if stain == IHC and lit_share < 0.05 and np.median(grey[scanned]) < _DARKEST_IHC:
        return True
    if not (dark := dark & tissue & inner).any():
        return False
    shadow = (lightest < _DIMMEST_GLASS) & (lightest - darkest < lightest // 4)
    odd_share = (smooth | shadow)[dark].mean()
    spread = np.std(density[dark])
    local_spread = np.std((density - cv2.blur(density, (41, 41)))[dark])
    return bool(lit_share < 0.12 and odd_share > least_odd and local_spread < most_local * spread > 0.05)
