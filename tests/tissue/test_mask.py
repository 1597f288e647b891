import json
import pickle
import tracemalloc

import numpy as np
import pytest
import shapely
from PIL import Image

from bench.accuracy.tissue import glass_and_kept
from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import write_pyramid
from gpuroi.labels.formats import read_annotations
from gpuroi.slides.opening import open_slide
from gpuroi.tissue.mask import NEAR, TissueMask, find_tissue
from gpuroi.tissue.planes import opened
from tests.drawn import write_sparse
from tests.jobs.predicting import MPP, slide_at
from tests.tmas import PINK


def tissue_of(path, mpp):
    with open_slide(path) as slide:
        return find_tissue(slide, mpp)


@pytest.fixture
def ragged():
    return TissueMask.of(np.random.default_rng(0).random((30, 41)) > 0.9, 325, 235, 8, margin_px=1)


@pytest.mark.parametrize("scale", [0.6, 1, 3.112, 20])
def test_any_window_is_a_crop_of_the_whole(ragged, scale):
    extent = Box(0, 0, int(325 / scale), int(235 / scale))
    whole, (grades, rows, columns) = ragged.read(extent, scale), ragged.over(extent, scale)
    near = grades[np.ix_(rows, columns)] >= NEAR
    assert near[whole].all()
    for box in extent.tiles(extent.width // 9):
        assert np.array_equal(ragged.read(box, scale), whole[box.slices])
        grades, rows, columns = ragged.over(box, scale)
        assert np.array_equal(grades[np.ix_(rows, columns)] >= NEAR, near[box.slices])
        assert bool(ragged.bounds(box, scale)) == whole[box.slices].any()
        if bounds := ragged.bounds(box, scale):
            inside = whole[bounds.slices]
            assert inside.sum() == whole[box.slices].sum()
            assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))


def test_the_outline_is_exactly_the_mask(ragged):
    outline = ragged.outline()
    y, x = np.indices((235, 325)) + 0.5
    assert outline.is_valid
    assert np.array_equal(shapely.contains_xy(outline, x, y), ragged.read(Box(0, 0, 325, 235), 1))
    assert outline.area == ragged.read(Box(0, 0, 325, 235), 1).sum()


def test_within_keeps_all_tissue_of_the_regions_and_the_margin(ragged):
    ring = shapely.Point(150, 120).buffer(90).difference(shapely.Point(150, 120).buffer(60))
    regions = [ring, shapely.Point(150, 120).buffer(75), shapely.box(-50, -50, 20, 20)]
    inside = ragged.within(regions)
    lost = ragged.outline().difference(inside.outline())
    assert lost.area > 0
    assert lost.intersection(shapely.union_all(regions)).area == 0
    assert inside.packed_near == ragged.packed_near


def test_a_transparent_slide_with_one_blob(tmp_path):
    rgba = np.zeros((600, 800, 4), np.uint8)
    rgba[200:400, 300:500] = (*PINK, 255)
    Image.fromarray(rgba).save(tmp_path / "a.png")
    assert tissue_of(tmp_path / "a.png", 1.0).outline().equals(shapely.box(300, 200, 500, 400))


@pytest.mark.parametrize("mpp", [0.25, 2.0, None])
def test_tissue_in_the_far_corner_is_found_without_level_0(tmp_path, mpp, monkeypatch):
    rgb = np.full((2001, 2403, 3), 243, np.uint8)
    rgb[1600:, 2000:] = PINK
    write_pyramid(tmp_path / "a.tif", rgb)
    levels = set()
    with open_slide(tmp_path / "a.tif") as slide:
        read = type(slide).read_stored
        monkeypatch.setattr(
            type(slide), "read_stored", lambda s, n, *a, **k: levels.add(n) or read(s, n, *a, **k)
        )
        tissue = find_tissue(slide, mpp)
    assert levels == {1}
    assert tissue.outline().bounds == pytest.approx((2000, 1600, 2403, 2001), abs=36)
    assert tissue.read(Box(2000, 1600, 2403, 2001), 1).all()
    assert len(pickle.dumps(tissue.without_thumbnail())) < 2000


def test_a_huge_slide_needs_little_memory(tmp_path):
    write_sparse(tmp_path / "a.tif", 100_000, 200_000, {(190, 380): np.full((512, 512, 3), PINK, np.uint8)})
    tracemalloc.start()
    tissue = tissue_of(tmp_path / "a.tif", 0.25)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert tissue.outline().equals(shapely.box(*Box(190, 380, 191, 381).scaled(512)))


def test_the_area_under_pen_is_in_level_0_pixels(tmp_path):
    rgb = np.full((1200, 1600, 3), 243, np.uint8)
    rgb[400:1000, 200:1400], rgb[100:260, 200:1400], rgb[1100:] = PINK, (40, 80, 190), 0
    write_pyramid(tmp_path / "a.tif", rgb)
    assert tissue_of(tmp_path / "a.tif", 1.0).pen_area_px == pytest.approx(160 * 1200, rel=0.05)


