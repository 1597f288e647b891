"""Foci, beds, margins and hot spots, from a drawn slide to the tables, the pages and QuPath."""

# ruff: noqa: F811
import json
import math
import shutil
from functools import cache

import cv2
import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.app.review_items import items_of
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import GLASS
from gpuroi.labels.classes import Role, role_of
from gpuroi.labels.formats import qupath_properties, read_annotations, write_geojson
from gpuroi.results.cells import read_cells
from gpuroi.results.result import read_result, read_results
from gpuroi.settings.labels import LabelRules
from tests.jobs.predict import test_ihc as ihc
from tests.jobs.predict.test_ihc import decoded, slide  # noqa: F401
from tests.jobs.predicting import (
    STROMA,
    TUMOR,
    darkness_model,
    files_of,
    slide_at,
    summary_of,
    without_a_cluster,
)
from tests.reference.hot_spot import hottest

MPP = 4.0
MODEL = darkness_model(radius_px=0, mpp=MPP)
LARGE_MM, SMALL_MM = 1.0, 0.4
"""The radii of two round tumors."""


def within_a_percent(value):
    return pytest.approx(value, rel=0.01)


@cache
def two_tumors():
    """And a speck, in a section of 5.6 × 3.6 mm."""
    y, x = (np.indices((1000, 1500)) + 0.5) * MPP / 1000
    discs = (2, 2, LARGE_MM), (4.6, 2, SMALL_MM), (3.6, 3.5, 0.02)
    is_tumor = np.any([np.hypot(x - a, y - b) < radius for a, b, radius in discs], axis=0)
    rgb = np.where(is_tumor[..., None], TUMOR, STROMA) + np.random.default_rng(0).integers(
        -9, 10, (*x.shape, 1)
    )
    return np.where(((abs(x - 3) < 2.8) & (abs(y - 2) < 1.8))[..., None], rgb, GLASS).astype(np.uint8)


@pytest.fixture
def section(tmp_path):
    return slide_at(tmp_path / "a.tif", mpp=MPP, rgb=two_tumors())


def predicted(slides, folder="out", **options):
    with without_a_cluster():
        return gpuroi.predict(slides, MODEL, slides.parent / folder, device="cpu", **options)


def outlined(folder, **boxes):
    features = [(shapely.box(*box), qupath_properties("Tissue", name=name)) for name, box in boxes.items()]
    write_geojson(folder / "a.geojson", features, (0, 0))
    return folder / "a.geojson"


def disc_mm2(*radii):
    return math.pi * sum(radius**2 for radius in radii)


def test_a_slide_s_endpoints_reach_its_result_its_table_its_review_and_qupath(section, tmp_path):
    results = predicted(section, margin=300)
    result, row = results["a"], summary_of(tmp_path / "out")["a"]
    expected = {
        "largest_focus_mm": 2 * LARGE_MM,
        "tumor_foci": 2,
        "tumor_bed_area_mm2": disc_mm2(LARGE_MM, SMALL_MM),
        "tumor_bed_tumor_fraction": 1,
        "center_area_mm2": disc_mm2(0.7, 0.1),
        "inner_margin_area_mm2": disc_mm2(LARGE_MM, SMALL_MM) - disc_mm2(0.7, 0.1),
        "outer_margin_area_mm2": disc_mm2(1.3, 0.7) - disc_mm2(LARGE_MM, SMALL_MM),
    }
    assert {name: float(row[name]) for name in expected} == within_a_percent(expected)
    assert (result["tumor_regions"], result["largest_focus_mm"]) == (3, float(row["largest_focus_mm"]))
    [shown] = (item.described()["texts"] for item in items_of(read_results(tmp_path / "out")))
    assert shown["Foci"] == "2" and shown["Tumor bed"].endswith(" mm²")

    zones = results.outlines(of="zones")
    assert zones["class_name"].tolist() == ["Tumor bed"] * 2 + ["Center", "Inner margin", "Outer margin"]
    assert zones.is_valid.all() and (zones.area * MPP**2 / 1e6).tolist() == pytest.approx(
        zones["area_mm2"], 1e-4
    )
    assert sorted(zones["tumor_area_mm2"][:2]) == within_a_percent([disc_mm2(SMALL_MM), disc_mm2(LARGE_MM)])
    from_qupath = read_annotations(tmp_path / "out/a/zones.geojson").outlines
    assert {role_of(outline, "qupath", LabelRules()) for outline in from_qupath} == {Role.CONTAINER}


def test_a_margin_is_added_changed_and_taken_away_without_a_pixel_whatever_the_tiles(
    section, tmp_path, decoded
):
    predicted(section)
    for place, options in enumerate([{"margin": 200}, {"margin": 400}, {}]):
        shutil.copy(section, tmp_path / "copy.tif").replace(section)  # So that no tile of it is cached.
        decoded.clear()
        [result] = predicted(section, **options)
        assert not decoded and bool(result["margins"]) == bool(options)
        predicted(section, str(place), tile_size=256 << place, **options)
        assert files_of(tmp_path / "out") == files_of(tmp_path / str(place))


