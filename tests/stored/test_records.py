"""The answers, corrections and verdicts that gpuroi 0.3.0 stored still open whole.

That release wrote the archive from two drawn slides. The project started from a model, and has answers from
the browser and from QuPath, undone answers, an added class and a click; expected.json has its squares as
0.3.0 read them. In the results, core A-1 of a is accepted, and its core A-2 and the slide b are rejected.
"""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import shapely

import gpuroi
from gpuroi.errors import InputError, UsageError
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.reviews import Reviews
from tests.answering import box_of, edit_features
from tests.jobs.predicting import summary_of
from tests.labelled import without_a_cluster

START = "project/sample/start.safetensors"


@pytest.fixture
def study(tmp_path, monkeypatch):
    without_a_cluster(monkeypatch)
    with tarfile.open(Path(__file__).with_name("0.3.0-records.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def expected(study):
    return json.loads((study / "expected.json").read_text())


def squares_in(study):
    return [[s.slide, list(s.box), s.label, s.kind] for s in Project(study / "project").squares()]


def predict(study, slide, **options):
    model = study / START
    gpuroi.predict(study / "slides" / slide, model, study / "results", device="cpu", **options)


def reviews_in(study):
    rows = summary_of(study / "results") | summary_of(study / "results", "cores.csv", "core")
    return {name: row["review"] for name, row in rows.items() if row["review"]}


def test_a_project_keeps_its_answers_classes_and_starting_model(study):
    lines = (study / "project/answers.jsonl").read_bytes()
    found = gpuroi.suggest(study / "slides", study / "project", count=0, classes="Tumor,Other")
    assert squares_in(study) == expected(study)["squares"]
    assert Project(study / "project").classes() == ("Tumor", "Other", "Fat")
    assert found.model.training["started_from"] == expected(study)["start"]
    assert (study / "project/answers.jsonl").read_bytes().startswith(lines)
    shutil.rmtree(study / "project/labels")
    assert squares_in(study) == expected(study)["squares"]


def test_an_export_from_before_the_browsers_last_answers_changes_nothing(study):
    stored = expected(study)["squares"]
    first_answers = {}
    for slide, box, label in map(json.loads, (study / "project/answers.jsonl").read_text().splitlines()):
        first_answers.setdefault((slide, *box), label)
    for slide, box, _, _ in stored[0], stored[2]:  # One was undone, and one changed.

        def as_it_was(features, slide=slide, box=box):
            (properties,) = (each["properties"] for each in features if list(box_of(each)) == box)
            properties["classification"] = {"name": first_answers[slide, *box]}
            properties["metadata"] = {"gpuroi square": "1700000000.000"}

        edit_features(study / f"project/labels/{slide}.geojson", as_it_was)
    assert squares_in(study) == stored


def test_answers_follow_a_slide_that_is_renamed_before_the_first_run(study):
    (study / "slides/a.tif").rename(study / "slides/z.tif")
    gpuroi.suggest(study / "slides", study / "project", count=0)
    renamed = [[slide.replace("a", "z"), *rest] for slide, *rest in expected(study)["squares"]]
    assert squares_in(study) == renamed
    assert sorted(path.name for path in (study / "project/labels").iterdir()) == ["b.geojson", "z.geojson"]


@pytest.mark.parametrize("labels", ["project/labels", "results/corrections"])
def test_swapped_slides_are_refused(study, labels):
    for old, new in ("ac", "ba", "cb"):
        (study / f"slides/{old}.tif").rename(study / f"slides/{new}.tif")
    with pytest.raises(InputError, match="not the file on which"):
        gpuroi.evaluate(study / "slides", study / START, study / "scores", labels=study / labels)


def test_verdicts_and_corrections_outlast_a_new_name_and_a_moved_vertex(study):
    gpuroi.report(study / "results")
    assert reviews_in(study) == {"A-1": "accepted", "A-2": "rejected", "b": "rejected"}
    (study / "slides/b.tif").rename(study / "slides/z.tif")
    predict(study, "z.tif")
    cores = shapely.box(10, 20, 190, 200), shapely.Polygon([(220, 20), (400, 20), (415, 260), (220, 200)])
    write_geojson(
        study / "cores/a.geojson",
        [(core, qupath_properties(None, f"A-{n}")) for n, core in enumerate(cores, 1)],
    )
    predict(study, "a.tif", regions=study / "cores/a.geojson")
    assert reviews_in(study).items() >= {"A-2": "rejected", "z": "rejected"}.items()
    corrections = Reviews(study / "results").corrections()
    assert {name: [(m.label, m.is_correction) for m in own] for name, own in corrections.items()} == {
        "a": [("Other", True)],
        "z": [("Tumor", True)],
    }


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:30] + bytes(8) + text[38:],
        lambda text: text[:-9],
        lambda text: b"",
        lambda text: text.replace(b'"rejected"', b'"Rejected"') + b"Rejected",
    ],
)
def test_damage_is_named_though_the_lines_have_no_checksums(study, damage):
    for file in study / "results/verdicts.jsonl", study / "project/answers.jsonl":
        file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(UsageError, match=r"verdicts.jsonl: (line \d+ cannot be read|it is empty)"):
        gpuroi.report(study / "results")
    with pytest.raises(UsageError, match=r"answers.jsonl: (line \d+ cannot be read|it is empty)"):
        gpuroi.suggest(study / "slides", study / "project", count=0)
