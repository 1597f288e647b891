import json
import logging
import shutil
import zipfile
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.cli.main import main
from gpuroi.errors import InputError, UsageError
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.answers.score import Points, confusion, estimates
from gpuroi.results.check.bands import bands_of, draw
from gpuroi.results.check.figures import FIGURES
from gpuroi.results.verdicts import REJECTED, record_verdict
from tests.checking import answer_points, blotches, holds, points_in, width
from tests.jobs.predicting import blotched, darkness_model, slide_at, summary_of, without_a_cluster

truth_of = cache(blotches)


@pytest.fixture(autouse=True)
def _in_this_process():
    with without_a_cluster():
        yield


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Slides 0 to 2, of which the first two are predicted."""
    folder = tmp_path_factory.mktemp("study")
    slides = [slide_at(folder / f"slides/{seed}.tif", seed) for seed in range(3)]
    with without_a_cluster():
        gpuroi.predict(slides[:2], darkness_model(), folder / "results")
    return folder


@pytest.fixture
def results(study, tmp_path):
    return shutil.copytree(study / "results", tmp_path / "results")


def truly(name, x, y):
    return "Tumor" if truth_of(int(name[-1]))[y, x] else "Stroma"


def checked(folder, count=100, class_at=truly):
    gpuroi.check(folder, count=count)
    answer_points(folder, class_at)
    return gpuroi.check(folder, count=0)


def stored(folder):
    return json.loads((folder / "check.json").read_text())


def assert_near_the_truth(folder, figures):
    y, x = np.mgrid[:600:5, :700:5]
    found = gpuroi.load_results(folder)
    called, truth = [], []
    for result in found:
        features = json.loads((folder / result["slide"] / "tumor.geojson").read_text())["features"]
        tumor = shapely.MultiPolygon([shapely.geometry.shape(each["geometry"]) for each in features])
        called.append(shapely.contains_xy(tumor, x + 0.5, y + 0.5))
        truth.append(truth_of(int(result["slide"][-1]))[y, x])
    called, truth = np.array(called), np.array(truth)
    hit = (called & truth).sum()
    exact = truth.mean(), called.sum() / truth.sum(), hit / called.sum(), hit / truth.sum()
    for name, own in zip(FIGURES, exact, strict=True):
        # Three standard errors, since one 95% interval in twenty misses. Coverage has a test of its own.
        value, low, high = figures[name].values()
        assert 1.5 * (low - value) <= round(own, 4) - value <= 1.5 * (high - value), name


def test_answers_give_the_figures_in_the_file_the_report_and_predict(study, results, capsys):
    assert "Nobody has checked this model on these slides" in (results / "report.html").read_text()
    assert main(["check", str(results)]) == 0
    assert "100 point(s) wait" in capsys.readouterr().out
    assert [stored(results)[name] for name in ("answers", *FIGURES)] == [0, None, None, None, None]
    answer_points(results, truly)
    assert main(["check", str(results), "--count", "0"]) == 0
    assert "more answers would halve" in capsys.readouterr().out
    figures = stored(results)
    assert figures["answers"] == 100
    assert_near_the_truth(results, figures)
    assert width(figures["tumor_fraction"]) < 0.15
    assert f"{figures['tumor_fraction']['estimate']:.1%}" in (results / "report.html").read_text()
    with zipfile.ZipFile(gpuroi.report(results, zip=results.parent / "out.zip")) as packed:
        assert json.loads(packed.read("check.json")) == figures


def test_predict_ends_with_the_figures(study, results, caplog):
    caplog.set_level(logging.INFO, "gpuroi")
    gpuroi.predict(study / "slides/0.tif", darkness_model(), results)
    assert "Nobody has checked" in caplog.text
    checked(results)
    gpuroi.predict(study / "slides/0.tif", darkness_model(), results)
    assert "True tumor fraction" in caplog.text


def test_the_files_give_nothing_away_and_follow_the_seed(study, results, tmp_path):
    gpuroi.check(results)
    features = json.loads((results / "check/0.geojson").read_text())["features"]
    assert {each["geometry"]["type"] for each in features} == {"Point"}
    [properties] = {json.dumps(each["properties"]) for each in features}
    assert "classification" not in properties
    places = [each["geometry"]["coordinates"][::-1] for each in features]
    assert places == sorted(places)
    for seed in (0, 1):
        gpuroi.check(other := shutil.copytree(study / "results", tmp_path / str(seed)), seed=seed)
        assert (points_in(other) == points_in(results)) == (seed == 0)


def test_the_stated_number_of_further_answers_halves_the_interval(results):
    first = checked(results)
    gpuroi.check(results, count=first["more_to_halve"])
    waiting = stored(results)
    assert waiting["tumor_fraction"] == pytest.approx(first["tumor_fraction"], abs=0.005)
    assert len(set(points_in(results))) == 100 + first["more_to_halve"]
    second = checked(results, 0)
    assert 0.35 < width(second["tumor_fraction"]) / width(first["tumor_fraction"]) < 0.65
    assert_near_the_truth(results, second)


def test_no_answer_is_lost_with_its_file_and_a_later_export_changes_one(results):
    figures = checked(results)
    (results / "check/0.geojson").unlink()
    (results / "check/1.geojson").write_text("[]")
    assert gpuroi.check(results, count=0) == figures
    points = points_in(results)
    assert len(points) == 100
    answer_points(results, lambda *point: "Ignore*" if point in points[::10] else None)
    after = gpuroi.check(results, count=0)
    assert (after["answers"], after["could_not_tell"], after["waiting"]) == (90, 10, 0)
    assert_near_the_truth(results, after)


def test_answers_on_the_first_slides_say_nothing_of_the_others(results):
    figures = checked(results, class_at=lambda name, x, y: truly(name, x, y) if name == "0" else None)
    assert figures["slides_unchecked"] == 1
    assert width(figures["tumor_fraction"]) > 0.4
    figures = checked(results, 0, lambda name, x, y: truly(name, x, y) if x % 2 else None)
    assert (figures["slides_unchecked"], figures["waiting"] > 10) == (0, True)
    assert width(figures["tumor_fraction"]) < 0.2


def test_a_point_that_was_never_drawn_does_not_count(results, caplog):
    figures = checked(results)
    write_geojson(results / "check/0.geojson", [(shapely.Point(3.3, 4.4), qupath_properties("Tumor"))])
    assert gpuroi.check(results, count=0) == figures
    assert "1 point(s) were added or moved" in caplog.text


def test_without_tumor_the_interval_starts_at_zero(results):
    figures = checked(results, class_at=lambda *_: "Other")
    assert figures["tumor_fraction"]["low"] == figures["precision"]["low"] == 0
    assert 0 < figures["tumor_fraction"]["high"] < 0.06
    assert figures["area_ratio"] is figures["recall"] is None


def test_answers_judge_another_threshold_and_another_model(study, results):
    before = checked(results, 200)
    slides = sorted((study / "slides").iterdir())[:2]
    gpuroi.predict(slides, darkness_model(20), results, threshold=0.72, min_area=2000)
    after = stored(results)
    assert after["answers"] == 200
    assert after["recall"]["high"] < before["recall"]["low"]
    assert_near_the_truth(results, after)
    assert_near_the_truth(results, checked(results))


def test_slides_come_go_and_change_their_names(study, results, tmp_path):
    first = checked(results)
    gpuroi.predict(study / "slides/2.tif", darkness_model(), results)
    wider = stored(results)
    assert (wider["answers"], wider["slides"], wider["slides_unchecked"]) == (100, 3, 1)
    assert width(wider["tumor_fraction"]) > 0.3
    assert_near_the_truth(results, wider)
    figures = checked(results, 40)
    assert [name for name, *_ in points_in(results)].count("2") == 40
    assert width(figures["tumor_fraction"]) < 1.2 * width(first["tumor_fraction"])
    assert_near_the_truth(results, figures)

    (results / "2").rename(results / "renamed-2")
    gpuroi.predict(shutil.copy(study / "slides/2.tif", tmp_path / "renamed-2.tif"), darkness_model(), results)
    assert gpuroi.check(results, count=0)["answers"] == 140
    assert sorted(file.stem for file in (results / "check").iterdir()) == ["0", "1", "renamed-2"]
    shutil.rmtree(results / "renamed-2")
    assert gpuroi.check(results, count=0) == first


@pytest.mark.parametrize("by", ["tma", "regions"])
def test_rejected_cores_neither_count_nor_get_points(tmp_path, by):
    core = np.hypot(*np.indices((260, 260)) - 130) < 100
    slide = slide_at(tmp_path / "a.tif", rgb=blotched(520, 780, tissue=np.kron(np.ones((2, 3)), core) > 0))
    discs = {f"{'AB'[y]}-{x + 1}": (260 * x + 130, 260 * y + 130) for x in range(3) for y in range(2)}
    outlines = [(shapely.Point(at).buffer(90), qupath_properties(None, name)) for name, at in discs.items()]
    write_geojson(tmp_path / "a.geojson", outlines)
    options = {"tma": True} if by == "tma" else {"regions": tmp_path / "a.geojson"}
    gpuroi.predict(slide, darkness_model(), results := tmp_path / "results", **options)

    def on_the_left(_slide, x, _y):
        return "Tumor" if x < 260 else "Other"

    record_verdict(results, "a", "B-3", REJECTED)
    assert holds(checked(results, 200, on_the_left)["tumor_fraction"], 2 / 5)
    assert not any(x > 520 and y > 260 for _, x, y in points_in(results))
    reach = max(np.hypot(x % 260 - 130, y % 260 - 130) for _, x, y in points_in(results))
    assert reach < (105 if by == "tma" else 93)
    for name in ("A-1", "B-1"):
        record_verdict(results, "a", name, REJECTED)
    figures = gpuroi.check(results, count=0)
    assert figures["answers"] == sum(x > 260 for _, x, _ in points_in(results))
    assert figures["tumor_fraction"]["estimate"] == 0
    rows = [summary_of(results, "cores.csv", "core")[name] for name in ("A-2", "A-3", "B-2")]
    tumor, tissue = (sum(float(row[f"{kind}_area_mm2"]) for row in rows) for kind in ("tumor", "tissue"))
    assert figures["outlined_fraction"] == pytest.approx(tumor / tissue, abs=0.001)

    record_verdict(results, "a", "B-3", None)
    assert gpuroi.check(results, count=10)["slides_unchecked"] == 1
    assert sum(x > 520 and y > 260 for _, x, y in points_in(results)) == 10
    record_verdict(results, "a", None, REJECTED)
    with pytest.raises(UsageError, match="no predicted tissue"):
        gpuroi.check(results)


def test_a_model_without_tumor_is_checked_for_its_first_class(study, tmp_path):
    model = replace(darkness_model(), classes=("Necrosis",))
    gpuroi.predict(study / "slides/0.tif", model, tmp_path)
    figures = checked(tmp_path, class_at=lambda *at: truly(*at).replace("Tumor", "necrosis"))
    assert figures["class"] == "Necrosis"
    assert holds(figures["tumor_fraction"], truth_of(0).mean())


def test_damage_is_named_and_costs_no_table(results, caplog):
    figures = checked(results)
    (results / "check/0.geojson").write_text("{")
    with pytest.raises(InputError, match=r"0\.geojson: it is cut short"):
        gpuroi.check(results)
    gpuroi.report(results)
    assert stored(results) == figures
    (results / "check.jsonl").write_bytes((results / "check.jsonl").read_bytes().replace(b"Tumor", b"Other"))
    with pytest.raises(UsageError, match="line 1 cannot be read"):
        gpuroi.check(results)
    assert "check is damaged" in gpuroi.report(results).read_text()
    assert stored(results)["tumor_fraction"] is None


def test_wrong_calls_are_refused(study, results, tmp_path):
    gpuroi.measure(study / "slides/0.tif", tmp_path / "measured")
    assert "Nobody" not in (tmp_path / "measured/report.html").read_text()
    for arguments in ([tmp_path / "measured"], [tmp_path / "none"], [results, "--count=-1"]):
        assert main(["check", *map(str, arguments)]) == 2
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("skew", [0.7, 3])
def test_the_intervals_hold_the_truth_whether_tumor_is_common_or_scarce(skew):
    rng = np.random.default_rng(0)
    probabilities = rng.beta(0.35, skew, 4000)
    called, truth = 1.0 * (probabilities >= 0.5), 1.0 * (rng.random(4000) < 0.8 * probabilities)
    bands, areas, held = bands_of(255 * probabilities, 127.5), np.ones(4000), []
    for _ in range(60):
        chosen, weights = draw(bands, areas, 100, rng)
        assert called[chosen].sum() >= 34
        points = Points(weights, bands[chosen], called[chosen], truth[chosen])
        found = estimates(confusion(points, np.array([4000 - called.sum(), called.sum()])))
        exact = {"tumor_fraction": truth.mean(), "precision": truth[called > 0].mean()}
        held.append([found[name].low <= own <= found[name].high for name, own in exact.items()])
    assert np.mean(held, axis=0).min() >= 0.9
