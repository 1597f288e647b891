"""Telling stained tissue from glass, pen and slide furniture on a small overview.

No threshold is fitted to the image's histogram: such a cut lands inside the tissue when there is no glass,
and between the pale and the dark cores of an IHC slide. Tissue is what is darker than the glass *and* has
some color, because shadows, air under the coverslip and vignetting are grey.
"""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray

GLASS = 245.0
"""The grey level that glass is balanced to."""

_LEAST_DARKNESS = 7
_FAINT_CHROMA = 2
_CLEAR_CHROMA = 7
_FAINT_RADIUS_PX = 3
_GAP_UM = 24
_WIDEST_GAP_PX = 4
_HOLE_UM = 130
_SPECK_UM = 30
_LARGEST_SPECK_PX = 40
_RIM_PX = 12
_PEN_WIDTH_UM = 50
_PEN_FRINGE_UM = 150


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


def detect_tissue(rgb: HostArray, pixel_um: float) -> HostArray:
    """The tissue in an overview whose pixels are `pixel_um` wide, as booleans."""
    staining = measure_staining(rgb, pixel_um)
    tissue = _without_specks(staining.stained, min((_SPECK_UM / pixel_um) ** 2, _LARGEST_SPECK_PX))
    tissue = _morphology(tissue, cv2.MORPH_CLOSE, min(max(1, round(_GAP_UM / pixel_um)), _WIDEST_GAP_PX))
    # Lumens and fat cells belong to the tissue around them; the glass around a small image's tissue does not.
    holes = ~tissue & ~_without_specks(~tissue, min((_HOLE_UM / pixel_um) ** 2, tissue.size / 20))
    tissue |= holes
    # A pixel on the rim that is mostly glass would add to every tissue area, and a core has much rim.
    grazed = staining.darkness < cv2.dilate(staining.darkness, np.ones((3, 3), np.uint8)) // 3
    return np.asarray(tissue & ~(grazed & dilated(~tissue, 1)) & ~staining.artifact)


