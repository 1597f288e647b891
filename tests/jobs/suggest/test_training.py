import shutil

import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, write_pyramid
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.classes import UNKNOWN
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.labels.loading import load_labels
from gpuroi.models.model_file import load_model
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.slic import PRESETS
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide
from tests.answering import answer_all, correct, drawn, edit_features, f1_and_area_ratio, scanned, true_class
from tests.jobs.train.test_ihc import as_ihc


def unanswer(features):
    for feature in features:
        del feature["properties"]["classification"]


def test_train_gives_the_refits_model_and_its_score(slides, answered, tmp_path, capsys):
    edit_features(answered / "labels/c.geojson", unanswer)
    output = tmp_path / "model.safetensors"
    assert main(["train", str(slides), "--labels", str(answered / "labels"), "-o", str(output)]) == 0
    assert "random squares" in capsys.readouterr().out
    assert load_model(output).hash == suggest(slides, answered, count=0).model.hash


def test_unsure_squares_teach_nothing(slides, answered):
    before, project = gpuroi.train(slides, labels=answered / "labels"), Project(answered)
    unsure = [square for square in project.squares() if square.label == "Ignore*"]
    assert [project.withdraw(square.id) for square in unsure]
    assert gpuroi.train(slides, labels=answered / "labels").hash == before.hash


def test_answers_are_known_away_from_their_project_and_with_other_settings(slides, answered, tmp_path):
    labels = shutil.copytree(answered / "labels", tmp_path / "copied")
    (labels / "b.geojson").unlink()
    model = gpuroi.train(slides, labels=labels, windows_px=(24, 48))
    assert model.settings.windows_px == (24, 48)
    assert f1_and_area_ratio(model)[0] > 0.85


def test_without_answers_there_is_a_message(slides, project):
    with pytest.raises(UsageError, match="no square on these slides has an answer"):
        gpuroi.train(slides, labels=project / "labels")
    answer_all(project, lambda *_: "Tumor")
    with pytest.raises(UsageError, match="every answer is Tumor"):
        gpuroi.train(slides, labels=project / "labels")
    with pytest.raises(UsageError, match="no square has that answer"):
        gpuroi.train(slides, labels=project / "labels", classes="Tumor,Fat")


def test_tissue_around_answers_is_unknown_even_if_all_are_tumor(slides, project):
    square = Project(project).pending()[0]
    Project(project).answer(square.id, "Tumor")
    with open_slide(path := slides / f"{square.slide}.tif") as slide:
        rules = LabelRules(labels=(project / "labels",), unlabeled="negative")
        (labels,) = load_labels([SlideRef.of(path)], [slide.info], rules)
    assert (labels.read(slide.info.extent, 1) != UNKNOWN).sum() == square.box.area


def test_other_methods_take_answers_as_small_outlines_and_answers_adapt_a_model_from_masks(
    slides, answered, tmp_path
):
    edit_features(answered / "labels/c.geojson", unanswer)
    assert gpuroi.train(slides, labels=answered / "labels", hidden_units=0).training["groups"] == 2
    (tmp_path / "masks").mkdir()
    Image.fromarray(drawn("c")[1]).save(tmp_path / "masks/c.png")
    adapted = gpuroi.train(slides, labels=[tmp_path / "masks", answered / "labels"]).training
    assert adapted["started_from"] == gpuroi.train(slides / "c.tif", labels=tmp_path / "masks").hash
    assert len(adapted["fingerprints"]) == 3


@pytest.mark.parametrize("program", ["review", "QuPath"])
def test_corrections_change_the_model_there(slides, answered, tmp_path, program):
    stroma = ~drawn("b")[1]
    x, y = max(
        ((x, y) for x in range(90, 720, 30) for y in range(90, 630, 30)),
        key=lambda at: stroma[at[1] - 80 : at[1] + 80, at[0] - 80 : at[0] + 80].mean(),
    )
    disc = shapely.Point(x, y).buffer(80)
    if program == "review":
        correct(tmp_path / "corrections", slides / "b.tif", disc, "Tumor")
    else:
        write_geojson(tmp_path / "corrections/b.geojson", [(disc, qupath_properties("Tumor"))])
    answers = answered / "labels"
    before, after = (
        gpuroi.train(slides, labels=labels)
        .predict(scanned("b"), MPP)[y - 40 : y + 40, x - 40 : x + 40]
        .mean()
        for labels in (answers, [answers, tmp_path / "corrections"])
    )
    # All drawn stroma is alike, so every answer on it speaks against the correction.
    assert after > before + 0.2
    assert "answers" in gpuroi.train(slides, labels=[answers, tmp_path / "corrections"]).training


def test_a_slide_with_corrections_joins_outlined_ones_and_others_are_passed_over(slides, tmp_path):
    (tmp_path / "masks").mkdir()
    Image.fromarray(drawn("a")[1]).save(tmp_path / "masks/a.png")
    correct(tmp_path / "corrections", slides / "b.tif", shapely.box(100, 100, 145, 145), "Other")
    model = gpuroi.train(slides, labels=[tmp_path / "masks", tmp_path / "corrections"])
    assert (len(model.training["fingerprints"]), model.classes) == (2, ("Tumor",))


def test_a_model_of_he_is_adapted_to_ihc_with_its_brown_faded(slides, answered, tmp_path):
    start = gpuroi.train(slides, labels=answered / "labels")
    assert (PRESETS["default"].dab, start.settings.dab) == ("auto", "keep")
    write_pyramid(slide := tmp_path / "a.tif", as_ihc(*drawn("a")))
    suggest(slide, tmp_path / "ihc", model=start, count=20)
    answer_all(tmp_path / "ihc", true_class)
    model = suggest(slide, tmp_path / "ihc", count=0).model
    assert model.settings.dab == "fade"
    assert any(stain.may_be_ihc for stain in model.stains)
