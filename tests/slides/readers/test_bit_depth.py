import re

import numpy as np
import pytest
import tifffile

from gpuroi.errors import NotASlideError
from gpuroi.slides.opening import open_slide
from tests.drawn import section
from tests.slides.surveyed import whole

RGB = section(96, 128)


def widened(bits):
    return RGB.astype(np.uint16) << bits - 8


@pytest.mark.parametrize(("stated", "used"), [(12, 12), (10, 10), (14, 14), (8, 8), (12, 16), (14, 16)])
@pytest.mark.parametrize("layout", [{}, {"tile": (32, 32), "compression": "zlib"}])
def test_significant_bits_are_believed_unless_the_values_are_larger(tmp_path, stated, used, layout):
    path = tmp_path / "a.ome.tif"
    tifffile.imwrite(path, widened(used), photometric="rgb", metadata={"SignificantBits": stated}, **layout)
    assert np.array_equal(whole(open_slide(path)), RGB)


def test_separate_channels_have_significant_bits_too(tmp_path):
    stated = {"axes": "CYX", "SignificantBits": 12, "Channel": {"Name": ["Red", "Green", "Blue"]}}
    planes = np.moveaxis(widened(12), 2, 0)
    tifffile.imwrite(path := tmp_path / "a.ome.tif", planes, photometric="minisblack", metadata=stated)
    assert np.array_equal(whole(open_slide(path)), RGB)


def test_a_plain_tiff_may_state_its_white(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", widened(12), extratags=[(281, "H", 3, (4095,) * 3)])
    assert np.array_equal(whole(open_slide(path)), RGB)
    tifffile.imwrite(path, widened(12))
    with pytest.raises(NotASlideError, match="only the low part of its range"):
        open_slide(path)


def test_ome_zarr_has_significant_bits_too(tmp_path):
    root = pytest.importorskip("zarr").open_group(path := tmp_path / "a.zarr", mode="w", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    image = root.create_group("0", attributes={"multiscales": [{"datasets": [{"path": "0"}]}]})
    image.create_array("0", data=np.moveaxis(widened(12), 2, 0)[None, :, None])
    (path / "OME").mkdir()
    (path / "OME/METADATA.ome.xml").write_text('<OME><Image><Pixels SignificantBits="12"/></Image></OME>')
    assert np.array_equal(whole(open_slide(path)), RGB)


@pytest.mark.parametrize("bits", [8, 14])
def test_a_czi_of_several_planes_is_read_at_its_stated_depth(tmp_path, bits):
    czi, rgb = pytest.importorskip("pylibCZIrw.czi"), RGB if bits == 8 else widened(bits)
    with czi.create_czi(str(path := tmp_path / "a.czi")) as writer:
        for z, shade in enumerate((2, 1, 3)):
            writer.write(np.ascontiguousarray(rgb[..., ::-1] // shade), plane={"Z": z})
        writer.write_metadata(scale_x=5e-7, scale_y=5e-7)
    stated = f"<ComponentBitCount>{bits}</ComponentBitCount>".encode()
    replaced = re.compile(rb"<Image>.*?</Image>", re.DOTALL)
    path.write_bytes(
        replaced.sub(
            lambda old: (b"<Image>" + stated).ljust(len(old[0]) - 8) + b"</Image>", path.read_bytes(), 1
        )
    )
    slide = open_slide(path)
    assert slide.info.plane == "z plane 2 of 3" and np.array_equal(whole(slide), RGB)
