"""Choosing a window's training superpixels, so that even the smallest drawn outline is heard."""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray

_FLOOR = 16
_MAX_EMPHASIS = 16


class Samples(NamedTuple):
    slots: HostArray
    tumor_share: HostArray
    weight: HostArray
    """The labelled area that each stands for."""
    emphasis: HostArray
    """How often each is drawn in fitting, against 1 for an ordinary one."""


def choose_samples(tallies: HostArray, area: HostArray, count: int, rng: np.random.Generator) -> Samples:
    """About `count` superpixels, in proportion from each class of each outline, but with a floor for each.

    `tallies` are those of `ops.paint.tally`, and `area` the superpixels' whole areas.
    """
    known, outline = tallies[:, 0] + tallies[:, 1], tallies[:, 2]
    best_of_outline = np.zeros(outline.max() + 1, known.dtype)
    np.maximum.at(best_of_outline, outline, known)
    covered = (4 * known >= area) | ((outline > 0) & (known == best_of_outline[outline]))
    slots = rng.permutation(np.flatnonzero(covered & (known > 0)))
    share = tallies[slots, 1] / known[slots]
    strata, stratum, size = np.unique(
        2 * outline[slots] + (share >= 0.5), return_inverse=True, return_counts=True
    )

    count = min(count, len(area))
    fair = np.minimum(count * size / max(len(slots), 1), size)
    taken = np.minimum(np.maximum(np.ceil(fair), min(_FLOOR, count // max(len(strata), 1))), size)
    drawn = strata > 1
    # Half of a window's draws are shared equally by its outlines.
    draws = np.maximum(fair, drawn * count / (2 * max(drawn.sum(), 1)))
    emphasis = np.minimum(draws / np.maximum(taken, 1), _MAX_EMPHASIS)

    by_stratum = np.argsort(stratum, kind="stable")
    rank = np.arange(len(slots)) - (np.cumsum(size) - size)[stratum[by_stratum]]
    kept = by_stratum[rank < taken[stratum[by_stratum]]]
    return Samples(
        slots[kept].astype(np.int32),
        share[kept],
        known[slots[kept]] * (size / taken)[stratum[kept]],
        emphasis[stratum[kept]],
    )
