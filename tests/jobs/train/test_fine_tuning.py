import subprocess
import sys
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from safetensors.numpy import save_file

import gpuroi
from gpuroi.box import Box
from gpuroi.encoders.backbone import load_backbone, quantize_resnet
from gpuroi.errors import UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.jobs.doctor.self_check import drawn_resnet_weights
from gpuroi.jobs.labelled import fine_tuning
from gpuroi.models.base import LabelledWindow
from gpuroi.models.slic import training
from gpuroi.ops.resnet import resnet
from tests.labelled import QUICK, without_a_cluster, write_labelled
from tests.reference import resnet as reference

pytestmark = pytest.mark.usefixtures("one_thread")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra torch")


@pytest.fixture
def options(tmp_path, monkeypatch):
    without_a_cluster(monkeypatch)
    monkeypatch.setattr(fine_tuning, "CROP_SIDE_PX", 64)
    monkeypatch.setattr(fine_tuning, "CROPS_PER_STEP", 4)
    save_file(drawn_resnet_weights(), file := tmp_path / "resnet.safetensors")
    tuning = {"backbone": "resnet18", "backbone_file": file, "fine_tune": True, "tuning_steps": 2}
    return QUICK | tuning | {"texture": "none", "labels": tmp_path / "masks", "mpp": MPP, "device": "cpu"}


@pytest.fixture
def lessons(monkeypatch):
    """For each trunk in turn: how many windows there were, and those that its crops came from."""
    found, real = [], fine_tuning.PieceIndex.batches

    class Noting(list):
        def __getitem__(self, window):
            found[-1][1].add(int(window))
            return super().__getitem__(window)

    def batches(index, *arguments):
        found.append((len(index.windows), set()))
        index.windows = Noting(index.windows)
        return real(index, *arguments)

    monkeypatch.setattr(fine_tuning.PieceIndex, "batches", batches)
    return found


@needs_torch
def test_the_trunk_in_pytorch_is_the_reference_s():
    import torch

    from gpuroi.encoders.tuning import trunk_features

    rgb, weights = stained_image(64, 80)[0], drawn_resnet_weights()
    tensors = {name: torch.tensor(values).float() for name, values in weights.items()}
    features = trunk_features(torch.tensor(rgb[None]), tensors)[0].permute(1, 2, 0)
    np.testing.assert_allclose(features**2, reference.resnet(rgb, weights) ** 2, atol=2e-3)


@needs_torch
def test_tuning_parts_the_classes_in_the_integers_too(options):
    from gpuroi.encoders.tuning import tune

    def parting(weights):
        cells, tumor = resnet(rgb, quantize_resnet(weights))[..., 128:], truth[8::16, 8::16]
        apart = cells[tumor].mean(axis=0) - cells[~tumor].mean(axis=0)
        return (apart**2).sum() / (cells[tumor].var(axis=0) + cells[~tumor].var(axis=0)).sum()

    rgb, truth = stained_image(256, 256, 1)
    window = LabelledWindow(rgb, Box(0, 0, 256, 256), truth.astype(np.uint8), None, 0)
    index = fine_tuning.PieceIndex([fine_tuning.PieceCutter().observe(window, 1000, False)])
    batches = list(index.batches(np.ones(1, bool), 30, False, 0))
    tuned, untaught = (
        tune(drawn_resnet_weights(), [(crops, change(labels)) for crops, labels in batches], 30, 2, "cpu", 0)
        for change in (np.asarray, partial(np.full_like, fill_value=255))
    )
    assert parting(tuned) > 1.5 * parting(untaught)


