import numpy as np
import pytest

from gpuroi.ops.arrays import to_host
from gpuroi.ops.block_grid import BlockGrid
from gpuroi.ops.block_statistics import block_colors, superpixel_totals
from tests.ops.block_cases import blobs
from tests.reference.block_superpixels import per_pixel


def check(place, block_px):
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
    check(np.asarray, block_px)


@pytest.mark.parametrize("block_px", [1, 2, 7, 45])
def test_cuda_sums_match_numpy(cupy, block_px):
    check(cupy.asarray, block_px)
