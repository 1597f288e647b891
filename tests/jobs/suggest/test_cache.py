"""What a project can make again."""

import json
import shutil
from base64 import b64decode
from unittest import mock

import numpy as np
import safetensors.numpy

import gpuroi
from gpuroi.files.cache import load
from gpuroi.jobs import survey
from gpuroi.jobs.suggest.command import suggest
from gpuroi.jobs.suggest.encoding import Encoding
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef


def work_of(monkeypatch):
    """Spies on the surveys and the encoded patches."""
    monkeypatch.setattr(survey, "survey_slide", surveys := mock.Mock(wraps=survey.survey_slide))
    patches = mock.create_autospec(Encoding.encode_patch, side_effect=Encoding.encode_patch)
    monkeypatch.setattr(Encoding, "encode_patch", patches)
    return surveys, patches


def test_zeroed_bytes_in_any_file_of_the_sample_change_no_model(slides, answered):
    model = suggest(slides, answered, count=0).model
    files = {path: path.read_bytes() for path in answered.glob("sample/*/*")}
    for path, whole in files.items():
        middle = len(whole) // 2
        path.write_bytes(whole[:middle] + bytes(64) + whole[middle + 64 :])
    assert suggest(slides / "a.tif", answered, count=0).model.hash == model.hash
    assert {path: path.read_bytes() for path in files} == files


def test_an_upgrade_makes_masks_and_features_again(slides, answered, monkeypatch):
    model, (surveys, patches) = suggest(slides, answered, count=0).model, work_of(monkeypatch)
    suggest(slides, answered, count=0)
    assert not surveys.called and not patches.called
    monkeypatch.setattr(gpuroi, "__version__", "99.0")
    assert suggest(slides / "a.tif", answered, count=0).model.hash == model.hash
    assert surveys.call_count == 3 and patches.call_count >= 3


def test_the_last_survey_outlives_its_slide_and_its_release(slides, tmp_path):
    ref = SlideRef.of(shutil.copy(slides / "a.tif", tmp_path))
    found = survey.Surveys(folder := tmp_path / "surveys", RunOptions())[ref]
    ref.path.unlink()
    assert survey.Surveys(folder, RunOptions()).get(ref) == found

    [path] = folder.iterdir()
    slide = load(path).about
    mask = {name: slide["tissue"][name] for name in ("width", "height", "step", "shape")}
    planes = {name: slide["tissue"][name] for name in ("packed_tissue", "packed_near")}
    planes = {name: np.frombuffer(b64decode(text), np.uint8) for name, text in planes.items()}
    slide = {name: slide[name] for name in ("info", "mpp", "fingerprint", "stain")}
    as_in_0_3 = {"slide": slide | {"tissue_px": 1.0, "version": [1, 2]}, "mask": mask}
    safetensors.numpy.save_file(planes, path, {"about": json.dumps(as_in_0_3)})
    old = survey.Surveys(folder, RunOptions()).get(ref)
    assert (old.info, old.fingerprint, old.tissue_px) == (found.info, found.fingerprint, found.tissue_px)
