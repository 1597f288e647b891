import numpy as np

from gpuroi.box import Box
from gpuroi.ops.paint import paint
from tests.parity import assert_both_give


def test_each_pixel_of_the_box_takes_its_label_s_value(cupy):
    rng, box = np.random.default_rng(0), Box(5, 1, 140, 8)
    labels, values = rng.integers(0, 50, (9, 150), np.int32), rng.integers(0, 256, 50, np.uint8)
    assert_both_give(values[labels[box.slices]], cupy, paint, labels, values, box)
