"""Marker pen, and the black of unscanned areas and coverslip edges.

Color alone cannot tell ink from a stain: a trichrome is as green as one pen, and eosin as pink as another.
But a stain's density varies from cell to cell, while ink adds the same density to all that it covers. Each
patch is judged by itself and its rim.
"""

from collections.abc import Iterator
from functools import reduce

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import (
    Window,
    closed,
    depth_in,
    dilated,
    enlarged_mask,
    extremes,
    length_and_breadth,
    opened,
    pieces,
    reached,
    shrink_factor,
    shrunk_mask,
    spread,
)

_PIXEL_UM = 8
_THINNEST_UM, _BROAD_UM, _WIDEST_UM = 50, 200, 3000
_DUST_UM, _FRINGE_UM = 100, 150
_RIM_PX = 8
_CLEAR = 230
"""A pixel is as good as glass if no channel is darker than this."""
_FAINT = 180
"""A pixel this pale beside a stroke is its blurred edge."""
_VIVID_STROKE, _VIVID_DOT = 80, 110
"""How far apart the channels of a smooth patch on glass must be for it to be ink."""
_NO_GRAIN, _BLUE_GRAIN, _RED_GRAIN, _GREEN_GRAIN = 0.07, 0.115, 0.16, 0.2
"""Of ink on glass, and over tissue. Blue must be smoothest, as dense nuclei are blue and have little."""
_SLACK = 1.15
"""The factor by which the light through tissue, or through a stroke, varies from place to place."""
_FLARE = 8
_LEVELS = np.arange(256, dtype=np.float32) + _FLARE
_PER_DENSITY = 1 / (_LEVELS * np.log((GLASS + _FLARE) / _LEVELS).clip(0.1))
"""Turns a small change of each grey level into a share of its optical density."""


