import json

import pytest

import gpuroi
from gpuroi.app.review import open_review
from tests.app.browsing import answered, ask, expect, settled, share_of, shown
from tests.checking import answer_points, points_in
from tests.jobs.predicting import darkness_model, slide_at


@pytest.fixture
def results(tmp_path, without_dask):
    gpuroi.predict(slide_at(tmp_path / "a.tif"), darkness_model(), tmp_path / "results")
    gpuroi.check(tmp_path / "results", count=3)
    return tmp_path / "results"


def press(page, key):
    """Answer the point on the screen, and give its place."""
    point = settled(page).get_attribute("#stage", "data-point")
    answered(page, "answer_point", lambda: page.keyboard.press(key))
    expect(page.locator("#stage")).not_to_have_attribute("data-point", point)
    return point


def test_points_are_answered_blind_at_one_key_each_with_undo(results, visit):
    with open_review(results, browser=False) as server:
        page = visit(server.url)
        assert share_of(shown(page), (125, 255, 92)) > 0
        first = press(page, "2")
        answered(page, "undo_point", lambda: page.keyboard.press("z"))
        expect(page.locator("#stage")).to_have_attribute("data-point", first)
        places = [press(page, key) for key in "1u2"]
        expect(page.locator("#summary")).to_contain_text("From 2 answered points")
        asked = {url.removeprefix(server.url).partition("/")[0] for url in page.requested}
        assert not asked & {"outlines", "heat", "results", "details"}
        assert all(
            own.keys() == {"slide", "x", "y", "label"} for own in ask(server.url + "points")[1]["points"]
        )
        expect(visit(server.url).locator("#to-points")).to_be_visible()
    features = json.loads((results / "check/a.geojson").read_text())["features"]
    classes = {
        "0 {:.0f} {:.0f}".format(*(value - 0.5 for value in own["geometry"]["coordinates"])): own[
            "properties"
        ]
        for own in features
    }
    assert [classes[place]["classification"]["name"] for place in places] == ["Tumor", "Ignore*", "Other"]
    assert json.loads((results / "check.json").read_text())["answers"] == 2


def test_the_first_answer_stays_and_an_older_export_undoes_nothing(results):
    older, (first, second, _) = (results / "check/a.geojson").read_text(), points_in(results)
    with open_review(results, browser=False) as server:

        def answer(point, label):
            body = {"tab": 1, "slide": 0, "x": point[1], "y": point[2], "label": label}
            return ask(server.url + "answer_point", body)

        answer_points(results, lambda *point: "Stroma" if point == first else None)
        assert answer(first, "Tumor") == (200, {"label": "Stroma"})
        assert answer(second, "Tumor") == (200, {"label": "Tumor"})
        assert answer(("a", -5, 0), "Tumor")[0] == 409
    (results / "check/a.geojson").write_text(older)
    assert gpuroi.check(results, count=0)["answers"] == 2


def test_no_point_is_judged_on_a_thumbnail(results, visit):
    (results.parent / "a.tif").unlink()
    with open_review(results, browser=False) as server:
        page = visit(server.url)
        expect(page.locator("#notice")).to_contain_text("the slide is not there")
        page.keyboard.press("1")
        page.click("#finish")
        expect(page.locator("#summary")).to_contain_text("3 point(s) wait")
