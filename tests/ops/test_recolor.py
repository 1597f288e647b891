import numpy as np

from gpuroi.ops.recolor import recolor
from tests.parity import assert_both_give


def test_each_pixel_gets_its_color_s_entry(cupy):
    random = np.random.default_rng(0)
    colors = np.frombuffer(bytearray(random.bytes(3 << 24)), np.uint8).reshape(256, 256, 256, 3)
    rgb = random.integers(0, 256, (37, 53, 3), np.uint8)
    rgb[0, :2] = [[0], [255]]
    assert_both_give(colors[*np.moveaxis(rgb, 2, 0)], cupy, recolor, rgb, colors)
