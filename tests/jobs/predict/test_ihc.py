"""`--ihc` from the slide to the scores: against drawn truth, across seams, and on running again."""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import cache
from threading import current_thread

import cv2
import numpy as np
import pytest
import shapely
import tifffile

from gpuroi.box import Box
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import GLASS
from gpuroi.jobs.predict import tile
from gpuroi.jobs.predict.command import measure, predict
from gpuroi.jobs.predict.ihc_tile import IhcPlan
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.models.base import Model, TileResult, probes_in
from gpuroi.ops.arrays import array_module
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.results.cells import cell_labels, read_cells
from gpuroi.results.result import read_result, read_results
from gpuroi.runtime import dask_workers
from gpuroi.runtime.pool import in_this_process
from gpuroi.slides import opening
from gpuroi.slides.readers.base import Slide
from gpuroi.tissue.stain import HE, Stain
from tests.jobs.predicting import DarknessSettings, files_of, result_in, slide_at, summary_of
from tests.stains import section

MPP, SHAPE, PITCH_PX = 0.45, (700, 1000), 26
HEMATOXYLIN, DAB = np.array([0.65, 0.70, 0.29]), np.array([0.27, 0.57, 0.78])
DENSITIES = np.array([0, 0.3, 0.55, 0.9])
CUTS = 0.15, 0.42, 0.7
NO_IHC = {"ihc": None, "dab_cuts": None}
GRADES = "negative", "weak", "moderate", "strong"
RAMP_PX = 2
"""The stand-in's probability rises by one level in this many working pixels."""


