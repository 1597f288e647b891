import json
import shutil
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import shapely
from PIL import Image

import gpuroi
from gpuroi.cli.main import main
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.jobs.suggest import sample
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.encoding import Encoding
from gpuroi.jobs.suggest.project import Project
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.models.model_file import load_model, model_bytes
from gpuroi.settings.slic import PRESETS
from tests.answering import (
    NAMES,
    answer_all,
    drawn,
    edit_features,
    f1_and_area_ratio,
    scanned,
    true_class,
)
from tests.models.slic.small_models import SMALL_DEFAULT, drawn_backbone

quick_model = cache(synthetic_model)


def test_the_first_squares_are_small_typical_or_random_and_have_no_class(project):
    squares = Project(project).squares()
    assert Counter(square.kind for square in squares) == {"typical": 40, "random": 10}
    assert {square.slide for square in squares} == set(NAMES)
    assert len({(square.slide, square.box) for square in squares}) == 50
    assert all(50 < side * MPP <= 80 for square in squares for side in square.box.shape)
    for path in (project / "labels").iterdir():
        features = json.loads(path.read_text())["features"]
        # Nothing in a file tells a random square from another.
        assert len({json.dumps(feature["properties"]) for feature in features}) == 1
        assert "classification" not in features[0]["properties"]


