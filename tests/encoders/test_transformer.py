"""A transformer's cells, and the models that use them."""

import shutil
import sys
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import gpuroi
from gpuroi.box import Box
from gpuroi.cli.main import main
from gpuroi.encoders.base import Place
from gpuroi.encoders.transformer import encoder
from gpuroi.encoders.transformer.crops import CROP_PX, OVERLAP_PX, crop_lines
from gpuroi.errors import EncoderError, UsageError
from gpuroi.jobs.demo.synthetic import MPP, stained_image
from gpuroi.models.slic.features import recipe_for
from gpuroi.settings.slic import DEFAULT
from tests.encoders.small_transformers import change_config, needs_the_extra, write_transformers
from tests.labelled import QUICK, without_a_cluster, write_labelled

pytestmark = pytest.mark.usefixtures("one_thread")

MEAN_TOLERANCE, LARGEST_TOLERANCE = 0.002, 0.03
"""Of probabilities in half precision, as docs/encoders.md states them."""


@pytest.fixture(scope="module")
def study(tmp_path_factory, one_thread):
    """A model that leans on a small transformer's tokens."""
    root = tmp_path_factory.mktemp("private-place")
    write_transformers(folder := root / "tiny")
    images, masks = write_labelled(root, [0, 1])
    options = QUICK | {"texture": "none", "restainings": 1, "labels": masks, "mpp": MPP, "device": "cpu"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        without_a_cluster(monkeypatch)
        model = gpuroi.train(images, root / "model.safetensors", encoder=folder, **options)
    return SimpleNamespace(folder=folder, images=images, file=root / "model.safetensors", model=model)


@pytest.mark.parametrize("patch_px", [8, 14, 16, 32])
@pytest.mark.parametrize("length_px", [1, 100, 224, 225, 392, 1001])
def test_every_cell_is_a_mean_of_the_tokens_around_it(length_px, patch_px):
    count = -(-length_px // 16)
    totals, places = np.zeros((2, count))
    for line in crop_lines(0, length_px, 0, count, patch_px):
        assert len(line.pixels) == CROP_PX
        totals[line.cells] += line.shares.sum(axis=1)
        places[line.cells] += line.shares @ line.pixels.reshape(-1, patch_px).mean(axis=1)
    np.testing.assert_allclose(totals, 1, atol=1e-6)
    assert np.abs(places - (np.arange(count) * 16 + 7.5))[1:-1].max(initial=0) < max(patch_px / 2, 6)


def test_crops_that_disagree_fade_into_each_other():
    values = np.zeros(100)
    for index, line in enumerate(crop_lines(0, 1600, 0, 100, 14)[:-1]):
        values[line.cells] += index % 2 * line.shares.sum(axis=1)
    assert np.ptp(values) > 0.99 and np.abs(np.diff(values[:80])).max() < 1.15 * 16 / OVERLAP_PX


@needs_the_extra
def test_a_model_finds_tumor_and_holds_neither_weights_nor_path(study):
    model, (rgb, tumor) = gpuroi.load_model(study.file, study.folder), stained_image(300, 300, 7)
    assert ((model.predict(rgb, MPP) >= model.threshold) == tumor).mean() > 0.75
    assert (model.settings.encoder, model.settings.encoder_width) == ("tiny", 24)
    assert model.hash == study.model.hash and b"private-place" not in study.file.read_bytes()
    assert study.file.stat().st_size < (study.folder / "model.safetensors").stat().st_size / 3


@needs_the_extra
def test_a_tile_equals_its_part_of_an_untiled_pass(study):
    rgb, model = stained_image(1300, 1400, seed=6)[0], study.model
    rgb[200:700, :600] = 255
    extent = Box.of_shape(rgb.shape)
    whole = model.predict_tile(rgb, extent, extent).probability
    for core in (Box(640, 640, 768, 704), Box(0, 576, 64, 640), Box(1344, 1280, 1400, 1300)):
        window = model.window(core, extent)
        assert window.width < extent.width
        tile = model.predict_tile(rgb[window.slices], window, core)
        np.testing.assert_array_equal(tile.probability, whole[core.slices])
    # Crops from the window's own corner would not do.
    adrift = model.predict_tile(rgb[window.slices], window.relative_to(window), core.relative_to(window))
    assert not np.array_equal(adrift.probability, tile.probability)


@needs_the_extra
def test_only_wanted_crops_are_encoded_and_white_ones_once(study, monkeypatch):
    own, seen = recipe_for(study.model.settings).on_cells[-1], []
    reader = encoder._readers[own.checksum]
    monkeypatch.setattr(reader, "tokens", lambda crops, real=reader.tokens: seen.extend(crops) or real(crops))
    own.encode(stained_image(900, 900)[0], {}, 0, Place(0, 0, Box(15, 15, 20, 20)))
    own.encode(np.full((900, 900, 3), 255, np.uint8), {}, 0)
    assert len(seen) == 2


def check_agreement(first, second):
    difference = np.abs(first - second)
    assert difference.mean() <= MEAN_TOLERANCE and difference.max() <= LARGEST_TOLERANCE


@needs_the_extra
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_in_batches_agrees(study, monkeypatch, precision):
    import torch

    rgb = stained_image(400, 400, 3)[0]
    exact = study.model.predict(rgb, MPP)
    monkeypatch.setattr("gpuroi.encoders.transformer.network._computes_in", lambda *_: True)
    for reader in sys.modules["gpuroi.encoders.transformer.encoder"]._readers.values():
        monkeypatch.setattr(reader, "_precision", getattr(torch, precision))
    monkeypatch.setattr("gpuroi.encoders.transformer.network._CROPS_AT_ONCE", {"cpu": 4})
    check_agreement(study.model.predict(rgb, MPP), exact)


@needs_the_extra
def test_a_network_that_overflows_in_half_precision_goes_on_in_float32(monkeypatch):
    import torch

    from gpuroi.encoders.transformer.network import TokenNetwork, TokenReader

    def large_tokens(_, colors):
        return (1000 * colors[:, :, ::14, ::14]).flatten(2).mT @ (1000 * torch.eye(3))

    network = TokenNetwork(None, large_tokens, 14, 3, 0, ((0.5,) * 3, (0.5,) * 3))
    rgb, place = stained_image(224, 224, 3)[0], Place(0, 0, Box(0, 0, 14, 14))
    exact = TokenReader(network).cells(rgb, place)
    monkeypatch.setattr("gpuroi.encoders.transformer.network._computes_in", lambda *_: True)
    assert np.ptp(exact) and np.array_equal(TokenReader(network).cells(rgb, place), exact)


@needs_the_extra
@pytest.mark.gpu
def test_the_gpu_agrees(study):
    cupy, rgb = sys.modules["cupy"], stained_image(1300, 1400, 3)[0]
    with cupy.cuda.Stream(non_blocking=True):
        check_agreement(study.model.predict(cupy.asarray(rgb), MPP).get(), study.model.predict(rgb, MPP))


@needs_the_extra
def test_a_device_s_image_is_shared_on_the_lane_s_stream(study, monkeypatch):
    import torch

    from gpuroi.encoders.transformer.network import _beside

    class OnDevice(np.ndarray):
        device = SimpleNamespace(id=3)

    cuda, entered = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=77)), []
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnDevice, cuda=cuda))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda *stream: stream)
    monkeypatch.setattr(torch.cuda, "stream", lambda stream: nullcontext(entered.append(stream)))
    rgb = np.zeros((8, 8, 3), np.uint8).view(OnDevice)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(UsageError, match="--device cpu"), _beside(rgb):
        pass
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.raises(MemoryError), _beside(rgb) as image:
        assert image.data_ptr() == rgb.ctypes.data and entered == [(77, 3)]
        raise torch.OutOfMemoryError


