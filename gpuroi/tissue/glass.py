"""The color of a slide's own glass, overall and at each place."""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.tissue.overview import shrunk
from gpuroi.tissue.planes import enlarged, eroded, extremes, opened, pieces_where, roughness

GLASS = 245.0
"""The grey level that glass is balanced to."""

_SAMPLE_PX = 500_000
_BLOCK_PX = 4
_DIMMEST = 150
_FILL = 254
"""Scanners fill what they skip with pure white, which says nothing about the glass."""
_FLAT = 4
"""The most by which neighboring blocks of glass differ."""
_MOST_FLARE = 12
"""The most by which tissue tints the glass that it encloses."""


class _Blocks(NamedTuple):
    """An overview in blocks of `_BLOCK_PX`."""

    rgb: HostArray
    flat: HostArray
    """Booleans: pale, and like its neighbors."""
    smooth: HostArray
    """Booleans: with hardly more detail than the noise."""
    noise: float
    """The mean detail of a pixel in the quietest flat blocks."""


def glass_color(rgb: HostArray) -> HostArray:
    """The color of the brightest flat area that is no stain."""
    sample = _sample(rgb)
    return _color(sample, _blocks_of(sample))


def balance_light(rgb: HostArray) -> tuple[HostArray, float]:
    """The overview as if all its glass were neutral and evenly lit, and the noise on that glass.

    Light, tints and flare change gradually, while tissue has an edge. So glass is all that can be reached
    from the brightest glass without crossing one. Under the tissue, its color is interpolated.
    """
    blocks = _blocks_of(rgb)
    color = _color(rgb, blocks)
    most, least = extremes(cv2.absdiff(blocks.rgb, np.append(color, 0)))
    like = blocks.smooth & (most <= _MOST_FLARE) & (least <= _FLAT)
    bare = pieces_where(opened(blocks.flat, 1), lambda areas, alike: alike > 10 + areas / 20, like)
    bare = opened(bare & blocks.smooth, 1)
    if not bare.any():
        return cv2.transform(rgb, np.diag(GLASS / color)), blocks.noise
    samples = cv2.copyTo(cv2.cvtColor(blocks.rgb, cv2.COLOR_RGB2RGBA), bare.view(np.uint8))
    light = cv2.convertScaleAbs(_interpolated(shrunk(samples.astype(np.float32), 2))[..., :3])
    return cv2.divide(rgb, enlarged(light, 2 * _BLOCK_PX, rgb.shape), scale=GLASS), blocks.noise


def darkness_of(plane: HostArray) -> HostArray:
    """uint8: how far each level of a balanced plane is below the glass."""
    return cv2.subtract(np.full_like(plane, GLASS), plane)


def _sample(rgb: HostArray) -> HostArray:
    stride = max(1, round((rgb.size / 3 / _SAMPLE_PX) ** 0.5))
    return np.ascontiguousarray(rgb[::stride, ::stride])


def _blocks_of(rgb: HostArray) -> _Blocks:
    blocks, grey = shrunk(rgb, _BLOCK_PX), cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    darkest = extremes(blocks)[1]
    flat = (roughness(darkest) <= _FLAT) & (darkest >= _DIMMEST) & (darkest < _FILL)
    detail = cv2.absdiff(grey, cv2.medianBlur(grey, 5))
    detail = shrunk(cv2.convertScaleAbs(detail, alpha=16), _BLOCK_PX) / np.float32(16)
    noise = float(np.quantile(detail[flat][::7], 0.25)) if flat.any() else 0
    return _Blocks(blocks, flat, (detail <= 2 * noise + 0.6) & (darkest >= _DIMMEST), noise)


def _color(rgb: HostArray, blocks: _Blocks) -> HostArray:
    """That of broad bare glass, in any tint; or else that of the gaps in the tissue, if they are neutral."""
    bare = opened(blocks.flat & blocks.smooth, 1)
    if bare.mean() > 0.02:
        color = _brightest_mode(blocks.rgb[bare][:: 1 + bare.size // 50_000])
        # Smooth stroma has clefts that are brighter than it.
        brighter = extremes(blocks.rgb)[1] > color.min() + _MOST_FLARE
        has_clefts = np.sum(brighter & ~opened(brighter, 1)) > bare.sum() / 20
        # With no texture to compare with, a tint is a stain if it takes some of every color.
        is_light = _is_neutral(color) or color.max() >= 238 or eroded(~blocks.smooth, 1).any()
        if is_light and np.ptp(color) <= 60 and not has_clefts:
            return color
    sample = _sample(rgb)
    darkest = extremes(sample)[1]
    gaps = sample[(roughness(darkest) <= 5) & (darkest >= 170)]
    gaps = gaps[_is_neutral(gaps)]
    for glass in (gaps[(gaps < _FILL).any(axis=1)], gaps):
        if len(glass) >= max(4, darkest.size // 500):
            return _brightest_mode(glass)
    return np.full(3, GLASS)


def _is_neutral(colors: HostArray) -> HostArray:
    """Both stains absorb green, so a slight cast that spares it comes from the lamp or the camera."""
    red, green, blue = np.moveaxis(colors.astype(np.int16), -1, 0)
    chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return np.asarray((chroma <= 8) | (chroma <= 30) & (2 * green >= red + blue - 4))


def _brightest_mode(pixels: HostArray) -> HostArray:
    counts = np.convolve(np.bincount(pixels[:, 1], minlength=256), np.ones(3), "same")
    brightest = np.flatnonzero(counts >= counts.max() / 8)[-1]
    start = max(0, brightest - 6)
    peak = start + np.argmax(counts[start : brightest + 1])
    return np.asarray(pixels[abs(pixels[:, 1] - peak) <= 2].mean(axis=0))


def _interpolated(samples: HostArray) -> HostArray:
    """RGBA whose colors are weighted by its alpha, made opaque with ever coarser copies of itself."""
    alpha = samples[..., 3:] / 255
    if alpha.min() > 0:
        return np.asarray(samples / alpha)
    return np.asarray(samples + (1 - alpha) * enlarged(_interpolated(shrunk(samples, 2)), 2, samples.shape))
