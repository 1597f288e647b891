import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.labelling import open_labelling
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.squares import UNSURE, AnsweredError
from gpuroi.models.model_file import load_model
from tests.answering import drawn, scanned, true_class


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
        work.correct("b", 100, 100, "Other")
    assert load_model(work.project.model_path).training["answers"] == first.training["answers"] + 1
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
