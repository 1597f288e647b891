import numpy as np
import pytest
from PIL import Image
from skimage.measure import label as pieces

from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.ops.arrays import to_host
from gpuroi.ops.block_superpixels import settled_levels
from gpuroi.ops.blocks import BlockGrid, superpixel_totals
from gpuroi.ops.boundary_sweeps import PENDING, VISITED, Energy, first_level, next_level, phases, settle
from gpuroi.ops.cpu import threads
from tests.ops.block_cases import random_case
from tests.reference import block_superpixels as reference


def levels(case, rgb=None):
    """Each level before its sweeps."""
    rgb, level = case.rgb if rgb is None else rgb, None
    for block_px in case.blocks_px:
        level = next_level(rgb, level, block_px) if level else first_level(rgb, case.cells, block_px)
        yield level


def some_movable(case, seed):
    return (np.random.default_rng(seed).random(case.cells.areas_px.size) < (0.7, 1)[seed % 4 > 0]).astype(
        np.uint8
    )


@pytest.mark.parametrize("seed", range(30))
def test_every_phase_keeps_superpixels_whole_and_large_and_never_raises_the_energy(seed):
    case = random_case(seed)
    initial_area, lowest = case.cells.areas_px.ravel(), None
    for level in levels(case):
        lowest = lowest or reference.total_energy(
            case.rgb, reference.per_pixel(level.labels, level.grid), case.energy
        )
        for _ in phases(level, case.energy, 12):
            labels = reference.per_pixel(level.labels, level.grid)
            assert pieces(labels, background=-1, connectivity=1).max() == len(initial_area)
            assert (4 * np.bincount(labels.ravel()) >= initial_area).all()
            energy = reference.total_energy(case.rgb, labels, case.energy)
            assert energy <= lowest
            lowest = energy
        recounted = superpixel_totals(level.colors, *level.grid, level.labels, len(initial_area))
        np.testing.assert_array_equal(level.totals[:, :6], recounted[:, :6])


def test_the_floor_stops_a_superpixel_that_would_shrink_further():
    rgb = np.zeros((8, 16, 3), np.uint8)
    rgb[:, 15] = 255
    *_, level = settled_levels(rgb, BlockGrid.of_cells(rgb.shape, 8), (1,), Energy.of(8, 1, 0, False), 50)
    assert 16 <= np.count_nonzero(level.labels == 1) < 20


@pytest.mark.parametrize("seed", range(12))
def test_phases_match_the_plain_reference(seed):
    case = random_case(seed, most_px=36)
    movable = some_movable(case, seed)
    for level in levels(case):
        settle(level, case.energy, 5, movable)
    expected = reference.superpixels(*case, lambda blocks: blocks.run_phases(5, movable))
    np.testing.assert_array_equal(reference.per_pixel(level.labels, level.grid), expected)


def energy_against_the_queue(rgb, opponent):
    energy = Energy.of(16, 10, 6, opponent)
    case = rgb, BlockGrid.of_cells(rgb.shape, 16), (8, 4, 2, 1), energy
    swept = list(settled_levels(*case, 8))[-1].labels
    queued = reference.superpixels(*case, reference.Blocks.run_queue)
    return reference.total_energy(rgb, swept, energy) / reference.total_energy(rgb, queued, energy)


@pytest.mark.parametrize("opponent", [True, False])
def test_final_energy_is_within_3_percent_of_the_sequential_queue(opponent):
    assert energy_against_the_queue(stained_image(400, 400)[0], opponent) <= 1.03


def test_final_energy_on_real_tissue_is_within_3_percent_of_the_sequential_queue(data):
    field = np.array(Image.open(min((data / "ocelot/train/images").iterdir())))
    assert energy_against_the_queue(field[:400, :400].copy(), opponent=True) <= 1.03


def test_on_small_images_it_is_the_mean_energy_that_is_within_3_percent(data):
    """With 36 superpixels chance decides: the queue differs by over 3% from itself on the turned image."""
    paths = sorted((data / "ocelot/train/images").iterdir())[:16]
    crops = [np.array(Image.open(path))[:96, :96] for path in paths]
    assert np.mean([energy_against_the_queue(crop.copy(), opponent=True) for crop in crops]) <= 1.03


def test_only_boundary_blocks_are_visited_and_sweeps_end_when_nothing_moves():
    rgb = np.zeros((32, 32, 3), np.uint8)
    level = first_level(rgb, BlockGrid.of_cells(rgb.shape, 16), 2)
    assert len(list(phases(level, Energy.of(16, 10, 6, True), 50))) == 4
    expected = np.zeros((16, 16), np.uint8)
    expected[7:9] = expected[:, 7:9] = VISITED
    np.testing.assert_array_equal(level.state[1:17, 1:17] & (VISITED | PENDING), expected)


def test_threads_change_nothing():
    results = []
    for count in (1, 3):
        threads.set_thread_count(count)
        results.append(list(settled_levels(*random_case(1, most_px=300), 6))[-1].labels)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("seed", range(12))
def test_cuda_matches_the_cpu(cupy, seed):
    case = random_case(seed, most_px=150)
    movable = some_movable(case, seed)
    for expected, level in zip(levels(case), levels(case, cupy.asarray(case.rgb)), strict=True):
        settle(expected, case.energy, 4, movable)
        settle(level, case.energy, 4, cupy.asarray(movable))
        np.testing.assert_array_equal(to_host(level.labels), expected.labels)
        np.testing.assert_array_equal(to_host(level.totals), expected.totals)
        np.testing.assert_array_equal(to_host(level.state) & VISITED, expected.state & VISITED)


def test_sweeps_never_wait_for_the_device(emulated_cupy):
    case = random_case(0)
    level = next(levels(case, emulated_cupy.asarray(case.rgb)))
    steps = phases(level, case.energy, 3)
    next(steps)
    emulated_cupy.traffic.clear()
    assert len(list(steps)) == 11
    assert +emulated_cupy.traffic == {"launches": 22}
