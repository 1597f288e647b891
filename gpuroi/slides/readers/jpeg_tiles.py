"""A level's JPEG tiles as they lie in a file. Every format that has such tiles hands them over this way."""

import os
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.jpeg import END, RESTARTS, decode_halved, decode_jpeg, whole_tile


class JpegTiles(NamedTuple):
    descriptor: int
    """Of the open file."""
    offsets: HostArray
    sizes: HostArray
    """Like `offsets`, int64 (rows, columns). A tile of size 0 is left to the reader's own `_decode`."""
    shape: tuple[int, int]
    prefix: bytes
    """A start marker, and any segments that the tiles lack. It takes the place of their own start marker."""
    are_intervals: bool = False
    """Whether they are the restart intervals of one large JPEG, so that `prefix` is all of their header."""

    def _number(self, chunk: Box) -> int:
        """Tiles are numbered row by row."""
        return int(chunk.y0 // self.shape[0] * self.sizes.shape[1] + chunk.x0 // self.shape[1])

    def has(self, chunk: Box) -> bool:
        return bool(self.sizes.item(self._number(chunk)))

    def _read(self, number: int, before: int = 0) -> bytes:
        size = self.sizes.item(number) + before
        data = os.pread(self.descriptor, size, self.offsets.item(number) - before)
        if len(data) < size:
            raise ValueError("the file ends inside it")
        return data

    def interval(self, number: int) -> bytes:
        """The codes between two markers. Entered a few bytes late, they might decode to other colors."""
        data = self._read(number, before=2)
        if (number and not data.startswith(RESTARTS)) or not data.endswith((*RESTARTS, END)):
            raise ValueError("it does not lie between its restart markers")
        return data[2:-2]

    def whole(self, chunk: Box) -> bytes:
        """One tile as a JPEG file."""
        if self.are_intervals:
            return self.prefix + self.interval(self._number(chunk)) + END
        return whole_tile(self.prefix, self._read(self._number(chunk)))

    def decoded(self, chunk: Box, into: HostArray | None = None) -> HostArray:
        return decode_jpeg(self.whole(chunk), into)[: chunk.height, : chunk.width]

    def halved(self, chunk: Box, into: HostArray) -> HostArray:
        return decode_halved(self.whole(chunk), into)
