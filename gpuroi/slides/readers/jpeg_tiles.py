"""A level's JPEG tiles as they lie in a file. Every format that has such tiles hands them over this way."""

import os
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.jpeg import decode_halved, decode_jpeg, whole_interval, whole_tile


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

    def _place(self, chunk: Box) -> tuple[int, int]:
        return chunk.y0 // self.shape[0], chunk.x0 // self.shape[1]

    def cells(self, box: Box) -> Box:
        """The columns and rows of the tiles that `box` touches."""
        height, width = self.shape
        return Box(box.x0 // width, box.y0 // height, -(-box.x1 // width), -(-box.y1 // height))

    def has(self, chunk: Box) -> bool:
        return bool(self.sizes[self._place(chunk)])

    def whole(self, chunk: Box) -> bytes:
        """One tile as a JPEG file."""
        at = self._place(chunk)
        data = os.pread(self.descriptor, size := int(self.sizes[at]), int(self.offsets[at]))
        if len(data) < size:
            raise ValueError("the file ends inside it")
        return (whole_interval if self.are_intervals else whole_tile)(self.prefix, data)

    def decoded(self, chunk: Box, into: HostArray | None = None) -> HostArray:
        return decode_jpeg(self.whole(chunk), into)[: chunk.height, : chunk.width]

    def halved(self, chunk: Box, into: HostArray) -> HostArray:
        return decode_halved(self.whole(chunk), into)