@needs_torch
def test_each_half_is_scored_through_a_trunk_that_never_saw_it(options, lessons, tmp_path, monkeypatch):
    images, _ = write_labelled(tmp_path, range(4), (192, 192))
    (tmp_path / "groups.csv").write_text("slide,patient\n0,a\n1,b\n2,a\n3,b\n")
    fits, real = [], training.Fitter.fit

    def fit(fitter, among, *rest):
        fits.append((set(fitter.inputs.window[among].tolist()), fitter.inputs.texture.tobytes()))
        return real(fitter, among, *rest)

    monkeypatch.setattr(training.Fitter, "fit", fit)
    file, options = tmp_path / "model.safetensors", options | {"tuning_steps": 6}
    model = gpuroi.train(images, file, groups=tmp_path / "groups.csv", **options)
    seen = [windows for _, windows in lessons]
    assert sorted(map(sorted, seen)) == [[0, 1, 2, 3], [0, 2], [1, 3]]
    assert [windows for windows, _ in fits] == seen and len({features for _, features in fits}) == 3
    assert model.training["held_out"]["units"] == 2

    frozen = load_backbone("resnet18", options["backbone_file"])
    changed = {name.split(".")[1] for name in frozen if not np.array_equal(frozen[name], model.arrays[name])}
    assert changed == {"layer2", "layer3"}
    script = f"""import sys, gpuroi, numpy
gpuroi.load_model({str(file)!r}).predict(numpy.zeros((40, 30, 3), "uint8"), {MPP})
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@needs_torch
def test_crossval_tunes_without_the_fold_that_it_scores(options, lessons, tmp_path):
    images, _ = write_labelled(tmp_path, range(4), (192, 192))
    assert gpuroi.crossval(images, tmp_path / "scores", folds=2, **options)["pooled"]["images"] == 4
    assert [count for count, _ in lessons] == 6 * [2]


def test_a_window_keeps_only_its_share_of_pixels_but_every_class():
    truth = np.zeros((1024, 1024), np.uint8)
    truth[700:705, 300:305] = 1
    window = LabelledWindow(np.zeros((1024, 1024, 3), np.uint8), Box(0, 0, 1024, 1024), truth, None, 0)
    kept = fine_tuning.PieceCutter().observe(window, 100, False)
    assert len(kept) <= 2 and sum(piece.areas for piece in kept)[1] == 25


def test_further_classes_are_tuned_on_too():
    truth, classes = np.array([[[1, 0, 0, 0, 255]], [[0, 1, 2, 255, 1]]], np.uint8)
    window = LabelledWindow(np.zeros((1, 5, 3), np.uint8), Box(0, 0, 5, 1), truth, None, 0, classes=classes)
    assert fine_tuning.PieceCutter().observe(window, 1, False)[0].truth.tolist() == [[1, 2, 3, 0, 255]]


def test_a_crop_s_labels_stay_on_its_pixels(monkeypatch):
    monkeypatch.setattr(fine_tuning, "SHARE_RESTAINED", 0)
    truth = np.random.default_rng(0).integers(2, size=(150, 400), dtype=np.uint8)
    window = LabelledWindow(np.dstack(3 * [truth]), Box(32, 0, 400, 150), truth[:, 32:], None, 0)
    index = fine_tuning.PieceIndex([fine_tuning.PieceCutter().observe(window, 1000, False)])
    for rgb, labels in index.batches(np.ones(1, bool), 3, False, 0):
        assert 0.5 < (labels != 255).mean() < 0.8 and (rgb[..., 0] == labels)[labels != 255].all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"backbone": "none", "tuning_steps": None, "texture": "full"},
            'fine_tune=True does nothing with backbone="none"',
        ),
        ({"fine_tune": None}, "tuning_steps= does nothing"),
        pytest.param({}, "at least two slides", marks=needs_torch),
    ],
)
def test_what_cannot_be_tuned_is_refused(options, tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        gpuroi.train(write_labelled(tmp_path, [0], (192, 192))[0], **options | changes)


def test_without_the_extra_it_says_what_to_install(options, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match=r"fine_tune=True needs torch; run pip install 'gpuroi\[torch\]'"):
        gpuroi.train(write_labelled(tmp_path, [0], (192, 192))[0], **options)
