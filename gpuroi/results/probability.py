"""The probability map: a tiled, pyramidal, 8-bit OME-TIFF whose blocks are compressed where they are made."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from html import escape
from itertools import chain, product
from pathlib import Path
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile

from gpuroi.box import Box
from gpuroi.files.atomic import atomic_path
from gpuroi.geometry.raster import Edges
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.map_blocks import LEVEL_STEP as LEVEL_STEP
from gpuroi.ops.cpu.map_blocks import REDUCED_PX, deflate_block, look_up_points, reduce_block
from gpuroi.results.result import CLASS_MAP_FILE, PROBABILITY_FILE
from gpuroi.settings.classes import ONLY_TUMOR, TUMOR_CLASS
from gpuroi.settings.run import TILE_STEP_PX as BLOCK_PX

_LARGEST_TOP_LEVEL_PX = 1024
_CLASSIC_TIFF_BYTES = 1 << 31
_BLANK_BYTES = 640
_MEAN_WINDOW_PX = 2048


class MapBlock(NamedTuple):
    column: int
    row: int
    compressed: bytes
    reduced: bytes = b""
    """Its share of the next level, uncompressed."""


def _block_box(column: int, row: int) -> Box:
    return Box(column, row, column + 1, row + 1).scaled(BLOCK_PX)


def deflated(block: HostArray) -> bytes:
    """A block as a zlib stream of its differences."""
    stream, differences = deflate_block(block)
    return b"\x78\x01" + stream + imagecodecs.deflate_adler32(differences.tobytes()).to_bytes(4)


def _inflated(compressed: bytes, has_differences: bool = True) -> HostArray:
    contents = imagecodecs.deflate_decode(compressed, out=BLOCK_PX**2)
    values = np.frombuffer(contents, np.uint8).reshape(-1, BLOCK_PX)
    return np.asarray(imagecodecs.delta_decode(values, axis=1)) if has_differences else values


def encode_blocks(probability: HostArray, box: Box) -> list[MapBlock]:
    """The blocks of the file that `box` touches and that are not all zero. Outside `box` they are zero."""
    blocks = []
    reduced = np.empty((REDUCED_PX, REDUCED_PX), np.uint8)
    for part in box.tiles(BLOCK_PX):
        whole = part.aligned(BLOCK_PX)
        pixels = np.zeros(whole.shape, probability.dtype)
        pixels[part.relative_to(whole).slices] = probability[part.relative_to(box).slices]
        if pixels.any():
            reduce_block(pixels, reduced)
            blocks.append(MapBlock(*whole.in_cells(BLOCK_PX)[:2], deflated(pixels), reduced.tobytes()))
    return blocks


def decode_blocks(blocks: Iterable[MapBlock], box: Box) -> HostArray:
    """uint8 over `box`, which all of the blocks touch. Where they overlap, the larger value wins."""
    window = np.zeros(box.shape, np.uint8)
    for column, row, compressed, _ in blocks:
        whole = _block_box(column, row)
        pixels = _inflated(compressed)
        part = window[whole.clipped(box).relative_to(box).slices]
        np.maximum(part, pixels[whole.clipped(box).relative_to(whole).slices], out=part)
    return window


def _ome_xml(title: str, extent: Box, mpp: float | None, channels: Collection[str]) -> bytes:
    pixel_size = f' PhysicalSizeX="{mpp:.12g}" PhysicalSizeY="{mpp:.12g}"' if mpp else ""
    named = "".join(
        f'<Channel ID="Channel:0:{index}" Name="{escape(name)}" SamplesPerPixel="1"/>'
        for index, name in enumerate(channels)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>'
        '<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" Creator="gpuroi">'
        f'<Image ID="Image:0" Name="{title}">'
        f'<Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" SizeX="{extent.width}" '
        f'SizeY="{extent.height}" SizeC="{len(channels)}" SizeZ="1" SizeT="1"{pixel_size}>'
        f'{named}<TiffData IFD="0" PlaneCount="{len(channels)}"/>'
        "</Pixels></Image></OME>"
    ).encode("ascii", "xmlcharrefreplace")


class ProbabilityWriter:
    """Keeps blocks in the file `spool`, and writes the same bytes in whatever order they came."""

    def __init__(self, extent: Box, spool: IO[bytes]) -> None:
        self._spool, self._extents = spool, [extent]
        while max(self._extents[-1].shape) > _LARGEST_TOP_LEVEL_PX:
            self._extents.append(self._extents[-1].in_cells(LEVEL_STEP))
        # For each level and block: its offset in the spool and its compressed size, 0 if it is all zero.
        self._places = [np.zeros((*box.in_cells(BLOCK_PX).shape, 2), np.int64) for box in self._extents]

    def add(self, blocks: list[MapBlock], level: int = 0) -> None:
        for block in blocks:
            place = self._places[level][block.row, block.column]
            if place[1]:  # MROID's chunks can share a block.
                whole = _block_box(block.column, block.row)
                both = block, block._replace(compressed=self._spooled(*place))
                [block] = encode_blocks(decode_blocks(both, whole), whole)
            place[:] = self._spool.seek(0, os.SEEK_END), len(block.compressed)
            self._spool.write(block.compressed + block.reduced)

    def _spooled(self, offset: int, size: int) -> bytes:
        self._spool.seek(offset)
        return self._spool.read(size)

    def _build_level(self, level: int) -> None:
        if self._places[level].any():  # For another file.
            return
        finer = self._places[level - 1]
        for row, column in np.unique(np.argwhere(finer[..., 1]) // LEVEL_STEP, axis=0).tolist():
            cell = Box(column, row, column + 1, row + 1)
            children = finer[cell.scaled(LEVEL_STEP).slices]
            pixels = np.zeros((LEVEL_STEP, REDUCED_PX, LEVEL_STEP, REDUCED_PX), np.uint8)
            for y, x in np.argwhere(children[..., 1]).tolist():
                reduced = self._spooled(int(children[y, x].sum()), REDUCED_PX**2)
                pixels[y, :, x] = np.frombuffer(reduced, np.uint8).reshape(REDUCED_PX, REDUCED_PX)
            self.add(encode_blocks(pixels.reshape(BLOCK_PX, BLOCK_PX), cell.scaled(BLOCK_PX)), level)

    def _stored(self, level: int) -> Iterator[bytes]:
        # Some readers take a block of no bytes for a damaged file, so blank ones are written out.
        blank = deflated(np.zeros((BLOCK_PX, BLOCK_PX), np.uint8))
        for row in self._places[level]:
            for offset, size in row.tolist():
                yield self._spooled(offset, size) if size else blank

    def write_planes(
        self, path: Path, mpp: float | None, planes: Mapping[str, "ProbabilityWriter"], title: str
    ) -> None:
        """A channel for each of `planes`, which have this writer's extent and pixels of `mpp` µm."""
        writers = list(planes.values())
        for writer, level in product(writers, range(1, len(self._extents))):
            writer._build_level(level)
        sizes = [writer._places[0][..., 1] for writer in writers]
        is_big = np.maximum(sizes, _BLANK_BYTES).sum() > _CLASSIC_TIFF_BYTES
        with atomic_path(path) as new, tifffile.TiffWriter(new, bigtiff=bool(is_big), ome=False) as tiff:
            for level, extent in enumerate(self._extents):
                per_cm = 1e4 / (mpp * LEVEL_STEP**level) if mpp else 1
                tiff.write(
                    chain(*(writer._stored(level) for writer in writers)),
                    shape=(len(writers), *extent.shape),
                    dtype=np.uint8,
                    tile=(BLOCK_PX, BLOCK_PX),
                    compression="adobe_deflate",
                    predictor=True,
                    photometric="minisblack",
                    resolution=(per_cm, per_cm),
                    resolutionunit="centimeter" if mpp else "none",
                    description=None if level else _ome_xml(title, extent, mpp, planes),
                    subifds=None if level else len(self._extents) - 1,
                    subfiletype=int(level > 0),
                    software="gpuroi",
                    metadata=None,
                )