@dataclass(frozen=True, eq=False)
class RampModel(Model):
    """Tumor is likelier to the right. What is left is stroma in the upper 200 rows."""

    method = "ramp"

    def check_arrays(self):
        pass

    def window(self, core, extent):
        return core.grown(16).clipped(extent)

    def predict_tile(self, rgb, window, core):
        y, x = np.mgrid[core.slices]
        tumor = (x // RAMP_PX).clip(0, 255).astype(np.uint8)
        planes = tumor, np.zeros(probes_in(core).shape, bool), (255 - tumor) * (y < 200)
        first, unfamiliar, stroma = map(array_module(rgb).asarray, planes)
        return TileResult(first, unfamiliar, [stroma] * len(self.classes[1:]))


def ramp(classes=("Tumor",), mpp=0.778, stains=()):
    return RampModel(DarknessSettings(), BroadcastArrays(), mpp, 0.5, classes=classes, stains=stains)


@cache
def nuclei():
    """The x, y and grade of each. Those on the right are more often positive."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[70:640:PITCH_PX, 70:940:PITCH_PX].reshape(2, -1) + rng.integers(-2, 3, (2, 748))
    return x, y, rng.integers(1, 4, len(x)) * (rng.random(len(x)) < x / SHAPE[1])


@cache
def drawn():
    amounts = np.zeros((2, *SHAPE), np.float32)
    amounts[0, 30:-30, 30:-30] = 0.15
    for x, y, grade in zip(*(values.tolist() for values in nuclei()), strict=True):
        for plane, amount in zip(amounts, (0.3 if grade else 0.6, DENSITIES[grade]), strict=True):
            cv2.circle(plane, (x, y), 9, amount, cv2.FILLED)
    return np.rint(GLASS * 10 ** -(amounts.transpose(1, 2, 0) @ [HEMATOXYLIN, DAB])).astype(np.uint8)


@pytest.fixture
def slide(tmp_path):
    return slide_at(tmp_path / "a.tif", mpp=MPP, rgb=drawn())


def scored(slide, folder="out", model=None, **options):
    options = {"ihc": "nuclear", "dab_cuts": CUTS, "device": "cpu"} | options
    output = slide.parent / folder
    [result] = predict(slide, model, output, **options) if model else measure(slide, output, **options)
    return result


def counts(scores):
    return [scores[grade] for grade in GRADES]


def truth(where=True):
    grades = nuclei()[2]
    return np.bincount(grades[np.broadcast_to(where, grades.shape)], minlength=4).tolist()


def assert_as_if_fresh(slide, model, **options):
    scored(slide, "out", model, **options)
    shutil.rmtree(slide.parent / "fresh", ignore_errors=True)
    scored(slide, "fresh", model, **options)
    assert files_of(slide.parent / "out") == files_of(slide.parent / "fresh")


@pytest.fixture
def decoded(monkeypatch):
    """How often each stored tile of each level is decoded."""
    seen, decode = Counter(), Slide._decoded

    def counted(self, level, chunk, *into):
        seen[level, chunk] += 1
        return decode(self, level, chunk, *into)

    monkeypatch.setattr(Slide, "_decoded", counted)
    return seen


def test_without_a_model_every_drawn_nucleus_is_graded(slide):
    ihc = scored(slide)["ihc"]
    assert (ihc["inside"], ihc["classes"], counts(ihc)) == ("Tissue", {}, truth())
    assert ihc["h_score"] == pytest.approx(100 * nuclei()[2].mean(), abs=0.01)


def test_each_class_has_the_cells_inside_its_outlines(slide, tmp_path):
    ihc = scored(slide, model=ramp(("Tumor", "Stroma")), threshold=0.51)["ihc"]
    x, y, _ = nuclei()
    outlines = read_annotations(tmp_path / "out/a/classes.geojson").outlines
    cells = read_cells(tmp_path / "out/a", result := read_result(tmp_path / "out/a"))
    assert ihc["inside"] == "Tumor" and counts(ihc["classes"]["Tissue"]) == truth()
    for name, scores in (("Tumor", ihc), ("Stroma", ihc["classes"]["Stroma"])):
        area = shapely.union_all([outline.geometry for outline in outlines if outline.label == name])
        is_inside = shapely.contains_xy(area, cells["x"], cells["y"])
        assert np.array_equal(is_inside, cells["label"] == cell_labels(result).index(name))
        assert counts(scores) == np.bincount(cells["grade"][is_inside]).tolist()
        assert counts(scores) == pytest.approx(truth(shapely.contains_xy(area, x + 0.5, y + 0.5)), abs=3)
    assert cells["scored"].sum() == sum(counts(ihc))


def test_regions_are_scored_in_full_and_a_tiny_one_says_why_not(slide, tmp_path):
    boxes = {"left": (0, 0, 525, 700), "middle": (265, 187, 785, 447), "tiny": (837, 57, 889, 109)}
    features = [(shapely.box(*box), qupath_properties(None, name)) for name, box in boxes.items()]
    write_geojson(tmp_path / "a.geojson", features)
    result = scored(slide, regions=tmp_path / "a.geojson")
    inside = [shapely.contains_xy(shape, *nuclei()[:2]) for shape, _ in features]
    assert [counts(row["ihc"]) for row in result["regions"]] == list(map(truth, inside))
    assert counts(result["ihc"]) == truth(np.any(inside, axis=0))
    *_, tiny = result["regions"]
    assert tiny["ihc"]["percent_positive"] is None and "too few cells" in tiny["flags"]


def test_tumor_that_is_dropped_as_too_small_has_no_score(slide):
    result = scored(slide, model=ramp(), min_area=1e6)
    assert counts(result["ihc"]) == [0] * 4 and result["ihc"]["h_score"] is None
    assert "too few cells" in result["flags"] and counts(result["ihc"]["classes"]["Tissue"]) == truth()


def test_the_positive_area_is_the_drawn_one(slide, tmp_path):
    ihc = scored(slide, model=ramp(), ihc="area")["ihc"]
    x, _, grades = nuclei()
    tumor_from = 128 * RAMP_PX * 0.778 / MPP
    nucleus_px = cv2.circle(np.zeros((21, 21)), (10, 10), 9, 1, cv2.FILLED).sum()
    for scores, where, width in (
        (ihc, x > tumor_from, 970 - tumor_from),
        (ihc["classes"]["Tissue"], x > 0, 940),
    ):
        share = nucleus_px / (640 * width)
        assert scores["positive_area_fraction"] == pytest.approx(np.sum(grades[where] > 0) * share, rel=0.1)
        assert scores["mean_density"] == pytest.approx(DENSITIES[grades[where]].sum() * share, abs=0.02)
    assert np.count_nonzero(tifffile.imread(tmp_path / "out/a/dab.ome.tif")) >= sum(counts(scores))


@pytest.mark.parametrize(
    ("mode", "mpp"), [("nuclear", 0.778), ("nuclear", 0.4), ("area", None), ("area", 1.9)]
)
def test_tiles_and_strips_change_nothing(slide, tmp_path, monkeypatch, mode, mpp):
    model = mpp and ramp(mpp=mpp)
    options = {"model": model, "ihc": mode, "threshold": model and 0.2}
    assert sum(counts(scored(slide, "untiled", **options)["ihc"])) > 100
    scored(slide, "tiled", tile_size=256, **options)
    for name, value in (("_STRIP_WIDTH_PX", 1), ("_JPEG_STRIP_PX", {"cpu": 300**2, "cuda": 300**2})):
        monkeypatch.setattr(f"gpuroi.slides.view.{name}", value)
    scored(slide, "in strips", **options)
    assert files_of(tmp_path / "tiled") == files_of(tmp_path / "untiled") == files_of(tmp_path / "in strips")


def test_a_scan_at_40x_has_the_same_cells_and_no_seams(tmp_path):
    rgb = cv2.resize(drawn(), None, fx=2, fy=2)
    slide = slide_at(tmp_path / "a.tif", mpp=MPP / 2, rgb=rgb)
    assert counts(scored(slide, "untiled")["ihc"]) == truth()
    scored(slide, "tiled", tile_size=256)
    assert files_of(tmp_path / "tiled") == files_of(tmp_path / "untiled")


def test_a_short_halo_would_be_caught(slide, tmp_path, monkeypatch):
    scored(slide, "untiled")
    monkeypatch.setattr(
        "gpuroi.measuring.ihc.calibration.IhcCalibration.window", lambda _, core, extent: core
    )
    scored(slide, "tiled", tile_size=256)
    assert files_of(tmp_path / "tiled").get("a/cells.npy") != files_of(tmp_path / "untiled")["a/cells.npy"]


@pytest.mark.parametrize("mode", ["nuclear", "area"])
def test_the_gpu_gives_the_cpus_files(cupy, tmp_path, mode):
    slide, files = slide_at(tmp_path / "a.tif", mpp=MPP, rgb=drawn()[:220, 560:]), {}
    for device in ("cpu", "cuda"):
        assert scored(slide, device, ramp(), ihc=mode, device=device, threshold=0.1)["ihc"]["positive"] > 20
        files[device] = files_of(tmp_path / device)
        assert files[device]["a/result.json"].pop("device") == device
    assert files["cpu"] == files["cuda"]


def test_a_tile_is_decoded_once_for_the_model_and_the_score(slide, decoded, monkeypatch):
    in_tiles, predicted = Counter(), tile._predicted

    def counted(*arguments):
        decoded.clear()
        opening._kept.cache_clear()  # So that no tile is cached from the survey.
        result = predicted(*arguments)
        in_tiles.update(decoded)
        return result

    monkeypatch.setattr(tile, "_predicted", counted)
    scored(slide, model=ramp())
    assert len(in_tiles) == 12 and set(in_tiles.values()) == {1}


@pytest.mark.parametrize("mode", ["nuclear", "area"])
def test_a_new_threshold_or_new_cuts_rescore_without_a_pixel(slide, tmp_path, decoded, mode):
    options = {"ihc": mode, "export": "cells" if mode == "nuclear" else ()}
    before = scored(slide, "out", ramp(), **options)["ihc"]
    for change in ({"threshold": 0.7}, {"dab_cuts": (0.42, 0.7, 1.2), "tile_size": 256}):
        options |= change
        slide = shutil.copy(slide, tmp_path / "copy.tif").replace(slide)  # So that no tile of it is cached.
        decoded.clear()
        after = scored(slide, "out", ramp(), **options)["ihc"]
        assert not decoded and after["positive"] < before["positive"]
        assert_as_if_fresh(slide, ramp(), **options)
        before = after


@pytest.mark.parametrize("in_regions", [False, True])
def test_naming_the_marker_reads_no_pixel_and_reaches_every_table(slide, tmp_path, decoded, in_regions):
    write_geojson(
        tmp_path / "a.geojson", [(shapely.box(40, 40, 400, 400), qupath_properties("Tissue"))], (0, 0)
    )
    options = {"regions": tmp_path / "a.geojson"} if in_regions else {}
    scored(slide, marker="PR", **options)
    shutil.copy(slide, tmp_path / "copy.tif").replace(slide)
    decoded.clear()
    scored(slide, marker="ER", **options)
    assert not decoded
    for table in ("summary.csv", "a/regions.csv") if in_regions else ("summary.csv",):
        assert summary_of(tmp_path / "out", table, "marker")["ER"]["dab_cuts"] == "0.15,0.42,0.7"
    assert_as_if_fresh(slide, None, marker="ER", **options)


def test_a_tma_is_rescored_without_a_pixel(tmp_path, decoded):
    rgb = np.tile(drawn()[60:260, 700:900], (3, 3, 1))
    rgb[np.tile(np.hypot(*np.indices((200, 200)) - 100) > 80, (3, 3))] = GLASS
    rgb[200:400, 200:400] = GLASS
    slide = slide_at(tmp_path / "a.tif", mpp=MPP, rgb=rgb)
    rows = scored(slide, tma=True)["regions"]
    assert [row["ihc"] and row["ihc"]["percent_positive"] > 50 for row in rows] == [True] * 4 + [None] + [
        True
    ] * 4
    shutil.copy(slide, tmp_path / "copy.tif").replace(slide)
    decoded.clear()
    scored(slide, tma=True, dab_cuts=(1, 1.1, 1.2))
    assert not decoded
    assert_as_if_fresh(slide, None, tma=True, dab_cuts=(1, 1.1, 1.2))


def test_scores_are_added_and_changed_without_predicting_again(slide, tmp_path, monkeypatch):
    changes = [{}, {"cell_size": 10}, {"ihc": "area"}]
    for place, options in enumerate(changes):
        scored(slide, str(place), ramp(), **options)
    scored(slide, "out", ramp(), **NO_IHC)
    monkeypatch.setattr(tile, "_predicted", None)
    for place, options in enumerate(changes):
        scored(slide, "out", ramp(), **options)
        assert files_of(tmp_path / "out") == files_of(tmp_path / str(place))


def test_leaving_the_option_out_keeps_scores_up_to_date_until_the_model_changes(slide, tmp_path, caplog):
    scored(slide, "out", ramp())
    scored(slide, "out", ramp(), threshold=0.7, **NO_IHC)
    scored(slide, "fresh", ramp(), threshold=0.7)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "fresh")
    assert scored(slide, "out", ramp(mpp=1), **NO_IHC)["ihc"] is None and "loses its IHC" in caplog.text
    assert not (tmp_path / "out/a/cells.npy").exists()


def test_new_cuts_keep_the_tumors_exports_and_drop_the_stale_cells(slide, tmp_path):
    scored(slide, "out", ramp(), export="asap,cells")
    result = scored(slide, "out", ramp(), dab_cuts=(0.5, 0.6, 0.7))
    assert list(result["keys"]["exports"]) == ["asap"] and (tmp_path / "out/a/tumor.xml").exists()
    assert not (tmp_path / "out/a/cells.geojson").exists()


@pytest.mark.parametrize("name", ["cells.npy", "survey.json"])
def test_an_edited_store_is_kept_and_not_trusted(slide, tmp_path, name):
    scored(slide, "out", ramp())
    (file := tmp_path / "out/a" / name).write_bytes(edited := file.read_bytes()[:-40] + bytes(40))
    scored(slide, "out", ramp(), threshold=0.7)
    [kept] = tmp_path.glob("out/a/*.kept-1*")
    assert kept.read_bytes() == edited
    kept.unlink()
    assert_as_if_fresh(slide, ramp(), threshold=0.7)


def test_workers_give_the_same_files_and_a_clusters_need_not_see_them(slide, monkeypatch):
    scored(slide, "out", ramp(), workers=1, tile_size=256)
    readers, stored = set(), IhcPlan.stored
    monkeypatch.setattr(
        IhcPlan, "stored", lambda *given: readers.add(current_thread().name) or stored(*given)
    )
    monkeypatch.setattr(dask_workers, "on_dask", lambda *_: in_this_process("cpu"))
    scored(slide, "out", ramp(), scheduler="stand-in", threshold=0.7)
    assert readers == {"gpuroi-slide_0"}
    assert_as_if_fresh(slide, ramp(), threshold=0.7)


def test_a_box_of_stored_cells_holds_those_with_their_centers_in_it(slide, tmp_path):
    scored(slide)
    folder, rng = tmp_path / "out/a", np.random.default_rng(0)
    cells = read_cells(folder, result := read_result(folder))
    assert len(cells) == len(np.load(folder / "cells.npy")) == sum(truth())
    for _ in range(40):
        box = Box(*np.sort(rng.integers(-300, 1300, (2, 2)), axis=0).ravel().tolist())
        inside = (
            (cells["x"] >= box.x0) & (cells["x"] < box.x1) & (cells["y"] >= box.y0) & (cells["y"] < box.y1)
        )
        assert np.array_equal(read_cells(folder, result, box), cells[inside])


def test_exported_cells_are_detections_of_qupaths_classes(slide, tmp_path):
    ihc = scored(slide, model=ramp(), export="cells")["ihc"]
    features = json.loads((tmp_path / "out/a/cells.geojson").read_text())["features"]
    classes = Counter(": ".join(each["properties"]["classification"]["names"]) for each in features)
    assert [classes[f"Tumor: {grade}"] for grade in ("Negative", "1+", "2+", "3+")] == counts(ihc)
    assert classes.total() == sum(truth()) and classes["Other: Negative"]
    outlines = [shapely.geometry.shape(each["geometry"]) for each in features]
    assert shapely.is_valid(outlines).all()
    assert shapely.contains_xy(shapely.union_all(outlines), *nuclei()[:2]).all()
    assert read_annotations(tmp_path / "out/a/cells.geojson").skipped["detections"] == len(features)


def test_h_and_e_is_refused_and_keeps_its_areas(tmp_path):
    slide = slide_at(tmp_path / "a.tif", rgb=section("H&E")[0])
    before = scored(slide, model=ramp(), **NO_IHC)
    for dry_run in (True, False):
        assert "looks like H&E" in scored(slide, model=ramp(), dry_run=dry_run)["error"]
    assert result_in(tmp_path / "out/a")["tumor_area_mm2"] == before["tumor_area_mm2"] > 0
    assert "not IHC" in scored(slide, model=ramp(), allow_unfamiliar=True)["flags"]
    assert scored(slide, model=ramp())["status"] == "failed"
    assert result_in(tmp_path / "out/a")["ihc"] is None and not (tmp_path / "out/a/cells.npy").exists()


def test_regions_share_the_doubt_about_their_slides_stain(slide, tmp_path):
    write_geojson(
        file := tmp_path / "a.geojson", [(shapely.box(0, 0, 400, 400), qupath_properties(None, "x"))]
    )
    [row] = scored(slide, model=ramp(stains=(Stain(HE),)), regions=file, allow_unfamiliar=True)["regions"]
    assert "not the model's stain" in row["flags"]


def test_a_model_for_h_and_e_names_the_ways_to_a_score(slide):
    error = scored(slide, model=ramp(stains=(Stain(HE),)))["error"]
    assert all(words in error for words in ("trained on H&E", "gpuroi label", "gpuroi measure"))


def test_glass_has_no_score_and_a_slide_without_a_pixel_size_fails(tmp_path):
    result = scored(slide_at(tmp_path / "a.tif", rgb=np.full((300, 300, 3), GLASS, np.uint8)), export="cells")
    assert (result["status"], result["ihc"]["percent_positive"]) == ("no_tissue", None)
    assert json.loads((tmp_path / "out/a/cells.geojson").read_text())["features"] == []
    cv2.imwrite(str(tmp_path / "b.png"), drawn()[..., ::-1])
    assert "--mpp" in scored(tmp_path / "b.png")["error"]


def test_a_slide_with_other_cuts_is_flagged_among_the_rest(slide, tmp_path):
    for name, cuts in (("b", CUTS), ("c", CUTS), ("d", (0.3, 0.4, 0.5))):
        scored(slide_at(tmp_path / f"{name}.tif", mpp=MPP, rgb=drawn()[:300, :300]), dab_cuts=cuts)
    assert ["different settings" in r.flags for r in read_results(tmp_path / "out")] == [False, False, True]


@pytest.mark.parametrize(
    "options", [{"dab_cuts": CUTS}, {"export": "cells"}, {"export": "cells", "ihc": "area"}]
)
def test_options_that_would_do_nothing_are_refused(tmp_path, options):
    with pytest.raises(UsageError, match="--ihc"):
        measure(tmp_path, tmp_path / "out", **options)
