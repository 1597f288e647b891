"""What the pages draw is what was measured."""

import os

import numpy as np
import pytest
import shapely
import tifffile

from gpuroi.app.label import LiveMap
from gpuroi.app.review import open_review
from gpuroi.app.tiles import TILE_PX, Tile, heat_palette
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.command import measure, predict
from gpuroi.jobs.survey import survey_slide
from gpuroi.labels.formats import read_annotations
from gpuroi.results.probability import ProbabilityMap
from gpuroi.results.report.class_colors import GRADE_COLORS, TUMOR_COLOR
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from tests.app.browsing import ask
from tests.drawn_nuclei import drawn_nuclei
from tests.jobs.predicting import MPP, blotched, darkness_model, slide_at


def predicted(folder, **options):
    predict([folder / "a.tif"], darkness_model(), folder / "out", **options)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A slide with finer pixels than the model's, whose map has two levels."""
    folder = tmp_path_factory.mktemp("tiles")
    slide_at(folder / "a.tif", mpp=MPP / 1.5, rgb=blotched(700, 2300))
    predicted(folder, min_area=1500)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with open_review(folder / "out", browser=False) as server:
        yield server.url


def picture(url, layer, tile):
    status, answer = ask(f"{url}{layer}/{'/'.join(map(str, tile))}")
    assert status == 200, answer
    return answer


@pytest.mark.parametrize("tile", [Tile(0, 4, 1), Tile(1, 1, 0), Tile(3, 0, 0)])
def test_the_pixels_are_the_slide_s(folder, url, tile):
    view = SlideView(open_slide(folder / "a.tif"), tile.step)
    inside = tile.box.clipped(view.extent)
    served = picture(url, "pixels/0", tile)[inside.relative_to(tile.box).slices][..., :3]
    assert np.abs(served - view.read(inside)).mean() < 3


@pytest.mark.parametrize("tile", [Tile(-2, 5, 2), Tile(0, 1, 0), Tile(2, 0, 0)])
def test_outlines_are_thin_and_lie_on_the_written_ones_at_any_zoom(folder, url, tile):
    written = [outline.geometry for outline in read_annotations(folder / "out/a/tumor.geojson").outlines]
    edges = shapely.clip_by_rect(shapely.MultiPolygon(written).boundary, *tile.covered().grown(8))
    rgba = picture(url, "outlines/0", tile)
    y, x = np.nonzero((rgba[..., :3] == TUMOR_COLOR).all(axis=2) & (rgba[..., 3] > 200))
    drawn = shapely.points((np.column_stack([x, y]) + tile.box[:2] + 0.5) * tile.step)
    assert shapely.distance(drawn[::7], edges).max() <= 2.5 * tile.step + 0.75
    length_px = shapely.clip_by_rect(edges, *tile.covered()).length / tile.step
    assert 0.6 < len(drawn) / length_px < 2.5


def test_the_probability_is_the_stored_map(folder, url):
    stored = tifffile.imread(folder / "out/a/probability.ome.tif")
    centers = ((np.arange(TILE_PX) + 0.5) / 1.5).astype(int)
    expected = heat_palette()[stored[np.ix_(centers, 1024 + centers)]]
    assert np.abs(picture(url, "heat/0/0", Tile(0, 3, 0)) - expected).mean() < 3


def test_the_stain_s_area_is_colored_as_it_was_counted(tmp_path):
    slide = slide_at(tmp_path / "a.tif", mpp=0.5, rgb=drawn_nuclei(400, cytoplasm=0.15).rgb)
    [result] = measure([slide], tmp_path / "out", ihc="area")
    with open_review(tmp_path / "out", browser=False) as server:
        rgba = picture(server.url, "grades/0", Tile(0, 0, 0))
    drawn = [(rgba == (*color, 255)).all(axis=2).sum() for color in GRADE_COLORS]
    assert min(drawn) > 0
    assert sum(drawn[1:]) / sum(drawn) == pytest.approx(result["ihc"]["positive_area_fraction"], abs=0.01)


def test_the_map_while_labelling_is_the_one_that_predict_stores(folder):
    model, stored = darkness_model(), ProbabilityMap(folder / "out/a/probability.ome.tif")
    survey = survey_slide(SlideRef.of(folder / "a.tif"), RunOptions())
    live = LiveMap(model, SlideCanvas(survey.info, model.scale_for(survey.mpp), survey.tissue), "cpu")
    box = stored.extent.grown(9)
    assert not live.advance(0, box) and live.advance(0, box)
    assert np.array_equal(live.read(0, box)[0], stored.read(box))
    coarse = ProbabilityMap(stored.path, level=1)
    assert np.abs(live.read(1, coarse.extent)[0].astype(int) - coarse.read(coarse.extent)).max() <= 1


def test_only_this_folder_s_slides_and_their_tiles_are_served(url):
    paths = "pixels/1/0/0/0", "pixels/-1/0/0/0", "pixels/0/0/5/0", "pixels/0/-1/0/0", "outlines/0/40/0/0"
    assert {ask(url + path)[0] for path in (*paths, "heat/0/1/0/0/0", "grades/0/0/0/0")} == {404}


def test_another_file_in_the_slide_s_place_is_not_shown_and_the_moved_one_is(tmp_path):
    slide_at(tmp_path / "a.tif")
    predicted(tmp_path)
    os.renames(tmp_path / "a.tif", tmp_path / "moved/a.tif")
    slide_at(tmp_path / "a.tif", seed=1)
    for slides, problem in (((), "not the file that was measured"), (tmp_path / "moved", None)):
        with open_review(tmp_path / "out", slides, browser=False) as server:
            said = ask(server.url + "details/0")[1]["problem"]
            assert problem in said if problem else said is None
            served = picture(server.url, "pixels/0", Tile(0, 0, 0))[..., :3]
            assert np.abs(served - blotched()[:TILE_PX, :TILE_PX]).mean() < 10


def test_a_result_that_is_made_again_is_drawn_anew_and_not_judged_by_its_old_numbers(tmp_path):
    slide_at(tmp_path / "a.tif")
    predicted(tmp_path)
    with open_review(tmp_path / "out", browser=False) as server:
        [item] = ask(server.url + "results")[1]["items"]
        before = picture(server.url, "outlines/0", Tile(0, 0, 0))
        predicted(tmp_path, threshold=0.7)
        assert not np.array_equal(picture(server.url, "outlines/0", Tile(0, 0, 0)), before)
        verdict = {"tab": 1, "slide": 0, "region": None, "verdict": "accepted", "basis": item["basis"]}
        status, answer = ask(server.url + "judge", verdict)
        assert status == 409 and "measured again" in answer["error"]
