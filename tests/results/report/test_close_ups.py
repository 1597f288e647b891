import numpy as np
import shapely
import tifffile
from PIL import Image

import gpuroi
from gpuroi.errors import BrokenSlideError
from gpuroi.jobs.demo.synthetic import ihc_image
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.cells import read_cells
from gpuroi.results.drawing import LINE_PX
from gpuroi.results.report.class_colors import GRADE_COLORS, TUMOR_COLOR
from gpuroi.results.result import read_result
from tests.jobs.predicting import STROMA, TUMOR, blotched, darkness_model, slide_at
from tests.jobs.test_demo import outlined


def picture(path, place, side):
    return np.array(Image.open(path).convert("RGBA"), int)[:side, place * side : (place + 1) * side]


def where(rgba, color):
    return np.argwhere((rgba == (*color, 255)).all(axis=2))[:, ::-1] + 0.5


def test_crops_hold_the_slide_s_own_pixels_under_its_exact_outlines(tmp_path):
    slide = slide_at(tmp_path / "a.tif", mpp=0.389, rgb=blotched(800, 1100))
    [result] = gpuroi.predict(slide, darkness_model(), tmp_path / "out", device="cpu")
    pixels, side, folder = tifffile.imread(slide), result["pictures"]["crop_px"], tmp_path / "out/a"
    tumor, shares = outlined(folder / "tumor.geojson"), {}
    for place, crop in enumerate(result["pictures"]["crops"]):
        x, y = crop["x"], crop["y"]
        shown = picture(folder / "crops.jpg", place, side)[..., :3]
        assert abs(shown - pixels[y : y + side, x : x + side]).mean() < 3
        line = shapely.points(np.add(where(picture(folder / "crops.png", place, side), TUMOR_COLOR), (x, y)))
        assert shapely.distance(line, tumor.boundary).max(initial=0) < 3.5
        square = shapely.box(x, y, x + side, y + side)
        assert len(line) >= (tumor.boundary & square).length
        shares[crop["shows"]] = (tumor & square).area / square.area
    assert len(shares) == 3
    assert shares["Highest probability"] > shares["Lowest probability"] + 0.2


def test_each_core_has_its_picture_and_a_close_call_is_doubted(tmp_path):
    colors = (TUMOR, (170, 100, 170), STROMA)
    rgb = np.hstack([np.full((300, 300, 3), color, np.uint8) for color in colors])
    discs = [
        (shapely.Point(150 + 300 * n, 150).buffer(120), qupath_properties(None, f"A-{n + 1}"))
        for n in range(3)
    ]
    write_geojson(tmp_path / "a.geojson", discs)
    options = {"regions": tmp_path / "a.geojson", "device": "cpu"}
    [result] = gpuroi.predict(
        slide_at(tmp_path / "a.tif", rgb=rgb), darkness_model(), tmp_path / "out", **options
    )
    side = result["pictures"]["core_px"]
    for place, color in enumerate(colors):
        assert abs(picture(tmp_path / "out/a/cores-1.jpg", place, side)[..., :3] - color).max() < 12
    lines = [len(where(picture(tmp_path / "out/a/cores-1.png", n, side), TUMOR_COLOR)) for n in (0, 2)]
    assert lines[0] > 3 * side and not lines[1]
    assert result["uncertain"]["regions"] == {"A-1": 0, "A-2": 1, "A-3": 0}


def test_cells_are_outlined_in_their_grade_s_color(tmp_path):
    tissue = np.hypot(*np.indices((300, 300)) - 150) < 130
    slide = slide_at(tmp_path / "a.tif", rgb=ihc_image(tissue, tissue, np.full(tissue.shape, 0.7), 0))
    gpuroi.measure(slide, tmp_path / "out", ihc="nuclear", device="cpu")
    result = read_result(folder := tmp_path / "out/a")
    cells, crop = read_cells(folder, result), result.pictures["crops"][0]
    marks = picture(folder / "crops.png", 0, result.pictures["crop_px"])
    for grade, color in enumerate(GRADE_COLORS):
        edges = shapely.MultiPolygon(shapely.polygons(cells["outline"][cells["grade"] == grade])).boundary
        line = shapely.points(np.add(where(marks, color), (crop["x"], crop["y"])))
        assert len(line) > 100 and shapely.distance(line, edges).max() < 1 + LINE_PX / 2


def test_damage_that_only_the_pictures_meet_fails_no_slide(tmp_path, monkeypatch):
    def broken(*_):
        raise BrokenSlideError("a.tif: a tile cannot be decoded")

    monkeypatch.setattr("gpuroi.jobs.predict.finish.write_bare_sheets", broken)
    [result] = gpuroi.predict(slide_at(tmp_path / "a.tif"), darkness_model(), tmp_path / "out", device="cpu")
    assert (result["status"], result["pictures"]) == ("ok", None)
    assert (
        "crops"
        not in (tmp_path / "out/report.html")
        .read_text("utf-8")
        .partition("<template")[2]
        .partition("<script")[0]
    )
