import numpy as np
import pytest

import gpuroi
from gpuroi.cli.main import main
from gpuroi.jobs.demo.synthetic import MPP
from gpuroi.models.fitting import holdout
from gpuroi.models.score import held_out_text
from tests.labelled import with_a_quick_default, without_a_cluster, write_labelled

OLD = {"f1": 0.8, "precision": 0.7, "recall": 0.9, "baseline_f1": 0.5, "split": "groups"}


def study(rng, patients, skill=1.5):
    """The scores on patients who differ in how well they are called."""
    window = np.repeat(np.arange(patients), 60)
    tumor = rng.random(len(window)) < 0.4
    score = (tumor - 0.5) * skill * rng.uniform(0, 2, patients)[window] + rng.normal(size=len(window))
    probability, weight = holdout.logistic(score), np.ones(len(window))
    folds = holdout.split_folds(
        list(map(str, range(patients))), window, np.zeros((len(window), 2)), tumor, 4, 0
    )
    threshold = 0.5 if skill else holdout.best_threshold(probability, tumor, weight)
    return holdout.held_out_scores(probability, tumor, weight, threshold, folds)


def test_the_interval_holds_the_score_on_all_patients_about_19_times_in_20():
    rng = np.random.default_rng(0)
    true = study(rng, 2000)["f1"]
    intervals = [study(rng, 20)["interval"]["f1"] for _ in range(200)]
    assert 0.9 <= np.mean([low <= true <= high for low, high in intervals]) <= 0.99


def test_a_model_that_guesses_is_called_no_better_than_the_baseline():
    rng = np.random.default_rng(0)
    assert all("no better than calling" in held_out_text(study(rng, 10, 0))[1] for _ in range(20))
    assert "no better" not in " ".join(held_out_text(study(rng, 10, 3)))


def test_samples_that_were_not_held_out_have_no_interval():
    tumor = np.array([True, False])
    folds = holdout.split_folds("a", np.zeros(2, int), np.zeros((2, 2)), tumor, 4, 0)
    scores = holdout.held_out_scores(tumor * 1.0, tumor, np.ones(2), 0.5, folds)
    assert scores["interval"] is None
    assert held_out_text(scores)[0].startswith("Training F1 1.000; ")


def test_a_stored_score_without_an_interval_is_still_told():
    score, scope = held_out_text(OLD)
    assert score.startswith("Held-out F1 0.800; precision 0.700") and "only if --groups" in scope
    assert "is no better" in held_out_text(OLD | {"f1": 0.5})[1]


@pytest.mark.parametrize(
    ("method", "seeds", "grouped", "scope"),
    [
        ("risp", [0], False, "only more tissue of those images"),
        ("risp", [0, 1], True, "2 patients was held out, so it covers new patients"),
        ("mroid", [0, 1], False, "Without --groups it does not tell about new patients"),
    ],
)
def test_train_and_inspect_say_what_the_score_covers(
    tmp_path, monkeypatch, capsys, method, seeds, grouped, scope
):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)
    monkeypatch.chdir(tmp_path)
    write_labelled(tmp_path, seeds, (256, 256))
    (tmp_path / "p.csv").write_text("slide,patient\n0,0\n1,1\n")
    command = f"train images --labels masks -o m.safetensors --mpp {MPP} --method {method}"
    assert main((command + " --groups p.csv" * grouped).split()) == 0
    held_out = gpuroi.load_model("m.safetensors").training["held_out"]
    low, high = held_out["interval"]["f1"]
    assert low <= held_out["f1"] <= high and held_out.keys() >= OLD.keys()
    trained = capsys.readouterr().out
    assert main(["inspect", "m.safetensors"]) == 0
    for printed in (trained, capsys.readouterr().out):
        assert scope in printed and f"(95%: {low:.3f} to {high:.3f})" in printed
