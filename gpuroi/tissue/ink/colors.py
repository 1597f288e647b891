"""Green, blue and black: colors that are ink, unless they come with a tissue's texture."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.ink.view import CLEAR, InkView
from gpuroi.tissue.planes import Window, dilated, length_and_breadth, opened, pieces, pieces_where, spread
from gpuroi.tissue.texture import grain

_NUCLEUS_UM = 25


def green_and_blue_pen(view: InkView, rgb: HostArray) -> HostArray:
    """The usual pens, which are known by their color even where tissue shows through them."""
    red, green, blue = view.planes
    cyan, bluer = green - red, blue - green
    green_pen = (cyan > 12) & ((bluer < cyan // 2) | ((red < 100) & (bluer < cyan + 4)))
    blue_pen = (cyan > 45) & (blue - red > 80) | (red < 62) & (cyan > -3) & (blue - red > 55)
    broad = opened(green_pen | blue_pen, view.radius_px)
    if not broad.any():
        return broad

    # Ink over H&E adds no texture of its own: it flattens the red channel, and leaves the green as it was.
    in_red, in_green = (
        grain(cv2.extractChannel(rgb, channel), view.pixel_um, streaks=False) for channel in (0, 1)
    )
    own_grain = in_red * ((in_red > 0.6 * in_green) | (in_red * in_red > 0.9 * in_green))
    faded = (cyan > 18) & (blue - red > 35)
    ink = broad & _unlike_a_stain(spread(broad, faded, 20), green_pen | blue_pen, own_grain, view)
    if not ink.any():
        return ink
    # A stroke fades where the pen ran dry.
    free = ~opened(own_grain > 1, 3) | dilated(ink, 7)
    ink = spread(ink & blue_pen, faded & free, 5 * view.fringe_px) | ink
    tinged = (cyan > -14) & (blue >= red) & (view.darkest < 235) | (cyan > 5)
    return spread(ink, tinged & free, view.fringe_px)


def black_marks(view: InkView, greyscale: bool) -> tuple[HostArray, HostArray]:
    """Black pen, and whatever else is black and no stain."""
    chroma = view.lightest - view.darkest
    dull = (view.lightest < 130) & (chroma < 10) & (not greyscale)
    black = (view.lightest < 45) & (chroma < 18) | dull
    broad = opened(black & ((view.grain < 1) | (view.lightest < 45)), view.radius_px)
    if not broad.any():
        return broad, broad
    unscanned = broad & opened(view.lightest <= 2, 2 * view.radius_px)
    broad = _unlike_a_stain(broad, black, view.fine_grain, view) | unscanned
    red, green, blue = view.planes
    brown = (red - blue > 15) & (green >= blue - 4)
    pen, other = np.zeros((2, *broad.shape), bool)
    for window, piece in pieces(broad, _NUCLEUS_UM / view.pixel_um, margin_px=3):
        rim = dilated(piece, 3) & ~black[window]
        if 2 * brown[window][rim].sum() > rim.sum():
            continue  # The heart of a strong DAB stain.
        length, breadth = length_and_breadth(piece)
        is_edge = length > 20 * breadth or _along_the_border(piece, window, broad.shape)
        is_unscanned = np.mean(view.lightest[window][piece] <= 2) > 0.3
        (other if is_edge or is_unscanned else pen)[window] |= piece
    grey = (chroma < 18) & (view.darkest < 235) & (~opened(view.fine_grain > 1, 5) | dilated(pen | other, 3))
    other = spread(other, grey, view.fringe_px)
    return spread(pen, grey, view.fringe_px) & ~other, other


def _along_the_border(piece: HostArray, window: Window, shape: tuple[int, ...]) -> bool:
    rows, columns = np.nonzero(piece)
    inner = [
        abs((at + span.start) / size - 0.5) < 0.46
        for at, span, size in zip((rows, columns), window, shape, strict=True)
    ]
    return bool(np.mean(inner[0] & inner[1]) < 0.1)


def _unlike_a_stain(broad: HostArray, colored: HostArray, grains: HostArray, view: InkView) -> HostArray:
    """Those `broad` patches of a pen's color that lack texture. None, on a slide stained in that color."""
    colored_px = int(np.count_nonzero(colored))
    share = colored_px / max(1, int(np.count_nonzero(view.darkest < CLEAR)))
    # A color that stands out from the rest of the slide is likely to be ink. If it is all there is, it may
    # be a section out of focus.
    textured = grains > 1.5 if share < 0.5 else (grains > 1) | (view.fine_grain < 0.7) & (view.grain > 1)
    if share > 0.1 and 2 * np.count_nonzero(colored & textured) > colored_px:
        return np.zeros_like(broad)
    # Where a stroke runs off the tissue, it is bare.
    return broad & pieces_where(
        dilated(broad, 2),
        lambda _, areas, rough, bare: (rough < 0.4 * areas) | (bare > 0.15 * areas),
        broad,
        broad & textured,
        broad & (view.fine_grain < 0.5),
    )