class ProbabilityMap:
    """Reads windows of a map that gpuroi wrote. It pickles and is thread-safe.

    Boxes are in its own pixels, or in those of a coarser `level`, of which each is LEVEL_STEP times the last.
    """

    def __init__(self, path: Path, plane: int = 0, level: int = 0) -> None:
        self.path = path
        with tifffile.TiffFile(path) as tiff:
            page = tiff.pages[plane]
            self.levels = 1 + len(page.subifds or ())
            if level:
                page = tifffile.TiffPages(page)[level - 1]
            self.extent = Box.of_shape(page.shape)
            self._has_differences = tiff.pages.first.predictor > 1
            grid = self.extent.in_cells(BLOCK_PX).shape
            self._offsets = np.reshape(page.dataoffsets, grid)
            self._sizes = np.reshape(page.databytecounts, grid)

    def blocks(self, box: Box) -> list[MapBlock]:
        """Those that `box` touches, still compressed."""
        inside, blocks = box.clipped(self.extent), []
        with self.path.open("rb") as file:
            for column, row, *_ in () if inside.is_empty else inside.in_cells(BLOCK_PX).tiles(1):
                file.seek(self._offsets[row, column])
                data = file.read(self._sizes[row, column])
                if not self._has_differences:  # As 0.1.0 and 0.2.0 stored it.
                    data = deflated(_inflated(data, has_differences=False))
                blocks.append(MapBlock(column, row, data))
        return blocks

    def varied_blocks(self) -> list[Box]:
        """The blocks whose size in the file shows that they hold more than one value."""
        return [_block_box(column, row) for row, column in np.argwhere(self._sizes > _BLANK_BYTES).tolist()]

    def read(self, box: Box) -> HostArray:
        """uint8 over `box`, and zero outside the map."""
        return decode_blocks(self.blocks(box), box)

    def mean_inside(self, polygon: Any, scale: float) -> float | None:
        """The mean probability of the pixels whose centers lie in a polygon of level-0 pixels."""
        x0, y0, x1, y1 = (int(edge / scale) for edge in polygon.bounds)
        edges, total, count = Edges(polygon, scale), 0, 0
        for window in Box(x0, y0, x1 + 1, y1 + 1).tiles(_MEAN_WINDOW_PX):
            inside = edges.crossings(window.y0, window.y1).fill(window).view(bool)
            total += int(self.read(window)[inside].sum(dtype=np.int64))
            count += int(np.count_nonzero(inside))
        return total / (255 * count) if count else None


