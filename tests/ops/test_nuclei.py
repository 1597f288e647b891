import cv2
import numpy as np
import pytest

from gpuroi.box import Box
from gpuroi.measuring.ihc.stains import lookup_tables
from gpuroi.ops.nuclei import find_nuclei
from tests.drawn_nuclei import GLASS, drawn_nuclei
from tests.parity import assert_both_give
from tests.reference import nuclei as reference

TABLES = tuple(lookup_tables(GLASS).values())


def crowded():
    return drawn_nuclei(160, radii_px=(4, 14), gap_px=-3).rgb[25:, 11:-4]


def mottled():
    noise = np.random.default_rng(0).integers(-60, 330, (17, 23, 3)).astype(np.float32)
    return cv2.resize(noise, (150, 101), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)


def regular():
    """Equal blobs too close to be two nuclei each, so that only their order decides."""
    unit = np.full((32, 48, 3), 240, np.uint8)
    unit[10:21, 8:41] = 60
    unit[10:21, 19] = unit[10:21, 31] = 90
    return np.tile(unit, (3, 3, 1))


def packed():
    return drawn_nuclei(90, radii_px=(5, 6), pitch_px=12, counterstain=0.7, dab=(0, 0, 0.7), grain=0.05).rgb


@pytest.mark.parametrize("image", [crowded, packed, mottled, regular])
def test_matches_the_reference(cupy, image):
    expected = reference.find_nuclei(rgb := image(), *TABLES)
    assert len(expected) >= 9
    assert_both_give(expected, cupy, find_nuclei, rgb, Box.of_shape(rgb.shape), *TABLES)


def test_only_the_core_s_nuclei_are_given(cupy):
    every = find_nuclei(rgb := crowded(), Box.of_shape(rgb.shape), *TABLES)
    (x0, x1), (y0, y1) = np.sort(every["x"])[[5, -5]].tolist(), every["y"][[5, -5]].tolist()
    inside = every[(every["x"] >= x0) & (every["x"] < x1) & (every["y"] >= y0) & (every["y"] < y1)]
    assert_both_give(inside, cupy, find_nuclei, rgb, Box(x0, y0, x1, y1), *TABLES)


@pytest.mark.parametrize(("shape", "value"), [((1, 1), 0), ((3, 50), 90), ((40, 40), 255)])
def test_nothing_is_found_in_a_sliver_or_on_glass(cupy, shape, value):
    rgb = np.full((*shape, 3), value, np.uint8)
    nothing = find_nuclei(rgb, Box.of_shape(shape), *TABLES)
    assert len(nothing) == 0
    assert_both_give(nothing, cupy, find_nuclei, rgb, Box.of_shape(shape), *TABLES)
