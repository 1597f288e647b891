import numpy as np
import pytest
from skimage.measure import label as pieces

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.ops.arrays import on_device, to_host
from tests.ops.block_cases import blobs


def test_boundaries_find_an_edge_that_is_off_the_grid():
    rgb = np.zeros((32, 32, 3), np.uint8)
    rgb[:, 19:] = 200, 40, 90
    labels = gpuroi.block_superpixels(rgb, n_segments=4)
    assert labels.dtype == np.int32
    assert set(labels[:, :19].ravel()) == {0, 2}
    assert set(labels[:, 19:].ravel()) == {1, 3}


@pytest.mark.parametrize(
    ("shape", "asked", "made"),
    [
        ((1, 1), 5, 1),
        ((1, 90), 9, 9),
        ((300, 2), 4, 4),
        ((6, 7), 1000, 42),
        ((64, 64), 1, 1),
        ((97, 131), 50, 48),
    ],
)
def test_labels_are_connected_and_have_no_gaps(shape, asked, made):
    labels = gpuroi.block_superpixels(blobs(*shape, 0), n_segments=asked)
    assert labels.shape == shape
    np.testing.assert_array_equal(np.unique(labels), np.arange(made))
    assert pieces(labels, background=-1, connectivity=1).max() == made


def test_the_papers_schedule_finds_a_disc():
    y, x = np.ogrid[:720, :1080]
    disc = np.hypot(y - 190, x - 560) < 150
    rgb = np.where(disc[..., None], (90, 40, 130), (230, 180, 200)).astype(np.uint8)
    labels = gpuroi.block_superpixels(rgb, 6, blocks=(180, 10, 2, 1), max_sweeps=32, color_space="rgb")
    assert np.count_nonzero((labels == labels[190, 560]) != disc) < 0.005 * disc.sum()


def test_a_schedule_may_stop_above_single_pixels():
    labels = gpuroi.block_superpixels(blobs(64, 64, 1), 16, blocks=(8, 4))
    np.testing.assert_array_equal(labels, labels[::4, ::4].repeat(4, 0).repeat(4, 1))


def test_floats_and_strided_views_give_the_same_labels():
    rgb = blobs(40, 50, 2)
    for same in (rgb / 255, np.asfortranarray(rgb)):
        np.testing.assert_array_equal(gpuroi.block_superpixels(same, 12), gpuroi.block_superpixels(rgb, 12))


@pytest.mark.parametrize(
    "wrong",
    [
        {"n_segments": 0},
        {"max_sweeps": 1.5},
        {"compactness": float("nan")},
        {"smoothness": -1},
        {"blocks": ()},
        {"blocks": (2, 4)},
        {"blocks": (1024, 1)},
        {"blocks": (2.5,)},
        {"color_space": "lab"},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        gpuroi.block_superpixels(blobs(8, 8, 0), **wrong)


def test_an_image_past_the_limit_is_refused_unread():
    with pytest.raises(UsageError, match="65,535"):
        gpuroi.block_superpixels(np.broadcast_to(np.uint8(0), (2, 70_000, 3)))


def test_cuda_labels_match_and_stay_on_the_device(cupy):
    rgb = blobs(190, 370, 3)
    for options in ({"n_segments": 200}, {"n_segments": 2, "blocks": (180, 10, 2), "color_space": "rgb"}):
        labels = gpuroi.block_superpixels(cupy.asarray(rgb), **options)
        assert on_device(labels)
        np.testing.assert_array_equal(to_host(labels), gpuroi.block_superpixels(rgb, **options))
