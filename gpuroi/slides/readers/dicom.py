"""DICOM series of JPEG, JPEG 2000 or bare frames: where those lie, in their files and on the slide.

A level may have 200,000 frames, so their attributes are searched for and not parsed one by one, and their
bytes are not touched where the file has a table of them. Frames are decoded as a TIFF's tiles are.
"""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers import dicom_series
from gpuroi.slides.readers.base import SlideInfo, open_descriptor
from gpuroi.slides.readers.color import from_ycbcr
from gpuroi.slides.readers.dicom_series import (
    JPEG,
    JPEG_2000,
    UNCOMPRESSED,
    DicomLevel,
    DicomPart,
    Tag,
    element_at,
    mapped,
    plane_name,
    reading_part,
)
from gpuroi.slides.readers.holes import GriddedSlide
from gpuroi.slides.readers.jpeg import (
    JpegTiles,
    check_jpeg2000,
    decode_jpeg,
    frame_shape,
    is_subsampled,
    leaves_components,
    read_bytes,
    tile_prefix,
    whole_tile,
)
from gpuroi.slides.readers.metadata import MAIN_PLANE, believable_mpp
from gpuroi.slides.readers.timeouts import broken, unsupported

_PIXEL_DATA = re.compile(re.escape(Tag.PixelData.stored) + rb"O[BW]\0\0\xff{4}(?=\xfe\xff\x00\xe0)")
_EXTENDED_TABLE = Tag.ExtendedOffsetTable.stored + b"OV\0\0"
_ITEM, _DELIMITER = 0xE000_FFFE, 0xE0DD_FFFE
_ITEM_HEAD = struct.Struct("<II")
_FRAME_STARTS = b"\xff\xd8\xff", b"\xff\x4f\xff", b"\0\0\0\x0cjP"
"""Of JPEG, and of JPEG 2000 as a codestream and as a file."""
_JPEG_HEADER_BYTES = 1 << 16
_SAMPLED_FRAMES = 16


class _Frames(NamedTuple):
    """For each frame of a file, where its bytes start and how many there are."""

    offsets: HostArray
    sizes: HostArray
    """These include the 8 bytes before each fragment but the first."""
    are_whole: HostArray
    """Whether it is a single fragment."""


def _bare_size(part: DicomPart) -> int:
    return 3 * part.header.number(Tag.Rows) * part.header.number(Tag.Columns)


def _pixel_data(data: dicom_series.Bytes, part: DicomPart) -> tuple[int, int]:
    """Where the element starts, and its first item, which is the basic offset table, or its bare pixels."""
    pattern = _PIXEL_DATA
    if part.coding == UNCOMPRESSED:
        size = part.frame_count * _bare_size(part)
        stated = re.escape((size + size % 2).to_bytes(4, "little"))
        pattern = re.compile(re.escape(Tag.PixelData.stored) + rb"O[BW]\0\0" + stated)
    if not (found := pattern.search(data, part.header.end)):
        raise ValueError("it has no frames, so it may be truncated")
    return found.span()


def is_ycbcr_in_openslide(part: DicomPart) -> bool:
    """Whether OpenSlide, which goes by the tag, leaves the frames as YCbCr. The first frame tells."""
    if part.coding not in (JPEG, JPEG_2000):
        return False
    with reading_part(part.file), mapped(part.file) as data:
        start = element_at(data, element_at(data, _pixel_data(data, part)[1]).end).start
        head = data[start : start + _JPEG_HEADER_BYTES]
    if part.coding == JPEG_2000:
        return is_subsampled(head) or (leaves_components(head) and not part.is_tagged_rgb)
    if (is_rgb := part.has_rgb_frames(head)) and not part.is_tagged_rgb:
        raise unsupported(part.file.parent, "reading RGB frames that are tagged YCbCr with OpenSlide")
    return part.is_tagged_rgb and not is_rgb


