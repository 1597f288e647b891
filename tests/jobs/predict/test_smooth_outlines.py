"""The default's map is on its grid, and all that is made from it describes the one written outline."""

import json

import numpy as np
import pytest
import shapely
import tifffile

import gpuroi
from gpuroi.app.review import open_review
from gpuroi.app.tiles import TILE_PX, Tile
from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import MPP, smooth_noise, stained_image, write_pyramid
from gpuroi.labels.formats import read_annotations
from gpuroi.labels.predictions import with_predictions_known
from gpuroi.results.report.class_colors import TUMOR_COLOR
from gpuroi.slides.opening import open_slide
from tests.app.test_tiles import picture
from tests.drawn import write_features
from tests.jobs.predicting import files_of
from tests.labelled import QUICK, write_labelled
from tests.labels.test_predictions import MERGED, feature
from tests.rasterized import rasterize

pytestmark = pytest.mark.xdist_group("smooth")
HEIGHT, WIDTH, SCALE = 901, 1803, 1.37


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    images, masks = write_labelled(tmp_path_factory.mktemp("training"), [0], (512, 512))
    return gpuroi.train(images, labels=masks, mpp=MPP, **QUICK)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    tissue = smooth_noise(HEIGHT, WIDTH, 300, np.random.default_rng(0)) > -0.4
    path = tmp_path_factory.mktemp("smooth") / "a.tif"
    write_pyramid(path, stained_image(HEIGHT, WIDTH, 1, tissue)[0], MPP / SCALE)
    return path


def polygons_in(path):
    return [outline.geometry for outline in read_annotations(path).outlines]


def test_the_map_the_areas_and_the_exports_agree_with_the_outlines(model, slide, tmp_path):
    [result] = gpuroi.predict(slide, model, tmp_path, export=["mask", "asap"])
    tumor = shapely.MultiPolygon(polygons_in(tmp_path / "a/tumor.geojson"))
    assert tumor.is_valid and tumor.within(shapely.box(0, 0, WIDTH, HEIGHT))
    assert result["tumor_area_px"] == pytest.approx(tumor.area, abs=1e-3)
    features = json.loads((tmp_path / "a/tumor.geojson").read_text())["features"]
    stated = [each["properties"]["measurements"]["area_px"] for each in features]
    assert stated == pytest.approx(shapely.area(tumor.geoms), abs=1e-3)

    with tifffile.TiffFile(tmp_path / "a/probability.ome.tif") as tiff:
        stored, pixels = tiff.asarray(), tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
    assert result["scale"] == pytest.approx(4 * SCALE) and pixels["PhysicalSizeX"] == pytest.approx(4 * MPP)
    assert stored.shape == (165, 330)
    inside = rasterize(tumor, Box.of_shape(stored.shape), result["scale"])
    assert np.mean(inside[:-1, :-1] != (stored[:-1, :-1] / 255 >= model.threshold)) < 1e-3

    mask = tifffile.imread(tmp_path / "a/tumor_mask.tif") > 0
    assert np.array_equal(mask, rasterize(tumor, Box(0, 0, WIDTH, HEIGHT), 1))
    in_xml = read_annotations(tmp_path / "a/tumor.xml").outlines
    signed = [each.geometry.area * (1 if each.label == "Tumor" else -1) for each in in_xml]
    assert sum(signed) == pytest.approx(tumor.area)


def test_another_threshold_from_the_stored_map_equals_a_fresh_run(model, slide, tmp_path, monkeypatch):
    options = {"threshold": 0.3, "min_area": 200}
    gpuroi.predict(slide, model, tmp_path / "fresh", tile_size=512, **options)
    gpuroi.predict(slide, model, tmp_path / "again")
    monkeypatch.setattr(type(model), "map_tile", None)
    gpuroi.predict(slide, model, tmp_path / "again", tile_size=256, **options)
    assert files_of(tmp_path / "again") == files_of(tmp_path / "fresh")


def test_tissue_that_is_all_tumor_has_a_fraction_of_one(model, slide, tmp_path, monkeypatch):
    monkeypatch.setattr(
        type(model),
        "tumor_probability",
        lambda _, features: np.full(features.interior.in_cells(4).shape, 200, np.uint8),
    )
    [result] = gpuroi.predict(slide, model, tmp_path, threshold=0.1)
    assert result["tumor_area_px"] == pytest.approx(result["tissue_area_px"], rel=0.002)


def test_regions_cut_it_and_their_borders_are_no_edits(model, slide, tmp_path):
    areas = shapely.Point(450, 450).buffer(400), shapely.box(900, 100, 1700, 800)
    write_features(
        tmp_path / "a.geojson",
        *(feature(area, {"name": name}) for area, name in zip(areas, "AB", strict=True)),
    )
    gpuroi.predict(slide, model, tmp_path / "whole")
    [result] = gpuroi.predict(slide, model, tmp_path / "cut", regions=tmp_path / "a.geojson")
    whole, cut = (
        shapely.union_all(polygons_in(tmp_path / name / "a/tumor.geojson")) for name in ("whole", "cut")
    )
    assert (cut ^ (whole & shapely.union_all(areas))).area < 0.002 * cut.area
    assert result["tumor_area_px"] == pytest.approx(cut.area, abs=1e-2)

    write_features(tmp_path / "merged.geojson", feature(cut, MERGED), feature(whole, MERGED))
    with open_slide(slide) as opened:
        known, added, erased = with_predictions_known(
            read_annotations(tmp_path / "merged.geojson").outlines, opened.info
        )
    assert all(outline.predicted for outline in known) and not added and not erased


def test_a_review_draws_the_written_outline_and_does_without_its_file(model, slide, tmp_path):
    gpuroi.predict(slide, model, tmp_path)
    edges = shapely.MultiPolygon(polygons_in(tmp_path / "a/tumor.geojson")).boundary
    x, y = (int(each) for each in edges.interpolate(0.5, normalized=True).coords[0])
    for tile, slack_px in (
        (Tile(-2, 4 * x // TILE_PX, 4 * y // TILE_PX), 0),
        (Tile(0, 1, 0), 0),
        (Tile(2, 0, 0), 0),
        (Tile(0, 1, 0), 4 * SCALE),
    ):
        if slack_px:
            (tmp_path / "a/tumor.geojson").unlink()
        with open_review(tmp_path, browser=False) as server:
            rgba = picture(server.url, "outlines/0", tile)
        rows, columns = np.nonzero((rgba[..., :3] == TUMOR_COLOR).all(axis=2) & (rgba[..., 3] > 200))
        drawn = shapely.points((np.column_stack([columns, rows]) + tile.box[:2] + 0.5) * tile.step)
        assert shapely.distance(drawn[::7], edges).max() <= 2.5 * tile.step + slack_px