def test_a_mixed_random_square_is_scored_at_a_point_in_it(slides, answered):
    mixed = [own for own in Project(answered).squares() if (own.kind, own.label) == ("random", "Ignore*")]
    before = suggest(slides, answered, count=len(mixed))
    assert before.score.unsure == len(mixed) > 0
    for point in before.added:
        assert (point.kind, point.box.width) == ("point", mixed[0].box.width // 8)
        assert any(own.slide == point.slide and own.box.joined(point.box) == own.box for own in mixed)
        is_tumor = drawn(point.slide)[1][point.box.y0, point.box.x0]
        Project(answered).answer(point.id, "Tumor" if is_tumor else "Other")
    after = suggest(slides, answered, count=5)
    assert (after.score.squares, after.score.unsure) == (before.score.squares, 0)
    assert "point" not in {square.kind for square in after.added}


def test_answers_make_a_model_that_predict_runs_and_the_next_squares_are_doubtful(
    slides, answered, tmp_path, monkeypatch
):
    before = Project(answered).squares()
    monkeypatch.setattr(Encoding, "encode_patch", None)  # The sample is encoded once.
    found = suggest(slides, answered, count=20)
    assert Counter(square.kind for square in found.added) == {"doubtful": 12, "random": 4, "point": 4}
    assert Project(answered).squares() == before + found.added
    assert (found.pending, found.answers, found.score.squares) == (20, 50, 10)
    assert found.score.accuracy.low < found.score.accuracy.value <= found.score.accuracy.high

    model = load_model(answered / "model.safetensors")
    f1, area_ratio = f1_and_area_ratio(model)
    assert model.classes == ("Tumor",)
    assert f1 > 0.85
    assert 0.85 < area_ratio < 1.15
    (result,) = gpuroi.predict(slides / "a.tif", answered / "model.safetensors", tmp_path / "results")
    assert result["tumor_fraction"] == pytest.approx(drawn("a")[1].mean(), rel=0.1)
    assert not result["flags"]
    assert "random squares" in (tmp_path / "results/report.html").read_text()


def test_the_same_seed_gives_the_same_squares(slides, project, tmp_path):
    def places(folder):
        return [(square.slide, square.box) for square in Project(folder).squares()]

    for seed in (0, 1):
        suggest(slides, tmp_path / str(seed), seed=seed)
    assert places(tmp_path / "0") == places(project) != places(tmp_path / "1")


def test_several_classes(slides, project, caplog):
    def class_at(name, box):
        label = true_class(name, box)
        return label if label != "Other" else "Stroma" if name == "a" else "Other"

    answer_all(project, class_at)
    edit_features(
        project / "labels/b.geojson", lambda f: f[0]["properties"].update(classification={"name": "Fat"})
    )
    model = suggest(slides, project, count=5).model
    assert model.classes == ("Tumor", "Stroma")
    assert "Fat has only 1 answer" in caplog.text
    stroma = [
        load_model(project / "model.safetensors").predict_classes(scanned(n), MPP)["Stroma"] for n in "ab"
    ]
    assert stroma[0].mean() > stroma[1].mean()
    assert stroma[0][drawn("a")[1]].mean() < stroma[0][~drawn("a")[1]].mean() / 2


def test_classes_without_tumor(slides, project):
    names = {"Tumor": "Gland", "Other": "Stroma"}
    answer_all(project, lambda *square: names.get(true_class(*square), "Ignore*"))
    assert suggest(slides, project, count=0).model is None
    model = suggest(slides, project, count=0, classes="Gland,Stroma").model
    assert model.classes == ("Gland", "Stroma")
    assert gpuroi.train(slides, labels=project / "labels").hash == model.hash


@pytest.mark.parametrize("method", ["risp", "mroid"])
def test_a_model_is_the_start_and_answers_adapt_it(slides, tmp_path, method):
    start = quick_model(method)
    found = suggest(slides, tmp_path, model=start, count=15)
    assert found.model.hash == start.hash
    assert {square.kind for square in found.added} == {"doubtful", "random"}
    # One answer could teach nothing by itself, and the project remembers the model.
    clear = next(each for each in found.added if true_class(each.slide, each.box) != "Ignore*")
    Project(tmp_path).answer(clear.id, true_class(clear.slide, clear.box))
    adapted = suggest(slides, tmp_path, count=0).model
    assert adapted.hash != start.hash
    assert f1_and_area_ratio(adapted)[0] > 0.8


def test_answers_overrule_the_starting_model(slides, project):
    opposite = {"Tumor": "Other", "Other": "Tumor"}
    answer_all(project, lambda *square: opposite.get(true_class(*square), "Ignore*"))
    found = suggest(slides, project, model=quick_model("risp"), count=0)
    assert f1_and_area_ratio(found.model)[0] < 0.3


def test_the_projects_own_model_is_no_start_and_one_that_saw_the_squares_voids_their_score(slides, answered):
    own = suggest(slides, answered, count=0).model
    assert suggest(slides, answered, model=answered / "model.safetensors", count=0).model.hash == own.hash
    assert suggest(slides, answered, model=replace(own, threshold=0.4), count=0).score is None


def test_the_default_encoders_fold_into_a_model(slides, answered, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", SMALL_DEFAULT)
    monkeypatch.setattr("gpuroi.models.slic.training.load_backbone", lambda *_: dict(drawn_backbone()))
    suggest(slides, answered, count=0, working_mpp=SMALL_DEFAULT.working_mpp)
    assert f1_and_area_ratio(load_model(answered / "model.safetensors"))[0] > 0.85
    assert len(list((answered / "sample").glob("?" * 16))) == 1


def test_a_broken_slide_fails_alone_and_a_replaced_one_is_noticed(slides, answered, tmp_path, capsys):
    own = shutil.copytree(slides, tmp_path / "slides")
    (own / "broken.tif").write_bytes(b"II*\0" + bytes(100))
    write_pyramid(own / "c.tif", drawn("d")[0])
    assert main(["suggest", str(own), "-o", str(answered), "--count", "10"]) == 1
    errors = capsys.readouterr().err
    assert "broken.tif" in errors
    assert "not the file on which the squares of c were chosen" in errors
    assert {square.slide for square in Project(answered).pending()} <= {"a", "b"}
    assert len(Project(answered).pending()) == 10


def test_a_damaged_label_file_is_named_and_left_alone(slides, answered):
    (path := answered / "labels/a.geojson").write_text(cut := path.read_text()[:-40])
    found = suggest(slides, answered, count=10)
    assert "cut short" in found.failed["a"]
    assert path.read_text() == cut
    assert len(found.added) == 10


def test_a_file_of_no_slide_or_of_another_is_named(slides, answered, caplog):
    shutil.copy(answered / "labels/a.geojson", answered / "labels/export.geojson")
    write_geojson(answered / "labels/b.json", [(shapely.box(5000, 0, 5068, 68), qupath_properties("Tumor"))])
    assert "lie outside it" in suggest(slides, answered, count=0).failed["b"]
    assert "export.geojson is named after none" in caplog.text


def test_the_sample_is_the_same_on_a_gpu(tmp_path, cupy):
    write_pyramid(slide := tmp_path / "a.tif", stained_image(210, 280)[0])
    samples = []
    for device in ("cpu", "cuda"):
        suggest(slide, tmp_path / device, count=5, device=device, model=quick_model("risp"))
        samples.append({path.name: path.read_bytes() for path in (tmp_path / device).glob("sample/*/*")})
    assert samples[0] == samples[1]


def test_a_model_that_someone_put_there_is_kept(slides, answered):
    (answered / "model.safetensors").write_bytes(theirs := model_bytes(quick_model("risp")))
    suggest(slides, answered, count=0)
    answer_all(answered, lambda name, box: "Tumor" if name == "a" else "Other")
    suggest(slides, answered, count=0)
    assert [path.read_bytes() for path in answered.glob("model.kept-*")] == [theirs]


def test_the_sample_is_bounded_grows_in_stages_and_covers_every_slide(tmp_path, monkeypatch):
    (tmp_path / "slides").mkdir()
    for seed in range(6):
        Image.fromarray(stained_image(384, 384, seed)[0]).save(
            tmp_path / f"slides/{seed}.png", compress_level=0
        )
    monkeypatch.setattr(sample, "MOST_SQUARES", 60)
    monkeypatch.setattr(sample, "FIRST_STAGE", 2)
    squares_at_each_patch, encode = [], Encoding.encode_patch

    def watched(*arguments):
        squares_at_each_patch.append(len(Project(tmp_path / "project").squares()))
        patch = encode(*arguments)
        assert len(patch["boxes"]) == 10
        return patch

    monkeypatch.setattr(Encoding, "encode_patch", watched)
    found = suggest(tmp_path / "slides", tmp_path / "project", count=20)
    assert squares_at_each_patch == [0, 0, 4, 4, 4, 4]
    assert len(found.added) == 20
    assert found.added[0].box.shape == (48, 48)  # Without a pixel size.


def test_a_large_slide_is_sampled_in_patches_and_random_squares_lie_anywhere(tmp_path, monkeypatch):
    tissue = np.ones((1000, 2200), bool)
    tissue[:, :700] = False
    write_pyramid(tmp_path / "slide.tif", stained_image(*tissue.shape, tissue=tissue)[0])
    monkeypatch.setattr(sample, "PATCHES", 1)
    added = suggest(tmp_path / "slide.tif", tmp_path / "project", count=50).added
    spans = {kind: np.ptp([s.box.x0 for s in added if s.kind == kind]) for kind in ("typical", "random")}
    assert spans["typical"] < 720 < spans["random"]
    assert min(square.box.x1 for square in added) > 700


def test_every_square_can_be_used_up(slides, project):
    assert len(suggest(slides, project, count=1000).added) == 3 * 10 * 11 - 50
    assert suggest(slides, project).added == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": -1}, "count"),
        ({"classes": "Tumor,Tissue"}, "meaning of its own"),
        ({"classes": "Tumor=1"}, "only names"),
        ({"model": "missing.safetensors"}, "no such model"),
    ],
)
def test_a_wrong_call_writes_nothing(slides, tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        gpuroi.suggest(slides, tmp_path / "project", **options)
    assert not (tmp_path / "project").exists()
