"""The most positive group of a point and its nearest, by trying every point."""

import numpy as np


def hottest(xy, is_positive, size):
    """Its center, its positives and its radius. Every tie goes to the earlier point."""
    best = -1, -1, 0
    for center, own in enumerate(xy):
        squares = ((xy - own) ** 2).sum(axis=1)
        group = np.argsort(squares, kind="stable")[:size]
        if (positives := int(is_positive[group].sum())) > best[1]:
            best = center, positives, float(np.sqrt(squares[group[-1]]))
    return best
