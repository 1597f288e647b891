import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from gpuroi.errors import UsageError
from gpuroi.models.base import model_hash
from gpuroi.models.model_file import load_model, model_bytes
from tests.models.slic.small_models import SMALL_DEFAULT, SMALL_PAPER, trained


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "modèle.safetensors"
    path.write_bytes(model_bytes(trained(SMALL_PAPER)))
    return path


@pytest.mark.parametrize("settings", [SMALL_DEFAULT, SMALL_PAPER])
def test_a_model_comes_back_whole(path, settings):
    model = trained(settings)
    path.write_bytes(model_bytes(model))
    loaded = load_model(path)
    assert (loaded.hash, loaded.settings, loaded.training) == (model.hash, model.settings, model.training)
    np.testing.assert_equal(loaded.arrays, model.arrays)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "damaged"),
        (lambda data: data[: len(data) // 2], "damaged"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(rb"\"format\": 4", rb"\"format\": 5"), "newer"),
        (lambda data: safetensors.numpy.save({"a": np.zeros(1)}), "not a gpuroi model"),
        (lambda data: safetensors.numpy.save({}, {"gpuroi": json.dumps([1])}), "damaged"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=f"modèle.*{message}"):
        load_model(path)


def test_a_model_of_format_1_predicts_what_it_did():
    """It was trained on drawn images, and stored with an image and the probabilities that it gave."""
    stored = Path(__file__).with_name("stored")
    model, sample = load_model(stored / "format-1.safetensors"), np.load(stored / "format-1.npz")
    assert (model.settings.backbone, model.settings.windows_px, model.mpp) == ("none", (40, 128), 0.778)
    assert model.hash == "ad8e3b97ea64f88b" and not model.settings.applies_icc
    assert np.ptp(sample["probability"]) > 0.5
    np.testing.assert_array_equal(model.predict(sample["rgb"], 0.778), sample["probability"])


def test_a_model_of_format_3_keeps_its_colors_and_hash_when_it_is_written_again(path):
    model = trained(SMALL_PAPER)
    described = model.described()
    assert described["settings"].pop("applies_icc")
    about = {"format": 3, "hash": model_hash(described, model.arrays), "model": described, "training": {}}
    safetensors.numpy.save_file(
        {k: np.array(v, order="C") for k, v in model.arrays.items()}, path, {"gpuroi": json.dumps(about)}
    )
    path.write_bytes(model_bytes(load_model(path)))
    assert (load_model(path).hash, load_model(path).settings.applies_icc) == (about["hash"], False)


def test_arrays_that_would_overrun_a_kernel_are_refused(path):
    model = trained(SMALL_PAPER)
    short = replace(model, arrays=model.arrays | {"ring_weights": model.arrays["ring_weights"][:3]})
    path.write_bytes(model_bytes(short))
    with pytest.raises(UsageError, match="do not fit"):
        load_model(path)


def test_a_shift_that_processors_would_disagree_on_is_refused(path):
    model = trained(SMALL_DEFAULT)
    shifts = {"resnet.stem.shifts": np.full(64, 32, np.int32)}
    path.write_bytes(model_bytes(replace(model, arrays=model.arrays | shifts)))
    with pytest.raises(UsageError, match="out of range"):
        load_model(path)


def test_prediction_needs_no_library_beyond_numpy_numba_and_safetensors(path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["sklearn", "cv2", "PIL", "shapely", "dask", "tifffile", "threadpoolctl"]))
import gpuroi, numpy
print(gpuroi.load_model({str(path)!r}).predict(numpy.zeros((40, 30, 3), "uint8"), 0.5).shape)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "(40, 30)\n"