@pytest.mark.parametrize("mpp", [0.25, None])
def test_marked_ki67_cells_are_kept(data, mpp):
    kept = []
    for path in (data / "ki67/images").iterdir():
        cells = shapely.from_geojson((data / f"ki67/cells/{path.stem}.geojson").read_text())
        x, y = shapely.get_coordinates(cells).astype(int).clip(0, 639).T
        kept.extend(tissue_of(path, mpp).read(Box(0, 0, 640, 640), 1)[y, x])
    assert np.mean(kept) >= 0.98


@pytest.mark.parametrize(
    ("name", "hull_mm2"),
    [("pale-a", 0.96), ("pale-b", 1.36), ("negative-glands", 1.09), ("negative-stroma", 1.33)],
)
def test_pale_ihc_cores_fill_their_hulls(data, name, hull_mm2):
    area_mm2 = tissue_of(data / f"ihc-cores/{name}.jpg", 0.25).area_px * 0.25e-3**2
    assert 0.88 <= area_mm2 / hull_mm2 <= 1


def test_labelled_tumor_is_kept(data):
    lost = tumor = 0
    for path in sorted((data / "ocelot/train/images").iterdir())[::4]:
        truth = np.array(Image.open(next((data / "ocelot/train/masks").glob(f"{path.stem}.*")))) == 2
        tumor += truth.sum()
        lost += np.sum(truth & ~tissue_of(path, 0.778).read(Box.of_shape(truth.shape), 1))
    assert lost / tumor < 0.001


@pytest.mark.parametrize("mpp", [None, 0.778, 20])
@pytest.mark.parametrize("name", ["158867", "ABC_105_1_010_1"])
def test_pale_cores_are_tissue_whatever_pixel_size_is_claimed(data, name, mpp):
    tissue = tissue_of(data / f"slides/tma/{name}.png", mpp).outline()
    labels = json.loads((data / f"slides/tma/{name}.json").read_text())
    darkest = np.array(Image.open(data / f"slides/tma/{name}.png").convert("RGB")).min(axis=2)
    middles = [
        Box(x - 7, y - 7, x + 7, y + 7) for x, y in ((int(core["x"]), int(core["y"])) for core in labels)
    ]
    labelled = shapely.union_all([shapely.box(*box) for box in middles])
    assert labelled.intersection(tissue).area / labelled.area > 0.95
    stained = shapely.union_all(
        [shapely.box(*box) for box in middles if np.median(darkest[box.slices]) <= 233]
    )
    assert stained.intersection(tissue).area / stained.area > 0.95
    assert tissue.intersection(shapely.box(0, 705, 1024, 741)).area < 500


def test_a_whole_slide_against_its_outlined_samples(data):
    tissue = tissue_of(data / "slides/tiff/ncrf-tumor_001aaf.tif", 7.8).outline()
    samples = read_annotations(data / "annotations/asap/slidl-tumor_001-tissue.xml").outlines
    shares = {}
    for label in {sample.label for sample in samples}:
        area = shapely.union_all([sample.geometry for sample in samples if sample.label == label])
        area = shapely.transform(area, lambda xy: xy / 32)
        shares[label] = area.intersection(tissue).area / area.area
    assert shares.pop("tissue") > 0.97, shares
    assert shares["background"] == 0
    assert shares["artifact"] < 0.05


@pytest.mark.parametrize("seed", [1, 3, 6])
def test_a_smooth_dark_band_in_smooth_tissue_is_no_pen(tmp_path, seed):
    tissue = find_tissue(open_slide(slide_at(tmp_path / "a.tif", seed)), MPP)
    assert tissue.pixels.all() and not tissue.pen_area_px


@pytest.mark.parametrize(
    "name", ["colon-he", "stomach-he", "duodenum-he", "stomach-silver", "pancreas-red-chromogen"]
)
def test_a_biopsys_outline_follows_its_edge(data, name):
    glass, kept = glass_and_kept(data / f"whole/{name}.tif")
    assert glass <= 0.04
    assert kept >= 0.98


def test_red_ink_over_real_tissue_is_pen(data):
    tissue = tissue_of(data / "faults-ihc/red-ink-on-tissue.jpg", 1.25)
    red, green, _ = np.moveaxis(tissue.thumbnail_pixels.astype(int), -1, 0)
    inked = opened(3 * green < red, 5).mean()  # Single nuclei are as red.
    assert tissue.pen_area_px / (tissue.width * tissue.height) == pytest.approx(inked, rel=0.1)
    assert 1 - tissue.pixels.mean() == pytest.approx(inked, rel=0.15)
