import numpy as np
import pytest

from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.ops.cpu import threads
from gpuroi.ops.descriptor import FEATURES, describe
from gpuroi.ops.slic import grid_superpixels
from tests.ops.images import CASES, make_image
from tests.reference import descriptor as reference


def segmented(kind, height, width, cell):
    rgb = make_image(kind, height, width)
    return rgb, grid_superpixels(rgb, cell, 5, 3), cell, Box(0, 0, width, height).in_cells(cell)


def largest_superpixel():
    """All of the nine largest cells, in white: every sum at its greatest."""
    return make_image("flat", 192, 192), np.full((192, 192), 4, np.int32), 64, Box(0, 0, 3, 3)


def check_against_reference(rgb, labels, cell, cells):
    result = describe(rgb, labels, cell, cells)
    np.testing.assert_array_equal(
        result.area.ravel(), np.bincount(labels.ravel(), minlength=result.area.size)
    )
    assert not result.descriptor[result.area == 0].any()
    assert not result.centers[result.area == 0].any()
    # The root of a difference that is rounded to 2^-24 may be off by 2^-11.
    tolerance = np.where(np.array(FEATURES) == "information_correlation_2", 1e-3, 2e-5)
    for label, (values, centroid) in reference.describe(rgb, labels).items():
        row, column = divmod(label, cells.width)
        wrong = ~np.isclose(result.descriptor[row, column], values, rtol=1e-6, atol=tolerance)
        assert not wrong.any(), (label, np.array(FEATURES)[wrong])
        center = result.centers[row, column] / 16 + (column * cell, row * cell)
        np.testing.assert_allclose(center, centroid, rtol=0, atol=1 / 32 + 1e-9)


def check_same_bits(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(to_host(one).copy().view(np.uint8), other.copy().view(np.uint8))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_mahotas_and_regionprops(case):
    check_against_reference(*segmented(*case))


def test_the_largest_superpixel_overflows_nothing(cupy):
    rgb, labels, cell, cells = largest_superpixel()
    check_against_reference(rgb, labels, cell, cells)
    check_same_bits(
        describe(cupy.asarray(rgb), cupy.asarray(labels), cell, cells), describe(rgb, labels, cell, cells)
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_cuda_gives_the_same_bits(cupy, case):
    rgb, labels, cell, cells = segmented(*case)
    check_same_bits(
        describe(cupy.asarray(rgb), cupy.asarray(labels), cell, cells), describe(rgb, labels, cell, cells)
    )


@pytest.mark.parametrize(
    "part", [Box(1, 2, 70, 9), Box(79, 0, 80, 11), Box(5, 10, 9, 11), Box(3, 3, 3, 5)], ids=str
)
def test_some_cells_on_some_threads_are_a_slice_of_all(cupy, part):
    rgb, labels, cell, cells = segmented("blobs", 53, 398, 5)
    threads.set_thread_count(1)
    expected = [array[part.slices] for array in describe(rgb, labels, cell, cells)]
    threads.set_thread_count(3)
    check_same_bits(describe(rgb, labels, cell, part), expected)
    check_same_bits(describe(cupy.asarray(rgb), cupy.asarray(labels), cell, part), expected)


def test_a_quarter_turn_changes_nothing():
    rgb, labels, cell, cells = segmented("blobs", 64, 80, 16)
    row, column = np.divmod(np.rot90(labels), cells.width)
    turned_labels = ((cells.width - 1 - column) * cells.height + row).astype(np.int32)
    turned = describe(np.rot90(rgb), turned_labels, cell, Box(0, 0, cells.height, cells.width))
    np.testing.assert_array_equal(turned.descriptor, np.rot90(describe(rgb, labels, cell, cells).descriptor))


def test_refuses_what_the_kernels_cannot_take():
    rgb, labels, cell, cells = segmented("flat", 20, 20, 16)
    for arguments in (
        (labels, 65, Box(0, 0, 1, 1)),
        (labels[1:], cell, cells),
        (labels, cell, cells.grown(1)),
    ):
        with pytest.raises(ValueError, match="cells"):
            describe(rgb, *arguments)
