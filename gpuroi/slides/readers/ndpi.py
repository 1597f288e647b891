"""Hamamatsu NDPI with JPEG. A level is one JPEG, and its restart intervals serve as tiles.

They are 8 pixels high and up to 4,096 wide, and narrower in each reduced level. Only the stored levels are
offered, and not those that OpenSlide adds between them.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tifffile import COMPRESSION, TiffFile

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, Device, HostArray
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.cuda.jpeg import LONGEST_SIDE_PX
from gpuroi.slides.readers import base, jpeg
from gpuroi.slides.readers.base import WHITE, Slide, SlideInfo, TileGrid
from gpuroi.slides.readers.color import not_brightfield
from gpuroi.slides.readers.jpeg import END, RESTARTS, SCAN, JpegTiles
from gpuroi.slides.readers.metadata import MAIN_PLANE
from gpuroi.slides.readers.tiff_layout import check_whole, icc_profile, stated_mpp, tag_spacing
from gpuroi.slides.readers.timeouts import broken, damage_reported, read_each, unsupported

_BLOCK_PX = 8

_STRIP_OFFSETS, _STRIP_BYTE_COUNTS, _STARTS, _STARTS_HIGH_WORDS = 273, 279, 65426, 65432
_BASELINE, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDD, 0xD0
_HEADER_BYTES = 1 << 17
_SCANNED_BYTES = 1 << 22
_SAMPLED_STARTS = 16
_LENS, _FOCAL_PLANE = 65421, 65424
_CENTER = 65422, 65423
_MACRO_AND_MAP = (-1, -2)
"""What they have in place of a lens's magnification."""
_STACK_PX = 1 << 18
_DETAIL_PX = 128


def _with_shape(header: bytes, shape: tuple[int, int]) -> bytes:
    at = jpeg.frame_span(jpeg.header_spans(header)).start + 1
    return header[:at] + struct.pack(">HH", *shape) + header[at + 4 :]


class _LevelJpeg:
    """The JPEG of one page. Damage to its header is a ValueError."""

    def __init__(self, descriptor: int, page: Any) -> None:
        self._descriptor, self._page = descriptor, page
        self.extent = Box(0, 0, page.imagewidth, page.imagelength)
        (self._offset,), (self._size,) = page.tags[_STRIP_OFFSETS].value, page.tags[_STRIP_BYTE_COUNTS].value
        if (missing := self._offset + self._size - os.fstat(descriptor).st_size) > 0:
            raise ValueError(f"it is truncated: at least {missing:,} bytes are missing")
        data = self._bytes(0, min(self._size, _HEADER_BYTES))
        self._spans = jpeg.header_spans(data)
        if SCAN not in self._spans:
            raise ValueError("its JPEG header is damaged")
        self._header = data[: self._spans[SCAN].stop]
        sides = zip(jpeg.frame_shape(data), self.extent.shape, strict=True)
        # For a side past libjpeg's limit, the scanner leaves zero or any other number in the header.
        if any(own != side and side <= LONGEST_SIDE_PX for own, side in sides):
            raise ValueError("its JPEG has another size than its header says")
        self._sampling = data[jpeg.frame_span(self._spans)][7::3]

    def _bytes(self, start: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, self._offset + start)

    def _interval_shape(self) -> tuple[int, int] | None:
        if _BASELINE not in self._spans or _RESTART_INTERVAL not in self._spans:
            return None
        height = _BLOCK_PX * max(factors & 15 for factors in self._sampling)
        width = _BLOCK_PX * max(factors >> 4 for factors in self._sampling)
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

    def _intervals(self) -> JpegTiles | None:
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

    def tiles(self, path: Path) -> JpegTiles:
        """Its restart intervals, or else all of it as one tile."""
        if len(self._sampling) != 3:
            raise not_brightfield(path, "a greyscale or fluorescence image")
        if intervals := self._intervals():
            return intervals
        if max(self.extent.shape) > LONGEST_SIDE_PX:
            raise unsupported(path, f"a JPEG over {LONGEST_SIDE_PX:,} pixels a side with no restart markers")
        base.check_untiled_size(path, self.extent.width, self.extent.height, 3)
        offsets, sizes = np.array([[[self._offset]], [[self._size]]], np.int64)
        return JpegTiles(self._descriptor, offsets, sizes, self.extent.shape, self._header[:2])


def _stacked(intervals: JpegTiles, numbers: HostArray) -> bytes:
    """A JPEG file with these intervals one below the other."""
    height, width = intervals.shape
    pieces = [_with_shape(intervals.prefix, (len(numbers) * height, width))]
    for number, marker in zip(numbers.tolist(), cycle(RESTARTS)):
        pieces += intervals.interval(number), marker
    return b"".join([*pieces[:-1], END])


