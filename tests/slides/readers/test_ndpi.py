import h5py
import numpy as np
import openslide
import pytest
import tifffile

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.results.exports import write_exports
from gpuroi.settings.run import ExportOptions
from gpuroi.slides.opening import open_slide
from gpuroi.slides.readers.base import Slide
from gpuroi.slides.readers.jpeg import decode_halved, decode_jpeg
from gpuroi.tissue.mask import find_tissue
from tests.drawn import reduced, section, textured
from tests.slides.surveyed import difference, is_alike, pyramid, seen, whole
from tests.slides.vendor_files import write_jpeg_ndpi, write_levels

RGB = textured(256, 384)


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    return whole(open_slide(write_jpeg_ndpi(tmp_path_factory.mktemp("control") / "a.ndpi", RGB)))


def assert_is_as_in_openslide(path):
    slide, other = open_slide(path), open_slide(path, "openslide")
    assert (slide.info.reader, other.info.reader) == ("tifffile", "openslide")
    assert (slide.info.mpp, slide.info.plane) == (other.info.mpp, other.info.plane) and slide.info.mpp == 0.5
    for index, level in enumerate(slide.info.levels):
        assert np.array_equal(whole(slide, index), whole(other, other.info.levels.index(level)))
    return slide


@pytest.mark.parametrize(("subsampling", "widths"), [("4:4:4", [128, 32, 8]), ("4:2:2", [128, 32, 0])])
def test_each_stored_level_is_what_openslide_reads(tmp_path, subsampling, widths):
    path = write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, subsampling=subsampling, downsamples=(1, 4, 16, 64))
    slide = assert_is_as_in_openslide(path)
    assert [level.downsample for level in slide.info.levels] == [1, 4, 16, 64]
    for index, width in enumerate([*widths, 0]):  # 0 where it has no restart markers
        tiles = slide.jpeg_tiles(index)
        assert tiles.shape == (8, width) if width else tiles is None


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_intervals_decode_alike_together_alone_and_as_handed_over(tmp_path, subsampling):
    rgb = RGB[:251, :379]
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", rgb, subsampling=subsampling, interval=64))
    assert difference(image := whole(slide), rgb) <= 3
    for chunk in slide.chunks(0, slide.info.extent):
        assert np.array_equal(slide.jpeg_tiles(0).decoded(chunk), image[chunk.slices])
    intervals = slide.jpeg_tiles(0)
    for shrink, box in ((1, Box(70, 19, 379, 251)), (2, Box(35, 9, 190, 126))):
        chunks, shape = slide.chunks(0, box.scaled(shrink)), [side // shrink for side in intervals.shape]
        decode = decode_jpeg if shrink == 1 else decode_halved
        alone = np.array(
            [decode(intervals.whole(chunk), np.empty((*shape, 3), np.uint8)) for chunk in chunks]
        )
        for wanted in (np.array([True]), np.random.default_rng(0).random(len(chunks)) < 0.6):
            tiles, held = slide.read_stored(0, box, wanted, "cpu", shrink)
            expected = np.where(wanted[:, None, None, None], alone, 255).reshape(tiles.shape)
            at = box.relative_to(held).slices
            joined = [each.swapaxes(1, 2).reshape(*held.shape, 3)[at] for each in (tiles, expected)]
            assert held.scaled(shrink)[:2] == chunks[0][:2] and np.array_equal(*joined)
    box = Box(-9, 200, 400, 270)
    assert np.array_equal(slide.read(0, box), Slide.read(slide, 0, box))


@pytest.mark.parametrize("shape", [(32, 67_584), (65_600, 32)])
def test_a_side_may_be_longer_than_a_jpeg_header_can_say(tmp_path, shape):
    rgb = np.tile(RGB[:32, :32], (shape[0] // 32, shape[1] // 32, 1))
    rgb[-16:, -16:] = 40
    slide = open_slide(path := write_jpeg_ndpi(tmp_path / "a.ndpi", rgb, downsamples=(1,)))
    box = Box(shape[1] - 32, shape[0] - 32, shape[1], shape[0])
    assert slide.info.extent.shape == shape and difference(whole(slide), rgb) <= 3
    assert np.array_equal(slide.read(0, box), open_slide(path, "openslide").read(0, box))


@pytest.mark.parametrize("high_words", [True, False])
def test_a_level_over_4_gb_is_read(tmp_path, pixels, high_words):
    """Its first interval holds the 4 GB, as a hole in the file."""
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, gap=2**32 - 2000, high_words=high_words))
    assert slide.jpeg_tiles(0).sizes[1:].max() < 2000 and slide.jpeg_tiles(1).offsets.min() > 2**32
    assert np.array_equal(slide.read(0, Box(0, 8, 384, 256)), pixels[8:])
    assert difference(whole(slide, 1), reduced(RGB, 4)) <= 3


@pytest.mark.parametrize(
    "table",
    [
        None,
        lambda starts: starts[:-1],
        lambda starts: starts * (np.arange(len(starts)) != 7),
        lambda starts: starts + 2 * (starts > starts[0]),
        lambda starts: np.append(starts[:1], starts[:0:-1]),
    ],
)
def test_without_a_sound_table_the_markers_are_searched_for(tmp_path, pixels, table):
    slide = open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, table=table))
    assert slide.jpeg_tiles(0).sizes.all() and np.array_equal(whole(slide), pixels)


