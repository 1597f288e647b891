"""DICOM series of baseline JPEG frames, which are decoded as a TIFF's tiles are."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.base import SlideInfo, open_descriptor
from gpuroi.slides.readers.dicom_frames import Frames, find_frames, joined_fragments, place_frames
from gpuroi.slides.readers.dicom_series import DicomLevel, are_as_in_openslide, spaced_levels
from gpuroi.slides.readers.holes import GriddedSlide
from gpuroi.slides.readers.jpeg import JpegTiles, decode_jpeg, frame_shape, tile_prefix, whole_tile
from gpuroi.slides.readers.metadata import MAIN_PLANE, believable_mpp


class _Tiles:
    """The frames of one level that are read, by row and column."""

    def __init__(self, folder: Path, level: DicomLevel, numbers: HostArray) -> None:
        self.grid, self.is_stored = level.grid, numbers >= 0
        self._descriptors, found = [], []
        for part in level.parts:
            with part.reporting_damage(folder):
                self._descriptors.append(descriptor := open_descriptor(part.file, self))
                found.append(find_frames(part, descriptor))
        frames = Frames(*(np.concatenate(column)[numbers] for column in zip(*found, strict=True)))
        self._offsets, self.sizes = frames.offsets, frames.sizes * self.is_stored
        self._parts = np.searchsorted(np.cumsum([part.frame_count for part in level.parts]), numbers, "right")

        number = int(self.sizes.argmax())
        part = level.parts[self._parts.item(number)]
        with part.reporting_damage(folder):
            fullest = self._bytes(number)
            if frame_shape(fullest) != self.grid.tile_shape:
                raise ValueError("its frames have another size than its header says")
        self._prefix = tile_prefix(None, part.has_rgb_frames(folder, fullest))

        # Only what lies in one piece, and in one file, can be handed over.
        main = int(np.bincount(self._parts.ravel(), self.sizes.ravel()).argmax())
        sizes = self.sizes * (frames.are_whole & (self._parts == main))
        self.jpeg_tiles = JpegTiles(
            self._descriptors[main], self._offsets, sizes, self.grid.tile_shape, self._prefix
        )

    def _bytes(self, number: int) -> bytes:
        descriptor = self._descriptors[self._parts.item(number)]
        return joined_fragments(descriptor, self._offsets.item(number), self.sizes.item(number))

    def joined(self, chunk: Box) -> bytes:
        """Any frame as a JPEG file."""
        return whole_tile(self._prefix, self._bytes(self.grid.numbers(chunk).item()))


class DicomSlide(GriddedSlide):
    def __init__(self, info: SlideInfo, tiles: list[_Tiles]) -> None:
        super().__init__(info, [own.grid.tile_shape for own in tiles], [own.jpeg_tiles for own in tiles])
        self._tiles = tiles

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        tiles = self._tiles[level]
        if tiles.jpeg_tiles.has(chunk):
            with suppress(ValueError):  # It may be in fragments after all. Damage fails again below.
                return tiles.jpeg_tiles.decoded(chunk, into)
        if not self._has_any(level, chunk):
            return self._left_out(level, chunk)
        return decode_jpeg(tiles.joined(chunk), into)[: chunk.height, : chunk.width]

    def _has_any(self, level: int, box: Box) -> bool:
        tiles = self._tiles[level]
        return bool(tiles.is_stored[tiles.grid.under(box)].any())

    def scanned(self) -> tuple[HostArray, tuple[float, float]]:
        return self._tiles[0].is_stored, self.chunk_shape(0)

    def fullest_chunk(self) -> Box:
        return self._grids[0].tile(self._tiles[0].sizes.argmax())


def open_dicom(folder: Path, series: list[DicomLevel]) -> DicomSlide | None:
    """None for a series that is left to OpenSlide."""
    if not all(part.is_jpeg for level in series for part in level.parts):
        return None
    levels = spaced_levels(series)
    mpp = believable_mpp(folder, *series[0].mpp or (None, None))
    info = SlideInfo(
        folder, *series[0].size, mpp, levels, "dicom", openslide_levels=are_as_in_openslide(levels)
    )
    tiles, planes = [], []
    for level in series:
        with level.parts[0].reporting_damage(folder):
            placed = place_frames(folder, level)
        if placed is None:
            return None
        tiles.append(_Tiles(folder, level, placed[0]))
        planes.append(placed[1])
    return DicomSlide(replace(info, plane=planes[0] or MAIN_PLANE), tiles)
