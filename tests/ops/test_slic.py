import numpy as np
import pytest
from skimage.measure import label as number_pieces

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.ops.arrays import to_host
from gpuroi.ops.cpu import threads
from gpuroi.ops.lab import packed_lab
from gpuroi.ops.slic import REACH_CELLS, grid_superpixels, halo_cells
from tests.ops.images import CASES, make_image
from tests.reference import slic as reference

ANY_CELL = [*CASES, ("noise", 13, 17, 2), ("blobs", 150, 260, 111), ("blobs", 20, 30, 5000)]


def home_cells(labels, cell):
    return np.stack(np.divmod(labels, -(-labels.shape[1] // cell)))


@pytest.mark.parametrize(("compactness", "iterations"), [(0.1, 2), (5, 4), (20, 1), (500, 2)])
@pytest.mark.parametrize(("kind", "height", "width", "cell"), ANY_CELL)
def test_follows_the_plain_reference(kind, height, width, cell, compactness, iterations):
    rgb = make_image(kind, height, width)
    labels = grid_superpixels(rgb, cell, compactness, iterations)
    lab = packed_lab(rgb)
    expected = reference.connect(*reference.cluster(lab, cell, compactness, iterations), lab, cell)
    np.testing.assert_array_equal(labels, expected)
    assert number_pieces(labels + 1, connectivity=1).max() == len(np.unique(labels))
    assert np.abs(home_cells(labels, cell) - np.indices(labels.shape) // cell).max() <= REACH_CELLS


@pytest.mark.parametrize(("kind", "height", "width", "cell"), ANY_CELL)
def test_cuda_gives_the_same_labels(cupy, kind, height, width, cell):
    rgb = make_image(kind, height, width)
    compactness = 500 if kind == "extremes" else 5
    labels = grid_superpixels(cupy.asarray(rgb), cell, compactness, 3)
    np.testing.assert_array_equal(to_host(labels), grid_superpixels(rgb, cell, compactness, 3))


def test_nothing_comes_back_from_the_device_on_the_way(emulated_cupy):
    gpuroi.slic(emulated_cupy.asarray(make_image("blobs", 20, 20)), 4)
    assert emulated_cupy.traffic["launches"] > 0
    assert emulated_cupy.traffic["downloads"] == 0


@pytest.mark.parametrize("count", [2, 5])
def test_threads_change_nothing(count):
    rgb = make_image("blobs", 333, 200)
    threads.set_thread_count(1)
    expected = gpuroi.slic(rgb, 500, 2)
    threads.set_thread_count(count)
    np.testing.assert_array_equal(gpuroi.slic(rgb, 500, 2), expected)


def depth_of_difference(seed, cell, iterations):
    """How many cells deep a crop's labels differ from the whole image's."""
    cut, side = 3, 2 * halo_cells(iterations) + 30
    rgb = make_image(["noise", "blobs"][seed % 2], (side + 2 * cut) * cell, (side + 2 * cut) * cell, seed)
    crop = np.s_[cut * cell : -cut * cell]
    whole = home_cells(grid_superpixels(rgb, cell, 2, iterations), cell)[:, crop, crop]
    part = home_cells(grid_superpixels(rgb[crop, crop], cell, 2, iterations), cell) + cut
    differing = np.argwhere((whole != part).any(axis=0)) // cell
    return np.minimum(differing, side - 1 - differing).min(axis=1).max() + 1


@pytest.mark.parametrize(("cell", "iterations"), [(4, 1), (4, 2), (5, 3), (16, 5)])
def test_a_crop_is_exact_inside_the_halo(cell, iterations):
    assert 0 < max(depth_of_difference(seed, cell, iterations) for seed in range(4)) <= halo_cells(iterations)


def test_the_halo_is_no_wider_than_it_must_be():
    assert max(depth_of_difference(seed, 4, 1) for seed in range(20)) == halo_cells(1)


def test_follows_an_edge_that_is_off_the_grid():
    rgb = np.zeros((48, 48, 3), np.uint8)
    rgb[:, 21:] = 200, 40, 90
    labels = gpuroi.slic(rgb, n_segments=9)
    assert not set(labels[:, :21].ravel()) & set(labels[:, 21:].ravel())


def test_a_flat_image_gives_squares():
    labels = gpuroi.slic(make_image("flat", 32, 48), n_segments=6)
    np.testing.assert_array_equal(labels, reference.home_labels((32, 48), 16))


@pytest.mark.parametrize(
    ("height", "width", "n_segments", "expected"),
    [
        (1, 1, 100, 1),
        (200, 300, 1, 1),
        (200, 300, 2, 2),
        (200, 300, 100, 100),
        (200, 300, 2500, 2500),
        (2, 900, 10, 10),
        (900, 2, 10, 10),
        (20, 30, 10**9, 600),
    ],
)
def test_labels_run_from_zero_to_about_the_count_asked_for(height, width, n_segments, expected):
    labels = gpuroi.slic(make_image("blobs", height, width), n_segments=n_segments)
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(np.unique(labels), np.arange(labels.max() + 1))
    assert labels.max() + 1 == pytest.approx(expected, rel=0.1)


def test_empty_slots_leave_no_gaps_on_either_device(cupy):
    rgb = make_image("maze", 61, 67)
    slots = grid_superpixels(rgb, 4, 0.5, 5)
    used, expected = np.unique(slots, return_inverse=True)
    assert len(used) < 16 * 17
    np.testing.assert_array_equal(gpuroi.slic(rgb, 16 * 17, 0.5), expected)
    np.testing.assert_array_equal(to_host(gpuroi.slic(cupy.asarray(rgb), 16 * 17, 0.5)), expected)


def test_takes_floats_and_any_memory_layout():
    rgb = make_image("blobs", 40, 50)
    expected, frozen = gpuroi.slic(rgb, 12), rgb.copy()
    frozen.flags.writeable = False
    for same in (rgb / 255, (rgb / 255).astype(np.float32), np.asfortranarray(rgb), frozen):
        np.testing.assert_array_equal(gpuroi.slic(same, 12), expected)
    assert rgb.flags.writeable


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rgb": np.zeros((4, 4), np.uint8)}, "shape"),
        ({"rgb": np.zeros((4, 4, 4), np.uint8)}, "shape"),
        ({"rgb": np.zeros((0, 4, 3), np.uint8)}, "shape"),
        ({"rgb": np.broadcast_to(np.uint8(0), (50_000, 50_000, 3))}, "pixels"),
        ({"rgb": np.zeros((4, 4, 3), np.uint16)}, "uint16"),
        ({"rgb": np.full((4, 4, 3), 200.0)}, "0 to 1"),
        ({"rgb": np.full((4, 4, 3), np.nan)}, "0 to 1"),
        ({"n_segments": 0}, "n_segments"),
        ({"n_segments": float("nan")}, "n_segments"),
        ({"compactness": 0}, "compactness"),
        ({"compactness": float("nan")}, "compactness"),
        ({"max_num_iter": 0}, "max_num_iter"),
    ],
)
def test_a_wrong_call_names_its_cause(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        gpuroi.slic(**{"rgb": np.zeros((4, 4, 3), np.uint8), **arguments})
