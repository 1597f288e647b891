"""Reading a whole slide small."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.slides.agreement import check_colors, compare_levels
from gpuroi.slides.opening import Slide
from gpuroi.slides.view import SlideView

LEAST_SIDE_PX = 512
"""An overview needs over half this many pixels on its longer side to find tissue on."""

WholeReader = Callable[[SlideView], HostArray]

_PIECE_LEVEL0_PX = 8192
_LEAST_PIECE_PX = 256


def step_for_side(slide: Slide, side_px: int) -> int:
    """The power of two that shrinks the slide's longer side to `side_px` or less."""
    return 1 << max(0, math.ceil(math.log2(max(slide.info.width, slide.info.height) / side_px)))


def finest_pyramid_step(slide: Slide) -> int:
    """The least step that spares level 0, unless the next level is too small to find tissue on."""
    levels = slide.info.levels
    if len(levels) < 2 or max(levels[1].width, levels[1].height) <= LEAST_SIDE_PX // 2:
        return 1
    return 1 << math.ceil(math.log2(levels[1].downsample) - 0.05)


def read_whole(view: SlideView) -> HostArray:
    rgb = np.empty((*view.extent.shape, 3), np.uint8)
    for box in view.extent.tiles(max(_LEAST_PIECE_PX, int(_PIECE_LEVEL0_PX // view.scale))):
        rgb[box.slices] = view.read(box)
    return rgb


def read_overview(slide: Slide, step: int, read: WholeReader = read_whole) -> HostArray:
    """RGB with one pixel for each `step` × `step` pixels of level 0.

    The first one also serves to compare the slide's levels, so take `slide.info` afterwards.
    """
    view = SlideView(slide, step, as_stored=True)
    rgb = read(view)
    if not slide.is_compared:
        compare_levels(slide, rgb, step, view.level)
        if view.level in slide.info.unused_levels:
            rgb = read(SlideView(slide, step, as_stored=True))
    check_colors(slide, rgb)
    return np.asarray(slide.in_srgb(rgb))


def shrunk(rgb: HostArray, factor: int) -> HostArray:
    """The means of `factor` × `factor` blocks, on a grid anchored to the origin."""
    if factor == 1:
        return rgb
    padded = cv2.copyMakeBorder(rgb, 0, -len(rgb) % factor, 0, -rgb.shape[1] % factor, cv2.BORDER_REPLICATE)
    size = (padded.shape[1] // factor, padded.shape[0] // factor)
    return cv2.resize(padded, size, interpolation=cv2.INTER_AREA)
