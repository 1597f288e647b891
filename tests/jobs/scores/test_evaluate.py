import csv
import json
import shutil
import zipfile

import numpy as np
import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.cli.main import main
from gpuroi.errors import InputError, UsageError
from gpuroi.jobs.demo.synthetic import GLASS, MPP, stained_image
from gpuroi.jobs.scores.crossval import deal_folds
from gpuroi.labels.formats import read_annotations
from gpuroi.models.model_file import model_bytes
from gpuroi.models.slic.training import SlicTrainer
from tests.labelled import QUICK, with_a_quick_default, without_a_cluster, write_labelled
from tests.rasterized import rasterize

COUNTS = ("tp", "fp", "fn", "tn")


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    images, masks = write_labelled(tmp_path_factory.mktemp("training"), [0], (512, 512))
    return gpuroi.train(images, labels=masks, mpp=MPP, **QUICK)


def by_name(scores):
    return {image["name"]: image for image in scores["images"]}


def test_scores_are_those_of_the_written_files(tmp_path, model):
    images, masks = write_labelled(tmp_path, [1, 2, 3], (200, 1100))
    (tmp_path / "groups.csv").write_text("slide,patient\n1,=1+1\n2,=1+1\n3,b\n")
    out = tmp_path / "out"
    scores = gpuroi.evaluate(images, model, out, labels=masks, mpp=MPP, groups=tmp_path / "groups.csv")

    truth = np.asarray(Image.open(masks / "1.png")) > 0
    outlines = [each.geometry for each in read_annotations(out / "predictions/1/tumor.geojson").outlines]
    called = rasterize(shapely.MultiPolygon(outlines), Box.of_shape(truth.shape), 1)
    image = by_name(scores)["1"]
    assert [image[name] for name in COUNTS[:3]] == [
        (called & truth).sum(),
        (called > truth).sum(),
        (called < truth).sum(),
    ]
    written = json.loads((out / "predictions/1/result.json").read_text())
    assert image["predicted_area_mm2"] == pytest.approx(called.sum() * MPP**2 / 1e6, rel=1e-6)
    # An outline cuts through pixels, of which about half count.
    assert abs(called.sum() - written["tumor_area_px"]) < shapely.length(outlines).sum() ** 0.5

    pooled = scores["pooled"]
    assert (
        pooled["tp"]
        == sum(row["tp"] for row in scores["images"])
        == sum(row["tp"] for row in scores["groups"])
    )
    assert (pooled["images"], pooled["groups"]) == (3, 2)
    assert pooled["baseline_f1"] < pooled["interval"]["f1"][0] <= pooled["f1"] <= pooled["interval"]["f1"][1]
    assert json.loads((out / "scores.json").read_text())["pooled"] == pooled
    row = next(csv.DictReader((out / "images.csv").read_text("utf-8-sig").splitlines()))
    assert int(row["tp"]) == image["tp"] and row["group"] == "'=1+1"
    assert len(scores["plots"]) == 3 and (out / "report.html").is_file()
    assert all(Image.open(out / name).width > 400 for name in (*scores["plots"], image["panel"]))


def test_edited_files_are_kept_and_reruns_keep_nothing(tmp_path, model):
    images, masks = write_labelled(tmp_path, [1], (160, 200))
    out, edited = tmp_path / "out", []
    gpuroi.evaluate(images, model, out, labels=masks, mpp=MPP)
    for name in ("calibration.png", "images.csv", "panels/1.jpg", "report.html", "scores.json"):
        edited.append((out / name).read_bytes().replace(b"1", b"2", 1))
        (out / name).write_bytes(edited[-1])
    assert main(["report", str(out)]) == 0
    gpuroi.evaluate(images, model, out, labels=masks, mpp=MPP, threshold=0.9)
    assert [path.read_bytes() for path in sorted(out.rglob("*.kept-*"))] == edited

    (out / "calibration.png").write_text("mine")
    Image.new("L", (200, 160)).save(masks / "1.png")
    assert gpuroi.evaluate(images, model, out, labels=masks, mpp=MPP, min_area=1e9)["plots"] == []
    assert sorted(path.name for path in out.glob("*.png")) == ["calibration.kept-1.png", "calibration.png"]


def test_scores_hold_no_folder_of_the_inputs(tmp_path, model):
    images, masks = write_labelled(tmp_path / "Jane Doe", [1, 2, 3], (160, 200))
    (images / "2.png").write_bytes((images / "2.png").read_bytes()[:3000])
    (images / "3.png").write_text("no image")
    out = tmp_path / "Doe scores"
    scores = gpuroi.evaluate(images, model, out, labels=masks, mpp=MPP)
    assert [by_name(scores)[name]["error"][:7] for name in "23"] == ["2.png: ", "3.png: "]
    assert main(["report", str(out), "--zip", str(tmp_path / "scores.zip")]) == 0
    with zipfile.ZipFile(tmp_path / "scores.zip") as archive:
        packed = {name: archive.read(name) for name in archive.namelist()}
    assert {"scores.json", "calibration.png", "panels/1.jpg", "predictions/1/overlay.jpg"} < packed.keys()
    assert all(data == (out / name).read_bytes() for name, data in packed.items())
    assert not any(
        b"Doe" in data for name, data in packed.items() if not name.endswith(("jpg", "png", "tif"))
    )
    assert str(tmp_path.parent).encode() not in model_bytes(model)


def test_outlines_that_are_dropped_count_as_missed(tmp_path, model):
    images, masks = write_labelled(tmp_path, [1])
    pooled = gpuroi.evaluate(images, model, tmp_path / "out", labels=masks, mpp=MPP, min_area=1e9)["pooled"]
    assert pooled["recall"] == 0 and pooled["average_precision"] > 0.9


