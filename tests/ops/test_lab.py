import numpy as np
import pytest
from skimage.color import rgb2lab

from gpuroi.ops.arrays import to_host
from gpuroi.ops.lab import packed_lab
from tests.ops.images import make_image
from tests.reference.slic import unpacked


def test_is_within_a_unit_of_scikit_image_over_the_color_cube():
    values = np.r_[0:12, 15:256:5].astype(np.uint8)
    rgb = np.stack(np.meshgrid(values, values, values), axis=-1).reshape(len(values), -1, 3)
    error = (unpacked(packed_lab(rgb)) - [0, 128, 128]) / [2, 1, 1] - rgb2lab(rgb)
    assert np.abs(error).max() < 1.05
    assert np.abs(error).mean() < 0.25


def test_greys_have_no_color():
    lab = unpacked(packed_lab(np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)))[0]
    assert (lab[:, 1:] == 128).all()
    assert (lab[0, 0], lab[-1, 0]) == (0, 200)


@pytest.mark.parametrize(("height", "width", "first_row"), [(1, 1, 0), (3, 7, 0), (131, 127, 0), (9, 7, 1)])
def test_cuda_gives_the_same_values(cupy, height, width, first_row):
    rgb = make_image("noise", height, width)
    np.testing.assert_array_equal(
        to_host(packed_lab(cupy.asarray(rgb)[first_row:])), packed_lab(rgb[first_row:])
    )
