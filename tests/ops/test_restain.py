import numpy as np
import pytest
from scipy.ndimage import correlate

from gpuroi.ops.restain import INTENSITY, STAINS, Restaining, fade_dab, restain
from gpuroi.ops.texture import DENSITY
from tests.parity import assert_both_give


@pytest.mark.parametrize("shape", [(1, 1), (19, 45)])
def test_matches_the_reference(cupy, shape):
    rng = np.random.default_rng(shape)
    rgb, change = rng.integers(0, 256, (*shape, 3), np.uint8), Restaining.drawn(rng)
    detail = correlate(
        rgb.astype(int), np.outer([1, 2, 1], [1, 2, 1])[..., None], mode="nearest"
    ) - 16 * rgb.astype(int)
    luma = (detail @ [1, 2, 1] // 4)[..., None]
    focused = (rgb + (change.luma_blur * luma + change.chroma_blur * (detail - luma) + 2048) // 4096).clip(
        0, 255
    )
    density = DENSITY[focused] @ change.mixing[:, :3].T // 1024 + change.mixing[:, 3]
    assert_both_give(INTENSITY[density.clip(0, 4095)], cupy, restain, rgb, change)


def test_no_change_gives_the_same_image():
    rgb = np.arange(768).astype(np.uint8).reshape(16, 16, 3)
    np.testing.assert_array_equal(restain(rgb, Restaining(1024 * np.eye(3, 4, dtype=np.int32), 0, 0)), rgb)


def image_of(amounts):
    return INTENSITY[np.rint(1024 * np.asarray(amounts) @ STAINS).clip(0, 4095).astype(int)]


@pytest.mark.parametrize("counterstain", [0, 166, 300])
def test_fading_dab_matches_the_reference(cupy, counterstain):
    rgb = np.random.default_rng(0).integers(-60, 320, (19, 45, 3)).clip(0, 255).astype(np.uint8)
    hematoxylin, eosin, dab = np.moveaxis(DENSITY[rgb] / 1024 @ np.linalg.inv(STAINS), -1, 0)
    filled = np.hypot(hematoxylin.clip(0), dab.clip(0) * counterstain / 256)
    faded = fade_dab(rgb, counterstain)
    np.testing.assert_allclose(faded, image_of(np.dstack([filled, eosin, 0 * dab])), atol=2)
    assert_both_give(faded, cupy, fade_dab, rgb, counterstain)


def test_brown_becomes_blue_and_the_other_stains_stay():
    before, after = [[0, 0, 1], [0.3, 0, 0.8], [0.4, 0.6, 0]], [[0.5, 0, 0], [0.5, 0, 0], [0.4, 0.6, 0]]
    np.testing.assert_allclose(fade_dab(image_of([before]), 128), image_of([after]), atol=2)
