from dataclasses import replace

import numpy as np
from skimage.data import immunohistochemistry

from gpuroi.jobs.synthetic import stained_image
from gpuroi.methods.risp.inputs import Inputs
from gpuroi.methods.risp.variants import has_dab
from gpuroi.ops.restain import INTENSITY, STAINS
from gpuroi.ops.texture import DENSITY
from tests.methods.risp_models import SMALL_DEFAULT, labelled, observed, trainer_of

SETTINGS = replace(SMALL_DEFAULT, restainings=7)


def as_ihc(window, brown):
    """The nuclei where `brown` is true take DAB."""
    hematoxylin = DENSITY[window.rgb[..., 0], None]
    nuclei = (hematoxylin - 450).clip(0) * np.expand_dims(brown, -1)
    density = (hematoxylin - 0.5 * nuclei) * STAINS[0] + 1.5 * nuclei * STAINS[2]
    return window._replace(rgb=INTENSITY[density.clip(0, 4095).astype(int)])


def test_only_ihc_with_brown_has_dab():
    assert has_dab(immunohistochemistry())
    assert has_dab(as_ihc(labelled(0), True).rgb)
    assert not has_dab(as_ihc(labelled(0), False).rgb)
    assert not has_dab(stained_image(200, 200)[0])
    assert not has_dab(stained_image(200, 200)[0][..., [1, 1, 1]])
    assert not has_dab(np.full((9, 9, 3), 255, np.uint8))


def test_twins_are_the_same_superpixels_and_only_ihc_has_them():
    inputs = Inputs(
        observed(SETTINGS, [labelled(0, 192), as_ihc(labelled(1, 192), True)]), SETTINGS, "cpu", 0
    )
    own = np.arange(len(inputs.twin))
    np.testing.assert_array_equal(inputs.twin != own, inputs.window == 1)
    np.testing.assert_array_equal(inputs.twin[inputs.twin], own)
    np.testing.assert_array_equal(inputs.position_px[inputs.twin], inputs.position_px)


def test_negative_tumor_scores_like_the_positive_tumor_that_was_trained_on():
    *positive, new = (as_ihc(window, window.truth == 1) for window in map(labelled, range(4)))

    def lead_of_brown(settings):
        model = trainer_of(settings).fit(observed(settings, positive), "abc", 0.778, "cpu", 0)
        brown, blue = (model.predict(rgb, 0.778) for rgb in (new.rgb, as_ihc(labelled(3), False).rgb))
        return (brown - blue)[new.truth == 1].mean()

    assert abs(lead_of_brown(SETTINGS)) < 0.05 < lead_of_brown(replace(SETTINGS, learn_dab=True))