def measure_staining(rgb: HostArray, pixel_um: float, evenly_lit: bool = False) -> Staining:
    """If `evenly_lit`, no broad shading can pass for tissue, so texture may stand in for color."""
    gains = (GLASS / _glass_color(rgb)).tolist()
    balanced = cv2.transform(rgb, np.diag(gains))
    lightest, darkest = _extremes(balanced)
    darkness = cv2.subtract(np.full_like(darkest, GLASS), darkest)
    raw_chroma = np.subtract(*_extremes(rgb))
    greyscale = not raw_chroma.any()
    chroma = np.minimum(lightest - darkest, raw_chroma)
    dark = darkness >= _LEAST_DARKNESS
    ink = _ink(balanced, pixel_um, greyscale)
    dark &= ~ink
    clear = _colored(dark, chroma, np.maximum(darkness // 5, _CLEAR_CHROMA), radius_px=2)
    bluish = balanced[..., 2] > balanced[..., 1]
    furniture = _furniture(darkness, dark & ~dilated(clear & (bluish | (chroma > 25)), 1))
    dark &= ~furniture

    # Pale IHC is nearly as grey as a scratch or a bubble's rim, but it comes in solid patches.
    faint = _colored(dark & ~clear, chroma, np.maximum(darkness // 12, _FAINT_CHROMA), radius_px=5)
    texture = roughness(darkest)
    faint &= (texture > 3) | (chroma > 2 * _FAINT_CHROMA)
    if greyscale or evenly_lit:
        faint |= dark & (texture > 6)
    faint = _morphology(faint | clear & dark, cv2.MORPH_CLOSE, 1)
    faint = _morphology(faint, cv2.MORPH_OPEN, _FAINT_RADIUS_PX)
    stained = _spread((clear | faint) & dark, dark, _FAINT_RADIUS_PX + 1)
    if (rims := _rims(darkness, dark & ~stained)).any():
        stained &= ~rims | _morphology(clear, cv2.MORPH_OPEN, _FAINT_RADIUS_PX)
    return Staining(balanced, darkness, chroma, stained, ink | furniture)


def dilated(mask: HostArray, radius_px: int) -> HostArray:
    return _morphology(mask, cv2.MORPH_DILATE, radius_px)


def _glass_color(rgb: HostArray) -> HostArray:
    """The color of the brightest flat area that no stain explains."""
    stride = max(1, round((rgb.size / 3e6) ** 0.5))
    rgb = np.ascontiguousarray(rgb[::stride, ::stride])
    lightest, darkest = _extremes(rgb)
    pixels = rgb[(roughness(darkest) <= 5) & (darkest >= 170) & (lightest - darkest <= 30)].astype(np.int16)
    red, green, blue = pixels.T
    # Both stains absorb green, so a cast that spares it comes from the lamp or the camera.
    unstained = (np.ptp(pixels, axis=1) <= 8) | (2 * green >= red + blue - 4)
    least_count = max(4, darkest.size // 500)
    # Scanners fill what they skip with pure white, which says nothing about the glass.
    for glass in (pixels[unstained & (pixels.min(axis=1) < 254)], pixels[unstained]):
        if len(glass) >= least_count:
            counts = np.convolve(np.bincount(glass[:, 1], minlength=256), np.ones(3), "same")
            brightest = np.flatnonzero(counts >= counts.max() / 4)[-1]
            start = max(0, brightest - 6)
            peak = start + np.argmax(counts[start : brightest + 1])
            return np.asarray(glass[abs(glass[:, 1] - peak) <= 2].mean(axis=0))
    return np.full(3, GLASS)


def _ink(rgb: HostArray, pixel_um: float, greyscale: bool) -> HostArray:
    """Marker pen and unscanned black: broad patches of a color that no stain has, and their fringe."""
    smooth = cv2.blur(rgb, (3, 3))
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(smooth))
    lightest, darkest = _extremes(smooth)
    chroma = lightest - darkest
    cyan = green - red
    flat = roughness(cv2.extractChannel(rgb, 1)) <= 14

    green_pen = (cyan > 12) & ((blue - green < cyan // 2) | ((red < 100) & (blue - green < cyan + 4)))
    # A dense counterstain is as blue as a pen, but it is grainy and absorbs some blue too.
    grain = roughness(cv2.extractChannel(rgb, 0))
    vivid = 4 * (int(GLASS) - blue) < int(GLASS) - red
    blue_pen = (cyan > 45) & (blue - red > 80) & (vivid | (grain <= 20))
    blue_pen |= (red < 62) & (cyan > -3) & (blue - red > 55) & (grain <= 20)
    red_pen = flat & (red - green > 125) & (green < 90) & (blue - green < 30)
    black = (lightest < 45) & (chroma < 18)
    if not greyscale:
        black |= flat & (lightest < 130) & (chroma < 10)

    green_pen, blue_pen, red_pen, black = (
        _morphology(color, cv2.MORPH_OPEN, int(min(_PEN_WIDTH_UM / 2 / pixel_um, max(red.shape) / 60)))
        for color in (green_pen, blue_pen, red_pen, black)
    )
    fringe_px = max(2, round(_PEN_FRINGE_UM / pixel_um))
    # A stroke fades where the pen ran dry.
    faded = (cyan > 18) & (blue - red > 35) & (vivid | (grain <= 6))
    blue_pen = _spread(blue_pen, faded, 5 * fringe_px)
    ink = _spread(
        green_pen | blue_pen, (cyan > -14) & (blue >= red) & (darkest < 235) | (cyan > 5), fringe_px
    )
    ink |= _spread(red_pen, (red - green > 20) & (blue - green < (red - green) // 5), fringe_px)
    ink |= _spread(black, (chroma < 18) & (darkest < 235), fringe_px)
    return dilated(ink, 1)


def _furniture(darkness: HostArray, dull: HostArray) -> HostArray:
    """Coverslip and slide edges and the glue beside them: dull streaks that change in one direction only."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dull.view(np.uint8), connectivity=8)
    furniture = np.zeros(dull.shape, bool)
    for label in np.flatnonzero(stats[1:, 2:4].max(axis=1) > max(30, max(dull.shape) / 25)) + 1:
        x, y, width, height, _ = stats[label]
        window = np.s_[y : y + height, x : x + width]
        piece = labels[window] == label
        around = np.s_[max(0, y - 1) : y + height + 1, max(0, x - 1) : x + width + 1]
        dx, dy = (slope[labels[around] == label] for slope in cv2.spatialGradient(darkness[around]))
        slopes = dx.astype(np.float32) + 1j * dy.astype(np.float32)
        length, breadth = sorted(cv2.minAreaRect(cv2.findNonZero(piece.view(np.uint8)))[1], reverse=True)
        if length > 4 * breadth and abs(np.sum(slopes**2)) > 0.75 * np.sum(abs(slopes) ** 2):
            furniture[window] |= piece
    return furniture


def _rims(darkness: HostArray, grey: HostArray) -> HostArray:
    """The tinted edge of an air pocket: what lies beside a broad grey sheet and is hardly darker than it."""
    window = np.ones((2 * _RIM_PX + 1,) * 2, np.uint8)
    sheets = cv2.morphologyEx(grey.view(np.uint8), cv2.MORPH_OPEN, window)
    if not sheets.any():
        return sheets.view(bool)
    smooth = cv2.blur(darkness, (3, 3))
    shade = cv2.dilate(smooth * sheets, window, iterations=2)
    return np.asarray((shade > 0) & (cv2.subtract(smooth, shade) < _LEAST_DARKNESS))


def _extremes(rgb: HostArray) -> tuple[HostArray, HostArray]:
    red, green, blue = cv2.split(rgb)
    return cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)


def roughness(plane: HostArray) -> HostArray:
    """The range of values in each 3 × 3 neighborhood."""
    return cv2.morphologyEx(plane, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))


def _colored(among: HostArray, chroma: HostArray, needed: HostArray, radius_px: int) -> HostArray:
    """Where chroma reaches what is needed, on average over those neighbors that are `among`."""
    excess = cv2.subtract(chroma, needed, dtype=cv2.CV_16S) * among
    return np.asarray(among & (cv2.boxFilter(excess, -1, (2 * radius_px + 1,) * 2, normalize=False) >= 0))


def _morphology(mask: HostArray, operation: int, radius_px: int) -> HostArray:
    if not mask.any():
        return mask
    offsets = np.arange(-radius_px, radius_px + 1)
    disc = np.hypot(offsets, offsets[:, None]) <= radius_px + 0.5
    return cv2.morphologyEx(mask.view(np.uint8), operation, disc.view(np.uint8)).view(bool)


def _spread(seeds: HostArray, allowed: HostArray, steps: int) -> HostArray:
    allowed = allowed | seeds
    for _ in range(steps if seeds.any() else 0):
        seeds = dilated(seeds, 1) & allowed
    return seeds


def _without_specks(mask: HostArray, least_area_px: float) -> HostArray:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    keep = stats[:, cv2.CC_STAT_AREA] >= min(least_area_px, mask.size / 4)
    keep[0] = False
    return np.asarray(keep.take(labels.astype(np.int32, copy=False)))
