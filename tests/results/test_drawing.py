import io

import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.app.review import open_review
from gpuroi.app.tiles import TILE_PX, Tile, inked, written_outlines
from gpuroi.jobs.demo.synthetic import ihc_image
from gpuroi.results.drawing import Drawing, number_of, png_of
from gpuroi.results.report.class_colors import COLORS, GRADE_COLORS, TUMOR_COLOR, class_colors
from gpuroi.settings.classes import MOST_CLASSES
from tests.app.test_tiles import picture
from tests.jobs.predicting import slide_at

BROWNS = (205, 165, 115), (170, 115, 65), (120, 70, 35), (45, 25, 15)
OTHER_GROUNDS = (242, 242, 242), (230, 150, 190), (110, 60, 130)


def rgba_of(drawing):
    return np.array(Image.open(io.BytesIO(png_of(drawing.finished()))).convert("RGBA"))


def is_solid(rgba, color):
    return (rgba == (*color, 255)).all(axis=2)


def contrast(rgba, color, ground):
    """The least range of grey levels around a line, leaving out a tenth of its pixels."""
    opacity = rgba[..., 3:] / 255
    grey = cv2.cvtColor(np.uint8(opacity * rgba[..., :3] + (1 - opacity) * ground), cv2.COLOR_RGB2GRAY)
    return np.quantile(
        cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((5, 5)))[is_solid(rgba, color)], 0.1
    )


def test_cells_stand_out_on_every_brown_in_the_review_and_in_the_report(tmp_path):
    tissue = np.hypot(*np.indices((300, 300)) - 150) < 130
    slide = slide_at(tmp_path / "a.tif", rgb=ihc_image(tissue, tissue, np.full(tissue.shape, 0.7), 0))
    gpuroi.measure(slide, tmp_path / "out", ihc="nuclear", device="cpu")
    with open_review(tmp_path / "out", browser=False) as server:
        pictures = [picture(server.url, "grades/0", Tile(level, 0, 0)) for level in (-1, 0)]
    for rgba in (*pictures, np.array(Image.open(tmp_path / "out/a/crops.png").convert("RGBA"))):
        for color in GRADE_COLORS[1:3]:
            assert min(contrast(rgba, color, ground) for ground in BROWNS) > 60


@pytest.mark.parametrize("color", COLORS)
def test_an_outline_of_any_color_shows_on_any_stain(color):
    drawing = Drawing((64, 64), 1)
    drawing.add_areas([shapely.Point(32, 32).buffer(20)], color)
    rgba = rgba_of(drawing)
    assert min(contrast(rgba, color, ground) for ground in (*BROWNS, *OTHER_GROUNDS, color)) > 35


def test_every_class_has_a_color_of_its_own():
    colors = class_colors([f"class {number}" for number in range(MOST_CLASSES)] + ["Tumor"]).values()
    assert len(set(colors)) == len(colors) and len(set(COLORS)) == len(COLORS)


def test_neighbors_keep_a_line_each_and_their_insides_stay_clear():
    drawing, other = Drawing((40, 60), 2, (100, 200)), class_colors(["Stroma"])["Stroma"]
    drawing.add_areas([shapely.box(0, 0, 159, 999)], other)
    drawing.add_areas([shapely.box(161, 0, 999, 999)], TUMOR_COLOR)
    rgba = rgba_of(drawing)
    assert np.flatnonzero(is_solid(rgba, other)[20]).tolist() == [28, 29]
    assert np.flatnonzero(is_solid(rgba, TUMOR_COLOR)[20]).tolist() == [30, 31]
    assert not rgba[20, [15, 45], 3].any()


@pytest.mark.parametrize("step", [1, 2, 3, 5, 12])
def test_a_cell_is_drawn_around_its_middle_at_any_zoom(step):
    cell = np.zeros(
        1, [("x", float), ("y", float), ("grade", "u1"), ("scored", bool), ("outline", float, (4, 2))]
    )
    cell[0] = 240, 120, 2, True, np.add([(-12, -12), (12, -12), (12, 12), (-12, 12)], (240, 120))
    drawing = Drawing((300, 300), step)
    drawing.add_cells(cell)
    middle = np.argwhere(is_solid(rgba_of(drawing), GRADE_COLORS[2])).mean(axis=0) + 0.5
    assert middle == pytest.approx((120 / step, 240 / step), abs=0.5)


def test_neighboring_tiles_join_as_one_picture_would():
    ring = shapely.Point(TILE_PX - 3, 200).buffer(90) - shapely.Point(TILE_PX - 3, 200).buffer(20)
    trees = {TUMOR_COLOR: shapely.STRtree([ring]), GRADE_COLORS[1]: shapely.STRtree([])}
    left, right, empty = (
        np.array(
            Image.open(io.BytesIO(inked(written_outlines(trees, Tile(0, column, 0)))[0])).convert("RGBA")
        )
        for column in range(3)
    )
    whole = Drawing((TILE_PX, 2 * TILE_PX), 1)
    whole.areas[shapely.contains_xy(ring, *np.indices(whole.areas.shape)[::-1] + 0.5)] = number_of(
        TUMOR_COLOR
    )
    assert np.array_equal(np.hstack([left, right]), rgba_of(whole))
    assert not empty.any()