def test_an_entry_that_is_slightly_off_fails_both_its_intervals(tmp_path):
    path = write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, table=lambda at: at + 4 * (np.arange(len(at)) == 7))
    for x in (0, 128):
        with pytest.raises(BrokenSlideError, match=f"x={x}, y=16 of level 0 .* between its restart markers"):
            open_slide(path).read(0, Box(x, 0, x + 128, 256))


def test_a_huge_first_offset_is_damage_and_not_a_lack_of_memory(tmp_path):
    with pytest.raises(BrokenSlideError, match="points far past its end"):
        open_slide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, table=lambda starts: starts + 2**60))


def test_a_lost_marker_fails_the_slide(tmp_path):
    for table, cause in (({}, "cannot be decoded"), ({"table": None}, "restart markers are damaged")):
        path = write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, **table)
        path.write_bytes(path.read_bytes().replace(b"\xff\xd6", b"\xff\x00", 1))
        with pytest.raises(BrokenSlideError, match=cause):
            whole(open_slide(path))


def test_a_file_that_lacks_its_last_levels_fails(tmp_path):
    with tifffile.TiffFile(path := write_jpeg_ndpi(tmp_path / "a.ndpi", RGB)) as tiff:
        end = tiff.pages[1].dataoffsets[3]
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(BrokenSlideError, match="truncated"):
        open_slide(path)


def test_the_focal_plane_is_the_one_in_focus(tmp_path, pixels):
    planes = dict.fromkeys((-1200, 1200, 2400), 255 - RGB)
    assert np.array_equal(
        whole(assert_is_as_in_openslide(write_jpeg_ndpi(tmp_path / "a.ndpi", RGB, planes=planes))), pixels
    )


def test_a_level_without_restart_markers_is_one_tile(tmp_path):
    slide = assert_is_as_in_openslide(write_jpeg_ndpi(tmp_path / "a.NDPI", RGB, interval=4))
    assert slide.jpeg_tiles(0) is None and not seen(slide.info.path).info.unused_levels


def test_a_survey_finds_what_it_finds_in_a_tiff(tmp_path):
    rgb = section(1024, 1536, glass=0.5)
    found = seen(write_jpeg_ndpi(tmp_path / "a.ndpi", rgb, downsamples=(1, 4, 16)))
    assert not found.info.unused_levels and is_alike(
        found, seen(write_levels(tmp_path / "a.tif", pyramid(rgb, 4, 16)))
    )


def test_a_blank_level_is_noticed_beside_a_biopsy_that_is_narrower_than_an_interval(tmp_path):
    rgb = np.full((512, 4096, 3), 243, np.uint8)
    rgb[128:384, 256:640] = RGB
    slide = open_slide(
        write_jpeg_ndpi(tmp_path / "a.ndpi", rgb, interval=4096, coarser=np.full_like(rgb, 243))
    )
    assert find_tissue(slide, 0.5).pixels.any() and slide.info.unused_levels == {1}


def test_clam_is_given_openslides_number_for_a_level(tmp_path):
    info = open_slide(path := write_jpeg_ndpi(tmp_path / "a.ndpi", RGB)).info
    for side, level in ((64, 0), (128, 1), (256, 2)):
        write_exports(tmp_path / "a", info, 32 / side, [], ExportOptions("clam", patch_size=64), "Tumor")
        with h5py.File(tmp_path / "clam/patches/a.h5") as file:
            stated = file["coords"].attrs
            assert (stated["patch_level"], stated["patch_size"]) == (level, 64)
            assert tuple(stated["level_dim"]) == openslide.OpenSlide(path).level_dimensions[level]