class NdpiSlide(Slide):
    def __init__(self, info: SlideInfo, pages: list[Any]) -> None:
        descriptor, self._tiles = base.open_descriptor(info.path, self), []
        for level, page in enumerate(pages):
            with damage_reported(info.path, f"its level {level} cannot be read"):
                self._tiles.append(_LevelJpeg(descriptor, page).tiles(info.path))
        intervals = [own if own.are_intervals else None for own in self._tiles]
        super().__init__(info, [own.shape for own in self._tiles], intervals)

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        return self._tiles[level].decoded(chunk, into)

    def _can_stack(self, level: int) -> bool:
        """Higher intervals have subsampled rows of chroma, which would bleed from one into the next."""
        return self._tiles[level].are_intervals and self.chunk_shape(level)[0] == _BLOCK_PX

    def _decode_on_cpu(
        self, level: int, box: Box, numbers: HostArray, wanted: HostArray, device: Device, shrink: int
    ) -> Array:
        """Decodes many intervals as one JPEG: setting up the decoder takes longer than a narrow one does."""
        if device != "cpu" or not self._can_stack(level):
            return super()._decode_on_cpu(level, box, numbers, wanted, device, shrink)
        intervals = self._tiles[level]
        height, width = (side // shrink for side in intervals.shape)
        tiles = np.empty((len(numbers), height, width, 3), np.uint8)
        tiles[~wanted] = WHITE

        def decode(places: HostArray) -> None:
            is_run = places[-1] - places[0] < len(places)
            into = tiles[places[0] : places[-1] + 1] if is_run else tiles[places]
            try:
                stack = _stacked(intervals, numbers[places])
                (jpeg.decode_jpeg if shrink == 1 else jpeg.decode_halved)(stack, into.reshape(-1, width, 3))
            except (OSError, ValueError):  # Each by itself then, which names the one that is damaged.
                for number, tile in zip(numbers[places].tolist(), into, strict=True):
                    chunk = self._grids[level].tile(number)
                    pixels = (self._decoded if shrink == 1 else self._halved)(level, chunk, tile)
                    tile[: pixels.shape[0], : pixels.shape[1]] = pixels
            if not is_run:
                tiles[places] = into

        places, most = np.flatnonzero(wanted), max(1, _STACK_PX // (intervals.shape[0] * intervals.shape[1]))
        stacks = [places[at : at + most] for at in range(0, len(places), most)]
        read_each(self.info.path, decode, stacks, thread_count())
        return tiles

    def read(
        self, level: int, box: Box, wanted: HostArray | bool = True, device: Device = "cpu"
    ) -> HostArray:
        inside = box.clipped(self.info.levels[level].extent)
        if inside.is_empty or not self._can_stack(level):
            return super().read(level, box, wanted, device)
        tiles, held = self.read_stored(level, inside, wanted, "cpu")
        pixels, rows = self._blank(box.shape, device), tiles.swapaxes(1, 2).reshape(*held.shape, 3)
        pixels[inside.relative_to(box).slices] = rows[inside.relative_to(held).slices]
        return pixels

    def fullest_chunk(self) -> Box | None:
        """Only the roughest part of that interval, since its middle may be glass beside a small biopsy."""
        if not (intervals := self.jpeg_tiles(0)):
            return None
        chunk = self._grids[0].tile(intervals.sizes.argmax())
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
    kinds = {(page.compression, page.samplesperpixel) for page in levels}
    if kinds != {(COMPRESSION.JPEG, 3)}:
        return None
    planes = sorted({page.tags.valueof(_FOCAL_PLANE, 0) for page in levels})
    plane = 0 if 0 in planes else planes[len(planes) // 2]
    own = [page for page in levels if page.tags.valueof(_FOCAL_PLANE, 0) == plane]
    if any(finer.imagewidth <= page.imagewidth for finer, page in pairwise(own)):
        return None
    if own[0].imagewidth < max(page.imagewidth for page in pages):
        raise broken(path, "the finest level of its main focal plane is missing")
    return own, f"z plane {planes.index(plane) + 1} of {len(planes)}" if plane else MAIN_PLANE


def place_on_glass(path: Path) -> tuple[HostArray, HostArray] | None:
    """In nanometers, as x and y: a slide's corner, from the middle of the glass, and its pixels' size."""
    with suppress(OSError, ValueError, KeyError), TiffFile(path) as tiff:
        page = tiff.pages.first
        # The offsets are signed, whatever type their tags have.
        center = np.array([page.tags[tag].value for tag in _CENTER], np.int64).astype(np.int32)
        if all(spacing := tag_spacing(page)):
            pixel_nm = 1000 * np.array(spacing, np.float64)
            return center - pixel_nm * (page.imagewidth, page.imagelength) / 2, pixel_nm
    return None


def open_ndpi(path: Path, tiff: Any) -> NdpiSlide | None:
    """None for a file that is left to OpenSlide. The tifffile.TiffFile is not needed afterwards."""
    if not (found := _pyramid(path, tiff)):
        return None
    check_whole(path, tiff)
    pages, plane = found
    sizes = [(page.imagewidth, page.imagelength) for page in pages]
    levels = [base.level_of(*size, *sizes[0]) for size in sizes]
    mpp = stated_mpp(path, tiff, None, pages, levels)
    info = SlideInfo(path, *sizes[0], mpp, tuple(levels), "tifffile", plane=plane, openslide_levels=False)
    (slide := NdpiSlide(info, pages)).icc_profile = icc_profile(pages[0])
    return slide
