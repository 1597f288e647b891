"""The kinds of Zeiss CZI that OpenSlide lacks, such as JPEG XR, through pylibCZIrw."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from defusedxml.ElementTree import fromstring
from pylibCZIrw.czi import CacheOptions, CziReader

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.slides.readers.base import Level, SlideInfo
from gpuroi.slides.readers.color import check_uses_16_bits, not_brightfield, significant_bits, to_8_bits
from gpuroi.slides.readers.holes import SparseSlide, points_in
from gpuroi.slides.readers.jpeg import check_jpegxr
from gpuroi.slides.readers.metadata import believable_mpp, middle_plane_name, several_planes

_JPEG_XR = 4
_CHUNK_PX = 1024
_CACHE_BYTES = 64_000_000
_PROBE_PITCH_PX = 64
_LEAST_TELLING_SIDE_PX = 32


def _block_offsets(path: Path) -> list[int]:
    """From the file's directory. The library does not tell them."""
    with path.open("rb") as file:
        file.seek(*struct.unpack("<84xq", file.read(92)))
        size, count = struct.unpack("<16xq8xi124x", file.read(160))
        entries, offsets, at = file.read(size), [], 0
    for _ in range(count):
        offset, axes = struct.unpack_from("<6xq14xi", entries, at)
        offsets.append(offset)
        at += 32 + 20 * axes
    return offsets


def _check_block(path: Path, offset: int) -> None:
    with path.open("rb") as file:
        file.seek(offset)
        metadata, size, compression, axes = struct.unpack("<32xi4xq18xi6xi", file.read(80))
        file.seek(offset + 32 + max(256, 48 + 20 * axes) + metadata)
        if compression == _JPEG_XR:
            check_jpegxr(file.read(512), size)


class CziSlide(SparseSlide):
    _bits = 16

    def __init__(self, path: Path) -> None:
        self._czi = czi = CziReader(str(path), cache_options=CacheOptions(max_memory_usage=_CACHE_BYTES))
        counts = {axis: stop for axis, (_, stop) in czi.total_bounding_box.items() if axis not in "XY"}
        if counts["C"] > 1 or czi.pixel_types[0] not in ("Bgr24", "Bgr48"):
            raise not_brightfield(path, "a greyscale or fluorescence image")
        depth = counts.pop("Z")
        if max(counts.values()) > 1:
            raise several_planes(path)
        self._plane = {"Z": depth // 2} if depth > 1 else {}
        *self._origin, width, height = czi.total_bounding_rectangle_no_pyramid
        self._blocks = self._blocks_by_downsample(path)
        levels = tuple(Level(-(-width // n), -(-height // n), float(n)) for n in sorted(self._blocks))
        stated = fromstring(czi.raw_metadata)
        meters = (stated.findtext(f".//Scaling/Items/Distance[@Id='{axis}']/Value") for axis in "XY")
        mpp = believable_mpp(path, *(float(value or 0) * 1e6 for value in meters))
        plane = middle_plane_name(depth)
        info = SlideInfo(path, width, height, mpp, levels, "pylibczirw", plane=plane, openslide_levels=False)
        (left, top), rectangles = self._origin, czi.scenes_bounding_rectangle_no_pyramid.values()
        scenes = tuple(Box(x - left, y - top, x - left + w, y - top + h) for x, y, w, h in rectangles)
        super().__init__(replace(info, scenes=scenes), [(_CHUNK_PX, _CHUNK_PX)] * len(levels))
        if czi.pixel_types[0] == "Bgr48":
            x, y = (self._blocks[1][len(self._blocks[1]) // 2, :2] + self._origin).tolist()
            some = czi.read((x, y, _CHUNK_PX, _CHUNK_PX), self._plane)
            self._bits = significant_bits(stated.findtext(".//Information/Image/ComponentBitCount"), some)
            check_uses_16_bits(path, self.scattered())

    def _blocks_by_downsample(self, path: Path) -> dict[int, HostArray]:
        """For each pyramid layer, its tiles' level-0 boxes, each followed by its offset in the file."""
        blocks: dict[int, list[tuple[int, ...]]] = {1: []}
        offsets = _block_offsets(path)

        def note(index: int, block: Any) -> bool:
            place, size = block.logicalRect, block.physicalSize
            x, y = place.x - self._origin[0], place.y - self._origin[1]
            downsample = round(max(place.w, place.h) / max(size.w, size.h))
            if downsample in blocks or max(size.w, size.h) >= _LEAST_TELLING_SIDE_PX:
                blocks.setdefault(downsample, []).append((x, y, x + place.w, y + place.h, offsets[index]))
            return True

        self._czi.enumerate_subblocks_subset(note, self._plane or None)
        return {downsample: np.array(boxes) for downsample, boxes in blocks.items()}

    def _touching(self, level: int, area: Box) -> HostArray:
        blocks = self._blocks[int(self.info.levels[level].downsample)]
        touches = (blocks[:, :2] < area[2:]).all(axis=1) & (blocks[:, 2:4] > area[:2]).all(axis=1)
        return np.asarray(blocks[touches])

    def _stored(self, level: int, box: Box) -> tuple[HostArray, HostArray]:
        downsample = int(self.info.levels[level].downsample)
        area, hole = box.scaled(downsample), np.ones(box.shape, bool)
        for *block, offset in self._touching(level, area).tolist():
            _check_block(self.info.path, offset)
            hole[Box(*block).in_cells(downsample).clipped(box).relative_to(box).slices] = False
        if hole.all():
            return self._blank(box.shape), hole
        region = area.x0 + self._origin[0], area.y0 + self._origin[1], area.width, area.height
        bgr = self._czi.read(region, self._plane, zoom=1 / downsample, background_pixel=(1, 1, 1))
        bgr = to_8_bits(bgr, self._bits)
        if bgr.shape[:2] != box.shape:  # the library rounds the zoomed size down
            bgr = cv2.resize(bgr, box.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), hole

    def _is_in_finer_level(self, level: int, chunk: Box, hole: HostArray) -> bool:
        points = (Box(x, y, x + 1, y + 1) for x, y in points_in(chunk, hole, _PROBE_PITCH_PX))
        return any(len(self._touching(0, self.info.box_in(0, point, level))) for point in points)
