import numpy as np

from gpuroi.box import Box
from gpuroi.ops.tally import tally
from tests.parity import assert_both_give


def test_counts_known_pixels_and_keeps_the_highest_outline(cupy):
    rng, box = np.random.default_rng(0), Box(3, 2, 48, 21)
    labels = rng.integers(0, 200, (25, 10), np.int32).repeat(5, 1)
    truth, outlines = rng.choice(np.uint8([0, 1, 255]), box.shape), rng.integers(0, 3, box.shape, np.int32)
    expected = [
        [(own & (truth == 0)).sum(), (own & (truth == 1)).sum(), outlines[own & (truth < 2)].max(initial=0)]
        for own in (labels[box.slices] == label for label in range(200))
    ]
    assert_both_give(np.array(expected), cupy, tally, labels, box, truth, outlines, 200)
