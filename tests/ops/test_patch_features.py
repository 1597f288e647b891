import numpy as np
import pytest

from gpuroi.ops.arrays import to_host
from gpuroi.ops.patch_features import COLOR_START, FULL_SHARE, SIFT_START, Patches, patch_features
from tests.ops.block_cases import blobs
from tests.reference import patch_features as reference

CASES = [
    ((64, 96), 16, 16),
    ((201, 187), 100, 90),
    ((33, 70), 9, 5),
    ((1, 1), 16, 16),
    ((3, 41), 200, 100),
    ((901, 21), 13, 11),
]


@pytest.mark.parametrize(("shape", "size_px", "step_px"), CASES)
def test_features_match_the_reference_but_for_rounding_down(shape, size_px, step_px):
    rgb, patches = blobs(*shape, size_px), Patches(size_px, step_px)
    lost = reference.patch_features(rgb, patches) - patch_features(rgb, patches)
    assert -1e-6 < lost.min() <= lost.max() < 1.01


def test_the_papers_patches_overlap_by_a_tenth():
    assert Patches(100, 90).spans(300).tolist() == [[0, 95], [85, 185], [175, 275], [265, 300]]


def test_a_flat_patch_has_one_code_and_no_gradient():
    features = patch_features(np.full((16, 16, 3), 200, np.uint8), Patches(16, 16))[0, 0]
    assert features[:COLOR_START].tolist() == [FULL_SHARE, *[0] * 9] * 24
    assert not features[SIFT_START:].any()


def test_a_quarter_turn_changes_nothing():
    rgb, whole = blobs(64, 64, 1), Patches(64, 64)
    np.testing.assert_array_equal(patch_features(np.rot90(rgb).copy(), whole), patch_features(rgb, whole))


@pytest.mark.parametrize(("shape", "size_px", "step_px"), [*CASES, ((200, 200), 200, 200)])
def test_cuda_matches_the_cpu(cupy, shape, size_px, step_px):
    patches = Patches(size_px, step_px)
    for rgb in (blobs(*shape, 0), blobs(*shape, 1, noise=1000)):
        np.testing.assert_array_equal(
            to_host(patch_features(cupy.asarray(rgb), patches)), patch_features(rgb, patches)
        )
