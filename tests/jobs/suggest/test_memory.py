"""What a project keeps between calls."""

import shutil

import pytest

from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.project import Project
from gpuroi.jobs.train.command import train
from gpuroi.models.model_file import load_model
from tests.jobs.suggest.test_command import quick_model


def test_an_older_export_loses_no_answer_from_the_browser(slides, project, tmp_path, caplog):
    older, own = shutil.copytree(project / "labels", tmp_path / "older"), Project(project)
    first, second, undone = (own.answer(square.id, "Tumor") for square in own.pending()[:3])
    own.withdraw(undone.id)
    click = own.correct("a", 301, 303, "Other")
    shutil.copytree(older, project / "labels", dirs_exist_ok=True)

    suggest(slides, project, count=0)
    answers = {square.id: square.label for square in Project(project).squares() if square.label}
    assert answers == {first.id: "Tumor", second.id: "Tumor", click.id: "Other"}
    assert "1 answer(s) on a were missing" in caplog.text


def test_naming_one_slide_keeps_the_others(slides, answered, caplog):
    whole = suggest(slides, answered, count=0)
    assert suggest(slides / "a.tif", answered, count=0).model.hash == whole.model.hash
    train(slides / "a.tif", labels=answered / "labels")
    assert "2 slide(s) with answers are not named" in caplog.text


def test_the_command_needs_no_slides_to_go_on_with_a_project(slides, answered):
    assert main(["suggest", "-o", str(answered), "--count", "0"]) == 0
    assert load_model(answered / "model.safetensors").hash == suggest(slides, answered, count=0).model.hash


def test_a_refused_file_of_the_same_name_is_not_remembered(slides, answered, tmp_path):
    other = shutil.copy(slides / "b.tif", tmp_path / "a.tif")
    assert "a" in suggest(other, answered, count=0).failed
    found = suggest(slides / "b.tif", answered, count=0)
    assert not found.failed and found.answers == 50


def test_one_option_leaves_the_others_even_without_the_sample(slides, answered):
    suggest(slides, answered, count=0, dab="fade")
    suggest(slides, answered, count=0, working_mpp=1.5)
    shutil.rmtree(answered / "sample")
    model = suggest(slides, answered, count=0).model
    assert (model.settings.dab, model.mpp) == ("fade", 1.5)


def test_a_lost_starting_model_is_asked_for(slides, answered):
    suggest(slides, answered, count=0, model=quick_model("mroid"))
    shutil.rmtree(answered / "sample")
    with pytest.raises(UsageError, match="give --model again"):
        suggest(slides, answered, count=0)


def test_the_command_needs_no_slides_for_a_project_that_has_some(answered):
    assert main(["suggest", "-o", str(answered), "--count", "0"]) == 0
    assert (answered / "model.safetensors").exists()
