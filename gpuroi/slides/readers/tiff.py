"""SVS, OME-TIFF and plain or pyramidal TIFF: tifffile parses the file, and tiles are decoded one by one.

A damaged table of tiles is told from one that leaves glass out by the bytes that nothing points to.
"""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers import color, jpeg
from gpuroi.slides.readers.base import TileGrid, check_untiled_size, open_descriptor
from gpuroi.slides.readers.holes import GriddedSlide
from gpuroi.slides.readers.jpeg import JpegTiles
from gpuroi.slides.readers.tiff_layout import find_pyramid, icc_profile, stated_bits
from gpuroi.slides.readers.timeouts import broken, unsupported

_HEADER_BYTES = 8
_PADDING_BYTES = 16
_SIGNATURE_BYTES = {COMPRESSION.NONE: 0, COMPRESSION.PACKBITS: 0, COMPRESSION.LZW: 1}
_ORIENTATION_TAG = 274
_JPEG2000 = (33003, 33004, 33005, 34712)
_RAW_BAND_PX = 262_144
_FLAT_TILES_KEPT = 64

# Damage is reported once, as an error of ours, and not also through logging's last resort.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _all_pages(pages: Any) -> Iterator[Any]:
    for page in pages or ():
        yield (page := page.aspage())
        yield from _all_pages(None if page.is_subifd else page.pages)


def _claimed(tiff: Any) -> HostArray:
    """The (start, stop) of everything that the file's directories point to."""
    form, spans = tiff.tiff, [np.array([[0, _HEADER_BYTES]])]
    for page in _all_pages(tiff.pages):
        own = [(page.offset, form.tagnosize + len(page.tags) * form.tagsize + form.offsetsize)]
        values = [(tag.valueoffset, tag.valuebytecount) for tag in page.tags]
        tiles = np.column_stack([page.dataoffsets, page.databytecounts])
        spans.append(np.concatenate([own, values, tiles]).astype(np.int64).cumsum(axis=1))
    claimed = np.concatenate(spans)
    return np.asarray(claimed[claimed[:, 1] > claimed[:, 0]])


def _has_stray_tile(page: Any, claimed: HostArray, starts: HostArray, stops: HostArray) -> bool:
    """Whether unclaimed bytes beside one of the page's tiles begin as its tiles do."""
    file = page.parent.filehandle

    def beginning(offset: int) -> bytes:
        file.seek(offset)
        return bytes(file.read(2 * _PADDING_BYTES).lstrip(b"\0")[: _SIGNATURE_BYTES.get(page.compression, 2)])

    claimed = claimed[np.argsort(claimed[:, 0], kind="stable")]
    gaps = np.column_stack([np.maximum.accumulate(claimed[:, 1]), np.append(claimed[1:, 0], file.size)])
    least = _PADDING_BYTES if _SIGNATURE_BYTES.get(page.compression, 2) else (stops - starts).min() // 2
    gaps = gaps[gaps[:, 1] - gaps[:, 0] > least]
    beside = gaps[np.isin(gaps[:, 0], stops) | np.isin(gaps[:, 1], starts), 0]
    return beginning(int(starts[0])) in map(beginning, beside.tolist())


def _has_longer_strips(page: Any, first: bytes) -> bool:
    """Whether there are more pixels than the header says. tifffile drops those, which shears the image."""
    if any(page.tags.valueof("StripByteCounts", ())[len(page.databytecounts) :]):
        return True
    if page.compression in TIFF.IMAGE_COMPRESSIONS or page.bitspersample % 8 or page.fillorder != 1:
        return False
    expected = math.prod(page.chunks) * page.bitspersample // 8
    return bool(len(TIFF.DECOMPRESSORS[page.compression](first)) >= expected + max(page.rowsperstrip, 16))


