from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import correlate1d, map_coordinates

from gpuroi.errors import UsageError
from gpuroi.models.fitting.holdout import logistic
from gpuroi.models.fitting.network import Network
from gpuroi.models.slic.features import recipe_for
from gpuroi.models.slic.inputs import Inputs, fold
from gpuroi.models.slic.model import SlicModel, class_probabilities
from gpuroi.ops.pool import gaussian_taps
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.slic import _CONTEXTS, PRESETS
from tests.models.slic.small_models import (
    SMALL_DEFAULT,
    SMALL_IHC,
    SMALL_PAPER,
    labelled,
    observed,
    trained,
    trainer_of,
)


def unrounded_texture(features, settings):
    grid, points = (
        2.0 * features.cells[..., recipe_for(settings).used],
        features.cell_points().T[::-1] / 256,
    )
    windows = []
    for taps in map(gaussian_taps, recipe_for(settings).windows):
        pooled = correlate1d(correlate1d(grid, taps / 256, 0), taps / 256, 1)
        windows += [
            map_coordinates(plane, points, order=1, mode="nearest") for plane in np.moveaxis(pooled, -1, 0)
        ]
    return np.column_stack(windows)


def fitted(settings, windows):
    return trainer_of(settings).fit(observed(settings, windows), "a" * len(windows), 0.778, "cpu", 0)


@pytest.mark.parametrize(
    "settings",
    [replace(SMALL_PAPER, context=context) for context in _CONTEXTS]
    + [replace(SMALL_DEFAULT, backbone="none"), replace(SMALL_DEFAULT, texture="none")]
    + [SMALL_DEFAULT, replace(SMALL_DEFAULT, texture="patterns", context="risp", words=20)],
    ids=lambda settings: f"{settings.context}-{settings.texture}-{settings.backbone}",
)
def test_folded_scoring_agrees_with_explicit_histograms(settings):
    (observation,) = observed(settings, [labelled(0)])
    inputs, rng = Inputs([observation], settings, "cpu", 0), np.random.default_rng(0)
    features, slots = observation.features, observation.views[0].samples.slots
    if recipe_for(settings).on_cells:
        inputs.texture = unrounded_texture(features, settings)[slots]
    rows = inputs.rows(np.arange(len(slots)))
    units, width = settings.hidden_units, rows.shape[1]
    network = Network.linear(rng.normal(0, width**-0.5, width), 0.2)
    if units:
        weights = rng.normal(0, width**-0.5, (width, units))
        network = Network(weights, rng.normal(size=units), rng.normal(0, units**-0.5, units), np.array([0.2]))
    model = SlicModel(
        settings,
        BroadcastArrays(trainer_of(settings).backbone | inputs.arrays | fold(network, inputs)),
        None,
        0.5,
    )
    model.check_arrays()
    folded = class_probabilities(recipe_for(settings), model.arrays, features)[0][slots]
    explicit = 255 * logistic(network.score(rows))
    assert explicit.std() > 5
    np.testing.assert_allclose(folded, explicit, atol=1)


def test_the_paper_s_vector_is_a_pyramid_of_normalized_levels():
    inputs = Inputs(observed(PRESETS["paper"], [labelled(0)]), PRESETS["paper"], "cpu", 0)
    rings = inputs.raw_rows(np.arange(50))[:, 24:].reshape(50, 7, 200)
    np.testing.assert_allclose(rings[:, 0].sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(rings[:, :3], rings[:, 1::2] + rings[:, 2::2], atol=1e-6)


def test_one_image_is_enough_and_the_same_seed_gives_the_same_model():
    model = fitted(SMALL_PAPER, [labelled(0, 512)])
    assert model.training["held_out"]["split"].startswith("blocks")
    assert model.training["held_out"]["f1"] > model.training["held_out"]["baseline_f1"]
    assert model.hash == fitted(SMALL_PAPER, [labelled(0, 512)]).hash


@pytest.mark.parametrize(("value", "message"), [(0, "no tumor"), (1, "only tumor"), (255, "no label")])
def test_labels_of_one_class_are_refused(value, message):
    window = labelled(0, 128)
    with pytest.raises(UsageError, match=message):
        fitted(SMALL_DEFAULT, [window._replace(truth=np.full_like(window.truth, value))])


def test_probabilities_are_calibrated_at_the_natural_prevalence():
    windows = [labelled(seed) for seed in (20, 21, 22)]
    predicted = np.mean([trained(SMALL_PAPER).predict(window.rgb, 0.778) for window in windows])
    assert predicted == pytest.approx(np.mean([window.truth for window in windows]), abs=0.05)


@pytest.mark.parametrize("settings", [SMALL_DEFAULT, SMALL_IHC])
def test_a_replay_equals_a_prediction(settings):
    window, model = labelled(4), trained(settings)
    [replayed] = trainer_of(settings).replay(model, *observed(settings, [window]))
    np.testing.assert_array_equal(
        replayed, model.map_tile(window.rgb, window.interior, window.interior).probability
    )


def test_the_gpu_observes_what_the_cpu_does(cupy):
    trainer, window = trainer_of(SMALL_DEFAULT), labelled(1, 80)
    np.testing.assert_equal(
        *(
            trainer.observe(window._replace(rgb=rgb), 30, False).views
            for rgb in (cupy.asarray(window.rgb), window.rgb)
        )
    )


def test_a_view_waits_for_the_gpu_at_most_four_times(emulated_cupy):
    """For its JPEG, its tallies, its superpixels and its texture."""
    window, waits = labelled(1, 80), []
    for restainings in (2, 2, 8):
        emulated_cupy.traffic.clear()
        trainer = trainer_of(replace(SMALL_DEFAULT, backbone="none", restainings=restainings))
        trainer.observe(window._replace(rgb=emulated_cupy.asarray(window.rgb)), 2000, False)
        waits.append(emulated_cupy.traffic["waits"])
    assert 2 * 6 <= waits[2] - waits[1] <= 4 * 6


def test_the_gpu_makes_the_cpu_s_rows_of_word_rings(cupy):
    inputs = Inputs(observed(SMALL_PAPER, [labelled(1, 128)]), SMALL_PAPER, "cpu", 0)
    indices = np.arange(0, len(inputs.descriptor), 3)
    np.testing.assert_allclose(inputs.on("cuda").rows(indices).get(), inputs.rows(indices), atol=1e-4)
