import numpy as np
import pytest

from gpuroi.ops.arrays import to_host
from gpuroi.ops.block_superpixels import settled_levels
from gpuroi.ops.blocks import BlockGrid
from gpuroi.ops.boundary_sweeps import Energy, first_level
from gpuroi.ops.patch_features import FEATURES, FULL_SHARE, Patches
from gpuroi.ops.patch_pooling import Pooling, pool_patches
from tests.ops.block_cases import blobs
from tests.reference.block_superpixels import per_pixel
from tests.reference.patch_features import pooled

POOLINGS = [
    Pooling(Patches(8, 8), False, 48, 30),
    Pooling(Patches(10, 9), True, 48, 0),
    Pooling(Patches(100, 90), True, 48, 5),
    Pooling(Patches(8, 4), False, 6, 400),
]


def check(place, pooling):
    rgb = blobs(75, 130, 0)
    *_, level = settled_levels(rgb, BlockGrid.of_cells(rgb.shape, 24), (8, 2), Energy.of(24, 10, 6, True), 4)
    shape = [len(pooling.patches.spans(size)) for size in rgb.shape[:2]]
    features = np.random.default_rng(0).integers(0, FULL_SHARE + 1, (*shape, FEATURES), np.uint16)
    wanted = np.arange(len(level.totals), dtype=np.int32)[:0:-1].copy()
    labels, totals = place(level.labels), place(level.totals)
    descriptors = pool_patches(place(features), labels, level.grid, totals, place(wanted), pooling)
    expected = [pooled(features, per_pixel(level.labels, level.grid), label, pooling) for label in wanted]
    np.testing.assert_array_equal(to_host(descriptors), expected)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_pooling_matches_the_reference(pooling):
    check(np.asarray, pooling)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_cuda_pooling_matches_the_reference(cupy, pooling):
    check(cupy.asarray, pooling)


def test_a_patch_across_a_boundary_counts_only_by_overlap():
    rgb = np.zeros((16, 48, 3), np.uint8)
    level = first_level(rgb, BlockGrid.of_cells(rgb.shape, 24), 8)
    features = np.array([0, 300, 0], np.uint16).repeat(FEATURES).reshape(1, 3, FEATURES)
    for only_inside, expected in ((True, 0), (False, 10)):
        pooling = Pooling(Patches(16, 16), only_inside, 48, 0)
        assert (
            pool_patches(features, level.labels, level.grid, level.totals, np.int32([0, 1]), pooling)
            == expected
        ).all()
