"""Drawing points by bands of the stored probability, most densely where the model is least sure."""

import numpy as np

from gpuroi.ops.arrays import HostArray

_CUTS = np.array([0.06, 0.3, 1, 1.7])
"""0 to 1 runs from no probability to the threshold, and 1 to 2 on to certainty."""
_FIRST_CALLED = 3
_SPREADS = np.array([0.22, 0.36, 0.48, 0.5, 0.36])
"""The standard deviation that is to be expected of a band's answers, by which Neyman allots points."""
_LEAST_CALLED = 0.35
"""The share of the points above the threshold, however scarce the class. They give the precision."""


def bands_of(probabilities: HostArray, level: int) -> HostArray:
    """From 0 to 4. Both arguments are of 255, and `level` is the threshold."""
    return np.digitize(probabilities, np.interp(_CUTS, (0, 1, 2), (0, level, 255)))


def draw(
    bands: HostArray, areas: HostArray, count: int, rng: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """Choose among candidates that each have a band and stand for an area: their places, and their weights.

    A weight is the area that a chosen point stands for. Each band's are evenly spaced among its candidates.
    """
    totals = np.bincount(bands, areas, len(_SPREADS))
    due = totals * _SPREADS
    below, above = due[:_FIRST_CALLED].sum(), due[_FIRST_CALLED:].sum()
    if above:
        due[_FIRST_CALLED:] *= max(1, below / above * _LEAST_CALLED / (1 - _LEAST_CALLED))
    due *= count / due.sum()
    order = np.argsort(bands, kind="stable")
    ends = np.cumsum(due[bands[order]] * areas[order] / totals[bands[order]])
    chosen = np.unique(order[np.searchsorted(ends, rng.random() + np.arange(count)).clip(max=len(order) - 1)])
    # A band that is sure of a point shares its area among those that it got.
    counts = np.where(due >= 1, np.bincount(bands[chosen], minlength=len(due)), due)
    return chosen, totals[bands[chosen]] / counts[bands[chosen]]
