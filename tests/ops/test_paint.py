import numpy as np

from gpuroi.box import Box
from gpuroi.ops.paint import paint, tally
from tests.parity import assert_both_give


def test_each_pixel_of_the_box_takes_its_label_s_value(cupy):
    rng, box = np.random.default_rng(0), Box(5, 1, 140, 8)
    labels, values = rng.integers(0, 50, (9, 150), np.int32), rng.integers(0, 256, 50, np.uint8)
    assert_both_give(values[labels[box.slices]], cupy, paint, labels, values, box)


def test_counts_known_pixels_and_keeps_the_highest_outline(cupy):
    rng, box = np.random.default_rng(0), Box(3, 2, 48, 21)
    labels = rng.integers(0, 200, (25, 10), np.int32).repeat(5, 1)
    truth, outlines = rng.choice(np.uint8([0, 1, 255]), box.shape), rng.integers(0, 3, box.shape, np.int32)
    expected = [
        [(own & (truth == 0)).sum(), (own & (truth == 1)).sum(), outlines[own & (truth < 2)].max(initial=0)]
        for own in (labels[box.slices] == label for label in range(200))
    ]
    assert_both_give(np.array(expected), cupy, tally, labels, box, truth, outlines, 200)
