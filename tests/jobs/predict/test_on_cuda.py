"""The whole job through the CUDA path."""

from dataclasses import replace

import pytest

from gpuroi.cli.main import main
from gpuroi.jobs.demo.synthetic import stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.jobs.predict import tile
from gpuroi.models.model_file import model_bytes
from gpuroi.slides.readers.jpeg import decode_on_gpu
from tests.jobs.predicting import files_of
from tests.labelled import with_a_quick_default


@pytest.fixture
def predicted(tmp_path, cupy, monkeypatch):
    """The emulator would take minutes over a backbone, so there the model has none."""
    if cupy.__version__ == "emulated":
        with_a_quick_default(monkeypatch)

    def run(slide, method, device, *options):
        if not (model := tmp_path / f"{method}.safetensors").exists():
            model.write_bytes(model_bytes(replace(synthetic_model(method), mpp=2.0)))
        arguments = [
            "predict",
            slide,
            "--model",
            model,
            "-o",
            tmp_path / device,
            "--device",
            device,
            *options,
        ]
        assert main(list(map(str, arguments))) == 0
        files = files_of(tmp_path / device)
        assert files[f"{slide.stem}/result.json"].pop("device") == device
        return files

    return run


SVS, DICOM = "aperio/CMU-1-Small-Region.svs", "dicom/CMU-1-Small-Region"


@pytest.mark.parametrize(("name", "method"), [(SVS, "risp"), (SVS, "mroid"), (DICOM, "risp")])
def test_a_real_slide_gives_the_cpus_files(predicted, data, name, method, monkeypatch):
    slide, left_to_the_cpu = data / "slides" / name, []

    def decoded(*arguments):
        tiles, refused = decode_on_gpu(*arguments)
        left_to_the_cpu.append(refused.sum())
        return tiles, refused

    monkeypatch.setattr("gpuroi.slides.readers.base.decode_on_gpu", decoded)
    on_gpu = predicted(slide, method, "cuda")
    assert set(left_to_the_cpu) == {0}
    assert 0 < on_gpu[f"{slide.stem}/result.json"]["tumor_fraction"] < 1
    assert on_gpu == predicted(slide, method, "cpu")


@pytest.mark.parametrize("cupy", ["emulated"], indirect=True)
def test_a_tile_makes_three_uploads_and_waits_for_the_decoder_and_the_result(
    predicted, cupy, tmp_path, monkeypatch
):
    write_pyramid(slide := tmp_path / "a.tif", stained_image(300, 700)[0], 1.0)
    counts, predict = [], tile._predicted

    def counted(*arguments):
        predict(*arguments)  # The first brings the model and the constant tables.
        cupy.traffic.clear()
        result = predict(*arguments)
        counts.append((cupy.traffic["uploads"], cupy.traffic["waits"]))
        return result

    monkeypatch.setattr(tile, "_predicted", counted)
    predicted(slide, "risp", "cuda")
    assert counts == [(3, 2)]
