import io
import shutil
import struct
import subprocess
import sys
from functools import partial

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import itemize_fragment

from gpuroi.box import Box
from gpuroi.errors import BrokenSlideError, NotASlideError
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from tests.drawn import reduced, textured, truncate
from tests.slides.surveyed import assert_same_slide, difference, pyramid, whole
from tests.slides.vendor_files import frame_place, tiles_of, write_dicom, write_dicom_file

RGB, TILE = textured(150, 200), 64
TILES = tiles_of(RGB, TILE)
FRAMES = [imagecodecs.jpeg8_encode(pixels, 90) for pixels in TILES.values()]
OTHERS = [imagecodecs.jpeg8_encode(255 - pixels, 90) for pixels in TILES.values()]
CORNERS = [(column * TILE, row * TILE) for column, row in TILES]
PIXELS = np.vstack([np.hstack(list(map(imagecodecs.jpeg8_decode, FRAMES[at : at + 4]))) for at in (0, 4, 8)])
PIXELS = PIXELS[:150, :200]


def level(folder, frames=FRAMES, places=None, name="a.dcm", **options):
    """`places` has the arguments of `frame_place` for each frame of a TILED_SPARSE level."""
    if places:
        options.setdefault("DimensionOrganizationType", "TILED_SPARSE")
        options["PerFrameFunctionalGroupsSequence"] = [frame_place(*place) for place in places]
    return write_dicom_file(folder / name, frames, RGB.shape, TILE, **options)


def assert_is_read(path, plane="the main focal plane, if there are several"):
    slide = open_slide(path)
    assert (slide.info.reader, slide.info.plane) == ("dicom", plane)
    assert np.array_equal(whole(slide), PIXELS)
    return slide


@pytest.mark.parametrize(
    "options",
    [{}, {"table": "extended"}, {"table": "empty"}, {"omit": lambda *_: False}, {"fragments": 2}],
)
def test_a_series_is_what_openslide_makes_of_it(tmp_path, options):
    folder = write_dicom(tmp_path / "a", pyramid(textured(152, 200), 2, 4), TILE, **options)
    slide = open_slide(folder)
    assert_same_slide(slide, open_slide(folder, "openslide"))
    assert slide.jpeg_tiles(0).sizes.all() == ("fragments" not in options)


def test_the_real_series_is_what_openslide_makes_of_it(data):
    folder = data / "slides/dicom/CMU-1-Small-Region"
    slide = open_slide(folder)
    assert_same_slide(slide, open_slide(folder, "openslide"))
    assert slide.jpeg_tiles(0).sizes.all()


def test_opening_imports_neither_pydicom_nor_openslide(tmp_path):
    script = "import sys; from gpuroi.slides.opening import open_slide; open_slide(sys.argv[1]); "
    script += "assert not {'pydicom', 'openslide'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, level(tmp_path)], check=True)


@pytest.mark.parametrize("table", ["basic", "empty"])
@pytest.mark.parametrize("fragments", [1, 3])
def test_padding_after_a_frame_is_harmless(tmp_path, table, fragments):
    frames = [frame + (b"\0", b"\xff", bytes(70))[index % 3] for index, frame in enumerate(FRAMES)]
    assert_is_read(level(tmp_path, frames, table=table, fragments=fragments))


@pytest.mark.parametrize("cut", [0, 5, 11])
def test_only_the_frame_that_is_in_fragments_is_kept_back(tmp_path, cut):
    frames = [frame + bytes(len(frame) % 2) for frame in FRAMES]
    pieces = [[frame[:700], frame[700:]] if index == cut else [frame] for index, frame in enumerate(frames)]
    items = [b"".join(map(itemize_fragment, own)) for own in pieces]
    table = np.cumsum([0, *map(len, items[:-1])]).astype("<u4").tobytes()
    slide = assert_is_read(level(tmp_path, PixelData=itemize_fragment(table) + b"".join(items)))
    assert np.flatnonzero(slide.jpeg_tiles(0).sizes == 0).tolist() == [cut]


