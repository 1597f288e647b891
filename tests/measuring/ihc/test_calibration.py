import pickle

import cv2
import numpy as np
import pytest
import shapely
from scipy.spatial.distance import cdist

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.measuring.ihc.calibration import IhcCalibration, check_pixel_size, find_calibration
from gpuroi.measuring.ihc.own_brown import judged
from gpuroi.measuring.ihc.scores import GradeCounts, scores_of
from gpuroi.measuring.ihc.stains import estimate_glass
from gpuroi.ops.cpu import threads
from gpuroi.results.cells import outlines_of
from gpuroi.settings.ihc import IhcOptions
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from gpuroi.tissue.mask import find_tissue
from tests.drawn import write_pyramid
from tests.drawn_nuclei import DAB, HEMATOXYLIN, drawn_nuclei

NUCLEAR = IhcOptions("nuclear")


def calibration_of(rgb, mode="nuclear"):
    return IhcCalibration(mode, 1, 0.5, estimate_glass(rgb))


def cells_of(rgb):
    return judged(calibration_of(rgb).cells(rgb, box := Box.of_shape(rgb.shape), box), "nuclear")


def calibrated(path, mpp, options=NUCLEAR):
    with open_slide(path) as slide:
        calibration = find_calibration(slide, mpp, find_tissue(slide, mpp), options)
        view = SlideView(slide, calibration.scale)
        found = calibration.cells(view.read(view.extent), view.extent, view.extent)
        return calibration, judged(found, options.ihc)


@pytest.mark.parametrize(
    "look",
    [
        {},
        {"counterstain": 0.12, "cytoplasm": 0.02},
        {"counterstain": 0.7, "cytoplasm": 0.15},
        {"glass": (225, 215, 185)},
        {"glass": (255, 255, 255), "cytoplasm": 0},
        {"dyes": ((0.8, 0.55, 0.24), DAB)},
        {"dyes": ((0.58, 0.73, 0.36), DAB)},
        {"dab": (0,)},
        {"dab": (0.3, 0.5, 0.8)},
        {"dab": (0.9,), "cytoplasm": 0.15},
        {"radii_px": (9, 13)},
    ],
    ids=str,
)
def test_drawn_nuclei_are_found_once_with_their_densities(look):
    drawn = drawn_nuclei(**look)
    cells, cuts = cells_of(drawn.rgb), NUCLEAR.cuts
    apart = cdist(np.column_stack([cells["x"], cells["y"]]) + 0.5, drawn.middles)
    nearest = apart.argmin(axis=1)
    assert apart.min(axis=1).max() < 5 and len(set(nearest)) == len(cells) >= 0.97 * len(drawn.dab)
    assert np.abs(cells["dab"] / 1000 - drawn.dab[nearest]).mean() < 0.025
    found, true = (
        scores_of(GradeCounts.of(dab, cuts), "nuclear") for dab in (cells["dab"], 1000 * drawn.dab)
    )
    assert found["h_score"] == pytest.approx(true["h_score"], abs=5)


def test_paler_staining_gives_the_same_cells():
    rgb = drawn_nuclei(dab=(0, 0, 0.8)).rgb
    pale = np.rint(240 * (rgb / 240) ** 0.4).astype(np.uint8)
    assert np.sum(cells_of(pale)["dab"] >= 150) == np.sum(cells_of(rgb)["dab"] >= 150) > 20
    assert len(cells_of(pale)) == pytest.approx(len(cells_of(rgb)), abs=2)


def test_the_glass_comes_from_the_slide():
    rgb = drawn_nuclei(glass=(228, 220, 200), cytoplasm=0).rgb
    np.testing.assert_allclose(estimate_glass(rgb), (228, 220, 200), atol=1.5)


@pytest.mark.parametrize("shape", [(1, 1), (5, 300), (64, 64)])
@pytest.mark.parametrize("value", [200, 255])
def test_a_blank_has_no_cells(shape, value):
    assert len(cells_of(np.full((*shape, 3), value, np.uint8))) == 0


def test_a_field_that_is_brown_all_over_is_not_taken_for_glass():
    rgb = np.tile(np.rint(245 * 10 ** (-0.5 * DAB)).astype(np.uint8), (64, 64, 1))
    samples = calibration_of(rgb, "area").samples(rgb, box := Box.of_shape(rgb.shape), box)[1]
    assert (abs(samples.astype(int) - 1 - 50) <= 1).all()