def find_ink(rgb: HostArray, pixel_um: float) -> tuple[HostArray, HostArray]:
    """All that ink hides or discolors in an overview with neutral glass, and the part drawn with a pen."""
    factor = shrink_factor(rgb, _PIXEL_UM / pixel_um)
    view = _View(shrunk(rgb, factor), pixel_um * factor)
    black_pen, other_black = _black(view)
    pen = dilated(black_pen | _green_blue_and_red(view) | _strokes_from_glass(view), 1)
    inked = spread(pen | dilated(other_black, 1), view.darkest > _FAINT, 2)
    inked, pen = (enlarged_mask(mask, factor, rgb.shape) for mask in (inked, pen))
    if pen.any():
        # A stroke is measured as far as it has half its strength.
        darkest = extremes(rgb)[1]
        strongest = cv2.erode(darkest, np.ones((9, 9), np.uint8))
        pen = pen & (darkest < (strongest // 2 + int(GLASS / 2)).clip(0, _CLEAR))
    return dilated(inked, 1), pen


class _View:
    """An overview, and its colors slightly blurred."""

    def __init__(self, rgb: HostArray, pixel_um: float) -> None:
        self.sharp, self.pixel_um = rgb, pixel_um
        self.rgb = cv2.blur(rgb, (3, 3))
        self.planes = cv2.split(self.rgb)
        self.lightest, self.darkest = reduce(cv2.max, self.planes), reduce(cv2.min, self.planes)
        self.chroma = self.lightest - self.darkest

    def patches(self, colored: HostArray) -> Iterator[tuple[Window, HostArray]]:
        """The pieces of a mask that are large enough for ink, with room for their rims."""
        radius_px = int(min(_THINNEST_UM / 2 / self.pixel_um, max(colored.shape) / 60))
        return pieces(opened(colored, radius_px), _DUST_UM / self.pixel_um, _RIM_PX)

    def is_flat(self, window: Window, patch: HostArray) -> bool:
        """Whether a patch is as even as ink on glass, in the color that it absorbs."""
        return _usual_grain(extremes(self.sharp[window])[1], patch) < _NO_GRAIN

    def grey_grain(self, window: Window, patch: HostArray) -> float:
        """Of tissue that shows through ink. JPEG mixes the channels' fine detail, and keeps the grey's."""
        return _usual_grain(cv2.cvtColor(self.sharp[window], cv2.COLOR_RGB2GRAY), patch)


def _usual_grain(plane: HostArray, patch: HostArray) -> float:
    """On these pixels or on coarser ones, where tissue that is out of focus still has some."""
    factors = {1, int(np.clip(_width_px(patch) / 16, 1, 4))}
    grains = (_grain(shrunk(plane, factor))[shrunk_mask(patch, factor)] for factor in factors)
    return float(max(map(np.median, grains)))


def _grain(image: HostArray) -> HostArray:
    """The share by which the optical density varies around each pixel, along the line where it varies least.

    Neither a shading nor the edge of a flat patch has any. Nor has what varies far more across that line,
    as the track of a dry pen does.
    """
    detail = cv2.addWeighted(image, 1, cv2.medianBlur(image, 5), -1, 128)
    padded = cv2.copyMakeBorder(detail, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    ends = np.s_[:-2], np.s_[1:-1], np.s_[2:]
    changes = [
        cv2.absdiff(padded[ends[y], ends[x]], padded[ends[2 - y], ends[2 - x]])
        for y, x in ((0, 0), (0, 1), (0, 2), (1, 0))
    ]
    sums = [cv2.boxFilter(change, cv2.CV_16U, (7, 7), normalize=False) for change in changes]
    least = reduce(cv2.min, sums)
    least = cv2.min(least, cv2.addWeighted(least, 2.5, reduce(cv2.max, sums), -1, 0))
    return np.asarray(least * cv2.LUT(cv2.blur(image, (7, 7)), _PER_DENSITY / 7**2))


def _width_px(patch: HostArray) -> float:
    return 2 * float(depth_in(np.pad(patch, 1)).max())


def _rim(patch: HostArray) -> HostArray:
    """The pixels just beyond a patch's blurred edge."""
    return dilated(patch, _RIM_PX) & ~dilated(patch, _RIM_PX - 3)


def _share(mask: HostArray, among: HostArray) -> float:
    return float(mask[among].sum() / max(1, among.sum()))


def _green_blue_and_red(view: _View) -> HostArray:
    """Colors that neither H&E nor IHC has, so that ink is known by them even where tissue shows through."""
    red, green, blue = (plane.astype(np.int16) for plane in view.planes)
    cyan, azure, bluer = green - red, blue - red, blue - green
    green_pen = (cyan > 12) & ((2 * bluer < cyan) | (blue < 120) & (2 * bluer < green))
    blue_pen = (cyan > 45) & (azure > 80) | (red < 62) & (cyan > -3) & (azure > 55)
    # A stroke fades where the pen ran dry.
    blue_pen = spread(blue_pen, (cyan > 18) & (azure > 35), 20)
    cool = (cyan > 5) | (cyan > -14) & (azure >= 0) & (view.darkest < 150)
    # Blood passes more green, a red chromogen more blue, and DAB less.
    red_pen = (cyan < -70) & (7 * green < 2 * red) & (3 * blue < red) & ((bluer > -10) | (red > 150))
    warm = (2 * green < red) & (2 * blue < red)
    return (
        _ink_among(view, red_pen, warm, _RED_GRAIN)
        | _ink_among(view, green_pen, cool, _GREEN_GRAIN)
        | _ink_among(view, green_pen | blue_pen, cool, _BLUE_GRAIN)
    )


def _ink_among(view: _View, colored: HostArray, tinged: HostArray, most_grain: float) -> HostArray:
    """The `colored` patches that are smooth enough for ink, with their `tinged` fringe."""
    pen = np.zeros(colored.shape, bool)
    for window, patch in view.patches(closed(colored, 2)):
        if _is_ink(view, window, patch, tinged[window], most_grain):
            pen[window] |= patch
    return spread(pen, tinged, max(2, round(_FRINGE_UM / view.pixel_um)))


def _is_ink(view: _View, window: Window, patch: HostArray, tinged: HostArray, most_grain: float) -> bool:
    """Whether a patch of a pen's color is flat, or else is the tissue beside it seen through a filter."""
    width_px, rim = _width_px(patch), _rim(patch)
    is_broad = width_px >= max(_RIM_PX, _BROAD_UM / view.pixel_um)
    # A stain of the ink's color has smooth parts too, but they are small, and lie amid more of it.
    if width_px * view.pixel_um > _WIDEST_UM or (not is_broad and _share(tinged, rim) > 0.5):
        return False
    tissue = rim & (view.darkest[window] < _CLEAR) & ~tinged
    if _share(tissue, rim) < 0.25:
        return view.is_flat(window, patch)
    passed, contrast_kept = _light_and_contrast(view.rgb[window][patch]) / _light_and_contrast(
        view.rgb[window][tissue]
    )
    # Ink dims one color much and brightens none. Mucin and blood do otherwise.
    if passed.min() > 0.65 or passed.max() > _SLACK:
        return _share(tissue, rim) < 0.75 and view.is_flat(window, patch)
    shows_tissue = is_broad and contrast_kept[passed.argmax()] > 1 / 3
    return view.is_flat(window, patch) or (shows_tissue and view.grey_grain(window, patch) < most_grain)


def _light_and_contrast(pixels: HostArray) -> HostArray:
    """Each channel's median, and its interquartile range as a share of that."""
    low, median, high = np.quantile(pixels + np.float32(_FLARE), (0.25, 0.5, 0.75), axis=0)
    return np.array([median, (high - low + 1) / median])


def _black(view: _View) -> tuple[HostArray, HostArray]:
    """Black pen, and whatever else is black and no stain."""
    grey = (view.chroma < 18) & (view.darkest < _CLEAR)
    black = grey & (view.lightest < 60) | (view.chroma < 10) & (view.lightest < 130)
    pen, other = np.zeros((2, *black.shape), bool)
    for window, patch in view.patches(black):
        red, green, blue = view.rgb[window][dilated(patch, 3) & ~black[window]].astype(int).T
        if 2 * np.sum((red - blue > 15) & (green >= blue - 4)) > len(red):
            continue  # The heart of a strong DAB stain.
        length, breadth = length_and_breadth(patch)
        if np.mean(view.lightest[window][patch] <= 2) > 0.3:
            other[window] |= patch  # It was not scanned.
        elif view.is_flat(window, patch):
            is_edge = breadth < max(6, length / 20)
            (other if is_edge else pen)[window] |= patch
    return spread(pen, grey, 3), spread(other, grey, 3)


def _strokes_from_glass(view: _View) -> HostArray:
    """Pen of any vivid color that is seen on bare glass, and where it runs on over tissue.

    Colloid and blood are vivid and smooth too, but lie within tissue.
    """
    pen, smooth = np.zeros((2, *view.chroma.shape), bool)
    glass = opened(view.darkest >= _CLEAR, 2)
    for window, patch in view.patches(
        reached(dilated(glass, _RIM_PX), opened(view.chroma >= _VIVID_STROKE, 2))
    ):
        smooth[window] |= patch & (_grain(extremes(view.sharp[window])[1]) < _NO_GRAIN)
    for window, patch in view.patches(closed(opened(smooth, 1), 2)):
        if pen[window][patch].all() or _share(glass[window], _rim(patch)) < 0.25:
            continue
        color, width_px = np.quantile(view.rgb[window][patch], 0.8, axis=0), _width_px(patch)
        is_vivid = np.ptp(color) >= (_VIVID_STROKE if patch.sum() > 3.5 * width_px**2 else _VIVID_DOT)
        may_be_ink = is_vivid and width_px * view.pixel_um < _WIDEST_UM
        if may_be_ink and view.is_flat(window, patch):
            stroke = np.zeros_like(pen)
            stroke[window] = patch
            pen |= dilated(_continued(view, stroke, color, width_px), 2)
    return np.asarray(pen)


def _continued(view: _View, stroke: HostArray, color: HostArray, width_px: float) -> HostArray:
    """A stroke and what adjoins it, is at least as dark and as tinted as its ink, and is about as wide."""
    absorbed, passed = (view.rgb[..., at] + np.float32(_FLARE) for at in (color.argmin(), color.argmax()))
    tint = absorbed / passed
    tissue = (view.darkest < _CLEAR) & ~dilated(stroke, _RIM_PX)
    tissue_tint = max(1, np.median(tint[tissue][::7])) if tissue.any() else 1
    under = cv2.inRange(view.rgb, np.zeros(3), _SLACK * (color + _FLARE)) > 0
    under &= tint <= _SLACK * tissue_tint * (color.min() + _FLARE) / (color.max() + _FLARE)
    inward = depth_in(under)
    wide_enough, too_wide = (depth_in(inward <= radius) <= radius + 1 for radius in (width_px / 4, width_px))
    return reached(stroke, wide_enough & under & ~too_wide | stroke)
