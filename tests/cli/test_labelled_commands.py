"""`train`, `evaluate` and `crossval` as a user calls them, rightly and wrongly."""

import errno
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

import gpuroi
from gpuroi.cli.main import main
from gpuroi.settings.fields import option_name
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.slic import SlicSettings
from tests.labelled import with_a_quick_default, without_a_cluster, write_labelled

LABELLED = "images --labels masks --mpp 0.778"
TRAIN = f"train {LABELLED} -o model.safetensors"
CROSSVAL = f"crossval {LABELLED} -o out"
EVALUATE = f"evaluate {LABELLED} --model model.safetensors -o out"


@pytest.fixture(autouse=True)
def _two_images(tmp_path, monkeypatch):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)
    monkeypatch.chdir(tmp_path)
    write_labelled(tmp_path, [0, 1], (256, 320))


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(capsys, command, status, *words):
    before = files()
    assert main(command.split()) == status
    errors = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1 and all(word in errors[0] for word in words), errors
    assert files() == before


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:4000])


FAULTS = {
    "not an image": (lambda: Path("images/1.png").write_text("hello"), 1, "1.png"),
    "truncated": (lambda: cut_short("images/1.png"), 1, "1.png"),
    "mask of another shape": (lambda: Image.new("L", (320, 200), 255).save("masks/1.png"), 2, "320 × 200"),
    "no labels": (lambda: Path("masks/1.png").unlink(), 2, "no labels"),
    "no tumor": (lambda: [Image.new("L", (320, 256)).save(f"masks/{i}.png") for i in "01"], 2, "no tumor"),
    "only tumor": (
        lambda: [Image.new("L", (320, 256), 1).save(f"masks/{i}.png") for i in "01"],
        2,
        "only tumor",
    ),
    "no tissue": (
        lambda: [Image.new("RGB", (320, 256), (250 + i,) * 3).save(f"images/{i}.png") for i in (0, 1)],
        2,
        "tissue",
    ),
}


@pytest.mark.parametrize("command", [TRAIN, CROSSVAL])
@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_gets_one_line_and_changes_no_file(capsys, command, fault):
    Path("model.safetensors").write_text("an earlier model")
    plant, status, word = FAULTS[fault]
    plant()
    assert_refused(capsys, command, status, word)


@pytest.mark.parametrize(
    ("command", "word"),
    [
        (f"train {LABELLED} -o masks", "folder"),
        (f"train {LABELLED} -o masks/0.png", "no model"),
        (f"train {LABELLED} -o masks/0.png/model.safetensors", "cannot write"),
        (f"crossval {LABELLED} -o masks/0.png/out", "cannot write"),
        (f"{TRAIN} --classifier forest", "--method risp has no setting --classifier"),
        (f"{TRAIN} --method unet", "risp, mroid"),
        (f"{TRAIN} --cell-px 1", "--cell-px"),
        (f"{CROSSVAL} --folds 1", "--folds"),
        (EVALUATE, "no such model"),
    ],
)
def test_wrong_calls(capsys, command, word):
    assert_refused(capsys, command, 2, word)


@pytest.mark.parametrize("command", [TRAIN, CROSSVAL])
def test_cuda_without_a_gpu(capsys, monkeypatch, command):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_refused(capsys, f"{command} --device cuda", 2, "CuPy is not installed", "--device cpu")


def test_a_comma_in_the_labels_path():
    Path("masks").rename("masks, checked")
    assert main(["train", "images", "--labels", "masks, checked", "-o", "model", "--dry-run"]) == 0


def test_a_users_table_is_not_replaced(capsys):
    Path("groups.csv").write_text("slide,patient\n0,a\n1,b\n")
    assert_refused(capsys, f"crossval {LABELLED} --groups groups.csv -o .", 2, "groups.csv")


@pytest.mark.parametrize("more", ["", "--backbone resnet18 --backbone-file model.safetensors"])
def test_weights_that_are_no_model_are_not_replaced(capsys, more):
    safetensors.numpy.save_file({"conv1.weight": np.ones(3, np.float32)}, "model.safetensors")
    assert_refused(capsys, f"{TRAIN} {more}", 2, "no model")


def test_training_again_replaces_a_model_and_keeps_what_is_none():
    before = files()
    Path("model.safetensors").write_text("cut short, or someone's notes")
    Path(".gpuroi-partial-1.safetensors").write_text("of a killed run")
    for seed in "01":
        assert main([*TRAIN.split(), "--seed", seed]) == 0
    assert gpuroi.load_model("model.safetensors").training["seed"] == 1
    assert Path("model.kept-1.safetensors").read_text() == "cut short, or someone's notes"
    assert files().keys() - before.keys() == {Path("model.safetensors"), Path("model.kept-1.safetensors")}


def test_a_full_disk_leaves_the_earlier_model(capsys, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    Path("model.safetensors").write_text("an earlier model")
    monkeypatch.setattr("os.fsync", full)
    assert_refused(capsys, TRAIN, 1, "No space left")


@pytest.mark.parametrize("command", [TRAIN, CROSSVAL])
def test_a_dry_run_prints_the_labels_and_writes_nothing(capsys, command):
    before = files()
    assert main([*command.split(), "--dry-run"]) == 0
    assert capsys.readouterr().err.count("(tumor)") == 2 and files() == before


def test_every_setting_is_an_option(capsys):
    assert main(["train", "--help"]) == 0
    listed = capsys.readouterr().out.split()
    unlisted = {
        f.name for f in fields(SlicSettings) + fields(MroidSettings) if option_name(f.name) not in listed
    }
    # Training finds these.
    assert unlisted == {"encoder_revision", "encoder_checksum", "encoder_width", "applies_icc"}


def test_train_then_evaluate(capsys):
    assert main([*TRAIN.split(), "--preset", "paper", "--words", "12"]) == 0
    assert capsys.readouterr().out.startswith("Held-out F1 0.")
    settings = gpuroi.load_model("model.safetensors").settings
    assert (settings.words, settings.compactness) == (12, 5)

    assert main(EVALUATE.split()) == 0
    printed = capsys.readouterr().out
    assert "2 image(s) were used in training" in printed and "F1" not in printed

    write_labelled(Path(), [2, 3], (256, 320))
    cut_short("images/3.png")
    assert main(EVALUATE.split()) == 1
    printed = capsys.readouterr().out
    assert "1 image(s) failed" in printed and "Pooled over 1 image(s)" in printed

    cut_short("model.safetensors")
    assert_refused(capsys, EVALUATE, 2, "damaged model")
