import numpy as np
import pytest

from gpuroi.models.slic.inputs import drifting
from gpuroi.models.slic.observation import Drift, as_saved, with_glass
from gpuroi.ops.arrays import to_host
from tests.drawn import textured
from tests.models.slic.small_models import labelled


@pytest.mark.parametrize("shape", [(1, 1), (61, 94)])
def test_a_saved_copy_stays_in_place_on_both_devices(cupy, shape):
    rgb = textured(*shape)
    for seed in range(4):
        saved = as_saved(rgb, np.random.default_rng(seed))
        assert saved.shape == rgb.shape
        assert np.abs(saved - rgb.astype(int)).mean() < 4
        np.testing.assert_array_equal(
            to_host(as_saved(cupy.asarray(rgb), np.random.default_rng(seed))), saved
        )


def test_glass_that_is_cut_in_has_no_label_and_the_rest_is_kept(cupy):
    window = labelled(0, 256)
    cut = with_glass(window, np.random.default_rng(0))
    glass = cut.truth == 255
    assert 0.2 < glass.mean() < 0.4
    assert cut.rgb[glass].min() >= 230
    np.testing.assert_equal((cut.rgb[~glass], cut.truth[~glass]), (window.rgb[~glass], window.truth[~glass]))
    on_gpu = with_glass(window._replace(rgb=cupy.asarray(window.rgb)), np.random.default_rng(0))
    np.testing.assert_array_equal(to_host(on_gpu.rgb), cut.rgb)


def test_drift_lies_along_what_saving_changed_and_has_either_sign():
    drift = Drift(np.array([[0.5, 0]], np.float32), np.array([[0, -3]], np.int16))
    scale = np.array([1, 1, 1, 1, 2], np.float32)
    rows = drifting(lambda at: np.zeros((len(at), 5), np.float32), [drift], np.array([4, 4]), scale, 0)
    values = rows(np.arange(1000))
    np.testing.assert_allclose(values, np.outer(values[:, 0], [1, 0, 0, 0, -3]), rtol=1e-5)
    assert abs(values[:, 0].mean()) < 0.1 * values[:, 0].std()
