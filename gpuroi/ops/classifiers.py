"""Applying a linear classifier or a forest to uint8 descriptors, in integers."""

from gpuroi.ops.arrays import Array, twin

FEATURE, CUT, LEFT, RIGHT = range(4)
"""The columns of a forest's nodes. A leaf has LEFT = -1, and its vote in CUT."""


def linear_scores(descriptors: Array, weights: Array) -> Array:
    """int64 `descriptors @ weights`, for int16 weights whose number is a multiple of 4."""
    return twin("classifiers", descriptors).linear_scores(descriptors, weights)


def forest_scores(descriptors: Array, nodes: Array, roots: Array) -> Array:
    """The int64 sum of the trees' votes. A node sends a descriptor left if its FEATURE is at most CUT.

    `nodes` is (n, 4) int32, with every child after its parent; `roots` is int32.
    """
    return twin("classifiers", descriptors).forest_scores(descriptors, nodes, roots)
