"""Where a transformer's crops lie along one axis of a slide, and how their tokens are blended into cells."""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.texture import CELL_PX

CROP_PX = 224
OVERLAP_PX = 56
_STEP_PX = CROP_PX - OVERLAP_PX
_SIGMA_PX = 7.0
"""Tokens need not be a cell wide. Under a narrower window, cells that meet one squarely would stand out."""


class CropLine(NamedTuple):
    """A row or a column of crops."""

    pixels: HostArray
    """Its CROP_PX pixels in the image. A smaller image is mirrored."""
    cells: slice
    """The wanted cells that it reaches, counted from the first of them."""
    shares: HostArray
    """float32 (those cells, its tokens). A cell's shares in all lines sum to 1."""


def crop_lines(origin_px: int, length_px: int, first: int, stop: int, patch_px: int) -> list[CropLine]:
    """The lines that reach the cells from `first` to `stop`, of an image that starts at `origin_px`.

    They start at multiples of a step from the slide's origin, but the last ends with the image.
    So cells further than CROP_PX from a cut edge are the same in every window.
    """
    last = max(length_px - CROP_PX, 0)
    centers = np.arange(patch_px / 2, CROP_PX, patch_px)
    # A token at a crop's edge has seen only one side, so each crop fades into the next.
    fading = np.minimum(np.minimum(centers, CROP_PX - centers) / OVERLAP_PX, 1)
    starts = [*range(-origin_px % _STEP_PX, last, _STEP_PX), last]
    lines, totals = [], np.zeros(stop - first)
    for start in starts:
        middles = np.minimum((np.arange(first, stop) + 0.5) * CELL_PX, length_px - 1) - start
        if len(inside := np.flatnonzero((middles >= 0) & (middles < CROP_PX))):
            cells = slice(int(inside[0]), int(inside[-1]) + 1)
            shares = fading * np.exp(-0.5 * ((middles[cells, None] - centers) / _SIGMA_PX) ** 2)
            totals[cells] += shares.sum(axis=1)
            missing = max(CROP_PX - length_px, 0)
            pixels = np.pad(np.arange(start, length_px)[:CROP_PX], (0, missing), "symmetric")
            lines.append(CropLine(pixels, cells, shares))
    return [
        line._replace(shares=(line.shares / totals[line.cells, None]).astype(np.float32)) for line in lines
    ]
