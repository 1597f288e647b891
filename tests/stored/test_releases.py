"""What earlier releases stored still opens whole.

Each archive was written by its release, from one drawn slide: a model of each recipe with its uint8
probabilities, a folder of results with an export and a failed slide, and one with cores, less its
overlay. The backbone's weights are random. That of 0.3.0 has two recipes, and no backbone.
"""

import json
import tarfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import shapely
import tifffile

import gpuroi
from gpuroi.app.review import open_review
from gpuroi.app.tiles import Tile
from gpuroi.cli.main import main
from gpuroi.jobs.predict.command import earlier_calls, predict_again
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.results.probability import ProbabilityMap
from gpuroi.results.report.class_colors import TUMOR_COLOR
from gpuroi.results.result import is_unedited, read_results
from gpuroi.slides.opening import open_slide
from tests.app.test_tiles import picture
from tests.drawn import write_features
from tests.jobs.predicting import MPP, files_of, result_in, summary_of
from tests.labels.test_predictions import MERGED, brush, feature


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def study(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def unrecorded_in(folder):
    """The contents of the tables and the page, if their release kept no checksums of them."""
    files = [] if (folder / ".gpuroi-written").exists() else [*folder.glob("*.csv"), folder / "report.html"]
    return {file.read_bytes() for file in files}


def kept_in(folder):
    return {file.read_bytes() for file in folder.rglob("*.kept-*")}


@pytest.mark.parametrize(
    ("study", "recipe"),
    [
        *product(["0.1.0", "0.2.0"], ["default", "paper", "mroid", "forest"]),
        ("0.3.0", "default"),
        ("0.3.0", "paper"),
    ],
    indirect=["study"],
)
def test_a_model_gives_the_same_probabilities(study, recipe):
    model, expected = gpuroi.load_model(study / f"{recipe}.safetensors"), np.load(study / f"{recipe}.npy")
    assert np.ptp(expected) > 100
    assert model.classes == ("Tumor",) and model.training["held_out"]["f1"] > 0
    np.testing.assert_array_equal(
        np.rint(255 * model.predict(tifffile.imread(study / "a.tif"), MPP)), expected
    )


def test_a_model_keeps_the_hash_that_its_results_name(study):
    assert (
        gpuroi.load_model(study / "default.safetensors").hash == result_in(study / "results/a")["model_hash"]
    )


@pytest.mark.parametrize(("folder", "slides"), [("results", ["a", "broken"]), ("cores", ["a"])])
def test_results_open_whole_and_give_their_report(study, folder, slides):
    results = read_results(study / folder)
    assert [result.slide for result in results] == slides
    for result in results:
        stored, opened = result_in(study / folder / result.slide), result.as_dict()
        for row, opened_row in zip(stored.pop("regions") or (), opened["regions"] or (), strict=True):
            assert opened_row.items() >= row.items()
            assert shapely.contains_xy(shapely.box(*opened_row["bounds"]), row["x"], row["y"])
        stored.pop("checksum", None)  # It covers the fields that have been added since.
        assert opened.items() >= stored.items() and is_unedited(study / folder / result.slide)
    unrecorded = unrecorded_in(study / folder)
    assert main(["report", str(study / folder)]) == 0
    assert f"{results[0].tumor_area_mm2:,.3f}" in (study / folder / "report.html").read_text("utf-8")
    assert kept_in(study) == unrecorded


def test_a_stored_map_reads_as_it_was_written(study):
    stored = ProbabilityMap(path := study / "results/a/probability.ome.tif")
    np.testing.assert_array_equal(stored.read(stored.extent), tifffile.imread(path))


def test_a_rerun_knows_the_files_as_its_own(study):
    unrecorded = unrecorded_in(study / "results")
    [result] = gpuroi.predict(study / "a.tif", study / "default.safetensors", study / "results", device="cpu")
    assert result["status"] == "ok"
    assert kept_in(study) == unrecorded


def test_its_slides_are_predicted_again_with_their_own_settings(study):
    calls = earlier_calls(folder := study / "cores", read_results(folder), [study / "a.tif"])
    [result] = predict_again(calls, gpuroi.load_model(study / "default.safetensors"), folder, device="cpu")
    assert (result["status"], result["settings"]["tma"]) == ("ok", True)


def test_its_outlines_open_in_python_and_in_a_review(study):
    results = gpuroi.load_results(study / "results")
    [outline] = read_annotations(study / "results/a/tumor.geojson").outlines
    assert outline.geometry.area == pytest.approx(results[0]["tumor_area_px"])
    with open_review(study / "results", browser=False) as server:
        rgba = picture(server.url, "outlines/0", Tile(0, 0, 0))
    y, x = np.nonzero((rgba[..., :3] == TUMOR_COLOR).all(axis=2) & (rgba[..., 3] > 200))
    assert shapely.distance(shapely.points(x + 0.5, y + 0.5), outline.geometry.boundary).max() < 3.25


only_steps_on_a_grid = pytest.mark.parametrize("study", ["0.3.0"], indirect=True)


@only_steps_on_a_grid
@pytest.mark.parametrize("options", [{}, {"threshold": 0.6}])
def test_a_rerun_over_a_full_size_map_equals_a_fresh_run(study, options):
    before = result_in(study / "results/a")
    for folder in ("results", "fresh"):
        [after] = gpuroi.predict(
            study / "a.tif", study / "default.safetensors", study / folder, device="cpu", **options
        )
    fresh = files_of(study / "fresh")
    assert {name: own for name, own in files_of(study / "results").items() if name.startswith("a/")} == fresh
    assert (after["scale"], after["model"]["map_step_px"]) == (4 * before["scale"], 4)
    if not options:
        assert after["tumor_area_px"] == pytest.approx(before["tumor_area_px"], rel=0.005)


@only_steps_on_a_grid
@pytest.mark.parametrize("keeps_its_mark", [True, False])
def test_the_edits_of_its_outlines_are_found(study, keeps_its_mark):
    [stored] = json.loads((study / "results/a/tumor.geojson").read_text())["features"]
    area, properties = (
        shapely.geometry.shape(stored["geometry"]),
        stored["properties"] if keeps_its_mark else MERGED,
    )
    middle = shapely.maximum_inscribed_circle(area).coords[0]
    eraser = brush(middle, np.add(middle, 3), radius=12)
    stroke = brush(*shapely.maximum_inscribed_circle(shapely.box(0, 0, 384, 320) - area).coords, radius=12)
    with open_slide(study / "a.tif") as slide:
        for edited, gained, lost in (
            (area, 0, 0),
            ((area | stroke) - eraser, (stroke - area).area, eraser.area),
        ):
            write_features(path := study / "edited.geojson", feature(edited, properties))
            [known], added, erased = with_predictions_known(read_annotations(path).outlines, slide.info)
            assert known.predicted
            assert sum(each.geometry.area for each in added) == pytest.approx(gained, rel=0.1)
            assert shapely.area(erased).sum() == pytest.approx(lost, rel=0.1)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("results/summary.csv", "a,ok,", "a,checked,"),
        ("results/report.html", "<h1>", "<h1>Our "),
        ("results/report.html", "<style>\n", "<style>\nh1 { color: red }"),
        ("cores/cores.csv", ",ok,", ",folded,"),
    ],
)
def test_its_edited_tables_and_pages_are_kept_and_the_new_ones_hold_no_path(study, name, old, new):
    file = study / name
    file.write_bytes(edited := file.read_bytes().replace(old.encode(), new.encode()))
    unrecorded = unrecorded_in(file.parent)
    assert main(["report", str(file.parent)]) == 0
    assert kept_in(study) == {edited, *unrecorded}
    assert not any(b"/study" in (file.parent / name).read_bytes() for name in ("summary.csv", "report.html"))


