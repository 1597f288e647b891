"""Cutting the one JPEG of an NDPI level at its restart markers, into intervals that decode by themselves."""

import os
import struct
from itertools import cycle
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cuda.jpeg import LONGEST_SIDE_PX
from gpuroi.slides.readers.base import TileGrid
from gpuroi.slides.readers.jpeg import (
    END,
    RESTARTS,
    SCAN,
    JpegTiles,
    frame_shape,
    frame_span,
    header_spans,
)

BLOCK_PX = 8

_STRIP_OFFSETS, _STRIP_BYTE_COUNTS, _STARTS, _STARTS_HIGH_WORDS = 273, 279, 65426, 65432
_BASELINE, _RESTART_INTERVAL, _FIRST_RESTART = 0xC0, 0xDD, 0xD0
_HEADER_BYTES = 1 << 17
_SCANNED_BYTES = 1 << 22
_SAMPLED_STARTS = 16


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