def _fragments(descriptor: int, at: int, stop: int) -> Iterator[tuple[int, int, bool]]:
    """The offset and size of each item from `at` on, and whether it starts as a JPEG does."""
    while at < stop:
        head = os.pread(descriptor, 2 * _ITEM_HEAD.size, at)
        if len(head) < _ITEM_HEAD.size:
            raise ValueError("it is truncated")
        tag, size = _ITEM_HEAD.unpack_from(head)
        if tag == _DELIMITER:
            return
        if tag != _ITEM:
            raise ValueError("its list of frames is damaged")
        at += _ITEM_HEAD.size + size
        if at > stop:
            raise ValueError("it is truncated, or its list of frames is damaged")
        yield at - size, size, head.startswith(_FRAME_STARTS, _ITEM_HEAD.size)


def _walked(descriptor: int, at: int, count: int) -> _Frames:
    """The last `count` frames of the file, which start at `at`, from one item to the next."""
    found = np.fromiter(_fragments(descriptor, at, os.fstat(descriptor).st_size), (np.int64, 3))
    offsets, sizes, starts_jpeg = found.T
    firsts = np.arange(count) if len(found) == count else np.flatnonzero(starts_jpeg)
    if len(firsts) != count or not count or firsts[0]:
        raise ValueError("it has more or fewer frames than its header says")
    lasts = np.append(firsts[1:], len(found)) - 1
    return _Frames(offsets[firsts], (offsets + sizes)[lasts] - offsets[firsts], firsts == lasts)


