"""The changed copies of a training window, which teach the classifier what to disregard."""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.restain import STAINS, Restaining
from gpuroi.ops.texture import DENSITY

_PINK = 1.25
"""A pixel is pink where its green density is this many times both others."""
_MOST_PINK_IN_IHC = 0.3
"""As a share of the tissue. H&E mostly has over 0.75, and IHC under 0.1."""
_LEAST_DAB = 0.15
_COUNTERSTAIN_FOR_DAB = (0.0, 0.8)
"""How much hematoxylin would have shown in the place of a unit of DAB is unknown, so it is drawn."""


class Variant(NamedTuple):
    restaining: Restaining | None = None
    quarter_turns: int = 0
    twin: bool = False
    """It is the variant before it with the DAB taken out, and should get the same scores."""


def has_dab(rgb: HostArray) -> bool:
    """Whether this is IHC with some DAB. Blood, dull eosin and plain grey unmix into DAB too."""
    density = DENSITY[rgb[::4, ::4]].reshape(-1, 3) / 1024
    density -= np.quantile(density, 0.01, axis=0).clip(max=0.15)
    tissue = density[density.sum(axis=1) > 0.2]
    if not np.ptp(tissue, axis=1).any():
        return False
    red, green, blue = tissue.T
    pink, dab = green > _PINK * np.maximum(red, blue), tissue @ np.linalg.inv(STAINS)[:, 2]
    return bool(pink.mean() < _MOST_PINK_IN_IHC and np.quantile(dab, 0.99) > _LEAST_DAB)


def draw_variants(copies: int, with_twins: bool, rng: np.random.Generator) -> list[Variant]:
    """The window as it is, and about `copies` more."""
    count = copies // 2 if with_twins else copies
    variants = [Variant(), *(Variant(Restaining.drawn(rng), turn % 4) for turn in range(1, count + 1))]
    if not with_twins:
        return variants
    return [each for variant in variants for each in (variant, _twin_of(variant, rng))]


def _twin_of(variant: Variant, rng: np.random.Generator) -> Variant:
    restaining = (variant.restaining or Restaining.unchanged()).without_dab(
        rng.uniform(*_COUNTERSTAIN_FOR_DAB)
    )
    return Variant(restaining, variant.quarter_turns, twin=True)
