"""A level's JPEG tiles as they lie in a file, and decoding them strictly, on the CPU or on a GPU.

libjpeg only warns about damaged data, and most libraries then return garbage. A GPU gets only the compressed
bytes.
"""

import os
import re
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, module_for, to_device
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.cuda.jpeg import LEAST_SIDE_PX, LONGEST_SIDE_PX, MOST_TILE_BYTES, MOST_TILE_PX, CodedTiles
from gpuroi.ops.cuda.trials import passes
from gpuroi.ops.transfer import downloaded
from gpuroi.slides.readers.timeouts import read_each

SCAN = 0xDA
_FRAMES = (0xC0, 0xC1, 0xC2)
_START, END = b"\xff\xd8", b"\xff\xd9"
RESTARTS = tuple(bytes([0xFF, 0xD0 + number]) for number in range(8))
_ADOBE_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JP2_START = b"\0\0\0\x0cjP  "
_JPEGXR_EXTENT = re.compile(rb"\xc0\xbc.{6}(.{4})\xc1\xbc.{6}(.{4})", re.DOTALL)
_CODESTREAM = b"\xff\x4f\xff\x51"
_SECTOR_OF_ZEROS = bytes(512)
_NEVER_IN_JPEG2000_DATA = re.compile(rb"\xff[\x94-\xd8\xda-\xff]")
_decode_exactly = partial(simplejpeg.decode_jpeg, fastdct=False, fastupsample=False, strict=True)
_MOST_GAP_BYTES = 1024
"""Tiles that lie this close in the file are read as one run."""
_MOST_BYTES_PER_PX = 8
"""Twice what noise takes at the highest quality. A larger size comes from a damaged table."""
_MOST_HEADER_BYTES = 1 << 16
_MOST_FILE_BYTES = 1 << 60
_TRIAL_SHAPE = 72, 88
_DISTRUST = "The JPEG decoder gave wrong pixels on %s, so the CPU decodes."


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
    return np.asarray(_decode_exactly(data, buffer=into))


def decode_halved(data: bytes, into: HostArray) -> HostArray:
    """From the low frequencies alone, straight into an array half as high and wide as the image."""
    height, width, _ = into.shape
    if simplejpeg.decode_jpeg_header(data)[:2] != (2 * height, 2 * width):
        raise ValueError("it has another size")
    return np.asarray(_decode_exactly(data, min_height=height, min_width=width, buffer=into))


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


def is_subsampled(jpeg2000: bytes) -> bool:
    """Whether a bare codestream's second component is narrower than its first, as only chroma is."""
    return jpeg2000.startswith(_CODESTREAM) and jpeg2000[46:47] > b"\1"


def leaves_components(jpeg2000: bytes) -> bool:
    """Whether decoding gives the three components as stored, so that only the container can tell their kind.

    The decoder makes RGB of those that have a color transform, are subsampled, or come in a JP2 file.
    """
    if not jpeg2000.startswith(_CODESTREAM) or is_subsampled(jpeg2000):
        return False
    at = 2
    while at < len(jpeg2000) and jpeg2000[at : at + 2] != b"\xff\x52":
        at += 2 + int.from_bytes(jpeg2000[at + 2 : at + 4])
    return jpeg2000[at + 8 : at + 9] == b"\0"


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
        offset, size = self.offsets.item(number), self.sizes.item(number)
        return read_bytes(self.descriptor, offset - before, size + before)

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


def _drawn_tiles() -> list[bytes]:
    """Each kind of subsampling, with and without restart markers."""
    rng = np.random.default_rng(0)
    pixels = cv2.GaussianBlur(rng.integers(0, 256, (*_TRIAL_SHAPE, 3), np.uint8), (0, 0), 0.6)
    tiles = []
    for name, interval in product(("444", "422", "420"), (0, 7)):
        subsampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{name}")
        options = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, subsampling, cv2.IMWRITE_JPEG_RST_INTERVAL, interval]
        tiles.append(cv2.imencode(".jpg", pixels, options)[1].tobytes())
    return tiles


