"""Applying a linear classifier or a forest to uint8 descriptors, in integers."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, warp_per_item

FEATURE, CUT, LEFT, RIGHT = range(4)
"""The columns of a forest's nodes. A leaf has LEFT = -1, and its vote in CUT."""

_WARPS = 8


def linear_scores(descriptors: Array, weights: Array) -> Array:
    """int64 `descriptors @ weights`, for int16 weights whose number is a multiple of 4."""
    if on_device(descriptors):
        return _launch("linear_scores", descriptors, weights)
    twin("classifiers").linear_scores(descriptors, weights, scores := np.empty(len(descriptors), np.int64))
    return scores


def forest_scores(descriptors: Array, nodes: Array, roots: Array) -> Array:
    """The int64 sum of the trees' votes. A node sends a descriptor left if its FEATURE is at most CUT.

    `nodes` is (n, 4) int32, with every child after its parent; `roots` is int32.
    """
    if on_device(descriptors):
        return _launch("forest_scores", descriptors, nodes, roots, roots.size)
    scores = np.zeros(len(descriptors), np.int64)
    twin("classifiers").forest_scores(descriptors, nodes, roots, scores)
    return scores


def _launch(kernel: str, descriptors: Array, *classifier: Array) -> Array:
    scores = array_module(descriptors).empty(descriptors.shape[0], np.int64)
    arguments = descriptors, *descriptors.shape, *classifier, scores
    launch("classifiers", kernel, *warp_per_item(scores.size, _WARPS), *arguments)
    return scores
