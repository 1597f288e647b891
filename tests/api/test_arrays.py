"""Training and scoring on arrays."""

import tempfile

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from tests.labelled import QUICK, without_a_cluster

OPTIONS = {"mpp": MPP, "device": "cpu", **QUICK}
IMAGES, MASKS = map(list, zip(*(stained_image(200, 250, seed) for seed in range(3)), strict=True))


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    without_a_cluster(monkeypatch)
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.iterdir())


def test_arrays_give_the_model_that_files_give(tmp_path):
    for index, (rgb, mask) in enumerate(zip(IMAGES, MASKS, strict=True)):
        Image.fromarray(rgb).save(tmp_path / f"image-{index:06}.png", compress_level=1)
        Image.fromarray(mask).save(tmp_path / f"image-{index:06}_mask.png")
    expected = gpuroi.train(tmp_path, **OPTIONS)
    assert gpuroi.train(IMAGES, labels=MASKS, **OPTIONS).hash == expected.hash
    pictures = (Image.fromarray(rgb) for rgb in IMAGES)
    assert gpuroi.train(pictures, labels=np.stack(MASKS) * 7.0, **OPTIONS).hash == expected.hash

    assert repr(expected).startswith(f"<Model {expected.hash}: risp, Tumor, 0.778 µm/px, threshold 0.")
    assert "held-out F1 0.9" in repr(expected) and len(repr(expected)) < 120


def test_one_image_with_values_to_ignore_trains_and_others_are_scored_by_patient(tmp_path):
    values = np.where(MASKS[0], 300, 1)
    values[:, :30] = -1
    model = gpuroi.train(IMAGES[0], labels=values, classes={"Tumor": 300}, ignore=-1, **OPTIONS)
    scores = gpuroi.evaluate(
        IMAGES[1:], model, tmp_path / "out", labels=MASKS[1:], groups=["007", 7], mpp=MPP
    )
    assert [image["group"] for image in scores["images"]] == ["007", "7"]
    assert scores["pooled"]["f1"] > 0.85
    assert repr(scores).startswith(f"<Scores: f1 {scores['pooled']['f1']:.3f}") and len(repr(scores)) < 120


@pytest.mark.parametrize(
    ("images", "labels", "options", "message"),
    [
        (IMAGES, None, {}, "images in memory need masks in memory; give labels="),
        ("slides", MASKS, {}, "masks in memory need images in memory"),
        (IMAGES, MASKS[:2], {}, "more images than the 2 labels"),
        (IMAGES[:1], MASKS, {}, "more labels than the 1 images"),
        ({"a": IMAGES[0]}, MASKS, {}, "images must be a list, not a dict"),
        ([IMAGES[0], IMAGES[1].T], MASKS, {}, r"^images\[1\]: .*\(height, width, 3\).*not \(3, 250, 200\)"),
        (IMAGES[0].astype(float), MASKS[0], {}, r"^images\[0\]: .*uint8"),
        (IMAGES[0], MASKS[0].T, {}, r"^labels\[0\]: .*\(200, 250\), not \(250, 200\)"),
        (IMAGES[0], MASKS[0] / 2, {}, r"^labels\[0\]: .*threshold it first"),
        (
            IMAGES[0],
            MASKS[0] + np.eye(200, 250),
            {},
            r"^labels\[0\]: .*0, 1, 2; say which is tumor with tumor=",
        ),
        (
            IMAGES[0],
            MASKS[0],
            {"mpp": None},
            r"^images\[0\]: no pixel size, and the model works at .*; give it with mpp=",
        ),
        (IMAGES, MASKS, {"groups": ["a", "b"]}, "each image's patient, 3 in all"),
        (IMAGES, MASKS, {"groups": ["a", None, "b"]}, "^groups: no patient for 1"),
        (IMAGES, MASKS, {"scheduler": "cluster.json"}, "cannot see arrays; leave out scheduler="),
        (IMAGES, None, {"output": MASKS}, "output must be a path, not list"),
    ],
)
def test_what_is_wrong_is_named_as_the_caller_knows_it(images, labels, options, message):
    with pytest.raises(UsageError, match=message):
        gpuroi.train(images, labels=labels, **OPTIONS | options)
