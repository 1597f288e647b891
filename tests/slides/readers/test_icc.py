from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError
from gpuroi.labels.masks import open_mask
from gpuroi.ops.arrays import to_host
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from gpuroi.tissue.overview import read_overview
from tests.drawn import write_pyramid
from tests.profiles import LINEAR, SRGB, linear
from tests.slides.surveyed import difference
from tests.slides.vendor_files import write_dicom

RGB = np.asarray(
    Image.fromarray(np.random.default_rng(0).integers(70, 250, (4, 5, 3), np.uint8)).resize((200, 160))
)


def tiff(folder, rgb, profile):
    return write_pyramid(folder / "a.tif", rgb, iccprofile=profile)


def svs(folder, rgb, profile):
    return write_pyramid(
        folder / "a.svs", rgb, None, (1,), iccprofile=profile, description="Aperio |MPP = 0.5"
    )


def ome_tiff(folder, rgb, profile):
    stack, path = np.stack([255 - rgb, rgb, 255 - rgb]), folder / "a.ome.tif"
    tifffile.imwrite(path, stack, photometric="rgb", metadata={"axes": "ZYXS"}, iccprofile=profile)
    return path


def dicom(folder, rgb, profile):
    (path := pydicom.Dataset()).ICCProfile = profile
    encode = partial(imagecodecs.jpeg8_encode, level=100, subsampling="444")
    return write_dicom(folder / "a", {1: rgb}, encode=encode, OpticalPathSequence=[path])


def png(folder, rgb, profile, name="a.png"):
    Image.fromarray(rgb).save(folder / name, icc_profile=profile, quality=98)
    return folder / name


def jpeg(folder, rgb, profile):
    return png(folder, rgb, profile, "a.jpg")


def jp2(folder, rgb, profile):
    data = bytes(imagecodecs.jpeg2k_encode(rgb, codecformat="jp2"))
    header, color = data.index(b"jp2h") - 4, data.index(b"colr") - 4
    box = (11 + len(profile)).to_bytes(4) + b"colr\2\0\0" + profile
    size = (int.from_bytes(data[header : header + 4]) + len(box) - 15).to_bytes(4)
    (folder / "a.jp2").write_bytes(data[:header] + size + data[header + 4 : color] + box + data[color + 15 :])
    return folder / "a.jp2"


@pytest.mark.parametrize(
    ("write", "reader"),
    [*((write, "auto") for write in (tiff, svs, ome_tiff, dicom, png, jpeg, jp2))]
    + [(write, "openslide") for write in (tiff, svs, dicom)],
)
def test_a_profile_is_applied(tmp_path, write, reader):
    slide = open_slide(write(tmp_path, linear(RGB), LINEAR), reader)
    assert slide.info.colors.startswith("converted from ")
    assert difference(read_overview(slide, 1), RGB) <= 2
    assert difference(SlideView(slide, 1).read(slide.info.extent), RGB) <= 2
    assert difference(SlideView(slide, 1, as_stored=True).read(slide.info.extent), linear(RGB)) <= 2


def test_a_slide_is_resampled_as_its_converted_copy_is(tmp_path):
    noise = np.random.default_rng(1).integers(0, 256, (64, 64, 3), np.uint8)
    slide = open_slide(png(tmp_path, noise, LINEAR))
    copy = open_slide(png(tmp_path, slide.in_srgb(noise), None, "copy.png"))
    assert np.array_equal(*(SlideView(own, 2).read(Box(0, 0, 32, 32)) for own in (slide, copy)))


def test_converted_pixels_depend_on_neither_window_nor_device(tmp_path, cupy):
    view = SlideView(open_slide(tiff(tmp_path, linear(RGB), LINEAR)), 1.7)
    whole, box = view.read(view.extent), Box(31, 17, 90, 80)
    assert np.array_equal(view.read(box), whole[box.slices])
    assert np.array_equal(to_host(view.read(view.extent, None, "cuda")), whole)


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        (SRGB, "sRGB"),
        (bytes(600), None),
        (imagecodecs.cms_profile("gray", gamma=1.0), "ignored, since it is for GRAY and the pixels are RGB"),
    ],
    ids=["sRGB", "blanked", "grey"],
)
def test_other_profiles_change_nothing(tmp_path, profile, said):
    slide = open_slide(tiff(tmp_path, RGB, profile))
    assert slide.info.colors == said and not slide.to_srgb


@pytest.mark.parametrize("write", [tiff, png, dicom])
@pytest.mark.parametrize(
    "profile", [LINEAR[:-40], LINEAR.replace(b"rTRC", b"none"), b"junk" * 99], ids=["cut", "lacking", "junk"]
)
def test_a_damaged_profile_fails_its_slide(tmp_path, write, profile):
    with pytest.raises(BrokenSlideError, match="its ICC profile is damaged"):
        open_slide(write(tmp_path, RGB, profile))


def test_a_mask_keeps_its_values(tmp_path):
    mask = open_mask(png(tmp_path, np.full((8, 8, 3), 2, np.uint8), LINEAR))
    assert (mask.read(0, mask.info.extent) == 2).all()