@needs_the_extra
def test_the_weights_go_to_a_device_once_and_stay_on_the_processor_too(study, monkeypatch):
    import torch

    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=list))
    reader, other = encoder._readers[study.model.settings.encoder_checksum], torch.device("meta")
    assert reader.tokens(torch.zeros((2, 224, 224, 3), dtype=torch.uint8)).shape == (2, 16, 16, 24)
    assert reader._module_on(other) is reader._module_on(other)
    assert {each.device for each in reader._module_on(other).parameters()} == {other}
    assert not any(each.is_meta for each in reader.network.module.parameters())


@needs_the_extra
def test_a_run_loads_the_weights_once_and_records_no_path(study, tmp_path, monkeypatch):
    from gpuroi.encoders.transformer import network

    without_a_cluster(monkeypatch)
    built = []
    monkeypatch.setattr(encoder, "_readers", {})
    monkeypatch.setattr(network, "build", lambda files, real=network.build: built.append(1) or real(files))
    moved = shutil.copytree(study.folder, tmp_path / "moved-here")
    options = f"--model {study.file} --encoder-folder {moved} --mpp {MPP} --tile-size 256 --device cpu"
    assert main(f"predict {study.images / '0.png'} -o {tmp_path / 'out'} {options}".split()) == 0
    assert built == [1] and "moved-here" not in (tmp_path / "out/0/result.json").read_text()


@needs_the_extra
@pytest.mark.parametrize("command", [gpuroi.predict, gpuroi.evaluate])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("no folder", "came from a folder; give that with encoder_folder="),
        ("other weights", "checksum differs"),
        ("another config", "checksum differs"),
        ("no extra", r"needs torch and transformers; run pip install 'gpuroi\[torch\]'"),
    ],
)
def test_prediction_stops_before_any_slide(study, tmp_path, monkeypatch, command, fault, message):
    folder = shutil.copytree(study.folder, tmp_path / "copy")
    if fault == "other weights":
        weights = folder / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-4] + b"1234")
    if fault == "another config":
        change_config(folder, num_attention_heads=4)
    if fault == "no extra":
        for package in ("torch", "transformers"):
            monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(EncoderError, match=message):
        command(
            study.images,
            study.file,
            tmp_path / "out",
            encoder_folder=None if fault == "no folder" else folder,
        )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder_folder": "somewhere"}, "does nothing without encoder="),
        ({"encoder": "uni", "method": "mroid"}, "has no setting encoder="),
        ({"encoder_width": 3}, "has no keyword"),
        ({"encoder": ""}, "encoder= needs a name"),
    ],
)
def test_idle_options_are_refused(tmp_path, monkeypatch, options, message):
    without_a_cluster(monkeypatch)
    images, masks = write_labelled(tmp_path, [0])
    with pytest.raises(UsageError, match=message):
        gpuroi.train(images, labels=masks, mpp=MPP, dry_run=True, **options)


@needs_the_extra
def test_dinov2_s_cells_tell_tumor_apart():
    try:
        settings, _ = encoder.pinned(replace(DEFAULT, encoder="facebook/dinov2-small"), None)
    except EncoderError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(str(error))
    assert len(settings.encoder_revision) == 40
    own, tumor = recipe_for(settings).on_cells[-1], np.indices((224, 224))[1] < 112
    first, second = (own.encode(stained_image(224, 224, seed, tumor)[0], {}, 0) for seed in (0, 1))
    score = second @ (first[:, :7].mean((0, 1)) - first[:, 7:].mean((0, 1)))
    assert ((score > score.mean()) == tumor[::16, ::16]).mean() > 0.9
