"""What passes for a nucleus or for DAB, and is neither: ripples, specks, black pigment and other dyes."""

import numpy as np

from gpuroi.measuring.ihc.candidates import STAINED
from gpuroi.measuring.ihc.neighbors import Neighbors
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.restain import STAINS

_USUAL_RANK, _LEAST_RANK_SHARE = 600, 0.24
_SPECK_PX, _SPECK_DENSITY, _SPECK_GRAIN = 98, 0.34, 0.1
_GRANULAR_BLACK, _GRANULAR_GREY, _VERY_GRAINY = 0.15, 0.22, 0.18
_GRANULES, _STRAY_PX, _MUCH_INK = 0.4, 3, 0.25
_USUAL_COUNTERSTAIN, _USUAL_HUE = 0.4, 0.8
_DAB_RED, _DAB_GREEN, _ = STAINS[2].tolist()


def _is_ripple(cells: HostArray, near: Neighbors) -> HostArray:
    """Far fainter than the blue nuclei around. So a pale slide and a dark one give the same nuclei."""
    rank = cells["blue_rank"]
    usual = near.mean(rank, rank, _USUAL_RANK, prior_weight=2 * _USUAL_RANK)
    return np.asarray((rank > 0) & (rank < _LEAST_RANK_SHARE * usual))


def _is_speck(cells: HostArray) -> HostArray:
    """A small, uneven fleck of weak brown, or a few granules of it."""
    is_stained, grain = cells["excess"] > STAINED, cells["grain"]
    is_fleck = (cells["excess"] < _SPECK_DENSITY) & (cells["area_px"] < _SPECK_PX) & (grain > _SPECK_GRAIN)
    return np.asarray(is_stained & (is_fleck | ((grain > _GRANULES) & (cells["brown_px"] <= _STRAY_PX))))


def _is_in_ink(cells: HostArray, near: Neighbors) -> HostArray:
    """Ink is brownish where it has run or burned, but is rough and never a clear brown."""
    red, green, blue = cells["red"], cells["green"], cells["blue"]
    is_neutral = (blue > 0.9 * red) & (blue < 1.25 * red) & (green < 0.53 * (red + blue))
    is_dull = (cells["excess"] > STAINED) & (blue < 1.6 * red) & (cells["grain"] > _SPECK_GRAIN)
    is_ink = is_neutral & (blue > 0.2) & (cells["brown_px"] == 0)
    return np.asarray((is_dull | is_ink) & (near.share(is_ink) > _MUCH_INK))


def _is_red_or_yellow(cells: HostArray) -> HostArray:
    """Beyond any mixture of hematoxylin and DAB."""
    red, green, blue = cells["red"], cells["green"], cells["blue"]
    return np.asarray((6 * green > 5 * (red + blue)) | (3 * green < red + blue) | (10 * red < blue))


def _lacks_green(cells: HostArray, near: Neighbors, is_blue: HostArray) -> HostArray:
    """It absorbs less green than would DAB with the hematoxylin of the nuclei around."""
    red, green = cells["red"] - _DAB_RED * cells["inside"], cells["green"] - _DAB_GREEN * cells["inside"]
    hue = (near.sum(is_blue * green) + 0.1 * _USUAL_HUE) / (near.sum(is_blue * red).clip(0) + 0.1)
    return np.asarray(cells["green"] < 0.8 * (hue * red + _DAB_GREEN * cells["inside"]))


def without_lookalikes(cells: HostArray) -> HostArray:
    """The candidates that are nuclei. One that holds another dye than DAB is given no brown."""
    near, grain = Neighbors(cells), cells["grain"]
    is_ripple = _is_ripple(cells, near)
    is_blue = ~is_ripple & (cells["excess"] < STAINED)

    # Saturated DAB is black too, but brown at its edge. Grainy pigment has a few such pixels by chance.
    has_brown = cells["brown_px"] > np.where(grain > _VERY_GRAINY, _STRAY_PX, 0)
    has_black = cells["black_px"] > 0
    is_grey = np.maximum(cells["green"], cells["blue"]) < 1.25 * cells["red"]
    is_grey &= (cells["excess"] > STAINED) & ~has_brown
    is_black = has_black & ~has_brown
    among_saturated = near.mean(has_brown, has_black & (cells["inside"] > 1)) >= 0.5
    usual_counterstain = near.mean(cells["counterstain"], is_blue, _USUAL_COUNTERSTAIN, prior_weight=0.1)
    is_too_dark = (is_grey | is_black) & (cells["counterstain"] > 2 * usual_counterstain) & ~among_saturated
    is_pigment = is_too_dark | (is_black & (grain > _GRANULAR_BLACK))

    is_other_dye = _is_red_or_yellow(cells)
    is_other_dye |= is_grey & ((grain > _GRANULAR_GREY) | _lacks_green(cells, near, is_blue))
    is_nucleus = ~(is_ripple | is_pigment | _is_speck(cells) | _is_in_ink(cells, near))
    nuclei = cells.compress(is_nucleus)
    for name in ("inside", "excess"):
        nuclei[name][is_other_dye[is_nucleus]] = 0
    return nuclei