def _listed(descriptor: int, items: HostArray) -> _Frames | None:
    """The frames whose items start there. None if a sample shows a wrong table, or frames in fragments."""
    sizes = np.diff(items) - _ITEM_HEAD.size
    if (sizes <= 0).any():
        return None
    # Writers cut every frame, or those over some size. The largest gaps are also those of a damaged entry.
    largest = np.argsort(sizes)[-_SAMPLED_FRAMES:]
    spread = range(0, len(sizes), len(sizes) // _SAMPLED_FRAMES + 1)
    for index in {*largest.tolist(), *spread}:
        if os.pread(descriptor, _ITEM_HEAD.size, items[index]) != _ITEM_HEAD.pack(_ITEM, sizes[index]):
            return None
    last = _walked(descriptor, int(items[-1]), 1)
    are_whole = np.append(np.ones(len(sizes), bool), last.are_whole)
    return _Frames(items + _ITEM_HEAD.size, np.append(sizes, last.sizes), are_whole)


def _find_frames(part: DicomPart, descriptor: int) -> _Frames:
    """By the extended or the basic offset table, or else by walking through the file."""
    with mapped(part.file) as data:
        pixels_at, table_at = _pixel_data(data, part)
        if part.coding == UNCOMPRESSED:
            sizes = np.full(part.frame_count, _bare_size(part))
            if table_at + sizes.sum() > len(data):
                raise ValueError("it is truncated")
            return _Frames(table_at + sizes.cumsum() - sizes, sizes, sizes > 0)
        start, stop, first = element_at(data, table_at)
        table = np.frombuffer(data[start:stop], "<u4")
        # Only the frames' lengths and their sum follow the extended table.
        near = max(part.header.end, pixels_at - 16 * part.frame_count - 256)
        if (at := data.find(_EXTENDED_TABLE, near, pixels_at)) >= 0:
            start, stop, _ = element_at(data, at)
            table = np.frombuffer(data[start:stop], "<u8")
        fits = len(table) == part.frame_count > 0 and not table[0] and first + int(table.max()) < len(data)
    listed = _listed(descriptor, first + table.astype(np.int64)) if fits else None
    return listed or _walked(descriptor, first, part.frame_count)


def _searched(level: DicomLevel, tag: Tag, pattern: bytes) -> list[bytes]:
    """What the group of `pattern` matches after `tag`, in the attributes of all the level's frames."""
    found, search = [], re.compile(re.escape(tag.stored) + pattern, re.DOTALL)
    for part in level.parts:
        with mapped(part.file) as data:
            found += search.findall(data, part.header.end, _pixel_data(data, part)[0])
    return found


def _positions(level: DicomLevel, tag: Tag) -> HostArray:
    """Counted from 0."""
    return np.frombuffer(b"".join(_searched(level, tag, rb"SL\x04\0(....)")), "<i4").astype(np.int64) - 1


def _texts(level: DicomLevel, tag: Tag, kind: bytes) -> HostArray:
    found = _searched(level, tag, kind + rb"(.\0.{0,16})")
    return np.array([value[2 : 2 + value[0]].strip(b" \0") for value in found], "S16")


def _chosen(folder: Path, level: DicomLevel, places: HostArray) -> tuple[HostArray, str | None]:
    """Of frames that share places, those of the first optical path that are in the middle of their stack."""
    frames = np.arange(len(places))
    paths = _texts(level, Tag.OpticalPathIdentifier, b"SH")
    if len(paths) == len(places):
        first = level.parts[0].optical_path.text(Tag.OpticalPathIdentifier)
        listed = paths == first.encode("latin-1")
        frames = frames[listed if listed.any() else paths == paths[0]]
    depths = _texts(level, Tag.ZOffsetInSlideCoordinateSystem, b"DS")
    depths = depths.astype(float) if len(depths) == len(places) else np.zeros(len(places))
    frames = frames[np.lexsort((depths[frames], places[frames]))]
    if ((np.diff(places[frames]) == 0) & (np.diff(depths[frames]) == 0)).any():
        raise broken(folder, f"its part {level.parts[0].file.name} has two frames for one place")
    _, starts, counts = np.unique(places[frames], return_index=True, return_counts=True)
    return frames[starts + counts // 2], plane_name(int(counts.max()), len(np.unique(paths)))


def _place_frames(folder: Path, level: DicomLevel) -> tuple[HostArray, str | None] | None:
    """The number of the frame to read for each tile, or -1, and the plane's name if there is a choice.

    None if the level has more frames than its header accounts for.
    """
    header, name, (down, across) = level.parts[0].header, level.parts[0].file.name, level.grid.shape
    count, tiles = sum(part.frame_count for part in level.parts), down * across
    y = _positions(level, Tag.RowPositionInTotalImagePixelMatrix)
    x = _positions(level, Tag.ColumnPositionInTotalImagePixelMatrix)
    is_in_order = header.text(Tag.DimensionOrganizationType) != "TILED_SPARSE" or tiles == 1
    planes, paths = level.parts[0].stack
    if is_in_order and not len(x) and not len(y):
        if count < tiles * planes * paths:
            raise broken(folder, f"its part {name} has fewer frames than its size needs")
        if count > tiles * planes * paths:
            return None
        return np.arange(tiles).reshape(down, across) + planes // 2 * tiles, plane_name(planes, paths)

    if not len(x) == len(y) == count:
        raise broken(folder, f"its part {name} does not say where each of its frames lies")
    (rows, below), (columns, beside) = map(np.divmod, (y, x), level.grid.tile_shape)
    if below.any() or beside.any():
        raise unsupported(folder, f"{name} has frames that lie off the grid of its tiles, which")
    if min(rows.min(), columns.min()) < 0 or rows.max() >= down or columns.max() >= across:
        raise broken(folder, f"its part {name} has frames that lie outside the slide")
    places, frames, plane = rows * across + columns, np.arange(count), None
    if paths > 1 or np.bincount(places).max() > 1:
        frames, plane = _chosen(folder, level, places)
    numbers = np.full(tiles, -1)
    numbers[places[frames]] = frames
    return numbers.reshape(down, across), plane


class _Tiles:
    """The frames of one level that are read, by row and column."""

    def __init__(self, level: DicomLevel, numbers: HostArray) -> None:
        self.grid, self.is_stored = level.grid, numbers >= 0
        self._descriptors, found = [], []
        for part in level.parts:
            with reading_part(part.file):
                self._descriptors.append(descriptor := open_descriptor(part.file, self))
                found.append(_find_frames(part, descriptor))
        frames = _Frames(*(np.concatenate(column)[numbers] for column in zip(*found, strict=True)))
        self._offsets, self.sizes = frames.offsets, frames.sizes * self.is_stored
        self._parts = np.searchsorted(np.cumsum([part.frame_count for part in level.parts]), numbers, "right")

        number, shape = int(self.sizes.argmax()), self.grid.tile_shape
        self._part = part = level.parts[self._parts.item(number)]
        self.jpeg_tiles = None
        if part.coding != JPEG:
            return
        with reading_part(part.file):
            fullest = self._bytes(number)
            if frame_shape(fullest) != shape:
                raise ValueError("its frames have another size than its header says")
        prefix = tile_prefix(None, part.has_rgb_frames(fullest))

        # Only what lies in one piece, and in one file, can be handed over.
        main = int(np.bincount(self._parts.ravel(), self.sizes.ravel()).argmax())
        sizes = self.sizes * (frames.are_whole & (self._parts == main))
        self.jpeg_tiles = JpegTiles(self._descriptors[main], self._offsets, sizes, shape, prefix)

    def _bytes(self, number: int) -> bytes:
        """A frame's fragments, joined."""
        descriptor, offset = self._descriptors[self._parts.item(number)], self._offsets.item(number)
        if self._part.coding == UNCOMPRESSED:
            return read_bytes(descriptor, offset, self.sizes.item(number))
        fragments = _fragments(descriptor, offset - _ITEM_HEAD.size, offset + self.sizes.item(number))
        return b"".join(os.pread(descriptor, length, start) for start, length, _ in fragments)

    def decoded(self, chunk: Box, into: HostArray | None) -> HostArray:
        """Any frame, whole."""
        data, shape = self._bytes(self.grid.numbers(chunk).item()), self.grid.tile_shape
        if self.jpeg_tiles:
            return decode_jpeg(whole_tile(self.jpeg_tiles.prefix, data), into)
        is_ycbcr = not self._part.is_tagged_rgb
        if self._part.coding == JPEG_2000:
            from imagecodecs import jpeg2k_decode

            check_jpeg2000(data)
            # Converters copy Aperio's YCbCr tiles, and tag them as if they had a color transform.
            samples, is_ycbcr = jpeg2k_decode(data), is_ycbcr and leaves_components(data)
        elif self._part.header.number(Tag.PlanarConfiguration):
            samples = np.dstack(list(np.frombuffer(data, np.uint8).reshape(3, *shape)))
        else:
            samples = np.frombuffer(data, np.uint8).reshape(*shape, 3)
        if samples.shape != (*shape, 3) or samples.dtype != np.uint8:
            raise ValueError("it has another size than its header says")
        return from_ycbcr(samples) if is_ycbcr else samples


class DicomSlide(GriddedSlide):
    def __init__(self, info: SlideInfo, tiles: list[_Tiles]) -> None:
        super().__init__(info, [own.grid.tile_shape for own in tiles], [own.jpeg_tiles for own in tiles])
        self._tiles = tiles

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        tiles = self._tiles[level]
        if tiles.jpeg_tiles and tiles.jpeg_tiles.has(chunk):
            with suppress(ValueError):  # It may be in fragments after all. Damage fails again below.
                return tiles.jpeg_tiles.decoded(chunk, into)
        if not self._has_any(level, chunk):
            return self._left_out(level, chunk)
        return tiles.decoded(chunk, into)[: chunk.height, : chunk.width]

    def _has_any(self, level: int, box: Box) -> bool:
        tiles = self._tiles[level]
        return bool(tiles.is_stored[tiles.grid.under(box)].any())

    def scanned(self) -> tuple[HostArray, tuple[float, float]]:
        return self._tiles[0].is_stored, self.chunk_shape(0)

    def fullest_chunk(self) -> Box:
        return self._grids[0].tile(self._tiles[0].sizes.argmax())


def open_dicom(folder: Path, series: list[DicomLevel]) -> DicomSlide | None:
    """None for a series that is left to OpenSlide."""
    if not all(part.coding for level in series for part in level.parts):
        return None
    levels = dicom_series.spaced_levels(series)
    mpp = believable_mpp(folder, *series[0].mpp or (None, None))
    is_standard = dicom_series.are_as_in_openslide(levels)
    info = SlideInfo(folder, *series[0].size, mpp, levels, "dicom", openslide_levels=is_standard)
    tiles, planes = [], []
    for level in series:
        with reading_part(level.parts[0].file):
            placed = _place_frames(folder, level)
        if placed is None:
            return None
        tiles.append(_Tiles(level, placed[0]))
        planes.append(placed[1])
    plane = ", ".join(filter(None, (series[0].plane, planes[0]))) or MAIN_PLANE
    slide, finest = DicomSlide(replace(info, plane=plane), tiles), series[0].parts[0]
    slide.icc_profile = finest.optical_path.value(Tag.ICCProfile) or finest.header.value(Tag.ICCProfile)
    return slide
