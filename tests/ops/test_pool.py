import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from gpuroi.box import Box
from gpuroi.ops.pool import gaussian_taps, interpolate, pool
from tests.parity import assert_both_give


def random_grid(shape):
    return np.random.default_rng(shape).integers(-(2**22), 2**22, (*shape, 48), np.int32)


@pytest.mark.parametrize("sigma", [0.06, 0.7, 2.5, 8])
@pytest.mark.parametrize(("shape", "cells"), [((1, 1), Box(0, 0, 1, 1)), ((7, 40), Box(3, 2, 39, 7))])
def test_pool_is_a_mirrored_gaussian_filter(cupy, sigma, shape, cells):
    grid, taps = random_grid(shape), gaussian_taps(sigma)
    assert taps.sum() == 256
    expected = np.pad(grid.astype(int), [(len(taps) // 2,) * 2] * 2 + [(0, 0)], "symmetric")
    for axis in (0, 1):
        expected = (np.lib.stride_tricks.sliding_window_view(expected, len(taps), axis) @ taps + 128) // 256
    assert_both_give(expected[cells.slices], cupy, pool, grid, taps, cells)


@pytest.mark.parametrize("shape", [(1, 1), (5, 9)])
def test_interpolate_is_bilinear(cupy, shape):
    grid, points = random_grid(shape), np.random.default_rng(1).integers(-300, 2600, (70, 2), np.int32)
    values = interpolate(grid, points)
    planes = np.moveaxis(grid, -1, 0).astype(float)
    expected = [map_coordinates(plane, points.T[::-1] / 256, order=1, mode="nearest") for plane in planes]
    np.testing.assert_allclose(values.T, expected, atol=1)
    assert_both_give(values, cupy, interpolate, grid, points)
