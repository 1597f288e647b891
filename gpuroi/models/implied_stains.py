"""The stains of a model whose file does not name them, from the colors of its typical places."""

from typing import Any

import numpy as np

from gpuroi.models.fitting.familiarity import typical_places
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.patch_features import COLOR_BINS, COLOR_START, COLOR_VALUES, DENSITY_OFFSET
from gpuroi.tissue.stain import HE, HE_OR_IHC, IHC, OTHER, Stain, density_of, distinct, stain_of

_GLASS = 245
_LEAST_DENSITY = 0.25
"""The glass's own tint is unknown, and would decide the color of a paler place."""
_LEAST_SHARE = 0.15
"""Restained copies give a few places the color of a stain that training never saw."""


def _slic_places(arrays: dict[str, HostArray]) -> list[HostArray]:
    rgb = (typical_places(arrays) / arrays["descriptor_scale"] + arrays["descriptor_mean"])[:, :3]
    return [density[None] for density in density_of(rgb.clip(0, 255), _GLASS)]


def _mroid_places(arrays: dict[str, HostArray]) -> list[HostArray]:
    """Each place as pixels with its histogram of hues, and its mean saturation and density."""
    colors = typical_places(arrays)[:, COLOR_START:][:, : 3 * COLOR_VALUES] + 128
    places = []
    for hues, saturations, densities in colors.reshape(-1, 3, COLOR_VALUES):
        shares = np.cumsum(hues[:COLOR_BINS] ** 2 + 1e-6)
        bins = np.interp(np.linspace(0.01, 0.99, 50) * shares[-1], [0, *shares], range(COLOR_BINS + 1))
        color = saturations[COLOR_BINS] / 200 * np.exp(2j * np.pi * (bins / COLOR_BINS - 0.25))
        thirds = 1 + (color[:, None] * np.exp(-2j * np.pi * np.arange(3) / 3)).real
        total = 32 * densities[COLOR_BINS] + 3 * DENSITY_OFFSET
        places.append((thirds / 3 * total - DENSITY_OFFSET) / 1024)
    return places


def implied_stains(described: dict[str, Any], arrays: dict[str, HostArray]) -> tuple[Stain, ...]:
    """For the formats before 3. Where the colors leave doubt, the model takes more stains, not fewer."""
    places = _slic_places(arrays) if described["method"] == "risp" else _mroid_places(arrays)
    places = [place for place in places if place.sum(axis=1).min() > _LEAST_DENSITY]
    names = [stain_of(place).name for place in places]
    stains = [Stain(name) for name in (HE, HE_OR_IHC, IHC) if names.count(name) > _LEAST_SHARE * len(names)]
    if described["settings"].get("dab") == "fade":
        stains.append(Stain(IHC))
    # What has no name is known by its hues: those of all places, or in a mixed set those that are not H&E.
    whole = stain_of(np.concatenate(places)) if places else None
    if whole and whole.name != HE and (whole.name == OTHER or names.count(OTHER) > _LEAST_SHARE * len(names)):
        others = [place for place, name in zip(places, names, strict=True) if name != HE] or places
        stains += [Stain(OTHER, whole.hues), Stain(OTHER, stain_of(np.concatenate(others)).hues)]
    return distinct(stains)
