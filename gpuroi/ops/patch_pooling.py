"""From the features of patches to a descriptor for each superpixel."""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.blocks import BlockGrid, labels_at
from gpuroi.ops.cuda.launch import launch, warp_per_item
from gpuroi.ops.patch_features import FEATURES, Patches

PROBES = 4
"""A patch is probed at this many points along each side for the superpixels that it lies in."""


class Pooling(NamedTuple):
    patches: Patches
    only_inside: bool
    """Average the patches that lie wholly inside a superpixel, rather than all by their overlap with it."""
    reach_px: int
    """How far from a superpixel's center its patches are looked for."""
    context_px: int
    """If not 0, the patches within this distance of the center give FEATURES more values."""

    @property
    def values(self) -> int:
        return FEATURES * (2 if self.context_px else 1)

    def probes(self, length_px: int) -> HostArray:
        start, stop = self.patches.spans(length_px).T[:, :, None]
        index = np.arange(PROBES)
        if self.only_inside:
            return np.ravel(start + (stop - 1 - start) * index // (PROBES - 1))
        return np.ravel(start + (stop - start) * (2 * index + 1) // (2 * PROBES))


def pool_patches(
    features: Array, labels: Array, grid: BlockGrid, totals: Array, wanted: Array, pooling: Pooling
) -> Array:
    """(len(wanted), pooling.values) uint8: the square roots of mean features, for the int32 labels `wanted`.

    A superpixel without a patch takes the nearest ones. Those, and the context, are weighted by a tent
    about its center.
    """
    y, x = pooling.probes(grid.y_edges[-1]), pooling.probes(grid.x_edges[-1])
    context_px = max(pooling.context_px, pooling.patches.step_px) if pooling.context_px else 0
    least_probes = PROBES * PROBES if pooling.only_inside else 1
    probed = labels_at(labels, grid, y, x)
    rules = pooling.patches.step_px, least_probes, pooling.reach_px, context_px
    descriptors = array_module(features).empty((wanted.size, pooling.values), np.uint8)
    if on_device(features):
        arguments = features, *features.shape[:2], probed, totals, wanted, wanted.size, *rules, descriptors
        launch("patch_pooling", "pool_patches", *warp_per_item(wanted.size, 4), *arguments)
    else:
        twin("patch_pooling").pool_patches(features, (probed, totals, wanted), rules, descriptors)
    return descriptors
