"""Readers of files that may leave tiles out. Such a hole is glass only if the other levels agree.

It is settled when the hole is read, from the file alone, so every process comes to the same pixels.
"""

from abc import abstractmethod
from collections.abc import Iterator

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.base import Slide
from gpuroi.slides.readers.timeouts import broken

_FINER_PIECE_PX = 2048
_BLEED_PX = 3
"""How far resampling and JPEG carry a neighbor's color into a hole, in a coarser level."""
_MOST_SPECKS = 0.03
_TILE_AREA_PX = 256 * 256
_BLACK, _DARKEST_GLASS, _PURE_WHITE = 24, 195, 250
_GLASS_RIPPLE, _GLASS_TINT = 8, 28


def _inner(hole: HostArray, margin: int) -> HostArray:
    square = np.ones((2 * margin + 1,) * 2, np.uint8)
    return cv2.erode(hole.astype(np.uint8), square, borderValue=(0,)).view(bool)


def points_in(chunk: Box, hole: HostArray, pitch: int) -> Iterator[tuple[int, int]]:
    """An (x, y) well inside the chunk's hole for each cell of side `pitch` that has one."""
    inner = _inner(hole, 2)
    for cell in Box.of_shape(hole.shape).tiles(pitch):
        part, y, x = inner[cell.slices], cell.height // 2, cell.width // 2
        if not part[y, x]:
            y, x = divmod(int(part.argmax()), cell.width)
        if part[y, x]:
            yield chunk.x0 + cell.x0 + x, chunk.y0 + cell.y0 + y


class SparseSlide(Slide):
    """A slide with holes. Each is filled from a finer level, or else checked against a coarser one."""

    @abstractmethod
    def _stored(self, level: int, box: Box) -> tuple[HostArray, HostArray]:
        """The pixels as they are in the file, blank where it has none, and the mask of that hole."""

    @abstractmethod
    def _is_in_finer_level(self, level: int, chunk: Box, hole: HostArray) -> bool:
        """Whether a finer level has pixels anywhere in the hole."""

    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        pixels, hole = self._stored(level, chunk)
        return self._mended(level, chunk, pixels, hole) if hole.any() else pixels

    def _marked(self, rgb: HostArray, where: HostArray) -> HostArray:
        """Which of these pixels are neither glass nor the white or black of an unscanned area."""
        rgb = cv2.blur(rgb, (3, 3))
        grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
        scanned = where & _inner(grey > _BLACK, 1) & (grey < _PURE_WHITE)
        if not scanned.any():
            return scanned
        tint = np.ptp(rgb, axis=2)
        rough = cv2.absdiff(grey, cv2.medianBlur(grey, 9)) > _GLASS_RIPPLE
        # Glass may change its brightness from one stripe to the next, but it stays grey.
        stained = (np.median(grey[scanned]) - grey > _GLASS_RIPPLE) & (tint > _GLASS_RIPPLE)
        return np.asarray(scanned & (rough | stained | (grey < _DARKEST_GLASS) | (tint > _GLASS_TINT)))

    def _mended(self, level: int, chunk: Box, pixels: HostArray, hole: HostArray) -> HostArray:
        if level and self._is_in_finer_level(level, chunk, hole):
            self._fill(level, chunk, pixels, hole)
        else:
            self._check_is_glass(level, chunk, hole)
        return pixels

    def _fill(self, level: int, chunk: Box, pixels: HostArray, hole: HostArray) -> None:
        finer = max(index for index in self.info.used_levels if index < level)
        ratio = self.info.ratio(level, finer)
        for piece in chunk.tiles(max(1, int(_FINER_PIECE_PX / ratio))):
            at = piece.relative_to(chunk).slices
            if hole[at].any():
                source = self._assembled(finer, self.info.box_in(finer, piece, level))
                shrunk = cv2.resize(source, piece.shape[::-1], interpolation=cv2.INTER_AREA)
                np.copyto(pixels[at], shrunk, where=hole[at][..., None])

    def _check_is_glass(self, level: int, chunk: Box, hole: HostArray) -> None:
        """The nearest coarser level that has the place decides."""
        for coarser in (index for index in self.info.used_levels if index > level):
            box = self.info.box_in(coarser, chunk, level)
            if min(box.shape) <= 2 * _BLEED_PX:
                return
            pixels, absent = self._stored(coarser, box)
            if absent.all():
                continue
            there = cv2.resize(hole.astype(np.uint8), box.shape[::-1], interpolation=cv2.INTER_NEAREST)
            inner = _inner(there, _BLEED_PX)
            seen = inner & ~absent
            area = min(there.sum(), _TILE_AREA_PX * self.info.ratio(level, coarser) ** 2)
            if seen.any() and np.count_nonzero(self._marked(pixels, seen)) > _MOST_SPECKS * area:
                lost = f"a tile at x={chunk.x0}, y={chunk.y0} of level {level} is missing"
                raise broken(self.info.path, f"{lost}, and level {coarser} shows that it was not blank")
            if seen.sum() == inner.sum():
                return


class GriddedSlide(SparseSlide):
    """Its holes are whole chunks, and it knows them without decoding."""

    @abstractmethod
    def _decode(self, level: int, chunk: Box, into: HostArray | None) -> HostArray:
        """The pixels of one chunk, or `_left_out` for a hole."""

    @abstractmethod
    def _has_any(self, level: int, box: Box) -> bool:
        """Whether the file has one of the chunks that `box` touches."""

    def _stored(self, level: int, box: Box) -> tuple[HostArray, HostArray]:
        pixels, hole = self._blank(box.shape), np.ones(box.shape, bool)
        for chunk in self.chunks(level, box):
            if self._has_any(level, chunk):
                self._place(level, chunk, pixels, box)
                hole[chunk.clipped(box).relative_to(box).slices] = False
        return pixels, hole

    def _is_in_finer_level(self, level: int, chunk: Box, hole: HostArray) -> bool:
        finer = (index for index in self.info.used_levels if index < level)
        return any(self._has_any(index, self.info.box_in(index, chunk, level)) for index in finer)

    def _left_out(self, level: int, chunk: Box) -> HostArray:
        return self._mended(level, chunk, self._blank(chunk.shape), np.ones(chunk.shape, bool))
