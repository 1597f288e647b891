"""A result folder as dicts, tables and plots."""

import json
import pickle
import re
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import gpuroi
from gpuroi.errors import InputError, UsageError
from gpuroi.jobs.demo.synthetic import GLASS
from tests.jobs.predicting import MPP, STROMA, TUMOR, darkness_model, result_in, slide_at
from tests.labelled import without_a_cluster
from tests.slides.vendor_files import write_scn

CASES = ["007", "7", "=1+1", "1e5", "007", "True"]


def drawn_cores():
    rgb = np.full((440, 640, 3), GLASS, np.uint8)
    for index in range(6):
        center = 120 + 200 * (index % 3), 120 + 200 * (index // 3)
        cv2.circle(rgb, center, 70, STROMA, -1)
        cv2.circle(rgb, center, 20 + 8 * index, TUMOR, -1)
    return rgb


def predicted(slide, folder, **options):
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        return gpuroi.predict(slide, darkness_model(2), folder, device="cpu", **options)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Of a TMA named 001, an empty slide named NA, and a broken one."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "map.csv").write_text(f"{','.join(CASES[:3])}\n{','.join(CASES[3:])}\n")
    (folder / "broken.tif").write_text("no pixels")
    predicted(folder / "broken.tif", folder / "out")
    predicted(slide_at(folder / "NA.tif", rgb=np.full((64, 64, 3), GLASS, np.uint8)), folder / "out")
    predicted(
        slide_at(folder / "001.tif", rgb=drawn_cores()), folder / "out", tma=True, tma_map=folder / "map.csv"
    )
    return gpuroi.load_results(folder / "out")


def plotted(results, *slide, **options):
    return results.plot(*slide, ax=Figure().add_subplot(), **options)


def test_results_are_plain_dicts_that_show_themselves_briefly(results):
    assert results[0] == result_in(results.folder / "001")
    assert json.loads(json.dumps(results)) == results == pickle.loads(pickle.dumps(results))
    assert re.match(
        r"<001: ok, tissue 0.0\d+ mm², tumor 0.0\d+ mm², 3\d.\d% tumor, 6 regions", repr(results[0])
    )
    head, _, _, broken = repr(results).splitlines()
    assert head.endswith("1 ok, 1 no_tissue, 1 failed>") and broken.startswith("  broken: failed; ")
    many = gpuroi.Results(results.folder, results * 500)
    assert repr(many).endswith("and 1494 more") and len(repr(many)) < 1000


def test_a_slide_is_found_by_its_name(results):
    assert (
        results["001"] is results[0] and results["broken"] is results[-1] and results[1:2] == [results["NA"]]
    )
    assert "NA" in results and results[0] in results and "1" not in results
    with pytest.raises(KeyError, match=r"no result for '01'; give a slide's name, such as '001'$"):
        results["01"]


def test_the_plot_tints_an_island_and_not_a_hole(tmp_path):
    rgb = np.full((600, 600, 3), GLASS, np.uint8)
    for radius, color in ((290, STROMA), (150, TUMOR), (100, STROMA), (50, TUMOR)):
        cv2.circle(rgb, (300, 300), radius, color, -1)
    ax = plotted(predicted(slide_at(tmp_path / "a.tif", rgb=rgb), tmp_path / "out", margin=20), zones=True)
    assert {"Tumor bed", "Outer margin"} < {text.get_text() for text in ax.get_legend().get_texts()}
    ax.images[0].remove()
    (canvas := FigureCanvasAgg(ax.figure)).draw()
    drawn = np.asarray(canvas.buffer_rgba())[::-1]
    places = ax.transData.transform([(300, 300), (375, 300), (412, 300), (520, 300)]).astype(int)
    assert [drawn[y, x, 0] < 230 for x, y in places] == [True, False, True, False]


def test_the_tables_are_the_csv_files_with_names_as_text(results):
    assert results.slides()["slide"].tolist() == ["001", "NA", "broken"]
    assert results.regions()["case"].tolist() == CASES
    assert results.cases().set_index("case")["cores"].to_dict() == {case: CASES.count(case) for case in CASES}
    for name, table in {
        "summary": results.slides(),
        "cores": results.cores(),
        "cases": results.cases(),
    }.items():
        written = pd.read_csv(results.folder / f"{name}.csv")
        assert list(table) == list(written)
        pd.testing.assert_series_equal(table["tumor_area_mm2"], written["tumor_area_mm2"])


def test_outlines_are_polygons_with_the_reported_areas(results):
    outlines = results.outlines()
    assert (
        outlines.crs is None
        and set(outlines["slide"]) == {"001"}
        and set(outlines["class_name"]) == {"Tumor"}
    )
    by_core = results.regions().set_index("name")["tumor_area_mm2"]
    assert outlines.dissolve("region").area.to_numpy() * MPP**2 / 1e6 == pytest.approx(by_core, rel=1e-4)
    assert results.outlines("001", of="tissue")["area_mm2"].sum() == pytest.approx(
        results[0]["tissue_area_mm2"]
    )
    assert results.outlines(of="cores")["region"].tolist() == by_core.index.tolist()
    assert list(results.outlines("NA")) == list(outlines) and results.outlines("NA").empty


def test_without_a_model_there_is_tissue_and_no_tumor(tmp_path):
    results = gpuroi.measure(slide_at(tmp_path / "a.tif", rgb=drawn_cores()), tmp_path / "out", device="cpu")
    assert results.outlines().empty and results.cases().empty
    assert results.outlines(of="tissue").area.sum() == pytest.approx(results[0]["tissue_area_px"])
    assert results.slides()["tumor_area_mm2"].dtype == float
    assert [text.get_text() for text in plotted(results).get_legend().get_texts()] == ["Tissue"]


def test_a_missing_extra_is_named(results, monkeypatch):
    monkeypatch.setattr("gpuroi.api.results.find_spec", lambda name: name == "pandas")
    assert len(results.slides()) == 3
    with pytest.raises(ImportError, match=r"needs geopandas; run pip install 'gpuroi\[tables\]'"):
        results.outlines()


def test_a_core_or_a_box_is_shown_alone(results):
    ax = plotted(results, "001", region="B-2")
    assert [*ax.get_xlim(), *ax.get_ylim()] == pytest.approx([245, 395, 395, 245], abs=15)
    assert [len(lines.get_segments()) for lines in ax.collections] == [1, 1]
    ax = plotted(results, "001", box=(-50, 0, 400, 200))
    assert (ax.get_xlim(), [text.get_text() for text in ax.texts]) == ((0, 400), ["A-1", "A-2"])
    assert plotted(results, "NA").images[0].get_array().min() > 200


@pytest.mark.parametrize("fate", ["there", "gone", "changed"])
def test_outlines_lie_on_the_pixels_of_a_slide_scanned_in_part(tmp_path, caplog, fate):
    wider_than_a_thumbnail = np.pad(drawn_cores(), ((0, 0), (0, 3600), (0, 0)), "edge")
    write_scn(slide := tmp_path / "a.scn", wider_than_a_thumbnail)
    results = predicted(slide, tmp_path / "out")
    if fate != "there":
        slide.unlink()
    if fate == "changed":
        write_scn(slide, 255 - wider_than_a_thumbnail)
    ax = plotted(results, box=(421, 221, 621, 421))
    rgb, (left, right, _, top) = ax.images[0].get_array(), ax.images[0].get_extent()
    step = (right - left) / rgb.shape[1]
    assert (step > 1) == ("stored thumbnail" in caplog.text) == (fate != "there")
    dark = (np.argwhere(rgb[..., 1] < 100).mean(axis=0) + 0.5) * step + (top, left)
    [ring] = ax.collections[-1].get_segments()
    assert [*dark[::-1], *shapely.Polygon(ring).centroid.coords[0]] == pytest.approx(
        [520.5, 320.5] * 2, abs=1
    )


@pytest.mark.parametrize(
    ("slide", "options", "message"),
    [
        (None, {}, "there are 3 slides; give the name"),
        ("001.tif", {}, "no result for '001.tif'; give a slide's name, such as '001'"),
        ("broken", {}, "^broken: it failed; "),
        ("001", {"region": "Z-9"}, "no region 'Z-9'"),
        ("001", {"box": (0, 0, 9)}, "box= takes four numbers"),
        ("001", {"box": (700, 0, 900, 90)}, r"within \(0, 0, 640, 440\)"),
        ("001", {"box": (0, 0, 9, 9), "region": "A-1"}, "give only one"),
    ],
)
def test_what_cannot_be_shown_is_named(results, slide, options, message):
    with pytest.raises(UsageError, match=message):
        plotted(results, slide, **options)


def test_a_copied_folder_opens_and_a_lost_file_is_no_empty_table(results, tmp_path):
    copy = gpuroi.load_results(shutil.copytree(results.folder, tmp_path / "copy"))
    assert len(copy.outlines()) == 6
    (copy.folder / "001/tumor.geojson").unlink()
    with pytest.raises(InputError, match=r"tumor\.geojson: missing"):
        copy.outlines()
    with pytest.raises(UsageError, match="no results here"):
        gpuroi.load_results(tmp_path)


def test_the_small_commands_return_what_they_wrote(results, tmp_path):
    slide = results[0]["path"]
    assert gpuroi.report(results.folder, zip=tmp_path / "a.zip").is_file()
    assert repr(gpuroi.dearray(slide, tmp_path / "cores.geojson")) == "<6 cores: 6 ok>"
    assert gpuroi.inspect(tmp_path / "cores.geojson")["classes"]["Tissue"]["regions"] == 6
