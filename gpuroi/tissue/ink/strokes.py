"""Pen that has a stain's color, such as pink, red or violet."""

from collections.abc import Sequence

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.ink.view import CLEAR, InkView
from gpuroi.tissue.planes import (
    Window,
    closed,
    depth_in,
    dilated,
    opened,
    pieces,
    pieces_where,
    reached,
    spread,
    widened,
)
from gpuroi.tissue.texture import smoothing

_MOST_PENS = 4
_DENSE = 205
_MOST_COVERED = 0.15


def smooth_strokes(view: InkView, known: HostArray) -> HostArray:
    """Pen of any color: a dense, colored patch without texture, and where it runs on over tissue.

    What is `known` to be pen is left out.
    """
    slack = smoothing(view.pixel_um)
    smooth = (view.darkest < _DENSE) & (view.fine_grain < slack) & (view.lightest - view.darkest >= 20)
    smooth = closed(opened(smooth & ~known, max(2, view.radius_px)), 2)
    found = np.zeros_like(smooth)
    if not smooth.any():
        return found
    tissue = opened((view.fine_grain > 1) & (view.darkest < 240) & ~known, max(5, view.radius_px))
    reach = 4 + 2 * view.radius_px
    # The end of a stroke can pass for texture too.
    apart = tissue & ~widened(smooth, reach)
    samples = np.flatnonzero(apart)
    stains = np.column_stack([plane.flat[samples[:: 1 + len(samples) // 5000]] for plane in view.planes])

    inks: list[tuple[HostArray, float]] = []
    for window, piece in pieces(smooth, 3 * max(4, view.radius_px), reach):
        color = _medians(view.planes, window, piece)
        depth = float(depth_in(np.pad(piece, 1)).max())
        if _is_pen(view, window, piece, color, depth, stains, reach):
            found[window] |= piece
            if all(abs(color - other).max() > 30 for other, _ in inks):
                inks.append((color, depth))
    if not inks:
        return found
    tissue &= widened(apart, reach + 2)
    for color, depth in inks[:_MOST_PENS]:
        found |= _continued(found, color, depth, stains, view)
    found = spread(found, (view.darkest < 238) & (~tissue | dilated(found, 2)), view.fringe_px)
    # What is left of a blunt end: a scrap that touches the stroke and leads nowhere.
    rest, beside, beyond = (view.darkest < 238) & ~found, widened(found, 1), ~widened(found, 2 * reach)
    return np.asarray(
        found | pieces_where(rest, lambda _, near, far: (near > 0) & (far == 0), beside, beyond)
    )


def _is_pen(
    view: InkView,
    window: Window,
    piece: HostArray,
    color: HostArray,
    depth: float,
    stains: HostArray,
    reach: int,
) -> bool:
    """Colloid and a section far out of focus are smooth too, so it takes more to make a patch pen.

    The signs are the shape of a stroke, a vivid color that the tissue's `stains` lack, and other tissue
    that does have texture. Two must hold on glass, and all three within tissue.
    """
    densities = np.log(GLASS / color.clip(1))
    is_pure = densities.min() < 0.13 * densities.max()
    is_rare = np.sum(abs(stains - color).max(axis=1) < 20) <= len(stains) / 100
    is_foreign = bool(is_rare and (is_pure or np.ptp(color) >= 90))
    widths = piece.sum() / (2 * depth) ** 2
    is_stroke = bool(widths > 3.5)
    # A deep color will do for a vivid one in a stroke, unless it is the brown of DAB.
    is_bold = bool(is_stroke and densities.max() > 0.9 and color[2] > color[1])
    signs = (is_foreign or is_bold) + is_stroke + (len(stains) > 100)
    fine, either = _medians((view.fine_grain, view.grain), window, piece)
    # Unlike tissue, ink is no smoother on coarse pixels.
    most_grain = 0.9 * smoothing(view.pixel_um) if is_foreign and (is_stroke or is_pure) else 0.55
    if signs < 2 or max(fine, either / 1.5) > most_grain:
        return False
    away = depth_in(~piece)
    rim = view.darkest[window][(away > reach / 2) & (away <= reach)]
    if np.sum(rim >= CLEAR) > 0.6 * rim.size:
        return True
    # A mark on tissue leaves most of it to be seen.
    is_mark = piece.sum() < _MOST_COVERED * np.count_nonzero(view.darkest < CLEAR)
    return bool(signs == 3 and is_foreign and widths > 6 and is_mark)


def _medians(planes: Sequence[HostArray], window: Window, piece: HostArray) -> HostArray:
    return np.asarray(np.median([plane[window][::2, ::2][piece[::2, ::2]] for plane in planes], axis=1))


def _continued(
    found: HostArray, color: HostArray, depth: float, stains: HostArray, view: InkView
) -> HostArray:
    """What adjoins a stroke, is at least as dark and as tinted as its ink, and is about as wide."""
    strong, weak = int(color.argmin()), int(color.argmax())
    usual = np.median((stains[:, strong] + 1) / (stains[:, weak] + 1)) if len(stains) else 1
    most_ratio = (color[strong] + 8) / (color[weak] + 8) * 1.15 * max(1, usual)

    def is_under(planes: Sequence[HostArray]) -> HostArray:
        dimmed = [plane <= int(1.15 * level + 10) for plane, level in zip(planes, color, strict=True)]
        tinted = planes[strong] + 8 <= np.float32(most_ratio) * (planes[weak] + 8)
        return np.asarray(np.logical_and.reduce(dimmed) & tinted)

    if is_under(list(stains.T)).sum() > 0.25 * len(stains):
        return found  # The tissue looks like that anyway.
    under = is_under(view.planes)
    inward = depth_in(under)
    wide_enough, too_wide = (depth_in(inward <= share * depth) <= share * depth + 1 for share in (0.5, 2))
    return reached(found, wide_enough & under & ~too_wide | found)
