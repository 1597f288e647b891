"""A slide's stains as the tables that the kernels read."""

from functools import lru_cache

import numpy as np

from gpuroi.measuring.ihc.scores import PER_DENSITY
from gpuroi.measuring.ihc.stains import SlideStains, densities, unmixing
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays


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