def test_a_case_takes_its_largest_focus_and_adds_up_the_rest(section, tmp_path):
    slide_at(tmp_path / "b.tif", mpp=MPP, rgb=two_tumors()[:, 900:])
    slide_at(tmp_path / "c.tif", mpp=MPP, rgb=two_tumors()[:230])
    (tmp_path / "list.csv").write_text("path,patient\na.tif,P1\nb.tif,P1\nc.tif,P2\n")
    both, free = predicted(tmp_path / "list.csv", margin=300).cases().to_dict("records")
    assert (both["largest_focus_mm"], both["tumor_foci"]) == (within_a_percent(2 * LARGE_MM), 3)
    assert both["tumor_bed_area_mm2"] == within_a_percent(disc_mm2(LARGE_MM, SMALL_MM, SMALL_MM))
    assert both["center_area_mm2"] == within_a_percent(disc_mm2(0.7, 0.1, 0.1))
    assert [free[name] for name in ("largest_focus_mm", "tumor_foci", "tumor_bed_area_mm2")] == [0, 0, 0]


def test_a_region_within_another_does_not_cut_its_focus_and_a_region_s_edge_is_no_margin(section, tmp_path):
    regions = outlined(
        tmp_path, left=(100, 100, 900, 900), strip=(450, 120, 550, 880), half=(1150, 100, 1400, 900)
    )
    [result] = predicted(section, regions=regions, margin=200)
    left, strip, half = result["regions"]
    assert (result["tumor_foci"], result["largest_focus_mm"]) == (2, within_a_percent(2))
    assert [row["largest_focus_mm"] for row in (left, strip, half)] == within_a_percent([2, 2, 0.8])
    assert [row["tumor_foci"] for row in (left, strip, half)] == [1, 1, 1]
    assert (left["tumor_bed_area_mm2"], half["tumor_bed_area_mm2"]) == within_a_percent(
        (disc_mm2(LARGE_MM), disc_mm2(SMALL_MM) / 2)
    )
    assert half["margins"]["outer_margin"]["tissue_area_mm2"] == within_a_percent(
        disc_mm2(0.6) / 2 - disc_mm2(0.4) / 2
    )


def test_cores_that_touch_share_neither_a_bed_nor_a_margin(section, tmp_path):
    cores = outlined(tmp_path, **{"A-1": (100, 100, 790, 900), "A-2": (790, 100, 1000, 900)})
    with_tumor, beside = predicted(section, regions=cores, margin=500)["a"]["regions"]
    assert with_tumor["tumor_bed_area_mm2"] == within_a_percent(disc_mm2(LARGE_MM))
    assert beside["tumor_bed_area_mm2"] == beside["margins"]["outer_margin"]["tissue_area_mm2"] == 0


def test_a_core_s_zones_depend_neither_on_its_neighbor_s_tumor_nor_on_other_regions(tmp_path):
    boxes, rgb = {"A-1": (100, 100, 800, 900), "A-2": (800, 100, 1000, 900)}, two_tumors().copy()
    slide = slide_at(tmp_path / "a.tif", mpp=MPP, rgb=rgb)
    alone, _ = predicted(slide, regions=outlined(tmp_path, **boxes), margin=300)["a"]["regions"]
    rgb[300:700, 800:900] = TUMOR
    slide_at(slide, mpp=MPP, rgb=rgb)
    regions = outlined(tmp_path, **boxes, box=(230, 230, 770, 770), frame=(60, 60, 1440, 940))
    crowded, neighbor, *_ = predicted(slide, "crowded", regions=regions, margin=300)["a"]["regions"]
    assert neighbor["tumor_bed_area_mm2"] == neighbor["tumor_bed"]["tumor_area_mm2"] == within_a_percent(0.64)
    for zone, own in alone["margins"].items():
        assert crowded["margins"][zone]["tissue_area_mm2"] == pytest.approx(own["tissue_area_mm2"], 1e-3)


def test_the_page_for_macrodissection_follows_the_flags_of_later_scores(slide, tmp_path):
    ihc.scored(slide, model=ihc.ramp(), export="dissection", threshold=0.99, **ihc.NO_IHC)
    ihc.scored(slide, model=ihc.ramp(), threshold=0.99, cell_size=20)
    ihc.assert_as_if_fresh(slide, ihc.ramp(), export="dissection", threshold=0.99, cell_size=20)


def test_the_page_for_macrodissection_is_true_to_size_in_print(section, tmp_path, browser):
    predicted(section.rename(tmp_path / "<b>a.tif"), export="dissection")
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "out/<b>a/dissection.html").as_uri())
    page.emulate_media(media="print")

    def size_mm(selector):
        measured = """shape => {
            const [box, scale] = [shape.getBBox(), shape.getScreenCTM().a];
            return [box.width * scale, box.height * scale];
        }"""
        return np.multiply(page.locator(selector).first.evaluate(measured), 25.4 / 96).tolist()

    assert size_mm("#bars") == within_a_percent([30, 30])
    assert size_mm("#true-size use[href='#picture']") == within_a_percent([6, 4])
    assert size_mm("#true-size use[href='#beds']") == within_a_percent([4, 2])
    shares = [int(text[:-1]) for text in page.locator("td:nth-child(3)").all_inner_texts()]
    assert page.inner_text("h1") == "<b>a" and shares == within_a_percent([100, 100])
    assert page.pdf(format="Letter").count(b"/Type /Page\n") == 1
    page.close()


