"""`gpuroi measure`: what `predict` gives of the tissue, without a model."""

from collections import Counter

import h5py
import numpy as np
import pytest
import tifffile

from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.predict.client import SlideRun
from gpuroi.jobs.predict.command import measure, predict
from gpuroi.labels.formats import read_annotations
from tests.jobs.predict.test_regions import MAP, tma  # noqa: F401
from tests.jobs.predicting import blotched, darkness_model, files_of, result_in, slide_at, summary_of
from tests.stains import photograph


@pytest.fixture
def slide(tmp_path):
    tissue = np.zeros((600, 700), bool)
    tissue[:400, 100:] = True
    return slide_at(tmp_path / "a.tif", rgb=blotched(tissue=tissue))


def test_the_tissue_is_that_of_a_prediction_and_there_is_no_tumor(slide, tmp_path):
    assert main(["measure", str(slide), "-o", str(tmp_path / "out"), "--device", "cpu"]) == 0
    [predicted] = predict(slide, darkness_model(), tmp_path / "predicted", device="cpu")
    result = result_in(tmp_path / "out/a")
    assert result["status"] == "ok" and result["tissue_area_mm2"] == predicted["tissue_area_mm2"] > 0
    assert {result[name] for name in ("model", "model_hash", "tumor_area_mm2", "tumor_fraction")} == {None}
    assert "a/tissue.geojson" in result["files"] and not any("tumor" in name for name in result["files"])
    assert summary_of(tmp_path / "out")["a"]["tumor_area_mm2"] == ""
    assert (tmp_path / "out/report.html").is_file()


def test_exports_are_of_the_tissue(slide, tmp_path):
    [result] = measure(slide, out := tmp_path / "out", export="mask,asap,clam", device="cpu")
    mask = tifffile.imread(out / "a/tissue_mask.tif") > 0
    assert mask.sum() == result["tissue_area_px"]
    areas = Counter()
    for outline in read_annotations(out / "a/tissue.xml").outlines:
        areas[outline.label] += outline.geometry.area
    assert areas["Tissue"] - areas["Exclusion"] == result["tissue_area_px"]
    with h5py.File(out / "clam/patches/a.h5") as file:
        corners, side = file["coords"][:].tolist(), file["coords"].attrs["patch_size"]
    grid = [[x, y] for y in range(0, 601 - side, side) for x in range(0, 701 - side, side)]
    assert sorted(corners) == sorted(
        [x, y] for x, y in grid if mask[y : y + side, x : x + side].mean() >= 0.5
    )


def test_cores_have_their_cases_and_tissue(tma, tmp_path):  # noqa: F811
    (tmp_path / "tma.csv").write_text(MAP)
    measure(tma, tmp_path / "out", tma=True, tma_map=tmp_path / "tma.csv", device="cpu")
    core = summary_of(tmp_path / "out", "cores.csv", "core")["C-2"]
    assert (core["case"], core["tumor_area_mm2"]) == ("P6", "")
    assert float(core["tissue_area_mm2"]) == pytest.approx(np.pi * (70 * 0.778e-3) ** 2, rel=0.1)


def test_it_resumes_and_gives_way_to_a_prediction(slide, tmp_path):
    [first] = measure(slide, out := tmp_path / "out", device="cpu")
    assert measure(slide, out, device="cpu", tile_size=256) == [first]
    measure(slide, tmp_path / "tiled", device="cpu", tile_size=256)
    assert files_of(tmp_path / "tiled") == files_of(out)
    for folder in (out, tmp_path / "fresh"):
        predict(slide, darkness_model(), folder, device="cpu")
    with pytest.raises(UsageError, match="holds a prediction"):
        measure(slide, out, device="cpu")
    assert files_of(out) == files_of(tmp_path / "fresh")


def test_a_photograph_and_a_threshold_are_refused(slide, tmp_path):
    picture = slide_at(tmp_path / "b.tif", rgb=photograph([(40, 90, 30), (90, 120, 200), (120, 80, 50)]))
    [result] = measure(picture, tmp_path / "out", device="cpu")
    assert result["status"] == "failed" and "does not look like histology" in result["error"]
    with pytest.raises(UsageError, match="threshold"):
        measure(slide, tmp_path / "out", threshold=0.5)


def test_a_list_gives_the_patient_and_changing_it_costs_no_work(slide, tmp_path, monkeypatch):
    def patient_after(name):
        (tmp_path / "list.csv").write_text(f"path,patient\na.tif,{name}\n")
        measure(tmp_path / "list.csv" if name else slide, tmp_path / "out", device="cpu")
        return result_in(tmp_path / "out/a")["patient"]

    assert patient_after("P1") == "P1"
    monkeypatch.delattr(SlideRun, "_predict")
    assert [patient_after(name) for name in ("P2", None)] == ["P2", "P2"]
