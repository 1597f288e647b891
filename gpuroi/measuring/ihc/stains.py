"""A slide's glass, and the tables that the kernels read.

The glass is all that is taken from the slide as a whole, so no core's stain can move another's score.
"""

from functools import lru_cache

import numpy as np

from gpuroi.measuring.ihc.scores import PER_DENSITY
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.tissue.glass import GLASS
from gpuroi.tissue.overview import shrunk

Color = tuple[float, ...]

_FILL = 254
"""Scanners fill what they skip with pure white."""
_GAP_PX = 8
_DIMMEST_GLASS, _MOST_TINT = 140, 0.25
_DARKEST = 6
"""Below this value a pixel's color is noise."""
_DAB_RED_PER_EXCESS, _LEAST_RED_SHARE = 0.68, 0.18
"""What the first plane takes for blue: red's density, less that which DAB explains."""
_PALE_BLUE, _BLUE_PER_RED, _PALE_RAMP = 0.4, 0.29, 0.2
"""From where blue's density is too high for that plane."""
_BLUE_KNEE, _DENSE_KNEE = 0.19, 0.26


def estimate_glass(rgb: HostArray, bare_glass: HostArray | None = None) -> Color:
    """The slide's bare glass, unless the gaps in `rgb`, patches of its tissue, are clearly brighter."""
    gaps = shrunk(rgb, _GAP_PX).reshape(-1, 3)
    gaps = gaps[scanned] if (scanned := gaps.min(axis=1) < _FILL).any() else gaps
    light = gaps.sum(axis=1)
    glass = np.median(gaps[light >= 0.99 * np.quantile(light, 0.99)], axis=0)
    if bare_glass is not None and bare_glass.sum() > 0.99 * glass.sum():
        glass = bare_glass
    elif glass.max() < _DIMMEST_GLASS or glass.min() < (1 - _MOST_TINT) * glass.max():
        glass = np.full(3, max(glass.max(), GLASS))  # Even the brightest part is stained.
    return tuple(glass.round(1).tolist())


def _levels(density: HostArray, knee: float) -> HostArray:
    """Above the knee, equal steps are equal ratios, so dark nuclei do not drown pale neighbors."""
    return np.asarray(np.minimum(255 * np.log1p(density / knee) / np.log1p(2.2 / knee), 255))


def _level_table(red: HostArray, blue: HostArray) -> HostArray:
    """From the densities of red and blue to two planes.

    The first is blind to faint DAB and leaves out deep brown, so it shows pale blue nuclei under a
    background, in brown cytoplasm or beside black ones. The second shows whatever is dense.
    """
    bluish = np.maximum(red + _DAB_RED_PER_EXCESS * (red - blue), _LEAST_RED_SHARE * red)
    pale = ((_PALE_BLUE + _BLUE_PER_RED * red - blue) / _PALE_RAMP).clip(0, 1)
    return np.dstack([_levels(bluish, _BLUE_KNEE) * pale, _levels((red + blue) / 2, _DENSE_KNEE)])


@lru_cache(maxsize=8)
def lookup_tables(glass: Color) -> BroadcastArrays:
    """`levels` for `ops.stain_planes`, and `densities` for `ops.dab_samples`."""
    # Rounded first, because the last bit of a logarithm differs between processors.
    densities = np.rint(PER_DENSITY * np.log10(np.array(glass)[:, None] / np.arange(256).clip(1.5)))
    red, _, blue = densities.clip(0) / PER_DENSITY
    levels = np.rint(_level_table(red[:, None], blue[None])).astype(np.uint8)
    sure = np.minimum(densities, densities[:, _DARKEST, None]).astype(np.int32)
    return BroadcastArrays({"levels": levels, "densities": sure})
