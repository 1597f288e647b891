"""IHC as it would look with its counterstain alone."""

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, twin
from gpuroi.ops.restain import STAINS

COUNTERSTAIN = 166
"""In 256ths: the hematoxylin that stands in for a unit of DAB."""


def stain_matrices() -> HostArray:
    """int32 (6, 3), in 1024ths: each stain's amount from the densities, then each stain's densities."""
    return np.ascontiguousarray(np.rint(1024 * np.vstack([np.linalg.inv(STAINS).T, STAINS])), np.int32)


def fade_dab(rgb: Array, counterstain: int = COUNTERSTAIN) -> Array:
    """Take out the DAB, and make the hematoxylin `hypot(hematoxylin, counterstain * DAB)`.

    A sum would darken a nucleus whose counterstain shows through the brown. This fills in what is hidden.
    """
    xp = array_module(rgb)
    faded = xp.empty(rgb.shape, np.uint8)
    twin("fade_dab", rgb).fade_dab(xp.ascontiguousarray(rgb), counterstain, faded)
    return faded
