"""Parsing the few attributes of a DICOM file that a slide needs.

Every worker opens the slide, so pydicom's import and its parsing of each frame would be paid many times.
"""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

Bytes = bytes | mmap.mmap

_MAGIC_AT = 128
_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_GROUP = 0xFFFE
_DELIMITERS = (0xFFFE_E00D, 0xFFFE_E0DD)
_LONG_TYPES = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_AFTER_FILE_META = 0x0003_0000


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


def file_meta(data: Bytes) -> Header:
    if data[_MAGIC_AT : _MAGIC_AT + 4] != b"DICM":
        raise ValueError("it does not start as a DICOM file does")
    return Header(data, _MAGIC_AT + 4, _AFTER_FILE_META)