class MapSampler:
    """Reads single points of a map. Asked from the top down, it inflates a block once, and then drops it."""

    def __init__(self, stored: ProbabilityMap) -> None:
        self._stored = stored
        self._held: dict[Box, HostArray] = {}

    def __call__(self, points: HostArray) -> HostArray:
        """uint8 at int32 (..., 2) points, as x and y. One beyond the map takes the value at its edge."""
        extent, values = self._stored.extent, np.empty(points.shape[:-1], np.uint8)
        slots = np.zeros(extent.in_cells(BLOCK_PX).shape, np.int32)
        look_up = partial(look_up_points, points.reshape(-1, 2), tuple(extent), slots)
        look_up(np.empty((0, 0, 0), np.uint8), values.reshape(-1))
        needed = [_block_box(x, y) for y, x in np.argwhere(slots).tolist()]
        self._held = {box: held for box, held in self._held.items() if box.y0 >= needed[0].y0}
        for box in set(needed) - self._held.keys():
            self._held[box] = _inflated(self._stored.blocks(box)[0].compressed)
        slots[slots > 0] = np.arange(len(needed))
        look_up(np.array([self._held[box] for box in needed]), values.reshape(-1))
        return values


def map_file(classes: Sequence[str]) -> str:
    """The file that has the probabilities of all of a model's classes."""
    return PROBABILITY_FILE if classes == ONLY_TUMOR else CLASS_MAP_FILE


def stored_maps(folder: Path, classes: Sequence[str]) -> list[ProbabilityMap]:
    return [ProbabilityMap(folder / map_file(classes), plane) for plane in range(len(classes))]


def write_maps(folder: Path, planes: Mapping[str, ProbabilityWriter], mpp: float | None) -> None:
    """The tumor's map if there is one, and that of the classes if there is any other."""
    if tumor := planes.get(TUMOR_CLASS):
        tumor.write_planes(folder / PROBABILITY_FILE, mpp, {TUMOR_CLASS: tumor}, "Tumor probability")
    if planes.keys() - {TUMOR_CLASS}:
        next(iter(planes.values())).write_planes(folder / CLASS_MAP_FILE, mpp, planes, "Class probability")