def _is_table_damaged(page: Any, offsets: HostArray, sizes: HostArray, is_finest: bool) -> bool:
    """A coarser level may lose tiles, since they are made again from the finest."""
    stored = sizes > 0
    order = np.argsort(offsets[stored], kind="stable")
    starts, stops = offsets[stored][order], (offsets + sizes)[stored][order]
    is_bare = page.compression == COMPRESSION.NONE
    is_damaged = starts[0] < _HEADER_BYTES or sizes.min() < 0
    if is_bare or (starts[1:] < stops[:-1]).any() or (is_finest and not stored.all()):
        claimed = _claimed(page.parent)
        is_damaged |= _has_stray_tile(page, claimed, starts, stops)
        if is_bare:  # any bytes pass for pixels, so a tile must not share them with something else
            begun, ended = (np.sort(edges) for edges in claimed.T)
            is_damaged |= (np.searchsorted(begun, starts) > np.searchsorted(ended, starts, "right")).any()
            inside = np.searchsorted(begun, stops) > np.searchsorted(begun, starts, "right")
            # Some programs count a short last strip as a whole one.
            is_damaged |= inside[: -1 if len(starts) > 1 and not page.is_tiled else None].any()
    return bool(is_damaged)


def _table(path: Path, page: Any, grid: tuple[int, ...], is_finest: bool) -> tuple[HostArray, HostArray]:
    """The offsets and sizes of a page's tiles."""
    offsets, sizes = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    if not offsets.size == sizes.size == np.prod(grid):
        raise broken(path, "its table of tiles is incomplete, so it may be truncated")
    if is_finest and not sizes.any():
        raise broken(path, "none of its tiles was written")
    if (missing := int((offsets + sizes).max()) - page.parent.filehandle.size) > 0:
        raise broken(path, f"it is truncated: at least {missing:,} bytes are missing")
    if sizes.any() and _is_table_damaged(page, offsets, sizes, is_finest):
        raise broken(path, "its table of tiles is damaged: it does not point to all the pixels in the file")
    return offsets.reshape(grid), sizes.reshape(grid)


