import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import gpuroi
from gpuroi.errors import InputError, UsageError
from gpuroi.files.locks import FolderLock
from gpuroi.jobs.demo.synthetic import MPP, write_pyramid
from gpuroi.jobs.suggest.command import open_labelling, open_project, suggest
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.squares import UNSURE, AnsweredError
from gpuroi.models.model_file import load_model
from gpuroi.models.score import score_lines
from tests.answering import answer_all, drawn, edit_features, scanned, true_class
from tests.jobs.predicting import darkness_model


def until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def test_an_answer_is_on_disk_and_can_be_undone_but_not_overwritten_unseen(project):
    one, other = Project(project), Project(project)
    square = one.pending()[0]
    assert one.answer(square.id, "tumor").label == "Tumor"
    assert other.squares()[0].answered_at == pytest.approx(time.time(), abs=60)
    with pytest.raises(AnsweredError, match="Tumor"):
        other.answer(square.id, UNSURE)
    assert other.answer(square.id, UNSURE, replacing="Tumor").label == one.squares()[0].label == UNSURE
    one.withdraw(square.id)
    assert other.pending()[0] == square


def test_threads_and_processes_lose_no_answer(project):
    ids = [square.id for square in Project(project).pending()]
    script = (
        "import sys; from gpuroi.jobs.suggest.project import Project; project = Project(sys.argv[1]); "
        "print(flush=True); [project.answer(each, 'Other') for each in sys.argv[2:]]"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, project, *ids[::2]], stdout=subprocess.PIPE
    ) as child:
        child.stdout.readline()
        shared = Project(project)
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(lambda each: shared.answer(each, "Tumor"), ids[1::2]))
    assert [square.label for square in Project(project).squares()] == ["Other", "Tumor"] * 25


def test_new_classes(project):
    opened = Project(project)
    square = opened.pending()[0]
    with pytest.raises(UsageError, match="no such class"):
        opened.answer(square.id, "Fat")
    assert opened.add_class(" <b>Fat ") == opened.add_class("<B>FAT") == "<b>Fat"
    assert opened.add_class("tumour") == "Tumor"
    opened.answer(square.id, "<b>fat")
    assert Project(project).classes() == ("Tumor", "Other", "<b>Fat")
    for name in ("", "Ignore*", "Tumor 2", "Region", "Stroma: rich", "a,b", "x" * 99):
        with pytest.raises(UsageError, match="short name"):
            opened.add_class(name)


def test_a_click_corrects_the_model_there_and_undo_removes_it(slides, answered):
    def probability():
        model = suggest(slides, answered, count=0).model
        return model.predict(scanned("a"), MPP)[y - 8 : y + 8, x - 8 : x + 8].mean() - model.threshold

    project = Project(answered)
    x, y = next(
        (x, y)
        for x in range(60, 750, 30)
        for y in range(60, 660, 30)
        if drawn("a")[1][y - 30 : y + 30, x - 30 : x + 30].all()
    )
    before = probability()
    correction = project.correct("a", x, y, "Other")
    assert correction.kind == "correction"
    assert probability() < 0 < before
    project.withdraw(correction.id)
    assert probability() == before
    with pytest.raises(UsageError, match="outside"):
        project.correct("a", -1, 5, "Other")


def test_a_damaged_state_is_named(slides, answered):
    (answered / "project.json").write_text(json.dumps({"name": "someone else's"}))
    with pytest.raises(UsageError, match="is not gpuroi's"):
        suggest(slides, answered)


def test_labelling_offers_squares_and_refits_by_itself(slides, tmp_path):
    with open_labelling(slides, tmp_path) as work:
        for _ in range(25):
            square = until(work.project.pending)[0]
            work.project.answer(square.id, true_class(square.slide, square.box))
        until(lambda: work.status().learned == 25)
        status, first = work.status(), work.fit.model
        assert (status.sampled_slides, status.error, status.needs, status.problems) == (3, None, None, {})
        assert load_model(work.project.model_path).hash == first.hash
        assert work.canvas("a").scale == first.scale_for(MPP)
        work.project.correct("b", 100, 100, "Other")
    assert load_model(work.project.model_path).training["corrections"] == 1
    assert work.predict_command().startswith(f"gpuroi predict {slides} --model {tmp_path}")


def test_a_missing_slide_is_named_and_the_others_go_on(slides, project, tmp_path):
    own = shutil.copytree(slides, tmp_path / "slides")
    suggest(own, project, count=0)
    (own / "a.tif").unlink()
    with open_labelling(own, project) as work:
        for square in work.project.pending():
            if square.slide != "a":
                work.project.answer(square.id, true_class(square.slide, square.box))
        until(lambda: work.fit and {square.slide for square in work.project.pending()} > {"a"})
        assert "no such file" in work.status().problems["a"]


def labels_of(folder):
    return [(square.box, square.label) for square in Project(folder).squares()]


