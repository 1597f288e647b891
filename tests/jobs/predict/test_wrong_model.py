import logging
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.cli.main import main
from gpuroi.errors import InputError
from gpuroi.jobs.predict import client
from gpuroi.models.model_file import implied_stains
from gpuroi.slides.finding import fingerprint
from gpuroi.tissue.stain import HE, IHC, OTHER, Stain
from tests.jobs.predicting import MPP, darkness_model, result_in, summary_of
from tests.labelled import QUICK, without_a_cluster
from tests.stains import photograph, section

HE_MODEL = replace(darkness_model(), stains=(Stain(HE),))
RUN = {"mpp": MPP, "device": "cpu"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a section and its mask, and gives the section's path."""
    without_a_cluster(monkeypatch)

    def written(stain, seed=0):
        rgb, tumor = section(stain, seed)
        for folder, pixels in (("images", rgb), ("masks", tumor * np.uint8(255))):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{stain}-{seed}.png", compress_level=0)
        return tmp_path / "images" / f"{stain}-{seed}.png"

    return written


def test_another_stain_or_a_photograph_fails_before_any_tile(write, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "predict_tile", None)
    Image.fromarray(photograph([(60, 110, 50), (120, 160, 215), (50, 45, 40)])).save(tmp_path / "view.jpg")
    Image.new("RGB", (300, 300), (240, 240, 241)).save(tmp_path / "glass.png")
    slides = [write("negative"), write("trichrome"), tmp_path / "view.jpg", tmp_path / "glass.png"]
    results = {r["slide"]: r for r in gpuroi.predict(slides, HE_MODEL, tmp_path / "out", **RUN)}
    assert results.pop("glass")["status"] == "no_tissue"
    causes = {"negative-0": "looks like IHC", "trichrome-0": "other than H&E or IHC", "view": "histology"}
    for name, cause in causes.items():
        result = results[name]
        assert (result["status"], result["tissue_area_mm2"], result["tumor_fraction"]) == (
            "failed",
            None,
            None,
        )
        assert all(part in result["error"] for part in (name, cause, "allow_unfamiliar=True"))


def test_an_allowed_result_is_flagged_and_lasts_only_while_it_is_allowed(write, tmp_path):
    slide, out = write("positive"), tmp_path / "out"
    [allowed] = gpuroi.predict(slide, HE_MODEL, out, allow_unfamiliar=True, **RUN)
    assert (allowed["status"], allowed["stain"]) == ("ok", "IHC")
    assert "not the model's stain" in allowed["flags"]
    assert gpuroi.predict(slide, HE_MODEL, out, allow_unfamiliar=True, **RUN) == [allowed]
    [again] = gpuroi.predict(slide, HE_MODEL, out, allow_unfamiliar=True, threshold=0.3, **RUN)
    assert again["flags"] == allowed["flags"]

    assert [r["status"] for r in gpuroi.predict(slide, HE_MODEL, out, threshold=0.3, **RUN)] == ["failed"]
    assert summary_of(out)[slide.stem]["tumor_fraction"] == ""
    assert not (out / slide.stem / "tumor.geojson").exists()
    [back] = gpuroi.predict(slide, HE_MODEL, out, allow_unfamiliar=True, **RUN)
    assert back["tumor_area_px"] == allowed["tumor_area_px"]


def test_the_wrong_model_takes_nothing_from_the_right_ones_result(write, tmp_path):
    slide, out = write("positive"), tmp_path / "out"
    [right] = gpuroi.predict(slide, replace(HE_MODEL, stains=(Stain(IHC),)), out, **RUN)
    assert gpuroi.predict(slide, HE_MODEL, out, **RUN)[0]["status"] == "failed"
    assert result_in(out / slide.stem)["tumor_area_px"] == right["tumor_area_px"]


def test_a_training_slide_is_never_refused(write, tmp_path):
    slide = write("positive")
    model = replace(HE_MODEL, training={"fingerprints": [fingerprint(slide)]})
    assert gpuroi.predict(slide, model, tmp_path / "out", **RUN)[0]["status"] == "ok"


def test_dry_runs_foresee_the_refusal(write, tmp_path, caplog):
    slides, out, dry = [write("H&E"), write("positive")], tmp_path / "out", RUN | {"dry_run": True}
    assert [result["slide"] for result in gpuroi.predict(slides, HE_MODEL, out, **dry)] == ["positive-0"]
    assert gpuroi.predict(slides, HE_MODEL, out, allow_unfamiliar=True, **dry) == []
    with pytest.raises(InputError, match="1 of 2"), caplog.at_level(logging.ERROR):
        gpuroi.evaluate(slides, HE_MODEL, out, labels=tmp_path / "masks", **dry)
    assert not out.exists()


def test_the_command_line_scores_another_stain_only_if_allowed(write, tmp_path):
    model, labels = tmp_path / "model.safetensors", tmp_path / "masks"
    gpuroi.train(write("H&E"), model, labels=labels, **RUN, **QUICK)
    call = ["evaluate", write("positive"), "--labels", labels, "--model", model, "--mpp", MPP, "-o"]
    assert main([*map(str, call), str(tmp_path / "a")]) == 1
    assert main([*map(str, call), str(tmp_path / "b"), "--allow-unfamiliar"]) == 0


@pytest.mark.parametrize(
    ("learned", "refused"),
    [
        (["positive"], {"H&E", "trichrome"}),
        (["H&E", "negative"], {"trichrome"}),
        (["trichrome"], {"H&E", "positive", "negative"}),
    ],
)
def test_a_model_takes_the_stains_that_it_learned(write, tmp_path, learned, refused):
    model = tmp_path / "model.safetensors"
    gpuroi.train(list(map(write, learned)), model, labels=tmp_path / "masks", **RUN, **QUICK)
    slides = [write(stain, 1) for stain in ("H&E", "positive", "negative", "trichrome")]
    failures = gpuroi.predict(slides, model, tmp_path / "out", dry_run=True, **RUN)
    assert {failure["slide"][:-2] for failure in failures} == refused


@pytest.mark.parametrize("options", [QUICK | {"dab": "keep"}, {"method": "mroid", "restainings": 0}])
@pytest.mark.parametrize(("stain", "name"), [("H&E", HE), ("negative", IHC), ("alcian blue", OTHER)])
def test_an_older_models_arrays_tell_its_stain(write, tmp_path, stain, name, options):
    model = gpuroi.train(write(stain), labels=tmp_path / "masks", **RUN, **options)
    names = [each.name for each in implied_stains(model.described(), model.arrays)]
    assert name in names and (HE in names) == (name == HE) and (name != HE or names == [HE])
