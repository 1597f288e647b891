"""Tumor that is unlike the taught tumor is measured, shown and asked about."""

import shlex

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.cli.main import main
from gpuroi.jobs.demo.synthetic import MPP, stained_image, write_pyramid
from gpuroi.jobs.predict.command import predict
from gpuroi.measuring.artifacts import UNLIKE_FLAG
from gpuroi.models.fitting import taught
from gpuroi.results.result import read_result
from gpuroi.results.untaught import untaught_points
from tests.jobs.predicting import files_of, summary_of
from tests.labelled import with_a_quick_default, without_a_cluster, write_labelled

SHAPE = 900, 1300


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A model, a slide like its own, and one whose tumor has streaks in its right half."""
    folder = tmp_path_factory.mktemp("untaught")
    write_labelled(folder, range(4), (512, 512))
    for path in list((folder / "images").iterdir()):  # Saved as the slides are.
        write_pyramid(path.with_suffix(".tif"), np.array(Image.open(path)))
        path.unlink()
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        with_a_quick_default(monkeypatch)
        gpuroi.train(folder / "images", folder / "model.safetensors", labels=folder / "masks", mpp=MPP)
    rgb, tumor = stained_image(*SHAPE, seed=9)
    write_pyramid(folder / "slides/usual.tif", rgb)
    y, x = np.indices(SHAPE)
    rgb[tumor & (x > 650) & (y % 24 < 5)] = 70, 30, 110
    write_pyramid(folder / "slides/odd.tif", rgb)
    return folder


def test_it_is_flagged_placed_and_taught_by_the_command_that_ends_the_run(study, tmp_path, caplog):
    odd, usual = predict(study / "slides", study / "model.safetensors", out := tmp_path / "out")
    assert UNLIKE_FLAG in odd["flags"] and not usual["flags"]
    assert 0.3 < odd["untaught_tumor_area_mm2"] / odd["tumor_area_mm2"] < 0.8
    assert float(summary_of(out)["odd"]["untaught_tumor_area_mm2"]) == odd["untaught_tumor_area_mm2"]
    assert np.mean(untaught_points(out / "odd", read_result(out / "odd"))[:, 0] > 600) > 0.8

    caplog.clear()
    main(["predict", str(study / "slides"), "--model", str(study / "model.safetensors"), "-o", str(out)])
    words = shlex.split(caplog.messages[-1].splitlines()[-1])
    assert words[:2] == ["gpuroi", "label"] and main(["suggest", *words[2:], "--count", "10"]) == 0
    squares = gpuroi.suggest([], words[words.index("-o") + 1], count=10).added
    assert sum(square.slide == "odd" and square.box.x0 > 600 for square in squares) >= 2


def test_tiles_and_a_new_threshold_give_what_a_fresh_run_gives(study, tmp_path):
    slide, model = study / "slides/odd.tif", study / "model.safetensors"
    predict(slide, model, tmp_path / "again", tile_size=256)
    for folder in ("again", "fresh"):
        predict(slide, model, tmp_path / folder, threshold=0.8)
    assert files_of(tmp_path / "again") == files_of(tmp_path / "fresh")


def test_both_devices_judge_alike(study, cupy):
    arrays = gpuroi.load_model(study / "model.safetensors").arrays
    points = np.random.default_rng(0).integers(0, 30, (5, 7, arrays[taught.AXES].shape[1]), np.int8)
    looks = taught.looks_of(points, arrays)
    limit = np.median(taught.strangeness(looks, arrays)) * arrays[taught.LIMIT]
    arrays = type(arrays)(arrays | {taught.LIMIT: limit.astype(np.int32)})
    on_gpu = arrays.beside(points := cupy.asarray(points))
    judged = cupy.asnumpy(taught.is_untaught(taught.looks_of(points, on_gpu), on_gpu))
    assert (
        np.array_equal(judged, taught.strangeness(looks, arrays) > taught.UNTAUGHT) and 0 < judged.mean() < 1
    )
