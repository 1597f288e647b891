import numpy as np

from gpuroi.box import Box
from gpuroi.ops.dab_samples import BLACK, DULL, EMPTY, GREY, OTHER_DYE, SCATTER, dab_samples
from tests.parity import assert_both_give
from tests.reference.nuclei import Dyes


def sample_of(pixel):
    if pixel.red + pixel.green + pixel.blue < 30:
        return EMPTY
    if 5 * pixel.dab <= max((3 * (pixel.red + pixel.green) - 2 * pixel.dab) // 4, 0):
        return 0
    red, green, blue, density = pixel.red, pixel.green, pixel.blue, min((pixel.dab + 5) // 10, 250)
    if pixel.dab < 100:
        return density
    if pixel.is_red or 3 * green < red + blue or 10 * red < blue:
        return OTHER_DYE
    if not pixel.is_cold:
        return density + DULL * (5 * blue < 9 * red)
    if blue >= 1200:
        return BLACK
    return GREY * (blue >= 300 and 10 * blue >= 9 * red and 21 * green <= 11 * (red + blue))


def test_matches_the_reference(cupy):
    rng, window = np.random.default_rng(0), Box(400_000, 200_008, 400_141, 200_050)
    rgb, squares = rng.integers(0, 256, (*window.shape, 3), np.uint8), window.in_cells(4)
    densities = rng.integers(-300, 1700, (3, 256), np.int32)
    rgb[:8, :40], densities[:, 0] = 0, 600  # Grey, which chance seldom gives.
    rgb[:8, 40:80], densities[:, 1] = 1, (700, 1500, 2100)
    expected = np.zeros(squares.shape, np.uint16)
    for i, j in np.ndindex(squares.shape):
        mixed = ((squares.x0 + j) * SCATTER[0] + (squares.y0 + i) * SCATTER[1]) % 2**32
        down, across = divmod((mixed ^ mixed >> 15) * SCATTER[2] % 2**32 >> 28, 4)
        expected[i, j] = sample_of(Dyes(rgb, 4 * i + down, 4 * j + across, densities))
    assert {0, 250, BLACK, GREY, OTHER_DYE, EMPTY} < set(expected.flat) and expected.max() > DULL
    assert_both_give(expected, cupy, dab_samples, rgb, window, densities)


def test_stripes_in_step_with_the_squares_get_their_true_share():
    densities, box = np.zeros((3, 256), np.int32), Box(0, 0, 400, 400)
    densities[:, 1] = 134, 284, 386
    rgb = np.zeros((*box.shape, 3), np.uint8)
    rgb[::4] = 1
    for image in (rgb, rgb.swapaxes(0, 1)):
        assert abs(np.mean(dab_samples(image, box, densities) == 50) - 0.25) < 0.015
