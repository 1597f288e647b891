"""Which files of a DICOM folder are the slide's levels, and what their headers say of them.

Every worker opens the slide, so pydicom's import and its parsing of each frame would be paid many times.
"""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.errors import NotASlideError
from gpuroi.slides.parts import DICOM_MAGIC_AT, dicom_files
from gpuroi.slides.readers.base import Level, TileGrid, stated_level
from gpuroi.slides.readers.jpeg import is_coded_as_rgb
from gpuroi.slides.readers.timeouts import broken, damage_reported, unsupported

Bytes = bytes | mmap.mmap

_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_GROUP = 0xFFFE
_DELIMITERS = (0xFFFE_E00D, 0xFFFE_E0DD)
_LONG_TYPES = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_AFTER_FILE_META = 0x0003_0000
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_BASELINE_JPEG = "1.2.840.10008.1.2.4.50"
_JPEG_COLORS = ("RGB", "YBR_FULL", "YBR_FULL_422")


class Tag(IntEnum):
    """Named as in the standard."""

    MediaStorageSOPClassUID = 0x0002_0002
    TransferSyntaxUID = 0x0002_0010
    ImageType = 0x0008_0008
    SOPInstanceUID = 0x0008_0018
    SeriesInstanceUID = 0x0020_000E
    SOPInstanceUIDOfConcatenationSource = 0x0020_0242
    InConcatenationTotalNumber = 0x0020_9163
    ConcatenationFrameOffsetNumber = 0x0020_9228
    DimensionOrganizationType = 0x0020_9311
    SamplesPerPixel = 0x0028_0002
    PhotometricInterpretation = 0x0028_0004
    NumberOfFrames = 0x0028_0008
    Rows = 0x0028_0010
    Columns = 0x0028_0011
    PixelSpacing = 0x0028_0030
    BitsStored = 0x0028_0101
    PixelMeasuresSequence = 0x0028_9110
    ZOffsetInSlideCoordinateSystem = 0x0040_074A
    TotalPixelMatrixColumns = 0x0048_0006
    TotalPixelMatrixRows = 0x0048_0007
    OpticalPathSequence = 0x0048_0105
    OpticalPathIdentifier = 0x0048_0106
    ColumnPositionInTotalImagePixelMatrix = 0x0048_021E
    RowPositionInTotalImagePixelMatrix = 0x0048_021F
    NumberOfOpticalPaths = 0x0048_0302
    TotalPixelMatrixFocalPlanes = 0x0048_0303
    SharedFunctionalGroupsSequence = 0x5200_9229
    PerFrameFunctionalGroupsSequence = 0x5200_9230
    ExtendedOffsetTable = 0x7FE0_0001
    PixelData = 0x7FE0_0010

    @property
    def stored(self) -> bytes:
        return struct.pack("<HH", *divmod(self, 1 << 16))


class Element(NamedTuple):
    start: int
    stop: int
    """Of its value."""
    end: int
    """Where the next element starts."""


def _tag_at(data: Bytes, at: int) -> int:
    group, number = struct.unpack_from("<HH", data, at)
    return int(group << 16 | number)


def element_at(data: Bytes, at: int) -> Element:
    """A little-endian element, or an item of a sequence."""
    kind = data[at + 4 : at + 6]
    if _tag_at(data, at) >> 16 == _ITEM_GROUP or not (kind.isalpha() and kind.isupper()):
        start, length_at = at + 8, at + 4
    elif kind in _LONG_TYPES:
        start, length_at = at + 12, at + 8
    else:
        start, length_at = at + 8, at + 6
    length = int.from_bytes(data[length_at:start], "little")
    if length != _UNDEFINED_LENGTH:
        if start + length > len(data):
            raise ValueError("it is truncated")
        return Element(start, start + length, start + length)
    stop = start
    while _tag_at(data, stop) not in _DELIMITERS:
        stop = element_at(data, stop).end
    return Element(start, stop, stop + 8)


