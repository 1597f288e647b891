"""Hamamatsu NDPI with JPEG. A level is one JPEG, and its restart intervals serve as tiles.

They are 8 pixels high and up to 4,096 wide, and narrower in each reduced level. Only the stored levels are
offered, and not those that OpenSlide adds between them.
"""

import os
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tifffile import COMPRESSION

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, Device, HostArray
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.cuda.jpeg import LONGEST_SIDE_PX
from gpuroi.slides.readers.base import WHITE, Slide, SlideInfo, TileGrid, check_untiled_size, level_of
from gpuroi.slides.readers.color import not_brightfield
from gpuroi.slides.readers.jpeg import (
    END,
    RESTARTS,
    SCAN,
    JpegTiles,
    decode_halved,
    decode_jpeg,
    frame_shape,
    frame_span,
    header_spans,
)
from gpuroi.slides.readers.metadata import MAIN_PLANE
from gpuroi.slides.readers.tiff_layout import check_whole, stated_mpp
from gpuroi.slides.readers.timeouts import broken, damage_reported, read_each, unsupported

BLOCK_PX = 8

_STRIP_OFFSETS, _STRIP_BYTE_COUNTS, _STARTS, _STARTS_HIGH_WORDS = 273, 279, 65426, 65432
_BASELINE, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDD, 0xD0
_HEADER_BYTES = 1 << 17
_SCANNED_BYTES = 1 << 22
_SAMPLED_STARTS = 16
_LENS, _FOCAL_PLANE = 65421, 65424
_MACRO_AND_MAP = (-1, -2)
"""What they have in place of a lens's magnification."""
_STACK_PX = 1 << 18
_DETAIL_PX = 128


def _with_shape(header: bytes, shape: tuple[int, int]) -> bytes:
    at = frame_span(header_spans(header)).start + 1
    return header[:at] + struct.pack(">HH", *shape) + header[at + 4 :]