def test_a_renamed_slide_keeps_no_page_with_its_old_name(section, tmp_path):
    predicted(section, export="dissection")
    [result] = predicted(renamed := section.rename(tmp_path / "b.tif"))
    assert result["tumor_foci"] == 2 and not list((tmp_path / "out").rglob("dissection*"))
    predicted(renamed, export="dissection")
    assert "<h1>b</h1>" in (tmp_path / "out/b/dissection.html").read_text("utf-8")


def test_what_needs_a_tumor_or_a_pixel_size_says_so(section, tmp_path):
    with pytest.raises(UsageError, match="need a model that outlines tumor"):
        gpuroi.measure(section, tmp_path / "out", export="dissection")
    plain, model = tmp_path / "b.png", darkness_model(mpp=None)
    cv2.imwrite(str(plain), two_tumors()[300:700, 100:500, ::-1])
    [refused] = gpuroi.predict(plain, model, tmp_path / "out", margin=100, device="cpu")
    [measured] = gpuroi.predict(plain, model, tmp_path / "out", device="cpu")
    assert "mpp=" in refused["error"] and measured["status"] == "ok"
    assert measured["largest_focus_mm"] is measured["tumor_bed_area_mm2"] is None


@pytest.mark.parametrize("mode", ["nuclear", "area"])
def test_each_zone_is_scored_in_its_written_outline(slide, tmp_path, mode):
    result = ihc.scored(slide, model=ihc.ramp(("Tumor", "Stroma")), margin=60, ihc=mode)
    features = json.loads((tmp_path / "out/a/zones.geojson").read_text())["features"]
    cells, row = (
        read_cells(tmp_path / "out/a", read_result(tmp_path / "out/a")),
        summary_of(tmp_path / "out")["a"],
    )
    assert (
        result["tumor_bed"]["stroma_percent"] < 1 < 99 < result["margins"]["outer_margin"]["stroma_percent"]
    )
    assert float(row["outer_margin_stroma_percent"]) == result["margins"]["outer_margin"]["stroma_percent"]
    center, inner, _ = (zone["ihc"]["positive"] for zone in result["margins"].values())
    assert result["tumor_bed"]["ihc"]["positive"] == center + inner
    for feature, (name, zone) in zip(features[1:4], result["margins"].items(), strict=True):
        outline, stated = shapely.geometry.shape(feature["geometry"]), feature["properties"]["measurements"]
        if mode == "area":
            assert 0 < stated["positive_area_fraction"] == float(row[f"{name}_positive_area_fraction"])
            continue
        grades = cells["grade"][shapely.contains_xy(outline, cells["x"], cells["y"])]
        assert ihc.counts(zone["ihc"]) == np.bincount(grades).tolist()
        per_mm2 = np.count_nonzero(grades) / (outline.area * ihc.MPP**2 / 1e6)
        assert (
            stated["positive_per_mm2"]
            == float(row[f"{name}_positive_per_mm2"])
            == pytest.approx(per_mm2, 1e-4)
        )


def test_the_hot_spot_is_that_of_the_scored_nuclei_and_a_case_takes_its_hottest(slide, tmp_path):
    slide_at(tmp_path / "b.tif", mpp=ihc.MPP, rgb=ihc.drawn()[:, :700])
    slide_at(tmp_path / "c.tif", mpp=ihc.MPP, rgb=ihc.drawn()[:, :400])
    (tmp_path / "list.csv").write_text("path,patient\nb.tif,P1\na.tif,P1\nc.tif,P1\n")
    with without_a_cluster():
        options = {"ihc": "nuclear", "threshold": 0.2, "tile_size": 256, "device": "cpu"}
        results = gpuroi.predict(tmp_path / "list.csv", ihc.ramp(), tmp_path / "out", **options)
    cells, scores = results.cells("a").query("scored"), results["a"]["ihc"]
    center, positives, _ = hottest(cells[["x", "y"]].to_numpy(), cells["grade"].to_numpy() > 0, 500)
    spot = scores["hot_spot"]
    assert 500 < len(cells) < len(results.cells("a")) and results["c"]["ihc"]["hot_spot"] is None
    assert spot["percent_positive"] == positives / 5 > scores["percent_positive"]
    assert [spot["x"], spot["y"]] == pytest.approx(cells[["x", "y"]].iloc[center].tolist(), abs=0.01)
    assert results.cases()["hot_spot_percent_positive"].tolist() == [spot["percent_positive"]]
    [circle] = results.outlines("a", of="zones").query("class_name == 'Hot spot'").geometry
    assert shapely.contains_xy(circle, cells["x"], cells["y"]).sum() == pytest.approx(500, abs=5)
