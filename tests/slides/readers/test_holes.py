import numpy as np
import pytest
import tifffile

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.labels.masks import open_mask
from gpuroi.slides.opening import open_slide
from tests.drawn import section, write_pyramid
from tests.slides.surveyed import difference, is_alike, pyramid, seen
from tests.slides.vendor_files import write_czi, write_dicom, write_levels, write_zarr

RGB = section(512, 768, glass=0.5)
LEVELS = pyramid(RGB, 2, 4)
WRITERS = {"a.tif": write_levels, "dicom": write_dicom, "a.zarr": write_zarr, "a.czi": write_czi}


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    return seen(write_levels(tmp_path_factory.mktemp("control") / "a.tif", LEVELS), (1, 2, 4))


def is_glass(factor, column, row):
    return (LEVELS[factor][row * 128 :, column * 128 :][:128, :128] == 243).all()


@pytest.mark.parametrize("name", WRITERS)
def test_a_tile_that_reduced_levels_lack_is_read_from_a_finer_one(tmp_path, control, name):
    path = WRITERS[name](tmp_path / name, LEVELS, omit=lambda *at: at in {(2, 2, 1), (4, 1, 0)})
    found = seen(path, (1, 2, 4))
    assert not found.info.unused_levels and is_alike(found, control)


@pytest.mark.parametrize("lost", [{(1, 4, 2)}, {(1, 4, 2), (2, 2, 1)}])
@pytest.mark.parametrize("name", WRITERS)
def test_tissue_that_only_coarser_levels_have_fails_the_slide(tmp_path, name, lost):
    slide = open_slide(WRITERS[name](tmp_path / name, LEVELS, omit=lambda *at: at in lost))
    with pytest.raises(BrokenSlideError, match=r"of level 0 is missing, and level \d shows"):
        slide.read(0, slide.info.extent)


@pytest.mark.parametrize("name", ["a.tif", "dicom", "a.zarr"])
def test_glass_that_is_left_out_is_white(tmp_path, control, name):
    found = seen(WRITERS[name](tmp_path / name, LEVELS, omit=is_glass), (1, 2, 4))
    assert not found.info.unused_levels and is_alike(found, control)
    assert (found.pixels[0][:256] == 255).all()


def test_a_survey_fills_no_hole_that_all_levels_share(tmp_path):
    slide, read = open_slide(write_levels(tmp_path / "a.tif", LEVELS, omit=is_glass)), set()
    decode = slide._decode
    slide._decode = lambda level, *rest: read.add(level) or decode(level, *rest)
    assert difference(np.minimum(slide.read(1, Box(0, 0, 384, 256)), 243), LEVELS[2]) == 0 and 0 not in read


def erase(path, index, *tags):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in (tiff.pages[0].tags[name] for name in tags):
            tag.overwrite(
                [0 if at == index else value for at, value in enumerate(tag.value)], dtype=tag.dtype
            )
    return path


@pytest.mark.parametrize("tags", [["TileByteCounts"], ["TileOffsets"], ["TileByteCounts", "TileOffsets"]])
@pytest.mark.parametrize("compression", ["jpeg", "lzw", None])
@pytest.mark.parametrize("index", [0, 16, 23])
def test_a_zeroed_entry_is_damage_even_with_no_other_level(tmp_path, index, compression, tags):
    path = erase(
        write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1,), compression=compression), index, *tags
    )
    with pytest.raises(BrokenSlideError, match=r"a\.tif: its table of tiles is damaged"):
        open_slide(path)


def test_a_mask_that_lacks_a_marked_tile_fails(tmp_path):
    levels = {factor: (rgb < 243) * np.uint8(255) for factor, rgb in LEVELS.items()}
    mask = open_mask(write_levels(tmp_path / "a.tif", levels, omit=lambda *at: at in {(1, 0, 0), (1, 4, 2)}))
    assert not mask.read(0, Box(0, 0, 128, 128)).any()
    with pytest.raises(BrokenSlideError, match="is missing"):
        mask.read(0, mask.info.extent)


def test_a_zarr_chunk_that_no_level_vouches_for_fails(tmp_path):
    with pytest.raises(BrokenSlideError, match="no other level"):
        seen(write_zarr(tmp_path / "a.zarr", {1: RGB}, omit=lambda *at: at == (1, 4, 2)))
