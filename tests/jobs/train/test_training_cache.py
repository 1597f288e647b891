import os
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import gpuroi
from gpuroi.jobs import survey
from gpuroi.jobs.demo.synthetic import MPP
from gpuroi.jobs.labelled import observing
from gpuroi.models.slic.training import SlicTrainer
from tests.jobs.train.test_command import write_outlines
from tests.labelled import with_a_quick_default, without_a_cluster, write_labelled


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUROI_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/training"


@pytest.fixture
def train(tmp_path, monkeypatch, cache):
    """Gives the model's hash, and how many windows were worked on."""
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)
    images, masks = write_labelled(tmp_path, [0, 1, 2], (192, 192))

    def train(*corrections, **options):
        with mock.patch.object(SlicTrainer, "observe", autospec=True, side_effect=SlicTrainer.observe) as spy:
            model = gpuroi.train(images, labels=[masks, *corrections], mpp=MPP, classes="Tumor", **options)
        return model.hash, spy.call_count

    return train


def test_only_a_corrected_window_is_read_again_and_the_model_is_the_same(train, tmp_path, monkeypatch):
    first, windows = train()
    assert windows == 3 and train() == (first, 0)
    write_outlines(tmp_path / "corrections/1.geojson", Tumor=[(0, 0, 40, 40)], Stroma=[(60, 60, 120, 120)])
    corrected, windows = train(tmp_path / "corrections")
    assert windows == 1 and corrected != first
    monkeypatch.setenv("GPUROI_CACHE", "off")
    assert train(tmp_path / "corrections") == (corrected, 3)


@pytest.mark.parametrize("changed", ["images", "masks"])
def test_one_changed_pixel_is_noticed(train, tmp_path, changed):
    train()
    pixels = np.array(Image.open(path := tmp_path / changed / "2.png"))
    pixels[96, 96] ^= 255
    Image.fromarray(pixels).save(path)
    assert train()[1] == 1


@pytest.mark.parametrize("options", [{"seed": 1}, {"samples": 300}, {"compactness": 9}])
def test_other_options_read_everything(train, options):
    train()
    assert train(**options)[1] == 3


def test_a_damaged_entry_is_made_again(train, cache):
    first, _ = train()
    for kind in ("*-*", "?" * 16 + ".*"):
        os.truncate(next(cache.glob(kind)), 100)
    assert train() == (first, 1)


def test_zeroed_bytes_and_an_upgrade_change_no_model(train, cache, monkeypatch):
    first, _ = train()
    for path in cache.iterdir():
        whole, middle = path.read_bytes(), path.stat().st_size // 2
        path.write_bytes(whole[:middle] + bytes(256) + whole[middle + 256 :])
    assert train() == (first, 3) and train() == (first, 0)
    monkeypatch.setattr(gpuroi, "__version__", "99.0")
    assert train() == (first, 3)


def test_the_cache_is_bounded_and_private(train, cache, monkeypatch):
    train()
    assert cache.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(observing, "MOST_BYTES", most := sum(f.stat().st_size for f in cache.iterdir()))
    train(seed=1)
    assert 0 < sum(file.stat().st_size for file in cache.iterdir()) <= most
    cache.chmod(0o777)
    assert train(seed=1)[1] == 3


def test_tissue_is_found_again_only_on_a_changed_slide_and_no_name_is_kept(
    train, tmp_path, cache, monkeypatch
):
    train()
    monkeypatch.setattr(survey, "survey_slide", spy := mock.Mock(wraps=survey.survey_slide))
    Image.open(path := tmp_path / "images/2.png").rotate(180).save(path)
    changed, _ = train()
    assert [call.args[0].path for call in spy.call_args_list] == [path]
    assert not any(b".png" in file.read_bytes() or b"JFIF\0" in file.read_bytes() for file in cache.iterdir())
    monkeypatch.setenv("GPUROI_CACHE", "off")
    assert train()[0] == changed
