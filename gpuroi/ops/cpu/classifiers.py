"""The Numba twin of kernels/classifiers.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.classifiers import CUT, FEATURE, LEFT
from gpuroi.ops.cpu.threads import banded

_WALKERS = 64
"""Descriptors that go down a tree together, so that their loads overlap and the tree stays in the cache."""


@banded
def linear_scores(
    start: int, stop: int, descriptors: HostArray, weights: HostArray, scores: HostArray
) -> None:
    for index in range(start, stop):
        score = 0
        for value in range(len(weights)):
            score += descriptors[index, value] * weights[value]
        scores[index] = score


@banded
def forest_scores(
    start: int, stop: int, descriptors: HostArray, nodes: HostArray, roots: HostArray, scores: HostArray
) -> None:
    reached = np.empty(_WALKERS, np.uint32)
    for first in range(start, stop, _WALKERS):
        walkers = min(_WALKERS, stop - first)
        for root in roots:
            reached[:] = root
            walking = True
            while walking:
                walking = False
                for walker in range(walkers):
                    node = reached[walker]
                    value = descriptors[first + walker, np.uint32(nodes[node, FEATURE])]
                    goes_right = value > nodes[node, CUT]
                    is_split = nodes[node, LEFT] >= 0
                    reached[walker] = nodes[node, LEFT + goes_right] if is_split else node
                    walking |= is_split
            for walker in range(walkers):
                scores[first + walker] += nodes[reached[walker], CUT]