def test_classes_keep_their_keys_through_restarts_renaming_and_removal(slides, project):
    def restarted():
        return open_project(slides, project, None, {"classes": "Tumor,Stroma"}).project

    opened = restarted()
    opened.add_class("Fat")
    opened.add_class("Necrosis")
    first, second = opened.pending()[:2]
    opened.answer(first.id, "Necrosis")
    opened.answer(second.id, "Stroma")
    before = restarted().class_places(), labels_of(project)
    assert before[0] == {"Tumor": 0, "Stroma": 1, "Fat": 2, "Necrosis": 3}
    opened.rename_class("stroma", "Fibrous", tab=1)
    opened.remove_class("Fat", tab=1)
    assert restarted().class_places() == {"Tumor": 0, "Fibrous": 1, "Necrosis": 3}
    assert labels_of(project)[:2] == [(first.box, "Necrosis"), (second.box, "Fibrous")]
    opened.rename_class("Necrosis", "Fibrous", tab=1)
    assert labels_of(project)[0] == (first.box, "Fibrous")
    with pytest.raises(UsageError, match="two classes"):
        opened.remove_class("Fibrous")
    for _ in range(3):
        assert opened.undo_last(1).kind == "class"
    assert (opened.class_places(), labels_of(project)) == before
    opened.remove_class("Necrosis")
    assert opened.pending()[0] == first


def test_a_name_that_differs_only_in_case_gets_no_other_slides_answers(answered, tmp_path):
    write_pyramid(tmp_path / "more/A.tif", drawn("d")[0])
    before = labels_of(answered)
    with pytest.raises(UsageError, match="another slide named a"):
        suggest(tmp_path / "more", answered)
    with pytest.raises(InputError, match="not the file on which"):
        gpuroi.train(tmp_path / "more", labels=answered / "labels")
    assert labels_of(answered) == before


def test_a_copy_of_a_slide_adds_no_answers(slides, answered, tmp_path):
    own = shutil.copytree(slides, tmp_path / "slides")
    shutil.copy(own / "a.tif", own / "0.tif")
    found = suggest(own, answered, count=10)
    assert (found.answers, found.pending, found.failed) == (50, 10, {})
    assert found.score.slides == found.score.cohort_slides


def test_slides_that_are_added_get_the_next_squares_and_then_the_score(slides, answered, tmp_path, caplog):
    caplog.set_level("INFO")
    for name in "de":
        write_pyramid(tmp_path / f"more/{name}.tif", drawn(name)[0])
    found = suggest(tmp_path / "more", answered, count=40)
    assert {square.slide for square in found.added[:35]} == {"d", "e"}
    assert (found.score.squares, found.score.slides, found.score.cohort_slides) == (10, 3, 5)
    assert "does not cover d, e" in caplog.text
    assert "only the first 3 of the 5 slides" in " ".join(score_lines(found.score))
    assert {str(slides), str(tmp_path / "more")} < set(caplog.text.split("gpuroi predict")[1].split())
    answer_all(answered)
    score = suggest((), answered, count=0).score
    assert (score.squares, score.slides, score.cohort_slides) == (18, 5, 5)
    with pytest.raises(UsageError, match="no project here"):
        suggest((), tmp_path / "new")


def test_the_status_does_not_deny_the_answers_and_warns_of_a_missing_pixel_size(slides, answered, tmp_path):
    status = open_project(slides, answered, None, {}).status()
    assert (status.answers, status.needs, status.warnings) == (50, "the slides are still being sampled", [])
    Image.fromarray(drawn("a")[0][:200, :200]).save(tmp_path / "plain.png")
    with open_labelling(tmp_path / "plain.png", tmp_path / "plain") as work:
        assert "No pixel size is known for plain" in until(lambda: work.status().warnings)[0]


@pytest.mark.parametrize("is_read_only", [False, True])
def test_train_sees_the_record_whatever_became_of_the_files(
    slides, answered, tmp_path, monkeypatch, is_read_only
):
    def refuse(lock, blocking=True):
        if (answered / ".answers") in vars(lock).values():
            raise PermissionError(13, "Permission denied")
        return acquire(lock, blocking)

    expected, acquire = gpuroi.train(slides, labels=answered / "labels"), FolderLock.acquire
    (answered / "labels/a.geojson").unlink()
    edit_features(answered / "labels/b.geojson", lambda features: features.pop())
    if is_read_only:  # Permissions do not bind root.
        monkeypatch.setattr(FolderLock, "acquire", refuse)
    assert gpuroi.train(slides, labels=answered / "labels").hash == expected.hash
    assert (answered / "labels/a.geojson").exists() != is_read_only
    own = shutil.copytree(slides, tmp_path / "slides")
    (own / "c.tif").rename(own / "z.tif")
    renamed = gpuroi.train(own, labels=answered / "labels").training
    assert renamed["answers"] == expected.training["answers"]


def test_one_label_file_of_a_project_shows_the_record_too(slides, answered):
    view = answered / "labels/a.geojson"
    expected = gpuroi.train(slides / "a.tif", labels=view).training["answers"]
    edit_features(view, lambda features: features.clear())
    assert gpuroi.train(slides / "a.tif", labels=view).training["answers"] == expected


@pytest.mark.parametrize("is_copy", [False, True])
def test_swapped_slides_are_refused_by_every_command(slides, answered, tmp_path, is_copy):
    own, labels = shutil.copytree(slides, tmp_path / "slides"), answered / "labels"
    labels = shutil.copytree(labels, tmp_path / "copied") if is_copy else labels
    for old, new in ("az", "ba", "zb"):
        (own / f"{old}.tif").rename(own / f"{new}.tif")
    for options in {}, {"method": "mroid"}:
        with pytest.raises(InputError, match="were chosen"):
            gpuroi.train(own, labels=labels, **options)
    with pytest.raises(InputError, match="were chosen"):
        gpuroi.evaluate(own, darkness_model(), tmp_path / "scores", labels=labels)
