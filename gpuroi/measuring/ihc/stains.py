"""A slide's glass, hematoxylin and DAB, from a sample of its pixels, and the tables that the kernels read.

The dyes' colors are those of the sample's blobs, which are mostly nuclei. A color is used only if a pure dye
could have it: where all nuclei are positive, or none is, the published one stands in.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.measuring.ihc.scores import PER_DENSITY
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.restain import STAINS
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import shrunk

Color = tuple[float, ...]

_FILL = 254
"""Scanners fill what they skip with pure white."""
_GAP_PX = 8
_DIMMEST_GLASS, _MOST_TINT = 140, 0.25
_BLOB_PX = 4
_LEAST_BLOB_DENSITY, _LEAST_BLOB_CONTRAST, _LEAST_BLOBS = 0.03, 0.1, 5
_LEAST_NEGATIVE_BLUENESS = 0.03
_DARKEST_COLOR = 0.8
"""Where blue's density is higher, a camera no longer measures a color."""
_FAINTEST_DAB = 0.15
_LEAST_STAINED = 100
"""Pixels of _BLOB_PX: about eight nuclei. Less may be a speck of dust."""
_USUAL_COUNTERSTAIN, _FAINTEST_COUNTERSTAIN = 0.2, 0.06


class _DyeRule(NamedTuple):
    """Blueness is red's share of the density less blue's: 0 for grey, 0.22 for hematoxylin, -0.31 for DAB."""

    published: HostArray
    least_blueness: float
    most_blueness: float
    mixed_share: float
    """So many of the blobs in that range, the least blue, may hold a trace of DAB, and are left out."""


_HEMATOXYLIN, _DAB = _DyeRule(STAINS[0], 0.1, 0.6, 0.9), _DyeRule(STAINS[2], -0.45, -0.28, 0)


class SlideStains(NamedTuple):
    glass: Color
    hematoxylin: Color
    """Like `dab`, the RGB densities of a unit of the dye."""
    dab: Color
    counterstain: float
    """Red's density in a typical negative nucleus."""
    strong_dab: float
    """The DAB density of what is well stained, or 0."""

    def described(self) -> dict[str, object]:
        return {name: list(v) if isinstance(v, tuple) else v for name, v in self._asdict().items()}


def densities(values: HostArray, glass: Color | HostArray) -> HostArray:
    """The optical densities, to base 10, of (..., 3) intensities."""
    return np.asarray(np.log10(np.asarray(glass, np.float32) / np.maximum(values, np.float32(1.5))))


def unmixing(hematoxylin: Color, dab: Color) -> HostArray:
    """(3, 2): from densities to the two dyes' amounts."""
    return np.linalg.pinv([hematoxylin, dab])


def _glass(rgb: HostArray, bare_glass: HostArray | None) -> HostArray:
    """The tissue's brightest gaps, unless the slide has bare glass that is brighter."""
    gaps = shrunk(rgb, _GAP_PX).reshape(-1, 3)
    gaps = gaps[scanned] if (scanned := gaps.min(axis=1) < _FILL).any() else gaps
    light = gaps.sum(axis=1)
    glass = np.median(gaps[light >= 0.99 * np.quantile(light, 0.99)], axis=0)
    if bare_glass is not None and bare_glass.sum() > glass.sum():
        return bare_glass
    is_stained = glass.max() < _DIMMEST_GLASS or glass.min() < (1 - _MOST_TINT) * glass.max()
    return np.full(3, max(glass.max(), GLASS)) if is_stained else np.asarray(glass)


def _blobs(density: HostArray, tissue: HostArray) -> tuple[HostArray, HostArray]:
    """The (N, 3) densities of the blobs, which are about four pixels wide here, and their contrast."""
    inner = cv2.GaussianBlur(density[..., 0], (0, 0), 0.8)
    contrast = inner - cv2.GaussianBlur(inner, (0, 0), 1.5)
    is_peak = contrast == cv2.dilate(contrast, np.ones((3, 3), np.uint8))
    is_peak &= (inner > _LEAST_BLOB_DENSITY) & (contrast > _LEAST_BLOB_CONTRAST * inner)
    is_peak &= tissue & (density.min(axis=2) > 0)
    return density[is_peak], contrast[is_peak]


