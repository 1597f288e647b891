"""An image as another lab might have stained and scanned it, and IHC with its counterstain alone."""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item, thread_per_pixel
from gpuroi.ops.texture import DENSITY
from gpuroi.ops.transfer import table

INTENSITY = np.rint(263 * np.exp(-np.arange(4096) / 1024) - 8).clip(0, 255).astype(np.uint8)
"""The inverse of `texture.DENSITY`."""

STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
"""The RGB densities of hematoxylin, eosin and DAB (Ruifrok and Johnston, 2001)."""
COUNTERSTAIN = 166
"""In 256ths: the hematoxylin that stands in for a unit of DAB."""


class Restaining(NamedTuple):
    mixing: HostArray
    """int32 (3, 4), in 1024ths: each new density from the three old ones and 1."""
    luma_blur: int
    """The share, in 256ths, of a 3 × 3 binomial blur. A negative one sharpens."""
    chroma_blur: int

    @classmethod
    def drawn(cls, rng: np.random.Generator) -> "Restaining":
        """Each stain gets a new strength and hue, the lamp a new tint, and the lens a new focus."""
        stains = np.exp(rng.normal(0, 0.55, (3, 1))) * (STAINS + rng.normal(0, 0.07, (3, 3)))
        mixing = np.column_stack([(np.linalg.inv(STAINS) @ stains).T, rng.normal(0, 0.015, 3)])
        luma_blur = int(rng.integers(-224, 320))
        chroma_blur = int(rng.integers(luma_blur, 340))
        return cls(np.rint(1024 * mixing).astype(np.int32, order="C"), luma_blur, chroma_blur)


def restain(rgb: Array, change: Restaining) -> Array:
    restained = array_module(rgb).empty(rgb.shape, np.uint8)
    if on_device(rgb):
        mixing = array_module(rgb).asarray(change.mixing)
        tables = table(rgb, DENSITY.copy), table(rgb, INTENSITY.copy), mixing
        numbers = rgb.shape[1], len(rgb), change.luma_blur, change.chroma_blur
        launch("restain", "restain", *thread_per_pixel(rgb.shape), rgb, *tables, *numbers, restained)
    else:
        twin("restain").restain(rgb, change, restained)
    return restained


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
        twin("restain").fade_dab(rgb, counterstain, faded)
    return faded