def test_stored_scores_give_their_report_without_paths_and_no_file_is_lost(tmp_path):
    with tarfile.open(Path(__file__).with_name("0.2.0-scores.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    before = {file.read_bytes() for file in tmp_path.rglob("*.*")}
    assert main(["report", str(tmp_path)]) == 0
    assert b"/study" not in (tmp_path / "report.html").read_bytes() + (tmp_path / "images.csv").read_bytes()
    assert "0.973" in (tmp_path / "report.html").read_text("utf-8")
    assert before <= {file.read_bytes() for file in tmp_path.rglob("*.*")}


@pytest.mark.parametrize("study", ["0.2.0"], indirect=True)
def test_a_result_from_behind_a_screen_is_flagged_among_others_and_shows_no_path(study):
    for name, screen in (("b", None), ("c", "Jane Doe/mroid.safetensors")):
        stored = result_in(study / "results/a")
        stored["settings"]["screen"] = screen
        (study / "results" / name).mkdir()
        (study / "results" / name / "result.json").write_text(json.dumps(stored))
    assert main(["report", str(study / "results")]) == 0
    flagged = [name for name, row in summary_of(study / "results").items() if "different" in row["flags"]]
    assert flagged == ["c"]
    assert "Jane" not in (study / "results/report.html").read_text("utf-8")


def test_a_field_more_or_less_does_not_make_a_result_foreign(study):
    stored = result_in(study / "results/a") | {"from_a_later_release": 1}
    del stored["plane"]
    (study / "results/a/result.json").write_text(json.dumps(stored))
    assert read_results(study / "results")[0].tumor_area_mm2 == stored["tumor_area_mm2"]
