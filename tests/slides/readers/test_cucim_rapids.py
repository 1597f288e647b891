"""The real cuCIM, on the CPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError, InputError, NotASlideError
from gpuroi.ops.arrays import to_host
from gpuroi.slides.opening import open_slide
from gpuroi.slides.readers.cucim_tiff import TOLERANCE
from gpuroi.slides.view import SlideView
from tests.drawn import corrupt_tile, textured, truncate, write_pyramid, write_svs

pytest.importorskip("cucim")

RGB = textured(1003, 1501)


def whole(slide, level=0, device="cpu"):
    view = SlideView(slide, slide.info.levels[level].downsample)
    return to_host(view.read(view.extent.grown(3), device=device))


def assert_same_as_tifffile(path):
    slide, plain = open_slide(path, "cucim"), open_slide(path)
    assert (slide.info.reader, plain.info.reader) == ("cucim", "tifffile")
    for level in range(len(slide.info.levels)):
        assert np.array_equal(whole(slide, level), whole(plain, level))


def test_an_svs_has_tifffiles_pixels_on_every_level(tmp_path):
    assert_same_as_tifffile(write_svs(tmp_path / "a.svs", RGB, downsamples=(1, 4, 16)))


def test_a_jpeg_pyramid_has_tifffiles_pixels_on_every_level(tmp_path):
    path = write_pyramid(tmp_path / "ä.tif", RGB, downsamples=(1, 2, 8), compression="jpeg")
    assert_same_as_tifffile(path)


@pytest.mark.parametrize("name", ["aperio/CMU-1-Small-Region.svs", "tiff/CropBreastSlide.tiff"])
def test_real_slides_have_tifffiles_pixels(data, name):
    assert_same_as_tifffile(data / "slides" / name)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.tif", {"predictor": True}), ("a.tif", {"compression": "zstd"}), ("a.TIF", {"compression": "jpeg"})],
)
def test_files_that_it_crashes_on_or_refuses_never_reach_it(tmp_path, name, options):
    with pytest.raises(NotASlideError, match="--reader cucim cannot read"):
        open_slide(write_pyramid(tmp_path / name, RGB, **options), "cucim")


def test_every_sample_slide_is_read_or_refused(data):
    for path in [*(data / "slides").glob("*/*.svs"), *(data / "slides").glob("*/*.tif*")]:
        with suppress(NotASlideError):
            assert SlideView(open_slide(path, "cucim"), 1).read(Box(0, 0, 90, 90)).min() < 255


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_damage_is_an_error_and_never_garbage(tmp_path, device):
    slide = open_slide(corrupt_tile(write_svs(tmp_path / "a.svs", RGB), 1), "cucim")
    with pytest.raises(BrokenSlideError, match="x=128, y=0"):
        slide.read_stored(0, slide.info.extent, True, device)
    with pytest.raises(BrokenSlideError, match="truncated"):
        open_slide(truncate(write_svs(tmp_path / "b.svs", RGB)), "cucim")


@pytest.mark.parametrize("error", [1, 40])
def test_a_gpu_is_asked_for_nvjpeg_and_its_colors_are_checked(tmp_path, emulated_cupy, error):
    """cuCIM decodes on the CPU here, and the error stands for nvJPEG's."""
    slide = open_slide(write_svs(tmp_path / "a.svs", RGB[:300, :300] // 2), "cucim")
    expected, image = whole(slide), slide._image

    def on_a_gpu(corner, size, level, workers, device):
        assert workers > 0 and device == "cuda"
        return np.asarray(image.read_region(corner, size, level)) + np.uint8(error)

    slide._image = SimpleNamespace(read_region=on_a_gpu, resolutions=image.resolutions)
    if error > TOLERANCE:
        with pytest.raises(InputError, match="other colors"):
            whole(slide, device="cuda")
    else:
        assert np.array_equal(whole(slide, device="cuda")[3:-3, 3:-3], expected[3:-3, 3:-3] + error)


def test_nvjpeg_gets_no_level_whose_tiles_are_out_of_order_in_the_file(tmp_path, emulated_cupy):
    with tifffile.TiffFile(path := write_svs(tmp_path / "a.svs", RGB[:300, :300]), mode="r+b") as tiff:
        for name in ("TileOffsets", "TileByteCounts"):
            first, second, *rest = (tag := tiff.pages.first.tags[name]).value
            tag.overwrite((second, first, *rest))
    slide = open_slide(path, "cucim")
    slide._image = None
    assert np.array_equal(whole(slide, device="cuda"), whole(open_slide(path)))


def test_reads_on_a_gpu_take_turns(tmp_path, emulated_cupy):
    slide = open_slide(write_svs(tmp_path / "a.svs", RGB[:300, :300]), "cucim")
    image, alone = slide._image, threading.Lock()

    def on_a_gpu(corner, size, level, workers, device):
        assert alone.acquire(blocking=False)
        time.sleep(0.02)
        alone.release()
        return np.asarray(image.read_region(corner, size, level))

    slide._image = SimpleNamespace(read_region=on_a_gpu, resolutions=image.resolutions)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: slide.read_stored(0, slide.info.extent, True, "cuda"), range(3)))


@pytest.mark.gpu
def test_nvjpeg_is_within_the_tolerance(tmp_path):
    slide = open_slide(write_svs(tmp_path / "a.svs", RGB), "cucim")
    assert np.abs(whole(slide, device="cuda").astype(int) - whole(slide)).mean() <= TOLERANCE
