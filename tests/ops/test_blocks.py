import numpy as np
import pytest
from scipy import ndimage

from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.ops.block_superpixels import settled_levels
from gpuroi.ops.blocks import BlockGrid, block_colors, labels_at, labels_in, superpixel_totals, with_neighbors
from tests.ops.block_cases import blobs, random_case
from tests.reference.block_superpixels import per_pixel


def test_any_schedule_of_blocks_nests():
    grid = BlockGrid.of_cells((1000, 377), 360)
    for block_px in (180, 77, 10, 3, 2, 1):
        finer = grid.cut(block_px)
        for edges, finer_edges in zip(grid, finer, strict=True):
            assert set(edges) <= set(finer_edges)
            assert 1 <= np.diff(finer_edges).min() <= np.diff(finer_edges).max() <= block_px
        grid = finer


def test_a_part_of_a_grid_holds_the_same_labels():
    grid = BlockGrid.of_cells((50, 70), 20).cut(7)
    labels = np.arange(grid.areas_px.size, dtype=np.int32).reshape(grid.shape)
    for box in (Box(0, 0, 70, 50), Box(20, 6, 40, 13), Box(3, 49, 4, 50), Box(19, 5, 41, 14)):
        blocks, part = grid.part(box)
        assert part.areas_px.min() > 0
        np.testing.assert_array_equal(per_pixel(labels[blocks.slices], part), labels_in(labels, grid, box))


def check(place):
    for seed in range(6):
        *_, level = settled_levels(*random_case(seed), 4)
        pixels = per_pixel(level.labels, level.grid)
        y, x = (np.arange(0, size, 3) for size in pixels.shape)
        np.testing.assert_array_equal(
            to_host(labels_at(place(level.labels), level.grid, y, x)), pixels[::3, ::3]
        )

        chosen = (np.random.default_rng(seed).random(len(level.totals)) < 0.2).astype(np.uint8)
        reached = to_host(with_neighbors(place(level.labels), place(chosen)))
        assert set(np.flatnonzero(reached)) == set(pixels[ndimage.binary_dilation(chosen[pixels])])


def test_labels_and_neighbors_match_numpy():
    check(np.asarray)


def test_cuda_labels_and_neighbors_match_numpy(cupy):
    check(cupy.asarray)


def check_sums(place, block_px):
    rgb = blobs(101, 135, block_px)
    grid = BlockGrid.of_cells(rgb.shape, 90).cut(block_px)
    labels = np.random.default_rng(0).permutation(grid.areas_px.size).astype(np.int32).reshape(grid.shape) % 3
    edges = [place(each) for each in grid]
    colors = block_colors(place(rgb), *edges)
    down = np.add.reduceat(rgb.astype(int), grid.y_edges[:-1], axis=0)
    np.testing.assert_array_equal(to_host(colors), np.add.reduceat(down, grid.x_edges[:-1], axis=1))

    for label, totals in enumerate(to_host(superpixel_totals(colors, *edges, place(labels), 3))):
        y, x = np.nonzero(per_pixel(labels, grid) == label)
        expected = [len(y), *rgb[y, x].sum(axis=0), (2 * x + 1).sum(), (2 * y + 1).sum(), -(-len(y) // 4), 0]
        assert totals.tolist() == expected


@pytest.mark.parametrize("block_px", [1, 2, 7, 45])
def test_sums_match_numpy(block_px):
    check_sums(np.asarray, block_px)


@pytest.mark.parametrize("block_px", [1, 2, 7, 45])
def test_cuda_sums_match_numpy(cupy, block_px):
    check_sums(cupy.asarray, block_px)