class TiffLevel:
    """The tiles or strips of one page, or of one page for each color."""

    def __init__(self, path: Path, pages: list[Any], descriptor: int, is_finest: bool) -> None:
        self.page = page = pages[0]
        self._pages, self._descriptor = pages, descriptor
        width, height = page.imagewidth, page.imagelength
        self.shape = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
        own_planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._planes = own_planes * len(pages)
        if page.compression not in TIFF.DECOMPRESSORS:
            raise unsupported(path, f"its compression {page.compression}")
        if any(other.hash != page.hash for other in pages):
            raise broken(path, "the headers of its channels contradict each other")
        grid = (own_planes, -(-height // self.shape[0]), -(-width // self.shape[1]))
        tables = [_table(path, each, grid, is_finest) for each in pages]
        self.offsets, self.sizes = (np.concatenate(parts) for parts in zip(*tables, strict=True))
        is_cut = not page.is_tiled and grid[1] > 1 and self.sizes[0, 0, 0]
        if is_cut and _has_longer_strips(page, self.stored(Box(0, 0, 1, 1))):
            raise broken(path, "it has more pixels than its header says")
        self._row_bytes = 0
        # Bare rows can be read in any bands, however they are cut.
        if page.is_final and not page.is_tiled and len(pages) == 1:
            self._row_bytes = width * page.samplesperpixel // self._planes * page.dtype.itemsize
            if self.sizes.sum() < self._row_bytes * height * self._planes:
                raise broken(path, "it has fewer pixels than its header says")
            self.shape = (max(1, _RAW_BAND_PX // width), width)
        self.grid = TileGrid(Box(0, 0, width, height), self.shape)
        check_untiled_size(path, self.shape[1], self.shape[0], page.samplesperpixel * page.dtype.itemsize)
        is_jpeg = page.compression == COMPRESSION.JPEG and page.bitspersample == 8
        self.is_rgb_jpeg = is_jpeg and page.samplesperpixel == 3 and self._planes == 1
        self._is_grey_jpeg = is_jpeg and page.samplesperpixel == own_planes
        as_rgb = self.is_rgb_jpeg and page.photometric == PHOTOMETRIC.RGB
        as_rgb = as_rgb and jpeg.is_coded_as_rgb(self.stored(self.fullest())) is not False
        self._prefix = jpeg.tile_prefix(page.jpegtables, as_rgb)
        tiles = JpegTiles(descriptor, self.offsets[0], self.sizes[0], self.shape, self._prefix)
        self.jpeg_tiles = tiles if self.is_rgb_jpeg and page.is_tiled else None
        self._decode = page.decode

    def fullest(self) -> Box:
        """The tile with the most bytes."""
        return self.grid.tile(self.grid.shape[0] // 2 if self._row_bytes else self.sizes[0].argmax())

    def has_any(self, box: Box) -> bool:
        return bool(self._row_bytes or self.sizes[:, *self.grid.under(box)].any())

    def has_all(self, box: Box) -> bool:
        return bool(self._row_bytes or self.sizes[:, *self.grid.under(box)].all())

    def stored(self, chunk: Box, plane: int = 0) -> bytes:
        at = plane, chunk.y0 // self.shape[0], chunk.x0 // self.shape[1]
        return jpeg.read_bytes(self._descriptor, int(self.offsets[at]), int(self.sizes[at]))

    def _plane(self, chunk: Box, plane: int) -> HostArray | None:
        page = self.page
        if self._row_bytes:
            offset = int(self.offsets[0, 0, 0]) + (plane * page.imagelength + chunk.y0) * self._row_bytes
            data = jpeg.read_bytes(self._descriptor, offset, chunk.height * self._row_bytes)
            rows = np.frombuffer(data, page.dtype.newbyteorder(page.parent.byteorder))
            return rows.astype(page.dtype, copy=False).reshape(*chunk.shape, -1)
        data = self.stored(chunk, plane)
        if not data:
            return None
        if self.is_rgb_jpeg:
            return jpeg.decode_jpeg(jpeg.whole_tile(self._prefix, data))[: chunk.height, : chunk.width]
        if page.compression in _JPEG2000:
            jpeg.check_jpeg2000(data)
        elif page.compression in (COMPRESSION.JPEGXR, COMPRESSION.JPEGXR_NDPI):
            jpeg.check_jpegxr(data, len(data))
        page, plane = (self._pages[plane], 0) if len(self._pages) > 1 else (page, plane)
        if self._is_grey_jpeg:
            jpeg.check_jpeg(jpeg.whole_tile(jpeg.tile_prefix(page.jpegtables, False), data))
        _, down, across = self.sizes.shape
        index = (plane * down + chunk.y0 // self.shape[0]) * across + chunk.x0 // self.shape[1]
        samples: HostArray = self._decode(data, index, jpegtables=page.jpegtables)[0]
        samples = samples[0, : chunk.height, : chunk.width]
        is_ycbcr = page.compression == COMPRESSION.APERIO_JP2000_YCBC and samples.shape[2] == 3
        return color.from_ycbcr(samples) if is_ycbcr and jpeg.leaves_components(data) else samples

    def samples(self, chunk: Box) -> HostArray | None:
        """(H, W, samples) as stored, or None for a tile that the file leaves out."""
        planes = [found for at in range(self._planes) if (found := self._plane(chunk, at)) is not None]
        if 0 < len(planes) < self._planes:
            raise ValueError("one of its colors is missing")
        return np.concatenate(planes, axis=2) if len(planes) > 1 else next(iter(planes), None)

    def distinct_tiles(self, box: Box) -> list[Box] | None:
        """One tile for each content in `box`, if all are absent or hold the same bytes."""
        if self._row_bytes or self._planes > 1:
            return None
        numbers = self.grid.numbers(box)
        sizes, offsets = self.sizes.take(numbers), self.offsets.take(numbers)
        size = int(sizes.max())
        if sizes.size < 4 or ((sizes != size) & (sizes != 0)).any():
            return None
        first, *others = set(offsets[sizes == size].tolist())
        data = jpeg.read_bytes(self._descriptor, first, size)
        if size and any(jpeg.read_bytes(self._descriptor, offset, size) != data for offset in others):
            return None
        return [self.grid.tile(numbers[at]) for at in {int(sizes.argmin()), int(sizes.argmax())}]


class TiffSlide(GriddedSlide):
    def __init__(self, path: Path, tiff: Any) -> None:
        """`tiff` is the open tifffile.TiffFile, which is not needed afterwards."""
        info, pages, named_rgb = find_pyramid(path, tiff)
        full, channels = pages[0][0], len(pages[0])
        self._check_samples(path, full, channels)
        color.check_upright(path, full.tags.valueof(_ORIENTATION_TAG, 1))
        self._colormap = full.colormap if full.photometric == PHOTOMETRIC.PALETTE and channels == 1 else None
        self.icc_profile = icc_profile(full)
        self._flat_tiles: dict[tuple[int, tuple[int, int], bytes], HostArray] = {}
        descriptor = open_descriptor(path, self)
        self.tiles = [TiffLevel(path, own, descriptor, own is pages[0]) for own in pages]
        super().__init__(info, [own.shape for own in self.tiles], [own.jpeg_tiles for own in self.tiles])
        self._bits = 16
        if full.dtype == np.uint16 and (bits := stated_bits(tiff, full)) < 16:
            some = self.tiles[0].samples(self.tiles[0].fullest())
            self._bits = bits if some is None else color.significant_bits(bits, some)
        if channels > 1:
            color.check_is_brightfield(path, self.scattered(), named_rgb)
        elif full.dtype == np.uint16 and full.samplesperpixel > 1:
            color.check_uses_16_bits(path, self.scattered())

    def _check_samples(self, path: Path, page: Any, channels: int) -> None:
        if channels > 1 and page.dtype in (np.uint8, np.uint16) and page.bitspersample >= 8:
            return
        if page.photometric == PHOTOMETRIC.PALETTE and page.bitspersample <= 8:
            return
        if page.photometric == PHOTOMETRIC.SEPARATED:
            raise color.not_brightfield(path, "a CMYK image")
        if page.samplesperpixel == 1:
            raise color.not_brightfield(path, "a greyscale or fluorescence image", color.GreyscaleError)
        if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) or page.samplesperpixel not in (3, 4):
            raise color.not_brightfield(path, "a fluorescence or multichannel image")
        if page.dtype not in (np.uint8, np.uint16) or page.bitspersample < 8:
            raise color.not_brightfield(path, f"an image of {page.bitspersample}-bit {page.dtype} values")

    def _convert(self, samples: HostArray, page: Any) -> HostArray:
        if self._colormap is not None:
            shift = 8 if self._colormap.max() > 255 else 0
            return np.asarray((self._colormap.T >> shift).astype(np.uint8)[samples[..., 0].astype(np.uint8)])
        samples = color.to_8_bits(samples, self._bits)
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS:
            return color.from_ycbcr(samples)
        if samples.shape[2] == 3 or EXTRASAMPLE.UNSPECIFIED in page.extrasamples:
            return samples[..., :3]
        return color.on_white(samples, premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples)

    def scanned(self) -> tuple[HostArray, tuple[float, float]] | None:
        full = self.tiles[0]
        return (full.sizes.max(axis=0) > 0, full.shape) if full.page.is_tiled else None

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        if (coded := self.jpeg_tiles(level)) and coded.has(chunk):
            return coded.decoded(chunk, into)
        tiles = self.tiles[level]
        samples = tiles.samples(chunk)
        return self._left_out(level, chunk) if samples is None else self._convert(samples, tiles.page)

    def _has_any(self, level: int, box: Box) -> bool:
        return self.tiles[level].has_any(box)

    def fullest_chunk(self) -> Box | None:
        return self.tiles[0].fullest()

    def flat_value(self, level: int, box: Box) -> HostArray | None:
        others = (index for index in self.info.used_levels if index != level)
        is_elsewhere = any(self._has_any(index, self.info.box_in(index, box, level)) for index in others)
        if is_elsewhere and not self.tiles[level].has_all(box):
            return None  # each hole has to be looked at
        try:
            tiles = self.tiles[level].distinct_tiles(box) or []
            keys = [(level, tile.shape, self.tiles[level].stored(tile)) for tile in tiles]
        except (OSError, ValueError):  # the full read that follows tries again and reports it
            return None
        values = []
        for tile, key in zip(tiles, keys, strict=True):
            if (value := self._flat_tiles.get(key)) is None:
                pixels = self.read(level, tile)
                value = np.array(pixels[0, 0])
                if (pixels != value).any():
                    return None
                if len(self._flat_tiles) < _FLAT_TILES_KEPT:
                    self._flat_tiles[key] = value
            values.append(value)
        return values[0] if values and np.array_equal(values[0], values[-1]) else None