@pytest.mark.parametrize("kind", ["TILED_SPARSE", "TILED_FULL", "3D"])
def test_frames_lie_where_they_say(tmp_path, kind):
    assert_is_read(level(tmp_path, FRAMES[::-1], CORNERS[::-1], DimensionOrganizationType=kind))


def test_sequences_of_undefined_length_are_parsed(tmp_path):
    dataset = pydicom.dcmread(file := level(tmp_path, FRAMES[::-1], CORNERS[::-1], table="extended"))
    for element in dataset.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True
    dataset.save_as(file)
    assert assert_is_read(file).info.mpp == 0.5


def test_the_middle_plane_of_the_first_optical_path_is_read(tmp_path):
    frames, name = OTHERS + FRAMES + OTHERS * 4, "z plane 2 of 3, optical path 1 of 2"
    assert_is_read(level(tmp_path, frames, TotalPixelMatrixFocalPlanes=3, NumberOfOpticalPaths=2), name)
    # Each tile has a focus of its own.
    places = [(x, y, x / 64 + z, path) for path in "ab" for z in (10, 9.5, -2) for x, y in CORNERS]
    assert_is_read(level(tmp_path, frames, places), name)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_concatenation_is_one_level_and_needs_all_its_files(tmp_path, is_sparse):
    for number, part in enumerate([slice(0, 2), slice(2, 9), slice(9, 12)]):
        level(
            tmp_path, FRAMES[part], CORNERS[part] if is_sparse else None, f"{3 - number}.dcm",
            SOPInstanceUID=f"1.5.{number}", SOPInstanceUIDOfConcatenationSource="1.5",
            InConcatenationTotalNumber=3, ConcatenationFrameOffsetNumber=part.start,
        )  # fmt: skip
    shutil.copyfile(tmp_path / "1.dcm", tmp_path / "copy.dcm")
    assert np.flatnonzero(assert_is_read(tmp_path).jpeg_tiles(0).sizes).tolist() == list(range(2, 9))
    (tmp_path / "copy.dcm").unlink()
    for file in sorted(tmp_path.iterdir()):
        hidden = file.rename(tmp_path / ".hidden")
        with pytest.raises(BrokenSlideError, match="make up a level"):
            open_slide(tmp_path)
        hidden.rename(file)


@pytest.mark.parametrize("table", ["extended", "empty", "overflowed"])
def test_a_file_over_4_gb_is_read(tmp_path, table):
    """Its first frames, of a plane that is not read, are padded by a hole in the file."""
    gaps, frames = [2**31, 2**31] + [0] * 34, [f + bytes(len(f) % 2) for f in OTHERS + FRAMES + OTHERS]
    offsets = np.cumsum([0, *(8 + len(frame) + gap for frame, gap in zip(frames, gaps, strict=True))])[:-1]
    options = {"ExtendedOffsetTable": offsets.astype("<u8").tobytes()} if table == "extended" else {}
    basic = itemize_fragment(offsets.astype("<u4").tobytes() if table == "overflowed" else b"")
    file = level(tmp_path, frames, TotalPixelMatrixFocalPlanes=3, PixelData=basic, **options)
    with file.open("r+b") as opened:
        opened.seek(-8, 2)
        for frame, gap in zip(frames, gaps, strict=True):
            opened.write(struct.pack("<HHI", 0xFFFE, 0xE000, len(frame) + gap) + frame)
            opened.seek(gap, 1)
        opened.write(struct.pack("<HHI", 0xFFFE, 0xE0DD, 0))
    assert assert_is_read(file, "z plane 2 of 3").jpeg_tiles(0).offsets.min() > 2**32


def rgb_jpeg(pixels, is_marked):
    """Frames that were an Aperio slide's tiles do not say that they are RGB."""
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=90, keep_rgb=True)
    data = data.getvalue()
    if is_marked:
        return data
    data = data.replace(b"Adobe", b"Other").replace(b"R\x11\0G\x11\0B\x11", b"\0\x11\0\1\x11\0\2\x11")
    return data.replace(b"\3R\0G\0B\0", b"\3\0\0\1\0\2\0")


