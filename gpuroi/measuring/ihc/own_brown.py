"""From candidates to cells, each with the brown that is its own.

One nucleus cannot tell a background from brown cytoplasm, but its negative neighbors can: a background lies
over them too, and cytoplasm spares them. All numbers here are densities, unless they are named as shares.
"""

from typing import NamedTuple

import numpy as np

from gpuroi.measuring.ihc.candidates import STAINED
from gpuroi.measuring.ihc.lookalikes import without_lookalikes
from gpuroi.measuring.ihc.neighbors import Neighbors
from gpuroi.measuring.ihc.scores import PER_DENSITY
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import LEAK
from gpuroi.settings.ihc import NUCLEAR

CELL_RECORD = np.dtype(
    [
        *(("x", "<i4"), ("y", "<i4"), ("dab", "<u2"), ("hematoxylin", "<u2"), ("area_px", "<u4")),
        *(("radii", "u1", 8), ("unsettled", "?")),
    ]
)
"""Densities are in thousandths. The radii are in quarters of a pixel, from east, clockwise on a screen."""

_BROWN, _CLEARLY_BROWN, _STRONG = 0.15, 0.2, 0.8
_SPARED, _LEAST_SPARED_SHARE = 0.12, 0.1
_CROWDED_SHARE, _EVEN_SHARE = 0.17, 0.46
_HAZE_SHARE, _HAZE_PER_UPTAKE, _HAZE_PER_BACKGROUND = 0.2, 6, 31
_MOST_WEBBING, _FEW_STRANDS = 0.5, 5
_LOPSIDED, _STRAND_BLUE_SHARE, _COMMON_STRANDS = 0.15, 0.1, 0.15
_MOST_THROUGH_SHARE, _MOST_SMOOTH_GRAIN = 0.15, 0.15
_CROWDED_RINGS_SHARE = 0.3


class _Surroundings(NamedTuple):
    """Each has a value for each candidate."""

    veil: HostArray
    """The brown that lies over it without being its own."""
    may_be_cytoplasm: HostArray
    """Its brown cannot be told from that of the cytoplasm around it."""
    is_nucleus: HostArray
    """And not a mere knot of brown cytoplasm, or the brown rim of the tissue."""


def _evenness(cells: HostArray, near: Neighbors) -> HostArray:
    """1 where the brown between nuclei is a background. Crowded brown nuclei leave clear corners, and 0."""
    clear_share = near.sum(cells["clearest"]) / near.sum(cells["gap"]).clip(0.01)
    return np.asarray(((clear_share - _CROWDED_SHARE) / (_EVEN_SHARE - _CROWDED_SHARE)).clip(0, 1))


def _surroundings(cells: HostArray, near: Neighbors) -> _Surroundings:
    inside, gap, around, grain = cells["inside"], cells["gap"], cells["around"], cells["grain"]
    is_spared = (cells["least_around"] - inside > _SPARED) & (inside < 0.6 * around)
    in_cytoplasm = near.mean(is_spared, around > _SPARED) > _LEAST_SPARED_SHARE
    # A section is thicker than some nuclei, so some of the cytoplasm's brown shows through them.
    through_share = near.sum(is_spared * inside) / near.sum(is_spared * around).clip(0.01)
    veil = gap * np.where(in_cytoplasm, through_share, _evenness(cells, near))

    blends = in_cytoplasm & (near.share(is_spared) > _LEAST_SPARED_SHARE) & ~is_spared
    blends &= inside * (1 - 1.5 * grain) < cells["most_around"]
    is_knot = blends & (cells["counterstain"] < 0.5 * near.mean(cells["counterstain"], is_spared))
    is_rim = (cells["least_around"] < 0.3 * gap) & (inside < np.minimum(2 * gap, _STRONG))
    is_rim &= (veil > STAINED) & (cells["counterstain"] < 0.5 * inside)
    is_unclear = (through_share > _MOST_THROUGH_SHARE) | (grain > _MOST_SMOOTH_GRAIN)
    return _Surroundings(veil, blends & is_unclear, ~(is_knot | is_rim))


def _is_haze(cells: HostArray, near: Neighbors) -> HostArray:
    """Whether a negative nucleus could have taken up so much brown. On a clean background, it takes up none.

    Strongly developed DAB leaves a haze on all around it, which is deepest on the nuclei.
    """
    excess = cells["excess"]
    background = near.mean(cells["clearest"], excess <= STAINED)
    above = cells["inside"] - background
    strong = near.mean(above, above.clip(0) * (excess > STAINED))
    uptake = near.mean(excess, excess < _BROWN)
    haze = np.maximum(_HAZE_SHARE * strong, _HAZE_PER_UPTAKE * uptake)
    return np.asarray(above < np.minimum(haze, _HAZE_PER_BACKGROUND * background))


