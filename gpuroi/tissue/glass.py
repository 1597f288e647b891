"""The color of a slide's own glass."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.planes import eroded, extremes, opened, roughness

GLASS = 245.0
"""The grey level that glass is balanced to."""

_SAMPLE_PX = 500_000
_FILL = 254
"""Scanners fill what they skip with pure white, which says nothing about the glass."""


def glass_color(rgb: HostArray) -> HostArray:
    """The color of the brightest flat area that is no stain."""
    stride = max(1, round((rgb.size / 3 / _SAMPLE_PX) ** 0.5))
    rgb = np.ascontiguousarray(rgb[::stride, ::stride])
    lightest, darkest = extremes(rgb)
    chroma = lightest - darkest
    flat = (roughness(darkest) <= 5) & (darkest >= 170)
    red, green, blue = (plane.astype(np.int16) for plane in cv2.split(rgb))
    # Both stains absorb green, so a cast that spares it comes from the lamp or the camera.
    unstained = flat & (chroma <= 30) & ((chroma <= 8) | (2 * green >= red + blue - 4))
    clear = unstained & (darkest < _FILL)

    tinted = _bare(rgb, (darkest >= 170) & (darkest < _FILL) & (chroma <= 50), lightest, darkest)
    least_count = max(4, darkest.size // 500)
    for glass in (tinted if tinted.sum() > 2 * clear.sum() else clear, clear, unstained):
        if glass.sum() >= least_count:
            return _brightest_mode(rgb[glass])
    return np.full(3, GLASS)


def _bare(rgb: HostArray, pale: HostArray, lightest: HostArray, darkest: HostArray) -> HostArray:
    """Glass of any tint: a broad part of the picture that is pale and has no texture at all."""
    smooth = cv2.blur(darkest, (3, 3))
    relief = cv2.morphologyEx(smooth, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    bare = opened(pale & (relief <= 4), 3)
    if bare.mean() < 0.02:
        return np.zeros_like(bare)
    level = np.median(smooth[bare])
    # Smooth stroma has clefts that are brighter than it.
    brighter = (smooth > level + 6) & (relief > 4) & ~opened(smooth > level + 6, 3)
    if brighter.sum() > 0.05 * bare.sum():
        return np.zeros_like(bare)
    # With no tissue to compare with, a tint is a stain if it takes some of every color.
    has_tissue = eroded(cv2.blur(cv2.absdiff(darkest, cv2.medianBlur(darkest, 5)), (5, 5)) >= 1, 3).any()
    return bare if has_tissue or np.median(lightest[bare]) >= 238 else np.zeros_like(bare)


def _brightest_mode(pixels: HostArray) -> HostArray:
    counts = np.convolve(np.bincount(pixels[:, 1], minlength=256), np.ones(3), "same")
    brightest = np.flatnonzero(counts >= counts.max() / 8)[-1]
    start = max(0, brightest - 6)
    peak = start + np.argmax(counts[start : brightest + 1])
    return np.asarray(pixels[abs(pixels[:, 1] - peak) <= 2].mean(axis=0))