@pytest.mark.parametrize(
    ("tagged", "encode"),
    [
        ("RGB", partial(rgb_jpeg, is_marked=True)),
        ("RGB", partial(rgb_jpeg, is_marked=False)),
        ("RGB", None),
        ("YBR_FULL", partial(imagecodecs.jpeg8_encode, level=90, subsampling="444")),
    ],
)
def test_each_tile_that_is_handed_over_has_its_true_colors(tmp_path, tagged, encode):
    folder = write_dicom(tmp_path / "a", {1: RGB}, TILE, tagged=tagged, encode=encode)
    tile = Box(64, 64, 128, 128)
    assert difference(open_slide(folder).jpeg_tiles(0).decoded(tile), RGB[tile.slices]) <= 3
    if tagged == "RGB":
        assert difference(whole(open_slide(folder, "openslide")), whole(open_slide(folder))) <= 1


def test_rgb_frames_that_are_tagged_ycbcr_are_read_by_their_own_header(tmp_path):
    folder = write_dicom(tmp_path / "a", {1: RGB}, encode=partial(rgb_jpeg, is_marked=True))
    assert difference(whole(open_slide(folder)), RGB) <= 3
    with pytest.raises(NotASlideError, match="RGB frames that are tagged YCbCr"):
        open_slide(folder, "openslide")


def test_halving_reads_frames_in_fragments_too(tmp_path):
    view = SlideView(open_slide(level(tmp_path, fragments=2)), 2, may_halve=True)
    assert difference(view.read(view.extent), reduced(PIXELS, 2)) <= 1


def ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


@pytest.mark.parametrize("reader", ["auto", "openslide"])
@pytest.mark.parametrize(
    ("tagged", "stored", "is_transformed"),
    [("RGB", np.copy, False), ("RGB", np.copy, True), ("YBR_ICT", np.copy, True), ("YBR_ICT", ycbcr, False)],
)
def test_jpeg_2000_has_its_true_colors(tmp_path, reader, tagged, stored, is_transformed):
    encode = partial(imagecodecs.jpeg2k_encode, codecformat="j2k", mct=is_transformed)
    frames = [encode(stored(pixels)) for pixels in TILES.values()]
    level(tmp_path, frames, TransferSyntaxUID=pydicom.uid.JPEG2000, PhotometricInterpretation=tagged)
    assert difference(whole(open_slide(tmp_path, reader)), RGB) <= (2 if stored is ycbcr else 0)


@pytest.mark.parametrize("reader", ["auto", "openslide"])
def test_aperio_s_subsampled_jpeg_2000_keeps_its_colors_in_dicom(tmp_path, data, reader):
    original = open_slide(data / "slides/aperio/luna-1065626.svs")
    tile = original.fullest_chunk()
    tags = {"TransferSyntaxUID": pydicom.uid.JPEG2000, "PhotometricInterpretation": "YBR_ICT"}
    write_dicom_file(tmp_path / "a.dcm", [original.tiles[0].stored(tile)], tile.shape, tile.width, **tags)
    assert difference(whole(open_slide(tmp_path, reader)), original.read(0, tile)) <= 2


