"""Slides whose JPEG tiles are decoded on the GPU, and the tiles that are left to the CPU."""

import io
from unittest import mock

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.ops.cuda import jpeg, trials
from gpuroi.slides.opening import open_slide
from gpuroi.slides.readers import base
from gpuroi.slides.readers.jpeg import decode_on_gpu, gpu_decodes
from tests.drawn import section, write_pyramid
from tests.slides.jpeg_cases import jpeg_levels
from tests.slides.surveyed import pyramid
from tests.slides.vendor_files import tiles_of, write_dicom, write_jpeg_ndpi, write_levels

RGB = section(300, 420, glass=0.45)


@pytest.fixture
def on_cpu(monkeypatch):
    """The column and row of each tile that the GPU has refused. No whole level may be left to the CPU."""
    cells = []

    def taken(tiles, shrink):
        assert gpu_decodes(tiles, shrink)
        return True

    def noted(path, tiles, box, wanted, shrink):
        rgb, refused = decode_on_gpu(path, tiles, box, wanted, shrink)
        cells.extend((box.x0 + x, box.y0 + y) for y, x in np.argwhere(refused.reshape(box.shape)))
        return rgb, refused

    monkeypatch.setattr(base, "gpu_decodes", taken)
    monkeypatch.setattr(base, "decode_on_gpu", noted)
    return cells


def pixels(slide, level, box, device, wanted=True, shrink=1):
    tiles, held = slide.read_stored(level, box.in_cells(shrink), wanted, device, shrink)
    tiles = tiles if device == "cpu" else tiles.get()
    return tiles.swapaxes(1, 2).reshape(*held.shape, 3)[box.in_cells(shrink).relative_to(held).slices]


def assert_both_devices_agree(slide, level=0, box=None, wanted=True):
    box = box or slide.info.levels[level].extent
    for shrink in (1, 2):
        on_gpu = pixels(slide, level, box, "cuda", wanted, shrink)
        assert np.array_equal(on_gpu, pixels(slide, level, box, "cpu", wanted, shrink))


def test_the_fullest_and_the_last_tile_of_every_real_level_stay_on_the_gpu(cupy, data, on_cpu):
    """`python -m bench gpu.real_tiles` takes all of their tiles."""
    count = 0
    for slide, level, tiles in jpeg_levels(data):
        chunks = slide.chunks(level, slide.info.levels[level].extent)
        for index in {tiles.sizes.argmax(), np.flatnonzero(tiles.sizes)[-1]}:
            assert_both_devices_agree(slide, level, chunks[index])
            count += 1
    assert count > 100
    assert not on_cpu


@pytest.mark.parametrize("quality", [5, 40, 80, 100])
def test_ndpi_and_dicom_stay_on_the_gpu(cupy, tmp_path, on_cpu, quality):
    rgb, subsampling = RGB[100:250, :384], {5: "4:2:2", 40: "4:2:0"}.get(quality, "4:4:4")
    ndpi = write_jpeg_ndpi(tmp_path / "a.ndpi", rgb, quality, subsampling)
    for slide in map(open_slide, (ndpi, write_dicom(tmp_path / "b", pyramid(rgb, 2), quality=quality))):
        assert_both_devices_agree(slide)
        assert_both_devices_agree(slide, 0, Box(130, 70, 300, 120))
        assert_both_devices_agree(slide, 1)
    assert not on_cpu


@pytest.mark.parametrize("shrink", [1, 2])
def test_an_ndpi_interval_that_is_entered_late_fails_even_if_it_decodes(cupy, tmp_path, shrink):
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB[:64, :256], interval=128))
    with slide.info.path.open("r+b") as file:
        file.seek(slide.jpeg_tiles(0).offsets[3, 1] - 2)
        file.write(b"\0\0")
    for device in ("cuda", "cpu"):
        with pytest.raises(BrokenSlideError, match="between its restart markers"):
            pixels(slide, 0, Box(128, 24, 256, 32), device, shrink=shrink)


def test_only_the_wanted_tiles_go_up_and_only_compressed(emulated_cupy, tmp_path, on_cpu):
    slide = open_slide(write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1,), tile=64, compression="jpeg"))
    sizes = slide.jpeg_tiles(0).sizes
    wanted = np.zeros(sizes.shape, bool)
    wanted[2:4, 3:6] = True
    assert_both_devices_agree(slide, wanted=wanted)
    emulated_cupy.traffic.clear()
    slide.read_stored(0, slide.info.extent, wanted, "cuda")
    assert emulated_cupy.traffic["uploads"] == 1
    assert 0 <= emulated_cupy.traffic["uploaded_bytes"] - sizes[wanted].sum() < 2000
    assert not on_cpu


def test_holes_and_other_kinds_of_jpeg_are_the_cpus(cupy, tmp_path, on_cpu):
    path = write_levels(tmp_path / "a.tif", pyramid(RGB, 2), omit=lambda *at: at == (1, 0, 0), quality=90)
    assert_both_devices_agree(open_slide(path))
    assert set(on_cpu) == {(0, 0)}

    def encoded(at, part):
        Image.fromarray(part).save(file := io.BytesIO(), "JPEG", progressive=at == (2, 1))
        return file.getvalue()

    on_cpu.clear()
    tiles = (encoded(*each) for each in tiles_of(RGB, 128).items())
    layout = {"shape": RGB.shape, "dtype": np.uint8, "tile": (128, 128), "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "b.tif", tiles, photometric="rgb", **layout)
    assert_both_devices_agree(open_slide(tmp_path / "b.tif"))
    assert set(on_cpu) == {(2, 1)}


@pytest.mark.parametrize("shrink", [1, 2])
@pytest.mark.parametrize("accident", ["overwritten", "cut short"])
def test_damage_fails_the_slide_as_on_the_cpu(cupy, tmp_path, accident, shrink):
    slide = open_slide(write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1,), tile=64, compression="jpeg"))
    tiles = slide.jpeg_tiles(0)
    with slide.info.path.open("r+b") as file:
        file.seek(tiles.offsets[4, 6] + tiles.sizes[4, 6] - 40)
        file.write(b"\xff\xd9" * 8) if accident == "overwritten" else file.truncate()
    with pytest.raises(BrokenSlideError, match="x=384, y=256"):
        pixels(slide, 0, slide.info.extent, "cuda", shrink=shrink)


@pytest.mark.parametrize("offset", [-1, 10**9, 2**63 - 9])
def test_a_tile_outside_the_file_is_left_to_the_cpu(cupy, tmp_path, offset):
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB[:16, :256], interval=128, downsamples=(1,)))
    tiles = slide.jpeg_tiles(0)
    tiles.offsets[1, 0] = offset
    _, refused = decode_on_gpu(slide.info.path, tiles, Box(0, 0, 2, 2), np.ones(4, bool), 1)
    assert refused.tolist() == [False, False, True, False]


def test_one_wrong_bit_in_the_trial_ends_the_trust_and_changes_no_pixel(cupy, tmp_path, monkeypatch, caplog):
    def spoiled(kernel, *arguments, launch=jpeg._launch):
        launch(kernel, *arguments)
        if kernel == "to_rgb":
            arguments[-1].reshape(-1)[:1] ^= 1

    monkeypatch.setattr(trials, "verdicts", {})
    monkeypatch.setattr(jpeg, "_launch", launched := mock.Mock(side_effect=spoiled))
    slide = open_slide(write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1,), tile=64, compression="jpeg"))
    assert_both_devices_agree(slide)
    launched.reset_mock()
    assert_both_devices_agree(slide)
    launched.assert_not_called()
    assert caplog.text.count("so the CPU decodes") == 2
