import os
import pickle
import shutil
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError, InputError, NotASlideError
from gpuroi.settings import limits
from gpuroi.slides.opening import open_slide
from tests.drawn import corrupt_tile, reduced, textured, truncate, write_pyramid, write_sparse, write_svs

RGB = textured(300, 420)
PLANES = np.moveaxis(RGB, 2, 0).copy()


def pixels_of(path, level=0):
    with open_slide(path) as slide:
        return slide.read(level, slide.info.levels[level].extent)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (RGB, {}),
        (RGB, {"rowsperstrip": 7, "compression": "lzw", "predictor": True}),
        (RGB, {"tile": (64, 128), "compression": "zstd", "bigtiff": True}),
        (RGB, {"tile": (64, 64), "compression": "jpeg2000", "compressionargs": {"reversible": True}}),
        (PLANES, {"planarconfig": "separate"}),
        (PLANES, {"planarconfig": "separate", "tile": (64, 64), "compression": "zlib"}),
        (RGB.astype(np.uint16) * 257, {"byteorder": ">"}),
        (np.dstack([RGB, np.full(RGB.shape[:2], 255, np.uint8)]), {"extrasamples": ["unassalpha"]}),
    ],
)
def test_every_tiff_layout_gives_the_same_pixels(tmp_path, stored, options):
    tifffile.imwrite(tmp_path / "a.TIF", stored, photometric="rgb", **options)
    assert np.array_equal(pixels_of(tmp_path / "a.TIF"), RGB)


