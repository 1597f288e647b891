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
from gpuroi.slides.readers.metadata import middle_plane_name
from gpuroi.slides.readers.timeouts import broken, damage_reported

Bytes = bytes | mmap.mmap

_UNDEFINED_LENGTH = 0xFFFF_FFFF
_ITEM_GROUP = 0xFFFE
_DELIMITERS = (0xFFFE_E00D, 0xFFFE_E0DD)
_LONG_TYPES = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_AFTER_FILE_META = 0x0003_0000
_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
JPEG, JPEG_2000, UNCOMPRESSED = "JPEG", "JPEG 2000", "uncompressed"
_CODINGS = {
    "1.2.840.10008.1.2.4.50": JPEG,
    "1.2.840.10008.1.2.4.90": JPEG_2000,
    "1.2.840.10008.1.2.4.91": JPEG_2000,
    "1.2.840.10008.1.2.1": UNCOMPRESSED,
}
_COLORS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT")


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
    PlanarConfiguration = 0x0028_0006
    NumberOfFrames = 0x0028_0008
    Rows = 0x0028_0010
    Columns = 0x0028_0011
    PixelSpacing = 0x0028_0030
    BitsStored = 0x0028_0101
    ICCProfile = 0x0028_2000
    PixelMeasuresSequence = 0x0028_9110
    ZOffsetInSlideCoordinateSystem = 0x0040_074A
    TotalPixelMatrixColumns = 0x0048_0006
    TotalPixelMatrixRows = 0x0048_0007
    TotalPixelMatrixOriginSequence = 0x0048_0008
    OpticalPathSequence = 0x0048_0105
    OpticalPathIdentifier = 0x0048_0106
    PlanePositionSlideSequence = 0x0048_021A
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

    def value(self, tag: Tag) -> bytes:
        return self._values.get(tag, b"")

    def text(self, tag: Tag) -> str:
        return self.value(tag).strip(b" \0").decode("latin-1")

    def number(self, tag: Tag) -> int:
        """Of a binary, unsigned attribute."""
        return int.from_bytes(self.value(tag), "little")

    def items(self, tag: Tag) -> list["Header"]:
        data, at, items = self.value(tag), 0, []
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
    coding: str | None
    """Of its frames, if they are in 8-bit color and gpuroi decodes them itself."""

    @property
    def optical_path(self) -> Header:
        """The first."""
        return self.header.first(Tag.OpticalPathSequence)

    @property
    def stack(self) -> tuple[int, int]:
        """How many focal planes and optical paths its header counts."""
        paths = self.header.number(Tag.NumberOfOpticalPaths) or len(
            self.header.items(Tag.OpticalPathSequence)
        )
        return self.header.number(Tag.TotalPixelMatrixFocalPlanes) or 1, paths or 1

    @property
    def frame_count(self) -> int:
        return int(self.header.text(Tag.NumberOfFrames) or 1)

    @property
    def is_tagged_rgb(self) -> bool:
        return self.header.text(Tag.PhotometricInterpretation) == "RGB"

    def has_rgb_frames(self, jpeg: bytes) -> bool:
        """Whether they are RGB and not YCbCr: by the header of one, where that tells, and else by the tag."""
        coded_as_rgb = is_coded_as_rgb(jpeg)
        return self.is_tagged_rgb if coded_as_rgb is None else coded_as_rgb


class DicomLevel(NamedTuple):
    parts: list[DicomPart]
    """Several if the level is a concatenation, in the order of its frames."""
    grid: TileGrid
    mpp: tuple[float, float] | None
    """Across and down."""
    plane: str | None
    """Which one it is, if other files hold other focal planes or optical paths."""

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
    coding, colors = (
        _CODINGS.get(meta.text(Tag.TransferSyntaxUID)),
        header.text(Tag.PhotometricInterpretation),
    )
    is_in_color = colors in (_COLORS[:2] if coding == UNCOMPRESSED else _COLORS)
    samples = header.number(Tag.SamplesPerPixel), header.number(Tag.BitsStored)
    return DicomPart(file, header, coding if is_in_color and samples == (3, 8) else None)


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


def plane_name(planes: int, paths: int) -> str | None:
    names = middle_plane_name(planes), f"optical path 1 of {paths}" if paths > 1 else None
    return ", ".join(filter(None, names)) or None


def _path_rank(part: DicomPart) -> tuple[bool, int, str]:
    """Paths in color come first, and "2" before "10"."""
    name = part.optical_path.text(Tag.OpticalPathIdentifier)
    return not part.coding, len(name), name


def _depth(part: DicomPart) -> float:
    """Where its first frame is focused: by its own position, the shared one, or the image's origin."""
    with reading_part(part.file), mapped(part.file) as data:
        groups = [part.header.first(Tag.SharedFunctionalGroupsSequence)]
        if _tag_at(data, part.header.end) == Tag.PerFrameFunctionalGroupsSequence:
            start, stop, _ = element_at(data, part.header.end + 12)
            groups.insert(0, Header(data[start:stop]))
        places = [group.first(Tag.PlanePositionSlideSequence) for group in groups]
        places.append(part.header.first(Tag.TotalPixelMatrixOriginSequence))
        return float(next(filter(None, (own.text(Tag.ZOffsetInSlideCoordinateSystem) for own in places)), 0))


def _middle_plane(folder: Path, parts: list[DicomPart]) -> tuple[list[DicomPart], int]:
    """Of the files of one size and optical path, those of the middle focal plane, and how many there are."""
    wholes = defaultdict(list)
    for uid, part in {part.header.text(Tag.SOPInstanceUID): part for part in reversed(parts)}.items():
        wholes[part.header.text(Tag.SOPInstanceUIDOfConcatenationSource) or uid].append(part)
    planes = [_in_order(folder, own) for own in wholes.values()]
    if len(planes) > 1:
        by_depth = {_depth(own[0]): own for own in planes}
        if len(by_depth) < len(planes):
            names = " and ".join(sorted(own[0].file.name for own in planes)[:2])
            raise NotASlideError(
                f"{folder}: {names} have one size, and do not say which focal plane each is; keep only one"
            )
        planes = [by_depth[depth] for depth in sorted(by_depth)]
    return planes[len(planes) // 2], len(planes)


def _in_order(folder: Path, parts: list[DicomPart]) -> list[DicomPart]:
    """The files of a concatenation."""
    parts.sort(key=lambda part: part.header.number(Tag.ConcatenationFrameOffsetNumber))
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
    levels, sizes = [], sorted(by_size, reverse=True)
    paths = sorted({_path_rank(part) for size in sizes[:1] for part in by_size[size]})
    for size in sizes:
        if own := [part for part in by_size[size] if _path_rank(part) not in paths[1:]]:
            parts, planes = _middle_plane(folder, own)
            with reading_part(parts[0].file):
                header = parts[0].header
                levels.append(DicomLevel(parts, _grid(header), _mpp(header), plane_name(planes, len(paths))))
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
