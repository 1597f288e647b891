"""The launcher of kernels/classifiers.cu."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch

_WARPS = 8


def _scores(kernel: str, descriptors: Array, *classifier: Array) -> Array:
    scores = array_module(descriptors).empty(descriptors.shape[0], np.int64)
    arguments = descriptors, *map(np.int32, descriptors.shape), *classifier, scores
    launch("classifiers", kernel, (blocks_for(scores.size, _WARPS),), (32, _WARPS), *arguments)
    return scores


def linear_scores(descriptors: Array, weights: Array) -> Array:
    return _scores("linear_scores", descriptors, weights)


def forest_scores(descriptors: Array, nodes: Array, roots: Array) -> Array:
    return _scores("forest_scores", descriptors, nodes, roots, np.int32(roots.size))