@pytest.mark.parametrize(
    "options", [{"tile": (64, 64)}, {"rowsperstrip": 32}, {"compressionargs": {"outcolorspace": "RGB"}}]
)
def test_jpeg_in_tiff_has_the_right_colors(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", RGB, photometric="rgb", compression="jpeg", **options)
    assert np.abs(pixels_of(tmp_path / "a.tif") - RGB.astype(int)).mean() < 3


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_a_palette_is_applied(tmp_path, suffix):
    image = Image.fromarray(RGB).quantize(200)
    image.save(tmp_path / f"a{suffix}")
    assert np.array_equal(pixels_of(tmp_path / f"a{suffix}"), np.asarray(image.convert("RGB")))


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_transparent_pixels_are_white(tmp_path, suffix):
    rgba = np.zeros((50, 50, 4), np.uint8)
    rgba[10:20, 10:20] = (230, 120, 180, 255)
    Image.fromarray(rgba).save(tmp_path / f"a{suffix}")
    assert np.array_equal(pixels_of(tmp_path / f"a{suffix}"), np.where(rgba[..., 3:], rgba[..., :3], 255))


@pytest.mark.parametrize(
    ("mode", "suffix", "cause"),
    [
        ("L", ".png", "greyscale"),
        ("L", ".tif", "greyscale"),
        ("CMYK", ".jpg", "CMYK"),
        ("CMYK", ".tif", "CMYK"),
    ],
)
def test_what_is_not_brightfield_color_is_refused_by_name(tmp_path, mode, suffix, cause):
    Image.fromarray(RGB).convert(mode).save(tmp_path / f"a{suffix}")
    with pytest.raises(NotASlideError, match=rf"a\{suffix}: .*{cause}"):
        open_slide(tmp_path / f"a{suffix}")


def test_twelve_bits_stored_in_sixteen_are_not_read_as_black(tmp_path):
    from imagecodecs import png_encode

    tifffile.imwrite(tmp_path / "a.tif", RGB.astype(np.uint16) * 16, photometric="rgb")
    (tmp_path / "a.png").write_bytes(png_encode(RGB.astype(np.uint16) * 16))
    for name in ("a.tif", "a.png"):
        with pytest.raises(NotASlideError, match="low part of its range"):
            pixels_of(tmp_path / name)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_exif_rotation_is_refused(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(RGB).save(tmp_path / f"a{suffix}", exif=exif)
    with pytest.raises(NotASlideError, match="EXIF rotation"):
        open_slide(tmp_path / f"a{suffix}")


def test_the_middle_of_a_z_stack_is_read_and_recorded(tmp_path):
    stack = np.stack([RGB // 2, RGB, RGB // 3])
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, photometric="rgb", metadata={"axes": "ZYXS"})
    assert open_slide(tmp_path / "a.ome.tif").info.plane == "z plane 2 of 3"
    assert np.array_equal(pixels_of(tmp_path / "a.ome.tif"), RGB)


def test_fluorescence_and_several_scenes_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.ome.tif", PLANES, photometric="minisblack", metadata={"axes": "CYX"})
    with pytest.raises(NotASlideError, match="fluorescence"):
        open_slide(tmp_path / "a.ome.tif")
    with tifffile.TiffWriter(tmp_path / "b.ome.tif") as tiff:
        for scene in (RGB, RGB[:250]):
            tiff.write(scene, photometric="rgb")
    with pytest.raises(NotASlideError, match="several scenes"):
        open_slide(tmp_path / "b.ome.tif")


def test_an_ome_pyramid_has_its_levels_and_pixel_size_but_not_its_label(tmp_path):
    sizes = {f"PhysicalSize{axis}{key}": value for axis in "XY" for key, value in (("", 250), ("Unit", "nm"))}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        tiff.write(RGB, photometric="rgb", tile=(64, 64), subifds=1, metadata=sizes)
        tiff.write(reduced(RGB, 2), photometric="rgb", tile=(64, 64), subfiletype=1)
        tiff.write(RGB[:280], photometric="rgb", metadata={"Name": "label image"})
    info = open_slide(tmp_path / "a.ome.tif").info
    assert (info.mpp, [level.downsample for level in info.levels], info.openslide_levels) == (
        0.25,
        [1, 2],
        False,
    )
    assert np.array_equal(pixels_of(tmp_path / "a.ome.tif", 1), reduced(RGB, 2))
    assert pickle.loads(pickle.dumps(info)) == info


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_screen_and_print_resolutions_are_not_believed(tmp_path, suffix):
    for dpi, mpp in ((72, None), (96, None), (300, None), (1200, None), (50_800, 0.5)):
        Image.fromarray(RGB).save(tmp_path / f"a{suffix}", dpi=(dpi, dpi))
        assert open_slide(tmp_path / f"a{suffix}").info.mpp == mpp


def test_imagej_microns_are_read_and_oblong_pixels_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", RGB, imagej=True, resolution=(4, 4), metadata={"unit": "micron"})
    assert open_slide(tmp_path / "a.tif").info.mpp == 0.25
    tifffile.imwrite(tmp_path / "a.tif", RGB, imagej=True, resolution=(4, 2), metadata={"unit": "micron"})
    with pytest.raises(NotASlideError, match="not square"):
        open_slide(tmp_path / "a.tif")


def test_an_aperio_description_may_have_latin_1_and_a_decimal_comma(tmp_path):
    info = open_slide(write_svs(tmp_path / "a.svs", RGB, mpp="0,2527", note=b"User = J\xfcrgen \x81")).info
    assert (info.mpp, [level.downsample for level in info.levels]) == (0.2527, [1, 4])


def test_a_pixel_size_that_the_thumbnail_contradicts_is_damage(tmp_path):
    path = write_svs(tmp_path / "a.svs", RGB)
    path.write_bytes(path.read_bytes().replace(b"MPP = 0.5", b"MPP = 1.5", 1))
    with pytest.raises(BrokenSlideError, match="contradict"):
        open_slide(path)


def test_outside_the_slide_and_absent_tiles_are_white(tmp_path):
    slide = open_slide(write_sparse(tmp_path / "a.tif", 200, 200, {(1, 1): RGB[:64, :64]}, tile=64))
    expected = np.full((220, 220, 3), 255, np.uint8)
    expected[74:138, 74:138] = RGB[:64, :64]
    assert np.array_equal(slide.read(0, slide.info.extent.grown(10)), expected)


def test_threads_may_share_a_slide(tmp_path):
    slide = open_slide(write_pyramid(tmp_path / "a.tif", RGB, tile=32))
    boxes = list(slide.info.extent.tiles(75))
    with ThreadPoolExecutor(6) as pool:
        parts = list(pool.map(lambda box: slide.read(0, box), boxes))
    assert all(np.array_equal(part, RGB[box.slices]) for part, box in zip(parts, boxes, strict=True))


@pytest.mark.parametrize("compression", ["jpeg", "jpeg2000", "zlib", "lzw"])
def test_a_corrupt_tile_is_an_error_and_its_neighbors_still_read(tmp_path, compression):
    slide = open_slide(corrupt_tile(write_pyramid(tmp_path / "a.tif", RGB, compression=compression), 5))
    with pytest.raises(BrokenSlideError, match=r"a\.tif: the tile at x=128, y=128 of level 0"):
        slide.read(0, slide.info.extent)
    assert np.abs(slide.read(0, Box(0, 0, 128, 128)) - RGB[:128, :128].astype(int)).mean() < 3


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.995])
@pytest.mark.parametrize("name", ["a.svs", "a.tif", "a.png", "a.jpg"])
def test_a_half_copied_file_is_an_error(tmp_path, name, share):
    path = tmp_path / name
    write_svs(path, RGB) if name == "a.svs" else Image.fromarray(RGB).save(path)
    with pytest.raises(InputError, match=name) as raised:
        pixels_of(truncate(path, share))
    assert "\n" not in str(raised.value)


def test_a_jpeg_with_a_hole_in_it_is_an_error(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.jpg")
    data = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(data[:4000] + bytes(3000) + data[7000:])
    with pytest.raises(BrokenSlideError):
        pixels_of(tmp_path / "a.jpg")


def test_a_read_is_tried_twice_and_one_that_hangs_is_given_up(tmp_path, monkeypatch):
    slide = open_slide(write_pyramid(tmp_path / "a.tif", RGB))
    pread, faults, release = os.pread, [OSError(5, "Input/output error")], threading.Event()

    def flaky(*arguments):
        if faults:
            raise faults.pop()
        return pread(*arguments)

    monkeypatch.setattr(os, "pread", flaky)
    assert np.array_equal(slide.read(0, Box(0, 0, 9, 9)), RGB[:9, :9])
    monkeypatch.setattr(os, "pread", lambda *arguments: release.wait(30) and pread(*arguments))
    monkeypatch.setattr(limits, "READ_TIMEOUT_S", 0.1)
    with pytest.raises(BrokenSlideError, match="did not return"):
        slide.read(0, slide.info.extent)
    release.set()


def test_other_files_are_refused_by_name(tmp_path):
    os.mkfifo(tmp_path / "pipe.svs")
    for name in ("text.png", "text.ndpi", "a.isyntax"):
        (tmp_path / name).write_text("not an image")
    for name in ("pipe.svs", "text.png", "text.ndpi", "a.isyntax", ""):
        with pytest.raises(NotASlideError, match=(tmp_path / name).name):
            open_slide(tmp_path / name)


def test_sizes_past_the_limits_are_refused_from_the_header(tmp_path):
    Image.new("RGB", (1, 1)).save(tmp_path / "a.png")
    data = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60_000, 60_000) + data[24:29]
    (tmp_path / "a.png").write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with tifffile.TiffFile(write_pyramid(tmp_path / "a.tif", RGB, downsamples=(1,)), mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(3_000_000)
    for name in ("a.png", "a.tif"):
        with pytest.raises(NotASlideError, match="past the limit"):
            open_slide(tmp_path / name)


def test_every_sample_slide_opens(data):
    paths = [path for path in (data / "slides").glob("*/*") if path.suffix != ".json"]
    sizes = {}
    for path in paths:
        with open_slide(path) as slide:
            assert slide.read(0, Box(0, 0, 64, 64)).shape == (64, 64, 3)
            sizes[path.name] = slide.info.mpp
    assert len(paths) >= 13
    assert {name: mpp for name, mpp in sizes.items() if mpp} == {
        "CMU-1-Small-Region.svs": 0.499,
        "CMU-1-Small-Region": 0.499,
        "luna-1065626.svs": 0.5026,
        "qupath-cells.ome.tif": 0.25,
    }


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("aperio/CMU-1-Small-Region.svs", 0), ("aperio/luna-1065626.svs", 1), ("tiff/ncrf-tumor_001aaf.tif", 0)],
)
def test_real_slides_have_openslides_pixels(data, name, tolerance):
    from gpuroi.slides.readers.vendor import VendorSlide

    box, path = Box(900, 700, 1500, 1300), data / "slides" / name
    assert (
        np.abs(open_slide(path).read(0, box) - VendorSlide(path).read(0, box).astype(int)).max() <= tolerance
    )


def test_glass_in_ycbcr_jpeg_2000_is_neutral_white(data):
    glass = np.median(
        open_slide(data / "slides/aperio/luna-1065626.svs").read(0, Box(0, 0, 512, 512)), (0, 1)
    )
    assert glass.min() > 235 and np.ptp(glass) < 5


def test_a_real_slide_cut_short_is_an_error(data, tmp_path):
    for share in (0.1, 0.3, 0.5):
        path = tmp_path / f"{share}.svs"
        shutil.copyfile(data / "slides/aperio/luna-1065626.svs", path)
        with pytest.raises(BrokenSlideError, match="truncated"):
            open_slide(truncate(path, share))
