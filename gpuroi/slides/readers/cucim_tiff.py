"""cuCIM, for the tiled JPEG slides that it reads safely. On a GPU it decodes with nvJPEG.

It crashes on several other kinds of TIFF, and returns garbage for a damaged tile. So tifffile looks at the
file first, and each tile is checked once.

Each read on a GPU starts nvJPEG anew, opens the file with cuFile, reads whole rows of the slide past the page
cache, and allocates and frees memory twice for each tile. Where cuFile does not support the file system, it
prints an error each time and reads without cuFile.
"""

import threading
from dataclasses import replace
from importlib import import_module
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError, worded
from gpuroi.ops.arrays import Array, Device, HostArray, to_device, to_host
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.slides.readers.jpeg import check_jpeg
from gpuroi.slides.readers.tiff import TiffSlide
from gpuroi.slides.readers.timeouts import read_each

TOLERANCE = 3
"""Grey levels by which a tile may differ from the CPU's, on average."""

_SUFFIXES = (".svs", ".tif", ".tiff")
_FIRST_UNSAFE_CUFILE = (1, 16)
_reading_on_gpu = threading.Lock()
"""Reads from several threads are reported to crash cuCIM, and each of its frees waits for the GPU anyway."""


def _check_installed(path: Path) -> None:
    """With a later libcufile than the extras pin, cuCIM crashes in any process that has imported cuDF."""
    found = [*distributions(name="nvidia-cufile"), *distributions(name="nvidia-cufile-cu12")]
    versions = [tuple(map(int, each.version.split(".")[:2])) for each in found]
    if not find_spec("cucim") or max(versions, default=_FIRST_UNSAFE_CUFILE) >= _FIRST_UNSAFE_CUFILE:
        raise InputError(worded("%s: {reader=cucim} needs the packages of gpuroi's extra cu12 or cu13", path))


def _is_safe(path: Path, tiff: Any) -> bool:
    pages = [page.aspage() for page in tiff.pages]
    if path.suffix not in _SUFFIXES or tiff.byteorder != "<" or tiff.is_ome or not str(path).isprintable():
        return False
    is_plain = all(page.is_tiled and page.is_reduced == (i > 0) for i, page in enumerate(pages))
    return (tiff.is_svs or is_plain) and not any(page.subifds for page in pages)


class CucimSlide(TiffSlide):
    """Its `info` names tifffile as the reader if the file is not of a kind for cuCIM."""

    def __init__(self, path: Path, tiff: Any) -> None:
        _check_installed(path)
        super().__init__(path, tiff)
        if _is_safe(path, tiff) and not self.info.plane and all(map(self.jpeg_tiles, range(len(self.tiles)))):
            self._image = import_module("cucim").CuImage(str(path))
            sizes = [tuple(size) for size in self._image.resolutions["level_dimensions"]]
            if sizes == [level[:2] for level in self.info.levels]:
                self.info = replace(self.info, reader="cucim")
        self._unchecked = [level.sizes[0].ravel() > 0 for level in self.tiles]
        # For nvJPEG, cuCIM reads the file from a region's first tile to its last, and seeks the rest in that.
        self._is_in_order = [bool((np.diff(level.offsets[0].ravel()) > 0).all()) for level in self.tiles]
        self._compared: set[tuple[int, Device]] = set()

    def decodes_halved(self, level: int) -> bool:
        return False

    def _region(self, level: int, box: Box, device: Device) -> Array:
        # cuCIM divides a level-0 location and truncates, so aim at the middle of the level's pixel.
        corner = [int((edge + 0.5) * self._image.resolutions["level_downsamples"][level]) for edge in box[:2]]
        size = box.width, box.height
        if device == "cpu":
            return np.asarray(self._image.read_region(corner, size, level))
        with _reading_on_gpu:
            # Without a worker it would decode on the CPU. More would only take turns to copy nvJPEG's tiles.
            return to_device(self._image.read_region(corner, size, level, 1, device=device), device)

    def _compare(self, level: int, device: Device) -> None:
        """Decoders differ in what they take a JPEG's colors to be, so the fullest tile is read by both."""
        chunk = self.tiles[level].fullest()
        expected = self.read(level, chunk).astype(np.int16)
        if np.abs(expected - to_host(self._region(level, chunk, device))).mean() > TOLERANCE:
            raise InputError(f"{self.info.path}: cuCIM decodes it to other colors", "leave out {reader=}")
        self._compared.add((level, device))

    def read_stored(
        self, level: int, box: Box, wanted: HostArray | bool, device: Device, shrink: int = 1
    ) -> tuple[Array, Box]:
        tiles, grid, unchecked = self.jpeg_tiles(level), self._grids[level], self._unchecked[level]
        assert tiles
        # One decoder for a whole level, or its pixels would depend on the windows that it is read in.
        if not tiles.sizes.all() or (device == "cuda" and not self._is_in_order[level]):
            return super().read_stored(level, box, wanted, device)

        def check(number: int) -> None:
            with self._reporting_damage(level, chunk := grid.tile(number)):
                check_jpeg(tiles.whole(chunk))
            unchecked[number] = False

        numbers = grid.numbers(box)
        read_each(self.info.path, check, numbers[unchecked[numbers]].tolist(), thread_count())
        if (level, device) not in self._compared:
            self._compare(level, device)
        return self._region(level, box, device), box
