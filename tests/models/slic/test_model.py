from dataclasses import replace

import numpy as np
import pytest

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.models.slic import magnification
from gpuroi.models.slic.features import extract, recipe_for
from gpuroi.models.slic.model import class_probabilities
from gpuroi.ops.arrays import to_host
from gpuroi.ops.resample import resample
from gpuroi.ops.transfer import BroadcastArrays
from tests.models.slic.small_models import SMALL_DEFAULT, SMALL_IHC, SMALL_PAPER, trained

PRESETS = pytest.mark.parametrize(
    "settings", [SMALL_DEFAULT, SMALL_IHC, SMALL_PAPER], ids=["default", "IHC", "paper"]
)


@PRESETS
def test_finds_tumor_in_a_new_image(settings):
    rgb, tumor = stained_image(400, 500, seed=9)
    model = trained(settings)
    probability = model.predict(rgb, mpp=0.778)
    assert probability.dtype == np.float32
    assert ((probability >= model.threshold) == tumor).mean() > 0.85


@PRESETS
@pytest.mark.parametrize("shape", [(1, 1), (7, 12), (75, 101)])
def test_the_gpu_gives_the_cpu_s_labels_and_probabilities(cupy, settings, shape):
    rgb, model = stained_image(128, 128, seed=5)[0][: shape[0], : shape[1]].copy(), trained(settings)
    core, on_gpu = Box.of_shape(shape), cupy.asarray(rgb)
    np.testing.assert_array_equal(
        to_host(extract(on_gpu, core, settings, model.arrays).labels),
        extract(rgb, core, settings, model.arrays).labels,
    )
    np.testing.assert_equal(
        [*map(to_host, model.predict_tile(on_gpu, core, core))], model.predict_tile(rgb, core, core)
    )


def test_the_image_goes_up_once_and_only_the_result_comes_back(emulated_cupy):
    rgb, model = emulated_cupy.asarray(stained_image(64, 64)[0]), trained(SMALL_DEFAULT)
    model.predict(rgb, mpp=0.778)  # The first time, the tensor cores are tried.
    emulated_cupy.traffic.clear()
    assert model.predict(rgb, mpp=0.778).shape == (64, 64)
    assert emulated_cupy.traffic["launches"] > 0
    assert emulated_cupy.traffic["downloads"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        SMALL_DEFAULT,
        SMALL_PAPER,
        replace(SMALL_DEFAULT, cell_px=13, context="correlogram", words=9, radius_px=45),
    ],
    ids=["default", "paper", "odd cell"],
)
def test_a_tile_equals_its_part_of_an_untiled_pass(settings):
    rgb, model = stained_image(1300, 1400, seed=6)[0], trained(settings)
    extent = Box.of_shape(rgb.shape)
    whole = model.predict_tile(rgb, extent, extent)
    for core in (Box(640, 640, 768, 704), Box(0, 576, 64, 640), Box(1344, 1280, 1400, 1300)):
        window = model.window(core, extent)
        assert window.width < extent.width
        tile = model.predict_tile(rgb[window.slices], window, core)
        np.testing.assert_array_equal(tile.probability, whole.probability[core.slices])
        np.testing.assert_array_equal(tile.unfamiliar, whole.unfamiliar[core.in_cells(64).slices])


def test_a_finer_image_gives_probabilities_of_its_own_size():
    rgb, model = stained_image(200, 260, seed=7)[0], trained(SMALL_DEFAULT)
    doubled = model.predict(rgb.repeat(2, 0).repeat(2, 1), mpp=0.389)
    np.testing.assert_array_equal(doubled[::2, ::2], model.predict(rgb, mpp=0.778))


@pytest.mark.parametrize(("mpp", "message"), [(None, "mpp="), (2.0, "twice")])
def test_a_missing_or_too_coarse_pixel_size_is_refused(mpp, message):
    with pytest.raises(UsageError, match=message):
        trained(SMALL_DEFAULT).predict(np.zeros((9, 9, 3), np.uint8), mpp)


def test_another_stain_is_unfamiliar():
    rgb, model = stained_image(384, 384, seed=8)[0], trained(SMALL_DEFAULT)
    core = Box.of_shape(rgb.shape)
    assert model.predict_tile(rgb, core, core).unfamiliar.mean() < 0.1
    assert model.predict_tile(rgb[..., [1, 0, 2]], core, core).unfamiliar.mean() > 0.9


def test_a_model_goes_up_once(emulated_cupy):
    rgb, model = emulated_cupy.asarray(stained_image(64, 64)[0]), trained(SMALL_DEFAULT)
    model.predict(rgb, mpp=0.778)
    emulated_cupy.traffic.clear()
    model.predict(rgb, mpp=0.778)
    assert emulated_cupy.traffic["uploads"] == 0


def test_the_head_gives_a_probability_for_each_class():
    rgb, model = stained_image(96, 96)[0], trained(SMALL_DEFAULT)
    opposite = {
        name: np.concatenate([model.arrays[name], -model.arrays[name]]) for name in ("outputs", "offset")
    }
    both = BroadcastArrays(model.arrays | opposite)
    features = extract(rgb, Box.of_shape(rgb.shape), model.settings, both)
    tumor, stroma = class_probabilities(recipe_for(model.settings), both, features)
    assert np.ptp(tumor) > 100 and np.abs(tumor.astype(int) + stroma - 255).max() <= 1
    np.testing.assert_equal([tumor], class_probabilities(recipe_for(model.settings), model.arrays, features))


@pytest.mark.parametrize(("scale", "is_off"), [(0.5, True), (1, False), (2, True)])
def test_tissue_at_another_magnification_is_flagged(scale, is_off):
    rgb, model = resample(stained_image(*[int(384 * scale)] * 2, seed=8)[0], scale), trained(SMALL_DEFAULT)
    core = Box.of_shape(rgb.shape)
    features = extract(rgb, core, model.settings, model.arrays)
    off = magnification.is_off(features, recipe_for(model.settings), model.arrays)
    assert off.mean() > 0.5 if is_off else not off.any()
    assert model.predict_tile(rgb, core, core).unfamiliar[off].all()


def test_outlines_lie_nearer_the_truth_than_the_superpixels_borders():
    (rgb, tumor), model = stained_image(400, 500, seed=9), trained(SMALL_DEFAULT)
    blocky = replace(model, settings=replace(model.settings, outlines="superpixels"))
    followed, along_borders = (
        ((each.predict(rgb, 0.778) >= model.threshold) != tumor).sum() for each in (model, blocky)
    )
    assert followed < 0.9 * along_borders