def _quantile(values: HostArray, share: float, contrast: HostArray) -> HostArray:
    """Faint specks count for little, and a few dark blobs for no more than clear ones."""
    weights = np.minimum(contrast, np.quantile(contrast, 0.75))
    return np.asarray(np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf"))


def _blueness(density: HostArray) -> HostArray:
    return np.asarray((density[:, 0] - density[:, 2]) / density.sum(axis=1))


def _dye(blobs: HostArray, contrast: HostArray, rule: _DyeRule) -> Color:
    blueness, color = _blueness(blobs), rule.published
    own = (blobs[:, 2] < _DARKEST_COLOR) & (blueness > rule.least_blueness) & (blueness < rule.most_blueness)
    if own.sum() >= _LEAST_BLOBS:
        own &= blueness >= _quantile(blueness[own], rule.mixed_share, contrast[own])
        color = _quantile(blobs[own] / blobs[own].sum(axis=1, keepdims=True), 0.5, contrast[own])
    return _rounded(color / np.linalg.norm(color), 3)


def _rounded(values: HostArray, decimals: int) -> Color:
    return tuple(round(value, decimals) for value in values.tolist())


def estimate_stains(
    rgb: HostArray, bare_glass: HostArray | None = None, tissue: HostArray | None = None
) -> SlideStains:
    """`rgb` is a slide, or patches of it side by side, with about 16 pixels to a nucleus.

    With `tissue`, booleans for its pixels, pen and dirt beside the tissue are left out.
    """
    glass = _rounded(_glass(rgb, bare_glass), 1)
    density = densities(shrunk(rgb, _BLOB_PX), glass)
    tissue = np.ones(density.shape[:2], bool) if tissue is None else tissue[::_BLOB_PX, ::_BLOB_PX]
    blobs, contrast = _blobs(density, tissue)
    dyes = _dye(blobs, contrast, _HEMATOXYLIN), _dye(blobs, contrast, _DAB)
    to_dab = unmixing(*dyes)[:, 1]

    counterstain = _USUAL_COUNTERSTAIN
    if (negative := (_blueness(blobs) > _LEAST_NEGATIVE_BLUENESS) & (blobs @ to_dab < _FAINTEST_DAB)).any():
        typical = float(_quantile(blobs[negative, 0], 0.5, contrast[negative]))
        counterstain = max(typical, _FAINTEST_COUNTERSTAIN)

    dab = density @ to_dab
    stained = dab[tissue & (dab > _FAINTEST_DAB)]
    # Unlike a quantile, this hardly depends on how much haze lies above the faintest DAB.
    strong = float(np.sqrt(np.sum(stained**3) / np.sum(stained))) if len(stained) >= _LEAST_STAINED else 0.0
    return SlideStains(glass, *dyes, round(counterstain, 3), round(strong, 3))


def _levels(amount: HostArray, half_bright: float) -> HostArray:
    """Darker nuclei gain ever less, so that they do not drown pale neighbors."""
    return np.asarray(255 * amount / (amount + half_bright))


def _plane_table(red: HostArray, blue: HostArray) -> HostArray:
    """From the densities of red and blue, in counterstains, to two planes.

    The first favors blue and leaves out what is dark, so it shows pale nuclei even in brown cytoplasm or
    beside black ones. The second shows whatever is dense.
    """
    bluish = np.maximum(red + 0.6 * (red - blue), 0.15 * red)
    pale = ((1.6 - blue) / 0.25).clip(0, 1)
    return np.dstack([_levels(bluish, 2.7) * pale, _levels((red + blue) / 2, 4.2)])


@lru_cache(maxsize=8)
def lookup_tables(stains: SlideStains) -> BroadcastArrays:
    """`planes` for `ops.stain_planes`, and `amounts` for `ops.dab_samples`."""
    # Rounded first, because the last bit of a logarithm differs between processors.
    density = np.rint(PER_DENSITY * densities(np.arange(256.0)[:, None], stains.glass)).T
    red, _, blue = density.clip(0) / (PER_DENSITY * stains.counterstain)
    amounts = density[..., None] * unmixing(stains.hematoxylin, stains.dab).round(4)[:, None]
    planes = _plane_table(red[:, None], blue[None])
    return BroadcastArrays(
        {"planes": np.rint(planes).astype(np.uint8), "amounts": np.rint(amounts).astype(np.int32, order="C")}
    )