class Header:
    """The elements of `data` from `at` on, up to the tag `before`. An absent one reads as empty."""

    def __init__(self, data: Bytes, at: int = 0, before: int = 1 << 32) -> None:
        self._values: dict[int, bytes] = {}
        while at < len(data) and (tag := _tag_at(data, at)) < before:
            start, stop, at = element_at(data, at)
            self._values[tag] = data[start:stop]
        self.end = at

    def text(self, tag: Tag) -> str:
        return self._values.get(tag, b"").strip(b" \0").decode("latin-1")

    def number(self, tag: Tag) -> int:
        """Of a binary, unsigned attribute."""
        return int.from_bytes(self._values.get(tag, b""), "little")

    def items(self, tag: Tag) -> list["Header"]:
        data, at, items = self._values.get(tag, b""), 0, []
        while at < len(data):
            start, stop, at = element_at(data, at)
            items.append(Header(data[start:stop]))
        return items

    def first(self, tag: Tag) -> "Header":
        """A sequence's first item."""
        return next(iter(self.items(tag)), Header(b""))


@contextmanager
def mapped(file: Path) -> Iterator[mmap.mmap]:
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            yield data
        except struct.error:
            raise ValueError("it is truncated") from None


class DicomPart(NamedTuple):
    """One file of a level."""

    file: Path
    header: Header
    """What comes before the frames' own attributes."""
    is_jpeg: bool
    """Whether its frames are baseline JPEG in color."""

    @property
    def frame_count(self) -> int:
        return int(self.header.text(Tag.NumberOfFrames) or 1)

    @property
    def is_tagged_rgb(self) -> bool:
        return self.header.text(Tag.PhotometricInterpretation) == "RGB"

    def has_rgb_frames(self, jpeg: bytes) -> bool:
        """Whether they are RGB and not YCbCr: by the header of one, where that tells, and else by the tag."""
        coded_as_rgb = is_coded_as_rgb(jpeg)
        if coded_as_rgb and not self.is_tagged_rgb:
            raise unsupported(
                self.file.parent, f"{self.file.name} has RGB frames that are tagged YCbCr, which"
            )
        return self.is_tagged_rgb and coded_as_rgb is not False


class DicomLevel(NamedTuple):
    parts: list[DicomPart]
    """Several if the level is a concatenation, in the order of its frames."""
    grid: TileGrid
    mpp: tuple[float, float] | None
    """Across and down."""

    @property
    def size(self) -> tuple[int, int]:
        return self.grid.extent.width, self.grid.extent.height


def reading_part(file: Path) -> AbstractContextManager[None]:
    """Reports damage to one of a slide's files."""
    return damage_reported(file.parent, f"its part {file.name} cannot be read")


def _part(file: Path) -> DicomPart | None:
    """None for a file of another kind, such as a report."""
    with mapped(file) as data:
        if data[DICOM_MAGIC_AT : DICOM_MAGIC_AT + 4] != b"DICM":
            raise ValueError("it does not start as a DICOM file does")
        meta = Header(data, DICOM_MAGIC_AT + 4, _AFTER_FILE_META)
        if meta.text(Tag.MediaStorageSOPClassUID) != _WHOLE_SLIDE_IMAGE:
            return None
        header = Header(data, meta.end, Tag.PerFrameFunctionalGroupsSequence)
        if header.end == len(data):
            raise ValueError("it is truncated")
    if not header.text(Tag.ImageType) or not header.text(Tag.SeriesInstanceUID):
        raise ValueError("its header is damaged")
    is_jpeg = (
        meta.text(Tag.TransferSyntaxUID) == _BASELINE_JPEG
        and header.text(Tag.PhotometricInterpretation) in _JPEG_COLORS
        and (header.number(Tag.SamplesPerPixel), header.number(Tag.BitsStored)) == (3, 8)
    )
    return DicomPart(file, header, is_jpeg)


