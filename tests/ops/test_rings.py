import numpy as np
import pytest

from gpuroi.ops.arrays import to_host
from gpuroi.ops.rings import Rings, WordMap, ring_histograms, ring_sums
from tests.reference import rings as reference

CASES = [
    ((1, 1), 16, Rings(100, 4, 5)),
    ((12, 23), 16, Rings(100, 4, 200)),
    ((9, 40), 4, Rings(52, 1, 7)),
    ((8, 7), 64, Rings(400, 3, 256)),
    ((9, 11), 13, Rings(40, 5, 6, pairs=True)),
]


def random_map(shape, cell_px, rings):
    rng = np.random.default_rng(shape)
    # Centers stray as far as they can, and on a coarse lattice, so that many fall on a ring's edge.
    centers = 16 * rng.integers(-cell_px, 2 * cell_px, (*shape, 2))
    area = rng.integers(0, 9, shape, np.int32)
    return WordMap(centers.astype(np.int16), area, rng.integers(0, rings.words, shape, np.uint8), cell_px)


def all_slots(word_map):
    return np.arange(word_map.area.size, dtype=np.int32)


def random_table(rings):
    return np.random.default_rng(0).integers(-(10**5), 10**5, (rings.count * rings.words, 48), np.int32)


@pytest.mark.parametrize(("shape", "cell_px", "rings"), CASES)
def test_histograms_and_folded_sums_match_the_reference(shape, cell_px, rings):
    word_map, table = random_map(shape, cell_px, rings), random_table(rings)
    counts, members = reference.ring_histograms(word_map, rings)
    np.testing.assert_equal(ring_histograms(word_map, rings, all_slots(word_map)), (counts, members))
    explicit = np.trunc(counts @ table / np.maximum(members, 1)[:, None])
    np.testing.assert_array_equal(ring_sums(word_map, rings, all_slots(word_map), table), explicit)


@pytest.mark.parametrize(("shape", "cell_px", "rings"), CASES)
def test_cuda_matches_the_twin(cupy, shape, cell_px, rings):
    word_map, table = random_map(shape, cell_px, rings), random_table(rings)
    slots = all_slots(word_map)[::2].copy()
    on_gpu = WordMap(*map(cupy.asarray, word_map[:3]), cell_px), rings, cupy.asarray(slots)
    np.testing.assert_equal(
        tuple(map(to_host, ring_histograms(*on_gpu))), ring_histograms(word_map, rings, slots)
    )
    np.testing.assert_array_equal(
        to_host(ring_sums(*on_gpu, cupy.asarray(table))), ring_sums(word_map, rings, slots, table)
    )


@pytest.mark.parametrize(("shape", "cell_px", "rings"), CASES)
def test_a_quarter_turn_of_the_centers_changes_no_histogram(shape, cell_px, rings):
    word_map = random_map(shape, cell_px, rings)
    x, y = np.moveaxis(word_map.centers, -1, 0)
    centers = np.stack([y, 16 * (cell_px - 1) - x], -1)
    turned = WordMap(*(np.rot90(part).copy() for part in (centers, word_map.area, word_map.words)), cell_px)
    before = ring_histograms(word_map, rings, all_slots(word_map))[0].reshape(*shape, -1)
    after = ring_histograms(turned, rings, all_slots(turned))[0].reshape(*shape[::-1], -1)
    np.testing.assert_array_equal(after, np.rot90(before))