def _is_in_a_web(cells: HostArray, near: Neighbors) -> HostArray:
    """Where brown shapes are lopsided and have arms, they are pieces of membranes."""
    brown = (cells["excess"] > STAINED) * cells["inside"]
    lopsided, arms = (near.mean(cells[name], brown, prior_weight=2 * _BROWN) for name in ("lopsided", "arms"))
    return np.asarray(lopsided * arms > _MOST_WEBBING)


def _is_strand(cells: HostArray, near: Neighbors, in_web: HostArray, mode: str) -> HostArray:
    """A piece of membrane, which holds no counterstain. A lone shape of that kind is a crushed nucleus."""
    is_stained, blue_share = cells["excess"] > STAINED, cells["counterstain"] / cells["inside"].clip(0.01)
    has_its_shape = is_stained & (cells["arms"] >= 2) & (cells["lopsided"] > _LOPSIDED)
    has_its_shape &= blue_share < _STRAND_BLUE_SHARE
    has_its_shape &= near.mean(has_its_shape, is_stained, prior_weight=_FEW_STRANDS) > _COMMON_STRANDS
    # A positive nucleus among membranes looks like that too. Only a score of nuclei needs to ask.
    return np.asarray(has_its_shape | (is_stained & in_web & (blue_share < 0.4) & (mode != NUCLEAR)))


def _in_nuclei(cells: HostArray, near: Neighbors, outside: _Surroundings) -> HostArray:
    """Each nucleus's own brown."""
    own = cells["inside"] - outside.veil
    return np.asarray(own * (~_is_haze(cells, near) & (LEAK * own > cells["counterstain"])))


def _around_nuclei(cells: HostArray, near: Neighbors, outside: _Surroundings) -> HostArray:
    """The same for each cell's membrane or cytoplasm."""
    inside, least_around = cells["inside"], cells["least_around"]

    def own_part(brown: HostArray) -> HostArray:
        # What is no browner than the nucleus may be that nucleus's blurred edge.
        beyond = np.where(brown > 1.25 * inside, brown, np.minimum(brown, least_around))
        return np.asarray(beyond - np.minimum(inside, outside.veil))

    # Among many positive cells, only a close and whole ring is surely not the neighbors'.
    ring, membrane = own_part(cells["ring"]), own_part(cells["membrane"])
    lenience = (1 - near.share(ring > _BROWN) / _CROWDED_RINGS_SHARE).clip(0)
    own = ring + lenience * (membrane - ring)
    # A few brown discs among rings are cells that were cut through their caps.
    is_disc = (cells["excess"] > STAINED) & (own < _BROWN)
    return np.where(is_disc & (near.sum(own > _BROWN) > 2 * near.sum(is_disc)), cells["excess"], own)


def _is_steeped(cells: HostArray) -> HostArray:
    """Brown all around, or brown through and through."""
    throughout = np.minimum(cells["around"], cells["inside"])
    return np.asarray(np.maximum(cells["least_around"], throughout) > _CLEARLY_BROWN)


def judged(candidates: HostArray, mode: str) -> HostArray:
    """CELL_RECORD records. They depend on the candidates within `NEIGHBORS_PX`, and on their order."""
    nuclei = without_lookalikes(candidates)
    near = Neighbors(nuclei)
    in_web = _is_in_a_web(nuclei, near)
    is_strand = _is_strand(nuclei, near, in_web, mode)
    nuclei, in_web, strands = (each.compress(~is_strand) for each in (nuclei, in_web, near.sum(is_strand)))

    near = Neighbors(nuclei)
    outside = _surroundings(nuclei, near)
    if mode == NUCLEAR:
        own = _in_nuclei(nuclei, near, outside)
        is_unsettled = (own > _BROWN) & (outside.may_be_cytoplasm | in_web)
    else:
        own = _around_nuclei(nuclei, near, outside)
        # Many strands and few positive cells: the membranes lie too far from their nuclei.
        is_out_of_reach = in_web & (strands > 2 * near.sum(own > _BROWN) + _FEW_STRANDS)
        is_unsettled = (own < _BROWN) & (is_out_of_reach | _is_steeped(nuclei))

    cells = np.empty(len(nuclei), CELL_RECORD)
    for name in ("x", "y", "area_px", "radii"):
        cells[name] = nuclei[name]
    cells["dab"] = np.rint(PER_DENSITY * own.clip(0)) * ~is_unsettled
    cells["hematoxylin"] = np.rint(PER_DENSITY * nuclei["counterstain"])
    cells["unsettled"] = is_unsettled
    return cells.compress(outside.is_nucleus)
