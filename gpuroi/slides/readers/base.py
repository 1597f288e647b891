"""What all readers share. A reader decodes chunks on a fixed grid, and any box is put together from those."""

import math
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import NotASlideError
from gpuroi.ops.arrays import Array, Device, HostArray, to_device
from gpuroi.ops.copies import copy_into
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.resample import resample
from gpuroi.ops.transfer import staging
from gpuroi.settings import limits
from gpuroi.slides.readers.jpeg import JpegTiles, decode_halved, decode_on_gpu, gpu_decodes
from gpuroi.slides.readers.timeouts import damage_reported, read_each

WHITE = 255
_CACHE_BYTES = 48_000_000
_MOST_PADDED = 8
_SPACING_ROUNDED_BY = 0.02


class TileGrid(NamedTuple):
    """Where a level's tiles lie. They are numbered row by row."""

    extent: Box
    tile_shape: tuple[int, int]

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        rows, columns = self.under(self.extent)
        return rows.stop, columns.stop

    def under(self, box: Box) -> tuple[slice, slice]:
        """The rows and columns of the tiles that `box` touches."""
        height, width = self.tile_shape
        return slice(box.y0 // height, -(-box.y1 // height)), slice(box.x0 // width, -(-box.x1 // width))

    def numbers(self, box: Box) -> HostArray:
        """The numbers of the tiles that `box` touches."""
        rows, columns = (np.arange(span.start, span.stop) for span in self.under(box.clipped(self.extent)))
        return np.ravel(rows[:, None] * self.shape[1] + columns)

    def tile(self, number: int | np.intp) -> Box:
        (height, width), (_, _, right, bottom) = self.tile_shape, self.extent
        row, column = divmod(int(number), -(-right // width))
        x, y = column * width, row * height
        return Box(x, y, min(x + width, right), min(y + height, bottom))


class Level(NamedTuple):
    width: int
    height: int
    downsample: float
    """Level-0 pixels per pixel of this level."""

    @property
    def extent(self) -> Box:
        return Box(0, 0, self.width, self.height)


@dataclass(frozen=True)
class SlideInfo:
    path: Path
    width: int
    height: int
    mpp: float | None
    """The file's own µm per pixel, where that is believable."""
    levels: tuple[Level, ...]
    reader: str
    bounds_offset: tuple[int, int] = (0, 0)
    """The level-0 pixel that QuPath calls (0, 0)."""
    plane: str | None = None
    """Which plane is read, where the file has several."""
    openslide_levels: bool = True
    """Whether OpenSlide has the same levels. It sees only the first of an OME-TIFF's."""
    unused_levels: frozenset[int] = frozenset()
    """Those whose pixels were found to contradict a finer level's."""
    colors: str | None = None
    """What became of its ICC profile, if it has one."""
    scenes: tuple[Box, ...] = ()
    """A CZI's, in level-0 pixels. Bio-Formats, and so QuPath, opens each as an image of its own."""

    def __post_init__(self) -> None:
        if max(self.width, self.height) > limits.SLIDE_SIDE_PX or self.width * self.height > limits.SLIDE_PX:
            raise NotASlideError(
                f"{self.path}: {self.width:,} × {self.height:,} pixels is past the limit of "
                f"{limits.SLIDE_SIDE_PX:,} a side and {limits.SLIDE_PX / 1e9:g} gigapixels; crop it"
            )

    @property
    def extent(self) -> Box:
        return Box(0, 0, self.width, self.height)

    @property
    def used_levels(self) -> list[int]:
        return [index for index in range(len(self.levels)) if index not in self.unused_levels]

    def ratio(self, level: int, other: int) -> float:
        """Pixels of `other` per pixel of `level`."""
        return self.levels[level].downsample / self.levels[other].downsample

    def box_in(self, other: int, box: Box, level: int) -> Box:
        """A box of `level` in the pixels of `other`."""
        return Box(*(round(edge * self.ratio(level, other)) for edge in box))


def level_of(width: int, height: int, full_width: int, full_height: int) -> Level:
    """A level whose size is a rounded whole fraction of the slide's has that whole downsample."""
    ratio = full_width / width if full_width >= full_height else full_height / height
    for whole in (2 ** round(math.log2(ratio)), round(ratio)):
        if whole >= 1 and abs(full_width / whole - width) <= 1 and abs(full_height / whole - height) <= 1:
            return Level(width, height, float(whole))
    return Level(width, height, ratio)


def stated_level(size: tuple[int, int], full: tuple[int, int], stated: float | None, tile: int) -> Level:
    """A level with the downsample that the file states, if it then covers the slide but for padding."""
    by_size = level_of(*size, *full)
    if not stated or not 1 < stated < _MOST_PADDED * by_size.downsample:
        return by_size
    may_be_padded = not size[0] % 16 and not size[1] % 16
    is_close = abs(stated / by_size.downsample - 1) < _SPACING_ROUNDED_BY
    if by_size.downsample.is_integer() and (is_close or not may_be_padded):
        return by_size
    if abs(stated / round(stated) - 1) < 1e-3:
        stated = float(round(stated))
    padding = size[0] - full[0] / stated, size[1] - full[1] / stated
    return Level(*size, stated) if min(padding) > -2 and max(padding) <= tile else by_size


def check_untiled_size(path: Path, width: int, height: int, bytes_per_pixel: int) -> None:
    if width * height * bytes_per_pixel > limits.UNTILED_BYTES:
        raise NotASlideError(
            f"{path}: {width:,} × {height:,} pixels in one piece is past the limit of "
            f"{limits.UNTILED_BYTES // bytes_per_pixel // 10**6:,} megapixels; save it as a tiled TIFF"
        )


def open_descriptor(path: Path, owner: object) -> int:
    """Open a file for as long as `owner` lives: after `close`, another thread may still be reading."""
    descriptor = os.open(path, os.O_RDONLY)
    weakref.finalize(owner, os.close, descriptor)
    return descriptor


class Slide(ABC):
    """An open image. Any number of threads may read it at once."""

    is_compared = False
    """Whether its levels have been compared with each other."""
    icc_profile = b""
    """As the file stores it."""
    to_srgb: Callable[[Array], Array] | None = None
    """`open_slide` sets it if the profile changes colors. Readers give stored colors, and views apply it."""

    def __init__(
        self, info: SlideInfo, chunk_shapes: list[tuple[int, int]], tiles: Sequence[JpegTiles | None] = ()
    ) -> None:
        """Takes each level's `chunk_shape`, and its `jpeg_tiles` if the format has any."""
        self.info, self._jpeg_tiles = info, tiles
        self._grids = list(map(TileGrid, (level.extent for level in info.levels), chunk_shapes))
        self._cache: OrderedDict[tuple[int, Box], HostArray] = OrderedDict()
        self._cached_bytes = 0
        self._cache_lock = threading.Lock()

    def chunk_shape(self, level: int) -> tuple[int, int]:
        """The height and width of the pieces that are decoded as one."""
        return self._grids[level].tile_shape

    @abstractmethod
    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        """The pixels of one chunk. A reader with `jpeg_tiles` may put them `into` a whole tile."""

    def jpeg_tiles(self, level: int) -> JpegTiles | None:
        """The level's chunks, if they are JPEG tiles in color that need nothing but decoding."""
        return self._jpeg_tiles[level] if self._jpeg_tiles else None

    def _blank(self, shape: tuple[int, int], device: Device = "cpu") -> HostArray:
        pixels = staging((*shape, 3), device)
        pixels.fill(WHITE)
        return pixels

    def flat_value(self, level: int, box: Box) -> HostArray | None:
        """The one color of all of `box`, if the file shows that with next to no decoding."""
        return None

    def scanned(self) -> tuple[HostArray, tuple[float, float]] | None:
        """Which cells of a grid the file has pixels for, and a cell's height and width in level-0 pixels."""
        return None

    def fullest_chunk(self) -> Box | None:
        """The chunk of level 0 with the most detail, if the file shows that with no decoding."""
        return None

    def leave_out(self, levels: frozenset[int]) -> None:
        if not levels <= self.info.unused_levels:
            self.info = replace(self.info, unused_levels=levels | self.info.unused_levels)
            self.close()  # holes may have been filled from them

    def close(self) -> None:
        """Free the decoded chunks. The file stays open while any thread holds the slide."""
        with self._cache_lock:
            self._cache.clear()
            self._cached_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def chunks(self, level: int, box: Box) -> list[Box]:
        """The chunks that `box` touches."""
        grid = self._grids[level]
        if box.clipped(grid.extent).is_empty:
            return []
        return [grid.tile(number) for number in grid.numbers(box).tolist()]

    def read(
        self, level: int, box: Box, wanted: HostArray | bool = True, device: Device = "cpu"
    ) -> HostArray:
        """(H, W, 3) uint8 RGB of `box`, which is in the pixels of `level`, in memory that suits `device`.

        White stands for what is outside the slide, was not scanned, or is not `wanted`: that has a flag
        for each of `chunks(level, box)`.
        """
        pixels = self._blank(box.shape, device)
        chunks = self.chunks(level, box)
        chunks = list(compress(chunks, np.resize(wanted, len(chunks))))
        read_each(
            self.info.path, lambda chunk: self._place(level, chunk, pixels, box), chunks, thread_count()
        )
        return pixels

    def in_srgb(self, rgb: Array) -> Array:
        """Pixels of this slide, converted by its ICC profile."""
        return self.to_srgb(rgb) if self.to_srgb else rgb

    def sample(self, level: int, box: Box) -> HostArray:
        """As `read`, for a small box. It may differ from that by a fraction of a pixel."""
        return self.read(level, box)

    def _place(self, level: int, chunk: Box, pixels: HostArray, box: Box) -> None:
        shared, decoded = chunk.clipped(box), self._cached(level, chunk)
        pixels[shared.relative_to(box).slices] = decoded[shared.relative_to(chunk).slices]

    def _assembled(self, level: int, box: Box) -> HostArray:
        """As `read`, for a thread that is already decoding."""
        pixels = self._blank(box.shape)
        for chunk in self.chunks(level, box):
            self._place(level, chunk, pixels, box)
        return pixels

    def scattered(self, level: int = -1) -> HostArray:
        """(N, 3) pixels from all over a level, by default the coarsest."""
        level %= len(self.info.levels)
        chunks = self.chunks(level, self.info.levels[level].extent)
        spread = chunks[:: len(chunks) // 16 + 1]
        return np.concatenate([self._cached(level, chunk)[::4, ::4].reshape(-1, 3) for chunk in spread])

    def decodes_halved(self, level: int) -> bool:
        """Whether `read_stored` takes a `shrink` of 2."""
        return bool(self.jpeg_tiles(level)) and not any(side % 2 for side in self.chunk_shape(level))

    def _halved(self, level: int, chunk: Box, into: HostArray) -> HostArray:
        if (tiles := self.jpeg_tiles(level)) and tiles.has(chunk):
            with suppress(OSError, ValueError):  # The full decoding below reports damage.
                return decode_halved(tiles.whole(chunk), into)
        return np.asarray(resample(self._decoded(level, chunk), 2))

    def read_stored(
        self, level: int, box: Box, wanted: HostArray | bool, device: Device, shrink: int = 1
    ) -> tuple[Array, Box]:
        """As `read`, but on the device and as `resample_window` takes it, with the box that it holds.

        With a `shrink` of 2, both boxes are of a level half as wide and high, which is quicker to decode.
        """
        if not (stored := self.jpeg_tiles(level)):
            return to_device(self.read(level, box, wanted, device), device), box
        grid = self._grids[level]
        rows, columns = grid.under(box := box.scaled(shrink).clipped(grid.extent))
        cells = Box(columns.start, rows.start, columns.stop, rows.stop)
        wanted = np.broadcast_to(np.ravel(wanted), cells.area)
        if device == "cuda" and gpu_decodes(stored, shrink):
            tiles, refused = decode_on_gpu(self.info.path, stored, cells, wanted, shrink)
            if refused.any():
                numbers = grid.numbers(box)[refused]
                rest = self._decode_on_cpu(level, box, numbers, refused[refused], device, shrink)
                for place, index in enumerate(np.flatnonzero(refused).tolist()):
                    copy_into(tiles[index], rest[place])
        else:
            tiles = self._decode_on_cpu(level, box, grid.numbers(box), wanted, device, shrink)
        _, height, width, _ = tiles.shape
        held = Box(cells.x0 * width, cells.y0 * height, cells.x1 * width, cells.y1 * height)
        return tiles.reshape(*cells.shape, height, width, 3), held

    def _decode_on_cpu(
        self, level: int, box: Box, numbers: HostArray, wanted: HostArray, device: Device, shrink: int
    ) -> Array:
        """The tiles of `box` with these `numbers`, one after the other, on the device."""
        tiles = staging((len(numbers), *(side // shrink for side in self.chunk_shape(level)), 3), device)
        tiles[~wanted] = WHITE

        def place(index: int) -> None:
            chunk = self._grids[level].tile(numbers.item(index))
            tile = tiles[index]
            decoded = self._halved(level, chunk, tile) if shrink > 1 else self._cache.get((level, chunk))
            if decoded is None:
                decoded = self._decoded(level, chunk, tile)
                if chunk.y1 >= box.y1:  # The strip below starts in this row.
                    self._keep((level, chunk), decoded.copy())
            # NumPy copies nothing where the decoder has used the tile.
            tile[: decoded.shape[0], : decoded.shape[1]] = decoded

        read_each(self.info.path, place, np.flatnonzero(wanted).tolist(), thread_count())
        return to_device(tiles, device)

    def _reporting_damage(self, level: int, chunk: Box) -> AbstractContextManager[None]:
        where = f"the tile at x={chunk.x0}, y={chunk.y0} of level {level}"
        whole = chunk == self.info.extent
        return damage_reported(self.info.path, f"{'the image' if whole else where} cannot be decoded")

    def _decoded(self, level: int, chunk: Box, into: HostArray | None = None) -> HostArray:
        try:
            decoded = self._decode(level, chunk, into)
            if decoded.shape[:2] != chunk.shape:
                raise ValueError(f"it has {decoded.shape[1]} × {decoded.shape[0]} pixels")
        except Exception:  # Wording the message beforehand would hold up all the decoding threads.
            with self._reporting_damage(level, chunk):
                raise
        return decoded

    def _cached(self, level: int, chunk: Box) -> HostArray:
        key = level, chunk
        with self._cache_lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
        self._keep(key, decoded := self._decoded(level, chunk))
        return decoded

    def _keep(self, key: tuple[int, Box], decoded: HostArray) -> None:
        with self._cache_lock:
            if key not in self._cache:
                self._cache[key] = decoded
                self._cached_bytes += decoded.nbytes
            while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
                self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes
