"""A slide with an ICC profile gives what its converted pixels give, except to a model from before that."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.jobs.labelled.observing import TrainingRequest
from gpuroi.jobs.predict.command import predict
from gpuroi.jobs.predict.stain_check import OTHER_STAIN_FLAG
from gpuroi.jobs.suggest.encoding import Encoding
from gpuroi.results.probability import ProbabilityMap
from gpuroi.results.result import PROBABILITY_FILE
from gpuroi.slides.opening import open_slide
from gpuroi.tissue.overview import read_overview
from gpuroi.tissue.stain import HE, Stain
from tests.drawn import write_pyramid
from tests.drawn_nuclei import drawn_nuclei
from tests.jobs.predicting import DarknessSettings, darkness_model, files_of, result_in, without_a_cluster
from tests.profiles import LINEAR, RED_AND_GREEN_SWAPPED, linear


@pytest.mark.parametrize("applies_icc", [True, False])
def test_the_model_sees_the_colors_that_it_learned_and_all_else_srgb(tmp_path, applies_icc):
    stored, model = linear(drawn_nuclei().rgb), darkness_model(mpp=0.5)
    slides = [write_pyramid(tmp_path / "profile.tif", stored, downsamples=(1,), iccprofile=LINEAR)]
    for name, rgb in {"converted": read_overview(open_slide(slides[0]), 1), "stored": stored}.items():
        slides.append(write_pyramid(tmp_path / f"{name}.tif", rgb, downsamples=(1,)))
    model = replace(model, settings=DarknessSettings(applies_icc=applies_icc), threshold=0.01)
    with without_a_cluster():
        predict(slides, model, out := tmp_path / "out", device="cpu", ihc="nuclear")

    def probabilities(name):
        found = ProbabilityMap(out / name / PROBABILITY_FILE)
        return found.read(found.extent)[80:, 16:-16]

    assert np.array_equal(probabilities("profile"), probabilities("converted" if applies_icc else "stored"))
    assert not np.array_equal(probabilities("converted"), probabilities("stored"))
    scores = {slide.stem: result_in(out / slide.stem)["ihc"]["h_score"] for slide in slides}
    assert scores["profile"] == scores["converted"] != scores["stored"]
    assert result_in(out / "profile")["colors"].startswith("converted from")
    assert np.array_equal(*(Image.open(out / name / "thumbnail.jpg") for name in ("profile", "converted")))


def test_both_devices_give_the_same_files(tmp_path, cupy):
    rgb, files = linear(drawn_nuclei().rgb[:256, :256]), []
    slide = write_pyramid(tmp_path / "a.tif", rgb, downsamples=(1,), compression="jpeg", iccprofile=LINEAR)
    for device in ("cpu", "cuda"):
        predict([slide], darkness_model(), tmp_path / device, device=device, ihc="nuclear")
        files.append(files_of(tmp_path / device))
        assert files[-1]["a/result.json"].pop("device") == device
    assert files[0] == files[1] and files[0]["a/result.json"]["colors"].startswith("converted from")


@pytest.mark.parametrize("applies_icc", [True, False])
def test_only_an_older_model_knows_a_stain_by_its_stored_colors(tmp_path, applies_icc):
    rgb = stained_image(256, 256)[0]
    slides = [write_pyramid(tmp_path / "a.tif", rgb, iccprofile=RED_AND_GREEN_SWAPPED)]
    model = replace(darkness_model(), settings=DarknessSettings(applies_icc=applies_icc), stains=(Stain(HE),))
    with without_a_cluster():
        predict(slides, model, tmp_path / "out", device="cpu", allow_unfamiliar=True)
    assert (OTHER_STAIN_FLAG in result_in(tmp_path / "out/a")["flags"]) == applies_icc


def test_an_older_project_keeps_its_colors_under_new_options():
    request = TrainingRequest.of({"backbone": "none"})
    new = Encoding.requested(request, None, None)
    settings = replace(new.trainer.settings, applies_icc=False)
    older = replace(new, trainer=replace(new.trainer, settings=settings))
    assert new.trainer.settings.applies_icc
    assert not Encoding.requested(request, None, older).trainer.settings.applies_icc