def test_area_is_sampled_without_bias():
    drawn = np.zeros((400, 400), np.uint8)
    for x, y in np.random.default_rng(0).integers(0, 400, (150, 2)).tolist():
        cv2.circle(drawn, (x, y), 14, 1, 1)
    rgb = np.rint(240 * 10 ** (-0.45 * drawn[..., None] * DAB - 0.05 * HEMATOXYLIN)).astype(np.uint8)
    samples = IhcCalibration("area", 1, 0.5, (240, 240, 240)).samples(
        rgb, box := Box.of_shape(rgb.shape), box
    )[1]
    scores = scores_of(GradeCounts.of((samples[samples > 0] - 1) * np.uint16(10), (0.2, 0.4, 0.6)), "area")
    assert scores["positive_area_fraction"] == pytest.approx(drawn.mean(), abs=0.006)
    assert scores["mean_density"] == pytest.approx(0.45 * drawn.mean(), abs=0.004)


@pytest.mark.parametrize(("tile_px", "thread_count"), [(36, 1), (100, 3), (1000, 7)])
def test_tiles_and_threads_change_nothing(tile_px, thread_count):
    rgb = drawn_nuclei(330, radii_px=(4, 15), gap_px=-4).rgb[27:, 9:]
    extent, nuclear, area = Box.of_shape(rgb.shape), calibration_of(rgb), calibration_of(rgb, "area")
    every_cell, every_sample = nuclear.cells(rgb, extent, extent), area.samples(rgb, extent, extent)[1]
    threads.set_thread_count(thread_count)
    cells, samples = [], np.full_like(every_sample, 255)
    for core in extent.tiles(tile_px):
        window = nuclear.window(core, extent)
        cells.append(nuclear.cells(rgb[window.slices], window, core))
        window = area.window(core, extent)
        squares, samples[squares.slices] = area.samples(rgb[window.slices], window, core)
    np.testing.assert_equal(np.sort(np.concatenate(cells), order=["y", "x"]), every_cell)
    np.testing.assert_equal(samples, every_sample)


def test_both_devices_give_the_same(cupy):
    rgb, window, core = drawn_nuclei(128).rgb, Box(400, 800, 528, 928), Box(420, 816, 520, 900)
    calibration = calibration_of(rgb)
    for step in (calibration.cells, calibration.samples):
        np.testing.assert_equal(step(cupy.asarray(rgb), window, core), step(rgb, window, core))


@pytest.mark.parametrize(("mpp", "cell_size"), [(0.25, 8), (0.9, 8), (0.5, 16), (0.25, 4)])
def test_outlines_lie_on_the_nuclei_at_any_pixel_and_cell_size(tmp_path, mpp, cell_size):
    drawn, zoom = drawn_nuclei(radii_px=(8, 8)), cell_size / 16 / mpp
    rgb = cv2.resize(drawn.rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    write_pyramid(path := tmp_path / "slide.tif", rgb, mpp, (1,))
    calibration, cells = calibrated(path, mpp, IhcOptions("nuclear", cell_size))
    outlines = shapely.polygons(outlines_of(cells, calibration.scale))
    assert shapely.contains_xy(outlines[:, None], *(zoom * drawn.middles).T).sum(axis=0).tolist() == [
        1
    ] * len(cells)
    assert np.median(shapely.area(outlines)) == pytest.approx(np.pi * (8 * zoom) ** 2, rel=0.15)


def test_a_large_slide_is_sampled_where_its_tissue_is(tmp_path):
    rgb = np.full((1400, 1800, 3), (226, 222, 210), np.uint8)
    rgb[1000:1256, 1400:1656] = drawn_nuclei(glass=(226, 222, 210), dyes=((0.78, 0.57, 0.26), DAB)).rgb
    rgb[:600] = 255
    write_pyramid(path := tmp_path / "slide.tif", rgb, 0.53)
    calibration = calibrated(path, 0.53)[0]
    assert (calibration.scale, calibration.mpp) == (1, 0.53)
    np.testing.assert_allclose(calibration.glass, (226, 222, 210), atol=1.5)
    assert pickle.loads(pickle.dumps(calibration)) == calibration


@pytest.mark.parametrize(("mpp", "words"), [(None, "states no pixel size"), (2.0, "1.15 or finer")])
def test_an_unknown_or_coarse_pixel_size_is_refused(mpp, words):
    with pytest.raises(InputError, match=words):
        check_pixel_size(mpp, NUCLEAR)
