from unittest import mock

import numpy as np
import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.demo.synthetic import MPP, stained_image, write_pyramid
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.fitting import network
from gpuroi.models.model_file import model_bytes
from tests.labelled import with_a_quick_default, without_a_cluster, write_labelled


@pytest.fixture(autouse=True)
def _quickly(monkeypatch, request):
    without_a_cluster(monkeypatch)
    if request.function is not test_a_small_correction_changes_the_result_there:
        with_a_quick_default(monkeypatch)


def f1_on_a_new_image(model, mpp=MPP):
    rgb, tumor = stained_image(384, 384, seed=99)
    called = model.predict(rgb, mpp) >= model.threshold
    return 2 * (called & tumor).sum() / (called.sum() + tumor.sum())


def write_outlines(path, **boxes_by_class):
    features = [
        (shapely.box(*box), qupath_properties(name))
        for name, boxes in boxes_by_class.items()
        for box in boxes
    ]
    write_geojson(path, features, (0, 0))


@pytest.mark.parametrize("method", ["risp", "mroid"])
def test_one_image_is_enough(tmp_path, method):
    images, masks = write_labelled(tmp_path, [0], (640, 640))
    model = gpuroi.train(images, tmp_path / "model.safetensors", labels=masks, mpp=MPP, method=method)
    assert gpuroi.load_model(tmp_path / "model.safetensors").hash == model.hash
    assert model.training["held_out"]["f1"] > model.training["held_out"]["baseline_f1"]
    assert f1_on_a_new_image(model) > 0.75


def test_workers_tile_size_and_argument_order_change_nothing(tmp_path):
    images, masks = write_labelled(tmp_path, [0, 1], (200, 1200))
    files = sorted(images.iterdir())
    here = gpuroi.train(files, labels=masks, mpp=MPP, samples=1500)
    on_dask = gpuroi.train(files[::-1], labels=masks, mpp=MPP, samples=1500, workers=2, tile_size=256)
    assert model_bytes(here) == model_bytes(on_dask)


def test_the_gpu_trains_the_same_model(tmp_path, cupy, monkeypatch):
    monkeypatch.setattr(network, "LEAST_STEPS", 30)
    monkeypatch.setattr(network, "_adamw", optimizer := mock.Mock(wraps=network._adamw))
    images, masks = write_labelled(tmp_path, [0], (150, 170))
    on_cpu, on_gpu = (gpuroi.train(images, labels=masks, mpp=MPP, device=name) for name in ("cpu", "cuda"))
    optimizer.assert_called_with(cupy)
    if cupy.__version__ == "emulated":
        assert on_cpu.hash == on_gpu.hash
    # cuBLAS adds in another order, which may move a rounded weight, and a probability by a step.
    rgb, _ = stained_image(256, 256, seed=99)
    assert np.abs(on_cpu.predict(rgb, MPP) - on_gpu.predict(rgb, MPP)).mean() < 0.5 / 255
    assert on_gpu.threshold == pytest.approx(on_cpu.threshold, abs=0.5 / 255)


def test_the_model_names_no_slide_and_no_patient(tmp_path):
    images, masks = write_labelled(tmp_path, [70707, 80808])
    (tmp_path / "groups.csv").write_text("slide,patient\n70707,Patient A\n80808,Patient B\n")
    model = gpuroi.train(images, labels=masks, mpp=MPP, groups=tmp_path / "groups.csv")
    assert (model.training["groups"], model.training["held_out"]["split"]) == (2, "groups")
    assert not any(text in model_bytes(model) for text in (b"Patient A", b"70707", str(tmp_path).encode()))


@pytest.mark.parametrize(
    ("options", "working_mpp"),
    [
        ({}, None),
        ({"mpp": 0.5, "preset": "paper"}, 0.5),
        ({"mpp": 0.5, "preset": "paper", "working_mpp": 0.4}, 0.4),
        ({"mpp": 0.6, "working_mpp": 0.8}, 0.8),
    ],
)
def test_the_working_pixel_size(tmp_path, options, working_mpp):
    images, masks = write_labelled(tmp_path, [0])
    assert gpuroi.train(images, labels=masks, **options).mpp == working_mpp


def test_pixel_sizes_that_are_refused(tmp_path):
    images, masks = write_labelled(tmp_path, [0, 1])
    with pytest.raises(UsageError, match=r"0\.png: 9 µm/px is not within twice"):
        gpuroi.train(images, labels=masks, mpp=9)
    with pytest.raises(UsageError, match=r"0\.png: no pixel size.*mpp="):
        gpuroi.train(images, labels=masks, working_mpp=1)
    (tmp_path / "list.csv").write_text("path,mpp\nimages/0.png,0.8\nimages/1.png,\n")
    with pytest.raises(UsageError, match=r"1\.png: no pixel size"):
        gpuroi.train(tmp_path / "list.csv", labels=masks)


def test_only_labelled_windows_are_read(tmp_path, monkeypatch):
    tumor = np.zeros((300, 4200), bool)
    tumor[:, 3100:3400] = True
    write_pyramid(tmp_path / "slide.tif", stained_image(*tumor.shape, tumor=tumor)[0])
    write_outlines(tmp_path / "slide.geojson", Tumor=[(3120, 20, 3380, 280)], Stroma=[(3450, 20, 3900, 280)])
    read, boxes = SlideCanvas.read, []
    monkeypatch.setattr(SlideCanvas, "read", lambda self, box, *on: boxes.append(box) or read(self, box, *on))
    model = gpuroi.train(tmp_path / "slide.tif", working_mpp=MPP)
    assert len(boxes) == model.training["windows"] == 1
    assert boxes[0].clipped(Box(0, 0, 2048, 300)).is_empty


def test_a_small_correction_changes_the_result_there(tmp_path):
    images, masks = write_labelled(tmp_path, [0, 1, 2], (512, 512))
    rgb, tumor = stained_image(512, 512, 0)
    depth = np.asarray(Image.fromarray(tumor * np.uint8(255)).resize((8, 8), Image.Resampling.BOX))
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    spot = Box(column, row, column + 1, row + 1).scaled(64)
    write_outlines(tmp_path / "corrections/0.geojson", Stroma=[spot])
    models = (
        gpuroi.train(images, labels=labels, mpp=MPP, samples=3000)
        for labels in (masks, [masks, tmp_path / "corrections"])
    )
    before, after = (model.predict(rgb, MPP) >= model.threshold for model in models)
    assert tumor[spot.slices].all() and before[spot.slices].mean() > 0.95
    assert after[spot.slices].mean() < 0.3
    assert after[tumor].mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"words": 50}, 'words= does nothing with context="sf"'),
        ({"preset": "paper", "rings": 3}, 'rings= does nothing with context="risp"'),
        ({"context": "rgb-rings", "words": 9}, "words= does nothing"),
        ({"context": "sbos", "levels": 2}, "levels= does nothing"),
        ({"preset": "paper", "windows_px": (30,)}, 'windows_px= does nothing with texture="none"'),
        ({"method": "mroid", "classifier": "forest", "stain_weight": 1}, "stain_weight= does nothing"),
    ],
)
def test_an_option_that_does_nothing_under_the_recipe_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        gpuroi.train("no slide is needed", **options)