@pytest.mark.parametrize("is_planar", [False, True])
def test_bare_frames_are_read_from_the_middle_plane(tmp_path, is_planar):
    planes = [pixels // shade for shade in (2, 1, 3) for pixels in TILES.values()]
    frames = [(np.moveaxis(pixels, 2, 0) if is_planar else pixels).tobytes() for pixels in planes]
    tags = {"TransferSyntaxUID": pydicom.uid.ExplicitVRLittleEndian, "PhotometricInterpretation": "RGB"}
    file = level(tmp_path, frames, TotalPixelMatrixFocalPlanes=3, PlanarConfiguration=int(is_planar), **tags)
    assert np.array_equal(whole(open_slide(file)), RGB)
    with pytest.raises(BrokenSlideError, match="truncated"):
        open_slide(truncate(file))


def test_surplus_frames_are_left_to_openslide(tmp_path):
    assert open_slide(level(tmp_path, FRAMES + OTHERS[:4])).info.reader == "openslide"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"frames": FRAMES[:-1]}, "fewer frames than its size needs"),
        ({"frames": FRAMES[:-1], "NumberOfFrames": 12}, "more or fewer frames than its header says"),
        ({"Rows": 60}, "frames have another size"),
        ({"DimensionOrganizationType": "TILED_SPARSE"}, "does not say where"),
        ({"places": CORNERS[:-1]}, "does not say where"),
        ({"places": [*CORNERS[:-1], (0, 0)]}, "two frames for one place"),
        ({"places": [*CORNERS[:-1], (256, 0)]}, "outside the slide"),
        ({"places": [*CORNERS[:-1], (190, 128)]}, "off the grid of its tiles, which is not supported"),
    ],
)
def test_a_layout_that_does_not_add_up_is_refused_by_name(tmp_path, options, cause):
    with pytest.raises((BrokenSlideError, NotASlideError), match=cause):
        open_slide(level(tmp_path, **options))


def optical_path(name):
    (item := pydicom.Dataset()).OpticalPathIdentifier = name
    return item


@pytest.mark.parametrize("is_sparse", [False, True])
def test_of_a_file_for_each_plane_and_path_the_middle_of_the_first_is_read(tmp_path, is_sparse):
    for number, (path, z) in enumerate([("10", 9.5), ("2", 10), ("2", -2), ("2", 9.5), ("10", 0)]):
        (origin := pydicom.Dataset()).ZOffsetInSlideCoordinateSystem = 0 if is_sparse else z
        level(
            tmp_path, FRAMES if number == 3 else OTHERS, is_sparse and [(*at, z, path) for at in CORNERS],
            f"{number}.dcm", SOPInstanceUID=f"1.7.{number}", OpticalPathSequence=[optical_path(path)],
            TotalPixelMatrixOriginSequence=[origin],
        )  # fmt: skip
    assert_is_read(tmp_path, "z plane 2 of 3, optical path 1 of 2")
    with pytest.raises(NotASlideError, match="several focal planes or optical paths with OpenSlide"):
        open_slide(tmp_path, "openslide")


def test_a_second_path_fills_no_hole_of_the_first(tmp_path):
    places = [(*at, 0, "b" if at == (0, 0) else "a") for at in CORNERS]
    slide = open_slide(level(tmp_path, FRAMES, places, OpticalPathSequence=list(map(optical_path, "ab"))))
    assert slide.info.plane == "optical path 1 of 2" and whole(slide)[:TILE, :TILE].min() == 255


def test_files_that_do_not_say_which_plane_they_are_are_refused_by_name(tmp_path):
    level(tmp_path, OTHERS, name="b.dcm", SOPInstanceUID="1.7")
    with pytest.raises(NotASlideError, match="do not say which focal plane each is"):
        open_slide(level(tmp_path))


@pytest.mark.parametrize("table", ["basic", "extended", "empty"])
def test_a_file_cut_short_fails_on_opening(tmp_path, table):
    with pytest.raises(BrokenSlideError, match=r"a\.dcm cannot be read \(it is truncated"):
        open_slide(truncate(level(tmp_path, table=table)))


def test_a_damaged_table_is_done_without(tmp_path):
    data = (file := level(tmp_path)).read_bytes()
    entry = data.index(b"\xff\xff\xff\xff\xfe\xff\x00\xe0") + 12 + 5 * 4
    for wrong in (bytes(4), bytes([data[entry] ^ 4]) + data[entry + 1 : entry + 4], b"\xff" * 4):
        file.write_bytes(data[:entry] + wrong + data[entry + 4 :])
        assert_is_read(file)


def test_a_frame_that_libjpeg_only_warns_about_fails(tmp_path):
    slide = open_slide(level(tmp_path, [*FRAMES[:5], FRAMES[5][:-200] + b"\xff\xd9", *FRAMES[6:]]))
    with pytest.raises(BrokenSlideError, match="the tile at x=64, y=64 of level 0 cannot be decoded"):
        whole(slide)
