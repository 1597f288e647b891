"""IHC as it would look with its counterstain alone."""

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item
from gpuroi.ops.restain import INTENSITY, STAINS
from gpuroi.ops.texture import DENSITY
from gpuroi.ops.transfer import table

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
    rgb, faded, count = xp.ascontiguousarray(rgb), xp.empty(rgb.shape, np.uint8), rgb.size // 3
    if on_device(rgb):
        tables = (table(rgb, make) for make in (DENSITY.copy, INTENSITY.copy, stain_matrices))
        launch("fade_dab", "fade_dab", *thread_per_item(count), rgb, *tables, count, counterstain, faded)
    else:
        twin("fade_dab").fade_dab(rgb, counterstain, faded)
    return faded
