"""Strict JPEG decoding, and a level's JPEG tiles as they lie in a file.

libjpeg only warns about damaged data, and most libraries then return garbage.
"""

import os
import re
from typing import NamedTuple

import simplejpeg

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray

SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_START, END = b"\xff\xd8", b"\xff\xd9"
RESTARTS = tuple(bytes([0xFF, 0xD0 + number]) for number in range(8))
_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JP2_START = b"\0\0\0\x0cjP  "
_JPEGXR_EXTENT = re.compile(rb"\xc0\xbc.{6}(.{4})\xc1\xbc.{6}(.{4})", re.DOTALL)
_SECTOR_OF_ZEROS = bytes(512)
_NEVER_IN_JPEG2000_DATA = re.compile(rb"\xff[\x94-\xd8\xda-\xff]")


def header_spans(data: bytes) -> dict[int, slice]:
    """By marker, where the content of a JPEG's last such segment lies, up to the start of its scan."""
    spans, at = {}, 2
    while data[at : at + 1] == b"\xff" and at + 1 < len(data) and SCAN not in spans:
        stop = at + 2 + int.from_bytes(data[at + 2 : at + 4])
        spans[data[at + 1]], at = slice(at + 4, stop), stop
    return spans


def frame_span(spans: dict[int, slice]) -> slice:
    """Of the segment with the image's size and sampling."""
    return next((spans[marker] for marker in _FRAMES if marker in spans), slice(0, 0))


def frame_shape(data: bytes) -> tuple[int, int]:
    """The height and width that a JPEG's header states."""
    frame = data[frame_span(header_spans(data))]
    return int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])


def is_coded_as_rgb(data: bytes) -> bool | None:
    """What a JPEG's own header says of its colors: RGB, YCbCr, or nothing. Containers often say it wrong."""
    spans = header_spans(data)
    segments, frame = {marker: data[span] for marker, span in spans.items()}, data[frame_span(spans)]
    if segments.get(0xE0, b"").startswith(b"JFIF"):
        return False
    if segments.get(0xEE, b"").startswith(b"Adobe"):
        return segments[0xEE][11:12] == b"\0"
    if frame[6::3] == b"RGB":
        return True
    return False if len(set(frame[7::3])) > 1 else None  # only chroma is subsampled


def tile_prefix(tables: bytes | None, stored_as_rgb: bool) -> bytes:
    """What replaces the start marker of a TIFF's JPEG tile to make it a whole JPEG file."""
    return _START + (_ADOBE_RGB if stored_as_rgb else b"") + (tables[2:-2] if tables else b"")


def whole_tile(prefix: bytes, data: bytes) -> bytes:
    if not data.startswith(_START):
        raise ValueError("it is not JPEG data")
    return prefix + data[2:]


def decode_jpeg(data: bytes, into: HostArray | None = None) -> HostArray:
    pixels: HostArray = simplejpeg.decode_jpeg(
        data, fastdct=False, fastupsample=False, buffer=into, strict=True
    )
    return pixels


def decode_halved(data: bytes, into: HostArray) -> HostArray:
    """From the low frequencies alone, straight into an array half as high and wide as the image."""
    height, width, _ = into.shape
    if simplejpeg.decode_jpeg_header(data)[:2] != (2 * height, 2 * width):
        raise ValueError("it has another size")
    pixels: HostArray = simplejpeg.decode_jpeg(
        data, fastdct=False, fastupsample=False, min_height=height, min_width=width, buffer=into, strict=True
    )
    return pixels


def check_jpeg(data: bytes) -> None:
    """Raise ValueError for damaged data. It reads every code but makes only an eighth-size grey image."""
    simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, strict=True)


def check_jpegxr(data: bytes, size: int) -> None:
    """The decoder makes up what is missing at the end, though the header says how long `size` must be."""
    stated = _JPEGXR_EXTENT.search(data, 0, 512)
    if stated and sum(int.from_bytes(number, "little") for number in stated.groups()) > size:
        raise ValueError("its JPEG XR data is incomplete")


def _codestream(data: bytes) -> bytes:
    """Without the boxes that a JP2 file may have around it."""
    at = 0
    while data.startswith(_JP2_START) and (size := int.from_bytes(data[at : at + 4])):
        size = int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size
        if data[at + 4 : at + 8] == b"jp2c":
            return data[at : at + size]
        at += max(size, 8)
    return data[at:]


def check_jpeg2000(data: bytes) -> None:
    """OpenJPEG decodes whatever follows a good header, so look for bytes that no encoder writes."""
    data = _codestream(data)
    start = data.find(b"\xff\x90\x00\x0a")
    end = data.rfind(b"\xff\xd9")
    if start < 0 or end < start or data[end + 2 :].strip(b"\0"):
        raise ValueError("its JPEG 2000 data is incomplete")
    coded = data[data.find(b"\xff\x93", start + 12) : end]
    has_more_headers = b"\xff\x90\x00\x0a" in coded or b"\xff\x91\x00\x04" in coded
    if _SECTOR_OF_ZEROS in coded or (not has_more_headers and _NEVER_IN_JPEG2000_DATA.search(coded)):
        raise ValueError("its JPEG 2000 data is damaged")


def read_bytes(descriptor: int, offset: int, size: int) -> bytes:
    data = os.pread(descriptor, size, offset)
    if len(data) < size:
        raise ValueError("the file ends inside it")
    return data


class JpegTiles(NamedTuple):
    """A level's JPEG tiles in an open file. Every format that has such tiles hands them over this way."""

    descriptor: int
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
        return read_bytes(
            self.descriptor, self.offsets.item(number) - before, self.sizes.item(number) + before
        )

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
