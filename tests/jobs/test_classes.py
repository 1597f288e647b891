"""Models of several classes, from their labels to their scores."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, smooth_noise, stained_image
from gpuroi.jobs.predict import tile
from gpuroi.jobs.predict.outlining import called_classes
from gpuroi.labels.formats import read_annotations
from gpuroi.models.model_file import load_model, model_bytes
from tests.drawn import rectangle, write_features
from tests.jobs.predicting import files_of, slide_at, summary_of
from tests.labelled import QUICK, with_a_quick_default, without_a_cluster
from tests.rasterized import rasterize

NAMES = ("Tumor", "Stroma", "Nécrose <b>")
VALUES = {name: value for value, name in enumerate(NAMES)}


def drawn(seed, shape=(384, 384)):
    """Values 0 to 2 are NAMES, and 3 is tissue of none of them."""
    rgb, tumor = stained_image(*shape, seed)
    field = smooth_noise(*shape, 160, rng := np.random.default_rng(seed + 100))
    truth = np.select(
        [field > np.quantile(field, 0.8), field < np.quantile(field, 0.15), tumor], [2, 3, 0], 1
    )
    for value, color in ((2, (225, 110, 130)), (3, (170, 160, 205))):
        rgb[truth == value] = (color + rng.normal(0, 9, (*shape, 1)))[truth == value].clip(0, 255)
    return rgb, truth.astype(np.uint8)


def write_set(folder, seeds):
    for seed in seeds:
        for name, pixels in zip(("images", "masks"), drawn(seed), strict=True):
            (folder / name).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / name / f"{seed}.png", compress_level=1)
    return {"images": folder / "images", "labels": folder / "masks", "mpp": MPP}


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("classes"), [0, 1])


@pytest.fixture(scope="module")
def model(labelled):
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        gpuroi.train(
            output=(path := labelled["images"].parent / "model"), classes=VALUES, **labelled, **QUICK
        )
    return load_model(path)


@pytest.fixture
def slide(tmp_path):
    return slide_at(tmp_path / "a.tif", mpp=MPP, rgb=drawn(5, (400, 1100))[0])


def outlines_in(file):
    found = read_annotations(file).outlines
    assert all(outline.predicted for outline in found)
    return {name: [o.geometry for o in found if o.label == name] for name in {o.label for o in found}}


def test_further_classes_change_nothing_about_the_tumor(labelled, model, slide, tmp_path):
    alone = gpuroi.train(tumor=0, **labelled)
    assert (model.classes, alone.classes) == (NAMES, ("Tumor",))
    rgb = drawn(5)[0]
    planes = model.predict_classes(rgb, MPP)
    assert np.array_equal(planes["Tumor"], alone.predict(rgb, MPP))
    assert np.array_equal(planes["Tumor"], model.predict(rgb, MPP))
    assert sum(planes.values()).max() <= 1 + 1e-6

    [several], [one] = (gpuroi.predict(slide, own, tmp_path / own.hash) for own in (model, alone))
    assert (one["classes"], one["tumor_area_mm2"]) == (None, several["classes"]["Tumor"]["area_mm2"])
    files, tumor_files = files_of(tmp_path / model.hash), files_of(tmp_path / alone.hash)
    assert files.keys() - tumor_files.keys() == {"a/classes.geojson", "a/classes.ome.tif"}
    assert all(files[name] == tumor_files[name] for name in ("a/tumor.geojson", "a/probability.ome.tif"))


def test_outlines_planes_and_tables_agree_whatever_the_tile_size(model, slide, tmp_path, monkeypatch):
    monkeypatch.setattr("gpuroi.jobs.predict.outlining.LEAST_AREA_PX", 0)
    [result] = gpuroi.predict(slide, model, out := tmp_path / "out")
    gpuroi.predict(slide, model, tmp_path / "small", tile_size=256)
    assert files_of(out) == files_of(tmp_path / "small")

    with tifffile.TiffFile(out / "a/classes.ome.tif") as tiff:
        planes = tiff.asarray()
        channels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]["Channel"]
    assert tuple(channel["Name"] for channel in channels) == NAMES
    assert planes.shape == (3, 100, 275) and (result["scale"], result["model"]["map_step_px"]) == (4, 4)
    assert np.array_equal(planes[0], tifffile.imread(out / "a/probability.ome.tif"))

    called, truth = called_classes(planes[0] / 255 >= model.threshold, planes), drawn(5, (400, 1100))[1]
    truth = truth[2::4, 2::4]
    at_even_odds = called_classes(planes[0] >= 128, planes)
    assert min((at_even_odds[truth == value] == value).mean() for value in range(4)) > 0.7
    areas = {name: shapely.MultiPolygon(own) for name, own in outlines_in(out / "a/classes.geojson").items()}
    assert all((first & second).area == 0 for first, second in combinations(areas.values(), 2))
    for value, name in enumerate(NAMES):
        assert np.array_equal(rasterize(areas[name], Box.of_shape(truth.shape), 4), called == value)
        assert result["classes"][name] == pytest.approx(
            {
                "area_mm2": areas[name].area * MPP**2 / 1e6,
                "fraction": areas[name].area / result["tissue_area_px"],
            },
            abs=1e-6,
        )
    row = summary_of(out)["a"]
    ratio = areas["Tumor"].area / (areas["Tumor"].area + areas["Stroma"].area)
    assert float(row["tumor_stroma_ratio"]) == result["tumor_stroma_ratio"] == pytest.approx(ratio, abs=1e-6)
    assert float(row["stroma_area_mm2"]) == result["classes"]["Stroma"]["area_mm2"]
    page = (out / "report.html").read_text("utf-8")
    assert "Nécrose &lt;b&gt;" in page
    assert NAMES[2] not in page


def test_another_threshold_and_least_area_reuse_the_planes(model, slide, tmp_path, monkeypatch):
    options = {"threshold": 0.9, "min_area": 2000}
    [fresh] = gpuroi.predict(slide, model, tmp_path / "fresh", **options)
    [first] = gpuroi.predict(slide, model, tmp_path / "out")
    assert fresh["classes"]["Stroma"]["area_mm2"] > first["classes"]["Stroma"]["area_mm2"]
    monkeypatch.delattr(tile, "_predicted")
    gpuroi.predict(slide, model, tmp_path / "out", **options)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "fresh")


def test_each_region_has_its_classes(model, slide, tmp_path):
    halves = [rectangle(None, x, 0, x + 550, 400, name=name) for name, x in (("left", 0), ("right", 550))]
    regions = write_features(tmp_path / "halves.geojson", *halves)
    [result] = gpuroi.predict(slide, model, tmp_path / "out", regions=regions)
    rows = summary_of(tmp_path / "out/a", "regions.csv", "name")
    stroma, tumor = (
        [float(row[f"{name}_area_mm2"]) for row in rows.values()] for name in ("stroma", "tumor")
    )
    assert sum(stroma) == pytest.approx(result["classes"]["Stroma"]["area_mm2"])
    assert float(rows["left"]["tumor_stroma_ratio"]) == pytest.approx(tumor[0] / (tumor[0] + stroma[0]), 1e-4)


def test_its_own_outlines_are_no_labels(model, slide, tmp_path):
    gpuroi.predict(slide, model, tmp_path / "out")
    with pytest.raises(UsageError, match="only outlines that gpuroi predicted"):
        gpuroi.train(slide, labels=(file := tmp_path / "out/a/classes.geojson"))
    assert set(gpuroi.train(slide, labels=file, trust_predicted=True).classes) == set(NAMES)


def test_the_gpu_gives_the_cpus_files_with_three_uploads_and_two_waits(model, tmp_path, cupy, monkeypatch):
    slide = slide_at(tmp_path / "a.tif", mpp=MPP / 2, rgb=drawn(5, (300, 500))[0])
    files, predict, counts = [], tile._predicted, []

    def counted(task, device):
        predict(task, device)  # The first brings the model and the constant tables.
        cupy.traffic.clear()
        result = predict(task, device)
        counts.append((cupy.traffic["uploads"], cupy.traffic["waits"]))
        return result

    if emulated := cupy.__version__ == "emulated":
        monkeypatch.setattr(tile, "_predicted", counted)
    for device in ("cpu", "cuda"):
        gpuroi.predict(slide, model, tmp_path / device, device=device)
        files.append(files_of(tmp_path / device))
        assert files[-1]["a/result.json"].pop("device") == device
    assert files[0] == files[1]
    assert counts == [(0, 0), (3, 2)] * emulated


@pytest.mark.parametrize("options", [{}, {"min_area": 3000}])
def test_the_scores_are_those_of_the_written_outlines(model, tmp_path, options):
    unseen, out = write_set(tmp_path, [2, 3]), tmp_path / "out"
    pooled = gpuroi.evaluate(model=model, output=out, classes=VALUES, **unseen, **options)["pooled"]
    expected = np.zeros((4, 4), int)
    for seed in (2, 3):
        called = np.full((384, 384), 3)
        for name, own in outlines_in(out / f"predictions/{seed}/classes.geojson").items():
            called[rasterize(shapely.MultiPolygon(own), Box(0, 0, 384, 384), 1)] = VALUES[name]
        np.add.at(expected, (drawn(seed)[1], called), 1)
    assert [list(row.values()) for row in pooled["confusion"].values()] == [*expected.tolist(), [0] * 4]
    hits = np.diag(expected)
    iou = (hits / (expected.sum(0) + expected.sum(1) - hits))[:3]
    assert [own["iou"] for own in pooled["classes"].values()] == pytest.approx(iou)
    assert (pooled["mean_iou"], pooled["f1"]) == pytest.approx((iou.mean(), pooled["classes"]["Tumor"]["f1"]))
    assert (out / "confusion.csv").read_text("utf-8").count("\n") == 21


def test_labels_of_only_tumor_score_no_other_class(model, tmp_path):
    pooled = gpuroi.evaluate(model=model, output=tmp_path / "out", tumor=0, **write_set(tmp_path, [2]))[
        "pooled"
    ]
    assert pooled["classes"]["Stroma"]["f1"] is None
    assert pooled["classes"]["Tumor"]["f1"] == pytest.approx(pooled["f1"])


def test_a_model_without_tumor_has_no_tumor_numbers(labelled, slide, tmp_path, capsys):
    model = gpuroi.train(classes="Stroma=1,Necrosis=2", **labelled)
    [result] = gpuroi.predict(slide, model, tmp_path / "out")
    assert (result["tumor_area_mm2"], result["tumor_stroma_ratio"]) == (None, None)
    assert result["classes"]["Necrosis"]["fraction"] == pytest.approx(0.2, abs=0.04)
    assert not {"a/tumor.geojson", "a/probability.ome.tif"} & files_of(tmp_path / "out").keys()
    with pytest.raises(UsageError, match="predict_classes"):
        model.predict(drawn(5)[0], MPP)
    with pytest.raises(UsageError, match="export="):
        gpuroi.predict(slide, model, tmp_path / "out", export="asap")

    arguments = labelled["images"], "--labels", labelled["labels"], "--mpp", MPP, "-o", tmp_path / "folds"
    assert main(["crossval", *map(str, arguments), "--classes", "Stroma=1,Necrosis=2"]) == 0
    assert "What each labelled class was called" in capsys.readouterr().out
    pooled = json.loads((tmp_path / "folds/scores.json").read_text())["pooled"]
    assert (pooled["f1"], pooled["tp"]) == (None, None)
    assert pooled["mean_iou"] > 0.7


def test_a_scarce_class_stays_non_tumor_and_a_second_takes_all_the_rest(tmp_path, caplog):
    tumor = np.indices((256, 384))[1] < 190
    slide = slide_at(tmp_path / "a.tif", mpp=MPP, rgb=stained_image(256, 384, tumor=tumor)[0])
    outlines = ("Tumor", 0, 0, 180, 256), ("Stroma", 200, 0, 384, 200), ("Fat", 300, 220, 330, 250)
    write_features(tmp_path / "a.geojson", *(rectangle(*outline) for outline in outlines))
    with caplog.at_level("INFO", "gpuroi"):
        model = gpuroi.train(slide, tmp_path / "model")
    assert load_model(tmp_path / "model").classes == ("Tumor", "Stroma")
    assert "Fat is too scarce to learn" in caplog.text
    assert "all is divided among Tumor, Stroma" in caplog.text
    [result] = gpuroi.predict(slide, model, tmp_path / "out")
    assert sum(own["fraction"] for own in result["classes"].values()) == pytest.approx(1, abs=1e-3)
    assert gpuroi.train(slide, preset="paper", words=8, working_mpp=MPP).classes == ("Tumor",)


@pytest.mark.parametrize("options", [{"preset": "paper"}, {"method": "mroid"}, {"hidden_units": 0}])
def test_a_method_for_only_tumor_refuses_other_classes(labelled, options):
    with pytest.raises(UsageError, match="only tumor against the rest"):
        gpuroi.train(classes=VALUES, **labelled, **options)


def test_a_file_whose_classes_lack_their_head_is_damaged(model, tmp_path):
    (tmp_path / "model").write_bytes(model_bytes(replace(model, classes=(*NAMES, "Fat", "Bone"))))
    with pytest.raises(UsageError, match="damaged"):
        load_model(tmp_path / "model")
