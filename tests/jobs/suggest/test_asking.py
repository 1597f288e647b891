"""Clicks in mixed squares, tissue without tumor, and where the sample and the squares go."""

import json
from collections import Counter

import numpy as np
import pytest
import shapely

import gpuroi
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image, write_pyramid
from gpuroi.jobs.suggest import sample
from gpuroi.jobs.suggest.command import open_project, suggest
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.formats import qupath_properties
from gpuroi.labels.squares import UNSURE
from tests.answering import answer_all, drawn, edit_features, f1_and_area_ratio, true_class

WHOLE = shapely.box(0, 0, 810, 720)


def tumor_share(model, rgb):
    return np.mean(model.predict(rgb, MPP) >= model.threshold)


def deepest_tumor(square):
    y, x = np.nonzero(drawn(square.slide)[1][square.box.slices])
    nearest = np.hypot(x - x.mean(), y - y.mean()).argmin()
    return square.box.x0 + int(x[nearest]), square.box.y0 + int(y[nearest])


def with_tumor(project):
    return [own for own in Project(project).pending() if drawn(own.slide)[1][own.box.slices].mean() > 0.1]


def add_outline(project, slide, shape, label):
    feature = {"type": "Feature", "geometry": shape.__geo_interface__, "properties": qupath_properties(label)}
    edit_features(project / f"labels/{slide}.geojson", lambda features: features.append(feature))


@pytest.mark.parametrize("in_qupath", [False, True])
def test_tumor_is_learned_from_clicks_in_mixed_squares_alone(slides, project, in_qupath):
    clicked = with_tumor(project)
    answer_all(project, lambda *square: "Other" if true_class(*square) == "Other" else UNSURE)
    assert suggest(slides, project, count=0).model is None
    for square in clicked:
        if true_class(square.slide, square.box) == "Other":
            continue
        if in_qupath:
            add_outline(project, square.slide, shapely.Point(deepest_tumor(square)).buffer(3), "Tumor")
        else:
            Project(project).click(square.id, *deepest_tumor(square))
    assert f1_and_area_ratio(suggest(slides, project, count=0).model)[0] > 0.75


def test_a_click_goes_with_its_answer(project):
    own, square = Project(project), with_tumor(project)[0]

    def labels():
        return Counter(each.label for each in own.squares() if each.label)

    own.click(square.id, *deepest_tumor(square), tab=1)
    own.click(square.id, *square.box[:2], tab=1)
    assert labels() == {UNSURE: 1, "Tumor": 1}
    own.answer(square.id, "Other", replacing=UNSURE, tab=1)
    assert labels() == {"Other": 1}
    own.undo_last(1)
    assert labels() == {UNSURE: 1, "Tumor": 1}
    own.undo_last(1), own.undo_last(1)
    assert not labels()
    with pytest.raises(UsageError, match="inside the square"):
        own.click(square.id, *square.box[2:])


@pytest.fixture
def with_a_mimic(slides, answered, tmp_path):
    """A further slide whose glands look like tumor, but for their tint."""
    rgb = (stained_image(720, 810, seed=7)[0] * np.array([1, 0.9, 0.8])).astype(np.uint8)
    write_pyramid(tmp_path / "mimic.tif", rgb)
    model = suggest([slides, tmp_path / "mimic.tif"], answered, count=0).model
    assert tumor_share(model, rgb) > 0.1
    return rgb, f1_and_area_ratio(model)[0]


@pytest.mark.parametrize("in_qupath", [False, True])
def test_a_slide_without_tumor_is_learned_and_no_longer_asked_about(answered, with_a_mimic, in_qupath):
    rgb, f1_before = with_a_mimic
    if in_qupath:
        (answered / "labels/mimic.geojson").write_text(
            json.dumps({"type": "FeatureCollection", "features": []})
        )
        assert tumor_share(suggest([], answered, count=0).model, rgb) > 0.1  # An empty export says nothing.
        add_outline(answered, "mimic", WHOLE, "Other")
    else:
        Project(answered).clear("mimic", WHOLE, "mimic")
    found = suggest([], answered, count=20)
    assert tumor_share(found.model, rgb) < 0.005
    assert f1_and_area_ratio(found.model)[0] > f1_before - 0.03
    assert {square.kind for square in found.added if square.slide == "mimic"} <= {"random"}


def test_no_tumor_answers_the_waiting_squares_is_undone_at_once_and_overrules_no_tumor(project):
    own = Project(project)
    own.clear("a", WHOLE, "the slide a", tab=1)
    assert {square.slide for square in own.pending()} == {"b", "c"}
    own.undo_last(1)
    assert len(own.pending()) == len(own.squares()) == 50
    own.answer(next(square.id for square in own.pending() if square.slide == "a"), "Tumor")
    with pytest.raises(UsageError, match="1 answer"):
        own.clear("a", WHOLE, "the slide a")


def sampled(slides, folder, **options):
    (work := open_project(slides, folder, None, options)).sample.grow()
    return {
        ref.name: np.concatenate([patch.boxes for patch in own]) for ref, own in work.sample.patches.items()
    }


def test_the_sample_grows_with_the_tissue_and_takes_in_what_was_found(
    slides, answered, tmp_path, monkeypatch
):
    tumor = np.zeros((2800, 2800), bool)
    tumor[2300:2550, 1600:1850] = True
    write_pyramid(large := tmp_path / "large.tif", stained_image(2800, 2800, 0, tumor=tumor)[0])
    monkeypatch.setattr(sample, "PATCHES", 8)
    boxes = sampled([slides, large], tmp_path / "wide")
    assert len(boxes["large"]) > 2.5 * len(boxes["a"])

    def has_tumor(boxes):
        return tumor[boxes["large"][:, 1], boxes["large"][:, 0]].any()

    monkeypatch.setattr(sample, "PATCHES", 2)
    assert not has_tumor(sampled(large, tmp_path / "project"))
    gpuroi.predict(large, suggest(slides, answered, count=0).model, tmp_path / "results")
    assert has_tumor(sampled(large, tmp_path / "project", results=tmp_path / "results"))
    assert has_tumor(sampled(large, tmp_path / "project"))
    with pytest.raises(UsageError, match="no prediction of any"):
        suggest(slides, tmp_path / "other", results=tmp_path / "results")


def test_scarce_tumor_is_followed_by_places_like_it(slides, project):
    first, own = (
        next(own for own in with_tumor(project) if true_class(own.slide, own.box) == "Tumor"),
        Project(project),
    )
    for square in own.pending():
        label = true_class(square.slide, square.box)
        own.answer(square.id, label if label == "Other" or square == first else UNSURE)
    added = suggest(slides, project, count=40).added
    assert sum(true_class(square.slide, square.box) == "Tumor" for square in added) >= 6
