"""The launcher of kernels/patch_pooling.cu."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch

_WARPS = 4


def pool_patches(
    features: Array,
    probed: Array,
    totals: Array,
    wanted: Array,
    rules: tuple[int, int, int, int],
    values: int,
) -> Array:
    descriptors = array_module(features).empty((wanted.size, values), np.uint8)
    patches = features, *map(np.int32, features.shape[:2]), probed
    arguments = *patches, totals, wanted, *map(np.int32, (wanted.size, *rules)), descriptors
    launch("patch_pooling", "pool_patches", (blocks_for(wanted.size, _WARPS),), (32, _WARPS), *arguments)
    return descriptors