class LevelJpeg:
    """The JPEG of one page. Damage to its header is a ValueError."""

    def __init__(self, descriptor: int, page: Any) -> None:
        self._descriptor, self._page = descriptor, page
        self.extent = Box(0, 0, page.imagewidth, page.imagelength)
        (self._offset,), (self._size,) = page.tags[_STRIP_OFFSETS].value, page.tags[_STRIP_BYTE_COUNTS].value
        if (missing := self._offset + self._size - os.fstat(descriptor).st_size) > 0:
            raise ValueError(f"it is truncated: at least {missing:,} bytes are missing")
        data = self._bytes(0, min(self._size, _HEADER_BYTES))
        self._spans = header_spans(data)
        if SCAN not in self._spans:
            raise ValueError("its JPEG header is damaged")
        self._header = data[: self._spans[SCAN].stop]
        sides = zip(frame_shape(data), self.extent.shape, strict=True)
        # For a side past libjpeg's limit, the scanner leaves zero or any other number in the header.
        if any(own != side and side <= LONGEST_SIDE_PX for own, side in sides):
            raise ValueError("its JPEG has another size than its header says")
        self._sampling = data[frame_span(self._spans)][7::3]

    @property
    def has_color(self) -> bool:
        return len(self._sampling) == 3

    def _bytes(self, start: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, self._offset + start)

    def _interval_shape(self) -> tuple[int, int] | None:
        if _BASELINE not in self._spans or _RESTART_INTERVAL not in self._spans:
            return None
        height = BLOCK_PX * max(factors & 15 for factors in self._sampling)
        width = BLOCK_PX * max(factors >> 4 for factors in self._sampling)
        units = int.from_bytes(self._header[self._spans[_RESTART_INTERVAL]])
        fills_rows = units and not -(-self.extent.width // width) % units
        return (height, units * width) if fills_rows and units * width <= LONGEST_SIDE_PX else None

    def _listed_starts(self, count: int) -> HostArray | None:
        """From the page's tags. None if they have no table, or a wrong one."""
        starts = np.array(self._page.tags.valueof(_STARTS, ()), np.int64, ndmin=1)
        high = np.array(self._page.tags.valueof(_STARTS_HIGH_WORDS, ()), np.int64, ndmin=1)
        if len(starts) != count:
            return None
        # Without their high words, the offsets start again from zero after each 4 GB.
        starts += (high if len(high) == count else np.cumsum(np.diff(starts, prepend=0) < 0)) << 32
        if starts[0] != len(self._header) or (np.diff(starts, append=self._size) <= len(END)).any():
            return None
        sampled = range(count - 1, 0, -(count // _SAMPLED_STARTS + 1))
        are_marked = all(self._bytes(starts[n] - 2, 2) in RESTARTS for n in sampled)
        return starts if are_marked else None

    def _scanned_starts(self, count: int) -> HostArray:
        """From the markers themselves, which takes reading the whole level."""
        starts, numbers = [np.array([len(self._header)])], []
        for at in range(len(self._header), self._size, _SCANNED_BYTES):
            data = np.frombuffer(self._bytes(at, min(_SCANNED_BYTES + 1, self._size - at)), np.uint8)
            codes = np.flatnonzero(data[:-1] == 0xFF) + 1
            codes = codes[data[codes] & 0xF8 == _FIRST_RESTART]
            starts.append(at + codes + 1)
            numbers.append(data[codes] & 7)
        if not np.array_equal(np.concatenate(numbers), np.arange(count - 1) % 8):
            raise ValueError("its restart markers are damaged")
        return np.concatenate(starts)

    def _end(self) -> int:
        """Just past the end marker, which padding may follow."""
        start = max(0, self._size - _HEADER_BYTES)
        found = self._bytes(start, self._size - start).rfind(END)
        return int(self._size if found < 0 else start + found + len(END))

    def intervals(self) -> JpegTiles | None:
        """None if it has no restart markers, or if they do not cut each row alike."""
        if not (shape := self._interval_shape()):
            return None
        grid = TileGrid(self.extent, shape).shape
        starts = self._listed_starts(grid[0] * grid[1])
        if starts is None:
            starts = self._scanned_starts(grid[0] * grid[1])
        sizes = np.diff(starts, append=max(self._end(), starts[-1] + len(END)))
        offsets, prefix = self._offset + starts, _with_shape(self._header, shape)
        return JpegTiles(self._descriptor, offsets.reshape(grid), sizes.reshape(grid), shape, prefix, True)

    def as_one_tile(self) -> JpegTiles:
        offsets, sizes = np.array([[[self._offset]], [[self._size]]], np.int64)
        return JpegTiles(self._descriptor, offsets, sizes, self.extent.shape, self._header[:2])


def stacked(intervals: JpegTiles, numbers: HostArray) -> bytes:
    """A JPEG file with these intervals one below the other. They are numbered row by row."""
    height, width = intervals.shape
    pieces = [_with_shape(intervals.prefix, (len(numbers) * height, width))]
    for number, marker in zip(numbers.tolist(), cycle(RESTARTS)):
        pieces += intervals.interval(number), marker
    return b"".join([*pieces[:-1], END])


class NdpiSlide(Slide):
    def __init__(self, info: SlideInfo, pages: list[Any]) -> None:
        super().__init__()
        self.info, self._tiles = info, []
        descriptor = os.open(info.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)  # not in close(): another thread may still be reading
        for level, page in enumerate(pages):
            with damage_reported(info.path, f"its level {level} cannot be read"):
                self._tiles.append(_tiles_of(info.path, LevelJpeg(descriptor, page)))

    def chunk_shape(self, level: int) -> tuple[int, int]:
        return self._tiles[level].shape

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        return self._tiles[level] if self._tiles[level].are_intervals else None

    def _grid(self, level: int) -> TileGrid:
        return TileGrid(self.info.levels[level].extent, self.chunk_shape(level))

    def _numbers(self, level: int, box: Box) -> HostArray:
        """Of the intervals that `box` touches, by row and column."""
        rows, columns = np.ogrid[self._grid(level).under(box)]
        return np.asarray(rows * self._tiles[level].sizes.shape[1] + columns)

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        if not (intervals := self.jpeg_tiles(level)):
            return self._tiles[level].decoded(chunk)
        jpeg = stacked(intervals, self._numbers(level, chunk).ravel())
        return decode_jpeg(jpeg, into)[: chunk.height, : chunk.width]

    def _can_stack(self, level: int) -> bool:
        """Higher intervals have subsampled rows of chroma, which would bleed from one into the next."""
        return self._tiles[level].are_intervals and self.chunk_shape(level)[0] == BLOCK_PX

    def _read_stacked(
        self, level: int, box: Box, wanted: HostArray | bool, shrink: int
    ) -> tuple[HostArray, Box]:
        """As `read_stored` or `read_halved`, with many intervals to each call of the decoder.

        One by one, setting up the decoder would take longer than decoding a narrow interval.
        """
        grid, intervals = self._grid(level), self._tiles[level]
        numbers = self._numbers(level, box.scaled(shrink).clipped(grid.extent))
        (down, across), numbers = numbers.shape, numbers.ravel()
        height, width = (side // shrink for side in intervals.shape)
        tiles = np.empty((len(numbers), height, width, 3), np.uint8)
        wanted = np.resize(wanted, len(numbers))
        tiles[~wanted] = WHITE

        def decode(places: HostArray) -> None:
            is_run = places[-1] - places[0] < len(places)
            into = tiles[places[0] : places[-1] + 1] if is_run else tiles[places]
            try:
                jpeg = stacked(intervals, numbers[places])
                (decode_jpeg if shrink == 1 else decode_halved)(jpeg, into.reshape(-1, width, 3))
            except (OSError, ValueError):  # Each by itself then, which names the one that is damaged.
                for number, tile in zip(numbers[places].tolist(), into, strict=True):
                    chunk = grid.tile(*divmod(number, grid.shape[1]))
                    pixels = (self._decoded if shrink == 1 else self._halved)(level, chunk, tile)
                    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
            if not is_run:
                tiles[places] = into

        places, most = np.flatnonzero(wanted), max(1, _STACK_PX // (intervals.shape[0] * intervals.shape[1]))
        read_each(
            self.info.path,
            decode,
            [places[at : at + most] for at in range(0, len(places), most)],
            thread_count(),
        )
        x, y = box.x0 - box.x0 % width, box.y0 - box.y0 % height
        return tiles.reshape(down, across, height, width, 3), Box(x, y, x + across * width, y + down * height)

    def read(
        self, level: int, box: Box, wanted: HostArray | bool = True, device: Device = "cpu"
    ) -> HostArray:
        inside = box.clipped(self.info.levels[level].extent)
        if inside.is_empty or not self._can_stack(level):
            return super().read(level, box, wanted, device)
        tiles, held = self._read_stacked(level, inside, wanted, 1)
        pixels, rows = self._blank(box.shape, device), tiles.swapaxes(1, 2).reshape(*held.shape, 3)
        pixels[inside.relative_to(box).slices] = rows[inside.relative_to(held).slices]
        return pixels

    def read_stored(
        self, level: int, box: Box, wanted: HostArray | bool, device: Device
    ) -> tuple[Array, Box]:
        if device == "cpu" and self._can_stack(level):
            return self._read_stacked(level, box, wanted, 1)
        return super().read_stored(level, box, wanted, device)

    def read_halved(
        self, level: int, box: Box, wanted: HostArray | bool, device: Device
    ) -> tuple[Array, Box]:
        if device == "cpu" and self._can_stack(level):
            return self._read_stacked(level, box, wanted, 2)
        return super().read_halved(level, box, wanted, device)

    def fullest_chunk(self) -> Box | None:
        """Only the roughest part of that interval, since its middle may be glass beside a small biopsy."""
        if not (intervals := self.jpeg_tiles(0)):
            return None
        chunk = self._grid(0).fullest(intervals.sizes)
        grey = cv2.cvtColor(self.read(0, chunk), cv2.COLOR_RGB2GRAY)
        return max(chunk.tiles(_DETAIL_PX), key=lambda part: grey[part.relative_to(chunk).slices].std())


@contextmanager
def huge_offsets_reported(path: Path) -> Iterator[None]:
    """Around tifffile, which reads as many bytes of a level as the first offset in its table says."""
    try:
        yield
    except MemoryError:
        if path.suffix.lower() != ".ndpi":
            raise
        raise broken(path, "its table of restart markers points far past its end") from None


def _pyramid(path: Path, tiff: Any) -> tuple[list[Any], str] | None:
    """The levels' pages and their plane's name. None if it is not one pyramid of JPEGs in each plane."""
    pages = [page.aspage() for page in tiff.pages]
    pages = [page for page in pages if page.tags.valueof(_LENS) not in _MACRO_AND_MAP]
    levels = [page for page in pages if page.tags.valueof(_LENS, 0) > 0]
    if not levels or any(
        page.compression != COMPRESSION.JPEG or page.samplesperpixel != 3 for page in levels
    ):
        return None
    planes = sorted({page.tags.valueof(_FOCAL_PLANE, 0) for page in levels})
    plane = 0 if 0 in planes else planes[len(planes) // 2]
    own = [page for page in levels if page.tags.valueof(_FOCAL_PLANE, 0) == plane]
    if any(finer.imagewidth <= page.imagewidth for finer, page in pairwise(own)):
        return None
    if own[0].imagewidth < max(page.imagewidth for page in pages):
        raise broken(path, "the finest level of its main focal plane is missing")
    return own, f"z plane {planes.index(plane) + 1} of {len(planes)}" if plane else MAIN_PLANE


def _tiles_of(path: Path, jpeg: LevelJpeg) -> JpegTiles:
    if not jpeg.has_color:
        raise not_brightfield(path, "a greyscale or fluorescence image")
    if intervals := jpeg.intervals():
        return intervals
    if max(jpeg.extent.shape) > LONGEST_SIDE_PX:
        raise unsupported(path, f"a JPEG over {LONGEST_SIDE_PX:,} pixels a side with no restart markers")
    check_untiled_size(path, jpeg.extent.width, jpeg.extent.height, 3)
    return jpeg.as_one_tile()


def open_ndpi(path: Path, tiff: Any) -> NdpiSlide | None:
    """None for a file that is left to OpenSlide. The tifffile.TiffFile is not needed afterwards."""
    if not (found := _pyramid(path, tiff)):
        return None
    check_whole(path, tiff)
    pages, plane = found
    sizes = [(page.imagewidth, page.imagelength) for page in pages]
    levels = [level_of(*size, *sizes[0]) for size in sizes]
    mpp = stated_mpp(path, tiff, None, pages, levels)
    info = SlideInfo(path, *sizes[0], mpp, tuple(levels), "tifffile", plane=plane, openslide_levels=False)
    return NdpiSlide(info, pages)
