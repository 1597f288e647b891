"""From the probabilities of several classes to each pixel's class."""

from collections.abc import Sequence

import numpy as np

from gpuroi.ops.arrays import HostArray


def called_classes(is_first: HostArray, planes: Sequence[HostArray]) -> HostArray:
    """Each pixel's place among the uint8 `planes`, or the next for none.

    The first class goes by its threshold. Elsewhere the likeliest wins, and on a tie the earlier.
    """
    best = 255 - sum(planes[1:], planes[0])
    called = np.full(best.shape, len(planes), np.uint8)
    for place in range(len(planes) - 1, 0, -1):
        np.copyto(called, np.uint8(place), where=(planes[place] >= best) & (planes[place] > 0))
        np.maximum(best, planes[place], out=best)
    called *= ~is_first
    return called


def class_lead(planes: Sequence[HostArray], place: int, level: int) -> HostArray:
    """By how many half levels a class wins, as `called_classes` has it. The first has only its `level`."""
    if not place:
        return np.asarray(2 * planes[0].astype(np.int16) - (2 * level - 1))
    rivals = [255 - sum(planes[1:], planes[0]), *planes[1:place], *planes[place + 1 :]]
    return np.asarray(2 * (planes[place].astype(np.int16) - np.max(rivals, axis=0)))
