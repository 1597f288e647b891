import threading
import tracemalloc

import numpy as np
import pytest
import tifffile

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.ops.arrays import to_host
from gpuroi.ops.resample import resample
from gpuroi.slides import view as view_module
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from tests.drawn import reduced, textured, write_pyramid, write_sparse

RGB = textured(603, 802)


@pytest.fixture
def slide(tmp_path):
    return open_slide(write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1, 4, 16), tile=64))


@pytest.fixture
def jpeg_slide(tmp_path):
    return open_slide(write_pyramid(tmp_path / "b.tif", RGB, downsamples=(1,), tile=64, compression="jpeg"))


def count_decodes(slide):
    decoded, decode = [], slide._decode
    slide._decode = lambda level, chunk, into: decoded.append((level, chunk)) or decode(level, chunk, into)
    return decoded


@pytest.mark.parametrize("scale", [0.6, 1, 1.556, 3.112, 4, 6.2, 40])
def test_any_box_in_any_strips_equals_the_whole_level_resampled(slide, scale, monkeypatch):
    monkeypatch.setattr(view_module, "_STRIP_WIDTH_PX", 150)
    monkeypatch.setattr(view_module, "_STRIP_PX", 20_000)
    view = SlideView(slide, scale)
    factor = int(slide.info.levels[view.level].downsample)
    whole, expected = view.read(view.extent), resample(reduced(RGB, factor), scale / factor)
    assert np.array_equal(whole[: expected.shape[0], : expected.shape[1]], expected)
    padded = np.pad(whole, [(5, 5), (5, 5), (0, 0)], constant_values=255)
    for box in view.extent.grown(5).tiles(view.extent.width // 3):
        assert np.array_equal(view.read(box), padded[box.relative_to(view.extent.grown(5)).slices])


def test_the_coarsest_level_that_is_fine_enough_serves(slide):
    assert [SlideView(slide, scale).level for scale in (0.5, 3.5, 3.9998, 4, 15, 16, 99)] == [
        0,
        0,
        1,
        1,
        1,
        2,
        2,
    ]
    assert np.array_equal(SlideView(slide, 4.0002).read(Box(0, 0, 200, 150)), reduced(RGB, 4))


@pytest.mark.parametrize("scale", [1, 4, 5.5, 16, 23])
def test_a_mark_in_the_far_corner_is_found_there_at_every_level(tmp_path, scale):
    rgb = np.full((1027, 1543, 3), 255, np.uint8)
    rgb[928:992, 1440:1504] = 0
    view = SlideView(open_slide(write_pyramid(tmp_path / "a.tif", rgb, downsamples=(1, 4, 16))), scale)
    dark = 255 - view.read(view.extent)[..., 0]
    center = [np.average(axis + 0.5, weights=dark) * scale for axis in np.indices(dark.shape)]
    assert center == pytest.approx([960, 1472], abs=scale / 4)


def test_a_real_level_of_4_0002_is_copied_for_a_request_of_4(data):
    slide = open_slide(data / "slides/aperio/luna-1065626.svs")
    corner = Box(2900, 2500, 2988, 2562)
    assert np.array_equal(SlideView(slide, 4).read(corner), slide.in_srgb(slide.read(1, corner)))


@pytest.mark.parametrize("scale", [0.6, 1, 3.112])
def test_unwanted_tiles_are_not_decoded_and_wanted_pixels_are_exact(slide, scale):
    view, decoded = SlideView(slide, scale), count_decodes(slide)
    edge = round(128 / scale)
    target = Box(edge, edge, edge + 9, edge + 9)

    def wanted(*axes):
        return np.outer(*((spans[:, 0] < edge + 9) & (spans[:, 1] > edge) for spans in axes))

    pixels = view.read(view.extent, wanted)
    assert 1 <= len(decoded) <= 4
    assert np.array_equal(pixels[target.slices], view.read(target))
    assert (pixels[-20:] == 255).all()


@pytest.mark.parametrize("blank", [None, 243])
def test_a_huge_blank_slide_with_one_level_has_a_cheap_overview(tmp_path, blank):
    patch = np.full((512, 512, 3), (200, 90, 160), np.uint8)
    slide = open_slide(write_sparse(tmp_path / "a.tif", 40_000, 40_000, {(70, 75): patch}, blank=blank))
    view, decoded = SlideView(slide, 32), count_decodes(slide)
    resample(patch, 2)  # compiling is not what is measured
    tracemalloc.start()
    overview = view.read(view.extent)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    expected = np.full_like(overview, blank or 255)
    expected[1200:1216, 1120:1136] = patch[0, 0]
    assert np.array_equal(overview, expected)
    assert len(decoded) < 60 and peak < 100e6


@pytest.mark.parametrize("most_px", [20_000, 10**6])
@pytest.mark.parametrize("scale", [0.8, 1, 2.2])
def test_tiles_decoded_in_place_give_the_same_pixels_on_both_devices(
    jpeg_slide, cupy, scale, most_px, monkeypatch
):
    monkeypatch.setattr(view_module, "_JPEG_STRIP_PX", {"cpu": most_px, "cuda": most_px})
    assert jpeg_slide.jpeg_tiles(0)
    expected = resample(jpeg_slide.read(0, jpeg_slide.info.extent), scale)
    box = Box(70, 130, *expected.shape[1::-1])
    for device in ("cpu", "cuda"):
        assert np.array_equal(
            to_host(SlideView(jpeg_slide, scale).read(box, None, device)), expected[box.slices]
        )


def test_the_decoding_threads_stay_from_one_read_to_the_next(jpeg_slide, monkeypatch):
    view, started = SlideView(jpeg_slide, 2.2), []
    view.read(view.extent)
    start = threading.Thread.start
    monkeypatch.setattr(
        threading.Thread, "start", lambda thread: started.append(thread.name) or start(thread)
    )
    for box in view.extent.tiles(100):
        view.read(box)
    assert "gpuroi-decoder" not in started


@pytest.mark.parametrize("scale", [1.98, 2, 2.6])
def test_a_halved_level_is_the_same_in_any_box_and_near_the_whole_one(jpeg_slide, scale):
    view, decoded = SlideView(jpeg_slide, scale, may_halve=True), count_decodes(jpeg_slide)
    whole = view.read(view.extent)
    for box in view.extent.tiles(77):
        assert np.array_equal(
            view.read(box, lambda *spans: np.ones([*map(len, spans)], bool)), whole[box.slices]
        )
    assert not decoded
    exact = SlideView(jpeg_slide, scale).read(view.extent).astype(int)
    shifted = min(abs(np.roll(exact, 1, axis) - exact).mean() for axis in (0, 1))
    assert abs(whole - exact).mean() < shifted / 2 and abs((whole - exact).mean()) < 0.5


def test_damage_is_reported_from_a_halved_level_too(jpeg_slide):
    with tifffile.TiffFile(path := jpeg_slide.info.path) as tiff:
        middle = tiff.pages.first.dataoffsets[5] + tiff.pages.first.databytecounts[5] * 3 // 4
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(b"\xff\xd9" * 8)
    view = SlideView(open_slide(path), 2, may_halve=True)
    with pytest.raises(BrokenSlideError, match="x=320, y=0"):
        view.read(view.extent)