def test_a_forgotten_pixel_size_fails_a_dry_run_and_leaves_earlier_scores(tmp_path, model):
    images, masks = write_labelled(tmp_path, [1])
    scores = gpuroi.evaluate(images, model, tmp_path / "out", labels=masks, mpp=MPP)
    for dry_run, message in ((True, "1 of 1"), (False, "earlier scores stay")):
        with pytest.raises(InputError, match=message):
            gpuroi.evaluate(images, model, tmp_path / "out", labels=masks, dry_run=dry_run)
    assert json.loads((tmp_path / "out/scores.json").read_text()) == scores


def test_the_outlines_and_the_map_score_alike_at_another_pixel_size(tmp_path, model):
    images, masks = write_labelled(tmp_path, [1])
    for folder in (images, masks):
        Image.open(folder / "1.png").resize((960, 800), Image.Resampling.NEAREST).save(folder / "1.png")
    pooled = gpuroi.evaluate(images, model, tmp_path / "out", labels=masks, mpp=MPP / 2.5)["pooled"]
    assert pooled["true_area_mm2"] == pytest.approx(0.4 * 320 * 384 * MPP**2 / 1e6, rel=0.03)
    assert pooled["f1"] > 0.8
    from_outlines = gpuroi.evaluate(
        images, model, tmp_path / "out", labels=masks, mpp=MPP / 2.5, min_area=1e-3
    )
    assert from_outlines["pooled"] == pooled


def test_training_failed_tumor_free_and_blank_slides(tmp_path, model):
    images, masks = write_labelled(tmp_path, [0, 1, 2, 3, 4], (512, 512))
    for folder in (images, masks):
        shutil.move(folder / "0.png", folder / "renamed.png")
    (images / "2.png").write_bytes((images / "2.png").read_bytes()[:5000])
    Image.new("L", (512, 512)).save(masks / "3.png")
    Image.new("RGB", (512, 512), (GLASS,) * 3).save(images / "4.png")
    (images / "5.png").write_text("no image")
    scores = gpuroi.evaluate(images, model, tmp_path / "out", labels=masks, mpp=MPP)
    rows = by_name(scores)
    statuses = {name: row["status"] for name, row in rows.items()}
    assert statuses == {"renamed": "training", "1": "ok", "2": "failed", "3": "ok", "4": "ok", "5": "failed"}
    assert rows["3"]["f1"] is None and rows["3"]["false_area_mm2"] > 0
    assert rows["4"]["recall"] == 0 and rows["4"]["fn"] == stained_image(512, 512, 4)[1].sum()
    assert [scores["pooled"][name] for name in COUNTS] == [
        sum(rows[i][name] for i in "134") for name in COUNTS
    ]


@pytest.mark.parametrize("method", ["risp", "mroid"])
def test_a_fold_is_training_without_its_patient_and_then_evaluating(tmp_path, method):
    images, masks = write_labelled(tmp_path, [1, 2, 3], (384, 512))
    options = {"labels": masks, "mpp": MPP}
    scores = gpuroi.crossval(images, tmp_path / "folds", method=method, **options)
    assert sorted(fold["groups"] for fold in scores["folds"]) == [["1"], ["2"], ["3"]]
    model = gpuroi.train([images / "1.png", images / "2.png"], method=method, **options)
    [alone] = gpuroi.evaluate(images / "3.png", model, tmp_path / "alone", **options)["images"]
    fold = by_name(scores)["3"]
    assert scores["folds"][fold["fold"] - 1]["threshold"] == model.threshold
    assert [fold[name] for name in COUNTS] == [alone[name] for name in COUNTS]


def test_crossval_reads_each_window_once_and_scores_those_beyond_the_cap(tmp_path, monkeypatch):
    images, masks = write_labelled(tmp_path, [1, 2, 3], (96, 3000))
    (tmp_path / "groups.csv").write_text("slide,patient\n1,a\n2,b\n3,a\n")
    calls = {"observe": [], "fit": []}
    for name, seen in calls.items():
        real = getattr(SlicTrainer, name)
        monkeypatch.setattr(SlicTrainer, name, lambda *a, real=real, seen=seen: seen.append(a[2]) or real(*a))
    options = {"groups": tmp_path / "groups.csv", "windows_per_slide": 2, "working_mpp": MPP}
    scores = gpuroi.crossval(images, tmp_path / "out", labels=masks, mpp=MPP, **options)
    assert len(calls["observe"]) == 9
    assert sorted(calls["fit"]) == [["a"] * 4, ["b"] * 2]
    assert sum(scores["pooled"][name] for name in COUNTS) == 3 * 96 * 3000


def test_crossval_refuses_what_would_leak(tmp_path):
    images, masks = write_labelled(tmp_path, [1])
    with pytest.raises(UsageError, match="at least two"):
        gpuroi.crossval(images, tmp_path / "out", labels=masks)
    for folder in (images, masks):
        shutil.copy(folder / "1.png", folder / "copy.png")
    with pytest.raises(UsageError, match="the same image"):
        gpuroi.crossval(images, tmp_path / "out", labels=masks)


def test_folds_are_even_and_each_has_tumor():
    groups = [f"p{index // 2}" for index in range(48)]
    fold_of = deal_folds(groups, [index < 16 for index in range(48)], 8, seed=3)
    assert np.bincount(list(fold_of.values())).tolist() == [0] + [3] * 8
    assert len({fold_of[f"p{index}"] for index in range(8)}) == 8
