import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.ops.connectivity import connect
from tests.reference import slic as reference


def random_labels(shape, cell, blur, seed):
    """Each pixel takes any of the labels around its cell: far more pieces than SLIC leaves."""
    rows, columns = (-(-size // cell) for size in shape)
    phase = gaussian_filter(np.random.default_rng(seed).random((4, *shape)), (0, blur, blur)).argmax(axis=0)
    y, x = np.indices(shape) // cell
    row = np.where(y % 2 == phase // 2, y, y + 1 - 2 * (seed % 2)).clip(0, rows - 1)
    column = np.where(x % 2 == phase % 2, x, x + 1 - 2 * (seed // 2 % 2)).clip(0, columns - 1)
    return row * columns + column


def connected(labels, cell, place=np.asarray, lab=None, colors=None):
    grid = Box.of_shape(labels.shape).in_cells(cell)
    row, column = np.divmod(labels, grid.width)
    y, x = np.indices(labels.shape) // cell
    choices = (4 * (row - y + 1) + column - x + 1).astype(np.uint8)
    lab = np.zeros(labels.shape, np.int32) if lab is None else np.array(lab, np.int32)
    colors = np.zeros(grid.shape, np.int32) if colors is None else np.array(colors, np.int32)
    return to_host(connect(place(choices), place(lab), place(colors), cell))


def test_the_largest_piece_at_home_stays_and_a_tie_goes_to_the_first():
    labels = np.array([[0, 1, 0, 0, 1, 1, 0, 1]])
    assert connected(labels, 4).tolist() == [[0, 0, 0, 0, 1, 1, 1, 1]]
    labels = np.array([[0, 0, 0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0, 0, 0, 0]])
    assert np.argwhere(connected(labels, 4) == 1).tolist() == [[0, 5]]


def test_a_cell_that_keeps_nothing_becomes_a_superpixel():
    assert connected(np.array([[1, 1, 0, 0]]), 2).tolist() == [[0, 0, 1, 1]]


@pytest.mark.parametrize(("grey", "expected"), [(10, 0), (90, 1), (200, 0)])
def test_a_stray_joins_the_nearer_color_or_else_the_lower_label(grey, expected):
    labels = np.array([[0, 0, 0, 0, 0, 2, 1, 1, 2, 2, 2, 2]])
    assert connected(labels, 4, lab=np.full((1, 12), grey), colors=[[0, 100, 0]])[0, 5] == expected


def test_a_spiral_is_one_piece_across_many_tiles(cupy):
    labels = np.ones((100, 200), int)
    y, x, down, across = 0, 0, 0, 1
    for length in [199, *np.ravel([np.arange(98, 0, -2), np.arange(199, 101, -2)], "F")]:
        for _ in range(length):
            labels[y, x] = 0
            y, x = y + down, x + across
        down, across = across, -down
    expected = reference.connect(labels, np.zeros((2, 3)), np.zeros_like(labels), 100)
    assert (expected[labels == 0] == 0).all()
    np.testing.assert_array_equal(connected(labels, 100), expected)
    np.testing.assert_array_equal(connected(labels, 100, cupy.asarray), expected)


@pytest.mark.parametrize("seed", range(16))
def test_both_devices_follow_the_plain_rule(cupy, seed):
    random = np.random.default_rng(seed)
    cell = [2, 3, 5, 16, 21, 22, 33, 70][seed % 8]
    shape = tuple(random.integers(cell, min(5 * cell, 160), 2))
    labels = random_labels(shape, cell, blur=random.choice([0, 1, cell / 5]), seed=seed // 2)
    lab, colors = (
        random.integers(0, 1 << 24, size) & 0x3F1F1F for size in (shape, -(-np.array(shape) // cell))
    )
    expected = reference.connect(labels, reference.unpacked(colors.ravel()), lab, cell)
    np.testing.assert_array_equal(connected(labels, cell, np.asarray, lab, colors), expected)
    np.testing.assert_array_equal(connected(labels, cell, cupy.asarray, lab, colors), expected)