def _grid(header: Header) -> TileGrid:
    size = header.number(Tag.TotalPixelMatrixColumns), header.number(Tag.TotalPixelMatrixRows)
    tile_shape = header.number(Tag.Rows), header.number(Tag.Columns)
    if not all((*size, *tile_shape)):
        raise ValueError("its header does not give its size")
    return TileGrid(Box(0, 0, *size), tile_shape)


def _mpp(header: Header) -> tuple[float, float] | None:
    measures = header.first(Tag.SharedFunctionalGroupsSequence).first(Tag.PixelMeasuresSequence)
    try:
        down, across = (float(mm) * 1000 for mm in measures.text(Tag.PixelSpacing).split("\\"))
    except ValueError:
        return None
    return across, down


def _in_order(folder: Path, parts: list[DicomPart]) -> list[DicomPart]:
    """The files of one size as one level, without copies."""
    parts = list({part.header.text(Tag.SOPInstanceUID): part for part in reversed(parts)}.values())
    parts.sort(key=lambda part: part.header.number(Tag.ConcatenationFrameOffsetNumber))
    wholes = {part.header.text(Tag.SOPInstanceUIDOfConcatenationSource) for part in parts}
    if len(parts) > 1 and (len(wholes) > 1 or not any(wholes)):
        names = " and ".join(sorted(part.file.name for part in parts)[:2])
        raise unsupported(folder, f"a series with a file for each focal plane or channel, as {names} seem,")
    firsts = [part.header.number(Tag.ConcatenationFrameOffsetNumber) for part in parts]
    has_gap = firsts != list(accumulate((part.frame_count for part in parts[:-1]), initial=0))
    if has_gap or parts[0].header.number(Tag.InConcatenationTotalNumber) > len(parts):
        raise broken(folder, f"one of the files that make up a level with {parts[0].file.name} is missing")
    return parts


def dicom_levels(folder: Path) -> list[DicomLevel]:
    """The folder's one pyramid, the finest level first."""
    series, by_size = set(), defaultdict(list)
    for file in dicom_files(folder):
        with reading_part(file):
            if part := _part(file):
                series.add(part.header.text(Tag.SeriesInstanceUID))
                if "VOLUME" in part.header.text(Tag.ImageType):
                    by_size[_grid(part.header).extent].append(part)
    if not series:
        raise NotASlideError(f"{folder}: the folder holds no DICOM slide; name a slide file in it")
    if len(series) > 1:
        raise NotASlideError(f"{folder}: it holds {len(series)} DICOM slides; give each a folder of its own")
    levels = []
    for size in sorted(by_size, reverse=True):
        parts = _in_order(folder, by_size[size])
        with reading_part(parts[0].file):
            levels.append(DicomLevel(parts, _grid(parts[0].header), _mpp(parts[0].header)))
    if not levels or "RESAMPLED" in levels[0].parts[0].header.text(Tag.ImageType):
        raise broken(folder, "the file with its finest level is missing")
    return levels


def spaced_levels(levels: Sequence[DicomLevel]) -> tuple[Level, ...]:
    """With the downsamples that their spacings give. Their sizes may be padded to whole tiles."""
    full = levels[0]
    finest = full.mpp[0] if full.mpp else 0
    ratios = (level.mpp[0] / finest if level.mpp and finest else None for level in levels)
    return tuple(
        stated_level(level.size, full.size, ratio, max(level.grid.tile_shape))
        for level, ratio in zip(levels, ratios, strict=True)
    )


def are_as_in_openslide(levels: Sequence[Level]) -> bool:
    """OpenSlide takes a downsample from the sizes alone, so it misplaces the far side of a padded level."""
    full = levels[0]
    by_size = ((full.width / level.width + full.height / level.height) / 2 for level in levels)
    return all(abs(a.downsample / b - 1) * a.width < 2 for a, b in zip(levels, by_size, strict=True))