def _trial(shrink: int, _like: Array, on_gpu: bool) -> Array:
    """The last tile lacks a part, so it is refused and stays white."""
    tiles = _drawn_tiles()
    if on_gpu:
        tiles.append(tiles[0][:-200] + tiles[0][-100:])
        return CodedTiles.decode(tile_prefix(None, False), tiles, _TRIAL_SHAPE, shrink)[0]
    pixels = np.full((len(tiles) + 1, *(side // shrink for side in _TRIAL_SHAPE), 3), 255, np.uint8)
    for tile, into in zip(tiles, pixels, strict=False):
        (decode_jpeg if shrink == 1 else decode_halved)(tile, into)
    return to_device(pixels, "cuda")


_TRIALS = {shrink: partial(_trial, shrink) for shrink in (1, 2)}


def gpu_decodes(tiles: JpegTiles, shrink: int) -> bool:
    """Whether the kernels take tiles of this size, and have passed their trial on this GPU."""
    short, long = sorted(tiles.shape)
    fits = short >= LEAST_SIDE_PX and long <= LONGEST_SIDE_PX and short * long <= MOST_TILE_PX
    return fits and passes(_TRIALS[shrink], module_for("cuda").empty(0), _DISTRUST)


def _runs(offsets: HostArray, sizes: HostArray) -> tuple[HostArray, HostArray]:
    """The runs of the file that hold the tiles, and where each tile starts once they are laid end to end.

    A run is (its offset in the file, its start, its stop).
    """
    order = np.argsort(offsets, kind="stable")
    firsts, ends = offsets[order], np.maximum.accumulate((offsets + sizes)[order])
    opens = firsts > np.append(-np.inf, ends[:-1] + _MOST_GAP_BYTES)
    lengths = ends[np.roll(opens, -1)] - firsts[opens]
    runs = np.column_stack([firsts[opens], lengths.cumsum() - lengths, lengths.cumsum()])
    starts = np.empty_like(offsets)
    starts[order] = firsts + (runs[:, 1] - runs[:, 0])[opens.cumsum() - 1]
    return runs, starts


def decode_on_gpu(
    path: Path, tiles: JpegTiles, cells: Box, wanted: HostArray, shrink: int
) -> tuple[Array, HostArray]:
    """The tiles of these `cells`, white where not `wanted`, and for each whether it is left to the CPU."""
    offsets, sizes = tiles.offsets[cells.slices].ravel(), tiles.sizes[cells.slices].ravel()
    most_bytes = min(MOST_TILE_BYTES, _MOST_HEADER_BYTES + _MOST_BYTES_PER_PX * np.prod(tiles.shape))
    lead, starts = len(END) * tiles.are_intervals, np.zeros_like(offsets)
    is_sent = wanted & (sizes > 0) & (sizes <= most_bytes) & (offsets >= lead) & (offsets < _MOST_FILE_BYTES)
    runs, starts[is_sent] = _runs(offsets[is_sent] - lead, sizes[is_sent] + lead)
    coded = CodedTiles(tiles.prefix, len(sizes), int(runs[:, 2].max(initial=0)), tiles.are_intervals)

    def read(run: list[int]) -> None:
        offset, start, stop = run
        with suppress(OSError):  # The CPU tries again, and reports it.
            start += os.preadv(tiles.descriptor, [coded.contents[start:stop].data], offset)
        if start < stop:
            is_sent[(starts < stop) & (starts + lead + sizes > start)] = False

    read_each(path, read, runs.tolist(), thread_count())
    if tiles.are_intervals:  # All but the level's first follow a marker, as `JpegTiles.interval` demands.
        before = coded.contents[starts[is_sent, None] + np.arange(lead)].view("S2").ravel()
        is_first = offsets[is_sent] == tiles.offsets[0, 0]
        is_sent[is_sent.copy()] = np.isin(before, RESTARTS) | is_first
    rgb, refused = coded.decoded(starts + lead, sizes * is_sent, tiles.shape, shrink)
    return rgb, wanted & (downloaded(refused)[0] | ~is_sent)
