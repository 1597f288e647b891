import numpy as np
import pytest
from scipy.ndimage import correlate, map_coordinates

from gpuroi.box import Box
from gpuroi.ops import follow_edges as op
from tests.parity import assert_both_give


def reference_means(plane):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(plane, (6, 9), "edge"), (16, 16))[::4, ::4]
    return ((windows * np.outer(op.NODE_TAPS, op.NODE_TAPS)).sum(axis=(2, 3)) + 2048) // 4096


def reference_nodes(probability, shade):
    """In floats, so it is right to within rounding."""

    def mean(plane, taps=op.WIDE_TAPS):
        return correlate(plane.astype(float), np.outer(taps, taps) / 4096, mode="nearest")

    value, shade = reference_means(probability), shade.astype(float)
    covariance, variance = (mean(shade * other) - mean(shade) * mean(other) for other in (value, shade))
    slope = op.GAIN_QUARTERS / 4 * covariance / (variance + op.FAINTEST_EDGE**2)
    return (mean(value, op.NARROW_TAPS) + slope * (shade - mean(shade))).clip(0, 255)


def enlarged(nodes, shape):
    return map_coordinates(nodes.astype(float), (np.indices(shape) - 1.5) / 4, order=1, mode="nearest")


def blocks(rng, shape, side, levels):
    return rng.choice(levels, shape).repeat(side, 0).repeat(side, 1)[: shape[0], : shape[1]].astype(np.uint8)


@pytest.mark.parametrize("levels", [(0, 255), range(256)])
@pytest.mark.parametrize("shape", [(1, 1), (5, 64), (71, 133)])
def test_matches_the_reference(cupy, shape, levels):
    rng = np.random.default_rng(shape)
    rgb, box = blocks(rng, (shape[0] + 5, shape[1] + 4, 3), 11, levels), Box(3, 2, shape[1] + 3, shape[0] + 2)
    shades = reference_means(rgb[box.slices][..., 1]).astype(np.uint8)
    assert_both_give(shades, cupy, op.shades_of, rgb, box)

    probability, whole = blocks(rng, shape, 16, levels), Box.of_shape(shape)
    followed = op.follow_edges(probability, shades, whole)
    nodes, expected = op.follow_edges(probability, shades, whole, True), reference_nodes(probability, shades)
    assert np.abs(followed - enlarged(expected, shape)).max() < 0.65
    assert np.abs(nodes - expected).max() < 0.65
    assert np.abs(op.between_nodes(nodes, whole) - enlarged(nodes, shape)).max() <= 0.5
    for core in (whole, Box(shape[1] // 3, shape[0] // 2, *whole[2:])):
        assert_both_give(followed[core.slices], cupy, op.follow_edges, probability, shades, core)
        assert_both_give(
            nodes[core.in_cells(4).slices], cupy, op.follow_edges, probability, shades, core, True
        )


@pytest.mark.parametrize("level", [0, 97, 255])
def test_an_even_probability_stays_as_it_is(level):
    rgb, box = blocks(np.random.default_rng(0), (64, 64, 3), 9, range(256)), Box(0, 0, 64, 64)
    assert (op.follow_edges(np.full(box.shape, level, np.uint8), op.shades_of(rgb, box), box) == level).all()


@pytest.mark.parametrize("contrast", [100, 20, -20])
def test_a_staircase_moves_onto_the_edge(contrast):
    y, x = np.indices((256, 256))
    disc, box = np.hypot(x - 125, y - 131) < 90, Box(0, 0, 256, 256)
    rgb = np.dstack(3 * [220 - contrast * disc]).astype(np.uint8)
    squares = (disc.reshape(16, 16, 16, 16).mean(axis=(1, 3)) > 0.5).repeat(16, 0).repeat(16, 1)

    def misses(image):
        return ((op.follow_edges(squares * np.uint8(255), op.shades_of(image, box), box) > 127) != disc).sum()

    merely_smoothed = misses(np.zeros_like(rgb))
    assert misses(rgb) < 0.75 * merely_smoothed < 0.75 * (squares != disc).sum()
