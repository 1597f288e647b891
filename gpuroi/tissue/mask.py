"""A slide's tissue mask: found once, before tiling, and sampled by every tile."""

import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import shapely

from gpuroi.box import Box
from gpuroi.geometry.tracing import outline_of
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.masking import CoarseMask
from gpuroi.slides.opening import Slide
from gpuroi.slides.readers.jpeg import decode_jpeg
from gpuroi.tissue.detect import measure_staining, tissue_in
from gpuroi.tissue.overview import (
    LEAST_SIDE_PX,
    WholeReader,
    finest_pyramid_step,
    read_overview,
    read_whole,
    shrunk,
    step_for_side,
)
from gpuroi.tissue.planes import dilated

MARGIN_UM = 60
"""Pixels further than this from tissue are white in every pass, and are never decoded."""

NEAR, TISSUE = 1, 2

_FINEST_PIXEL_UM = 10
_MOST_PIXELS = 5_000_000
_THUMBNAIL_SIDE_PX = 2048
_ASSUMED_MPP = 1.0


@dataclass(frozen=True)
class TissueMask:
    """Boxes are in working pixels of `scale` level-0 pixels each; a pixel belongs where its center falls."""

    width: int
    height: int
    step: int
    """Level-0 pixels per mask pixel."""
    shape: tuple[int, int]
    packed_tissue: bytes = field(repr=False)
    packed_near: bytes = field(repr=False)
    thumbnail: bytes = field(default=b"", repr=False)
    """The whole slide as a JPEG."""
    thumbnail_step: int = 1
    pen_area_px: float = 0.0
    """The area under marker pen, on glass or on tissue, in level-0 pixels. None of it counts as tissue."""

    @classmethod
    def of(cls, tissue: HostArray, width: int, height: int, step: int, margin_px: int) -> "TissueMask":
        shape = (tissue.shape[0], tissue.shape[1])
        return cls(width, height, step, shape, _pack(tissue), _pack(dilated(tissue, margin_px)))

    @property
    def pixels(self) -> HostArray:
        return _unpack(self.packed_tissue, self.shape)

    @property
    def thumbnail_pixels(self) -> HostArray:
        """RGB, read-only."""
        return _decoded(self.thumbnail)

    @property
    def area_px(self) -> float:
        """The area of `outline()`, in level-0 pixels."""
        return self.area_of(self.pixels)

    def area_of(self, pixels: HostArray) -> float:
        """In level-0 pixels, of booleans on this mask's grid."""
        widths, heights = map(np.diff, self._edges())
        rows = pixels.any(axis=1)
        return float(np.einsum("y,yx,x->", heights[rows], pixels[rows], widths))

    def without_thumbnail(self) -> "TissueMask":
        return replace(self, thumbnail=b"")

    def over(self, box: Box, scale: float) -> CoarseMask:
        """The grades of the pixels in `box`: 0, NEAR or TISSUE."""
        rows, columns = (
            ((np.arange(start, stop) + 0.5) * (scale / self.step)).astype(np.int32).clip(0, count - 1)
            for start, stop, count in ((box.y0, box.y1, self.shape[0]), (box.x0, box.x1, self.shape[1]))
        )
        crop = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        grades = self.pixels[crop].view(np.uint8) + _unpack(self.packed_near, self.shape)[crop]
        return CoarseMask(grades, rows - rows[0], columns - columns[0])

    def read(self, box: Box, scale: float) -> HostArray:
        grades, rows, columns = self.over(box, scale)
        return np.asarray((grades == TISSUE).take(columns, axis=1).take(rows, axis=0))

    def bounds(self, box: Box, scale: float) -> Box | None:
        """The smallest part of `box` that holds all of its tissue."""
        grades, rows, columns = self.over(box, scale)
        tissue = grades == TISSUE
        ys = box.y0 + np.flatnonzero(tissue[:, np.unique(columns)].any(axis=1)[rows])
        xs = box.x0 + np.flatnonzero(tissue[np.unique(rows)].any(axis=0)[columns])
        return Box(int(xs[0]), int(ys[0]), int(xs[-1]) + 1, int(ys[-1]) + 1) if len(ys) else None

    def outline(self) -> Any:
        """The mask's exact edge, as a MultiPolygon in level-0 pixels."""
        return outline_of(self.pixels, *self._edges())

    def within(self, regions: Iterable[Any]) -> "TissueMask":
        """Only the mask pixels that these geometries touch. The margin stays: context is unchanged."""
        inside = np.zeros(self.shape, np.uint8)
        frame = shapely.box(0, 0, self.width, self.height)
        for polygon in shapely.get_parts([region.intersection(frame) for region in regions]):
            rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)]
            if rings:
                cv2.fillPoly(inside, [(ring // self.step).astype(np.int32) for ring in rings], (1,))
        return replace(self, packed_tissue=_pack(self.pixels & dilated(inside.view(bool), 2)))

    def _edges(self) -> tuple[HostArray, HostArray]:
        xs, ys = (np.arange(count + 1.0) * self.step for count in self.shape[::-1])
        xs[-1], ys[-1] = self.width, self.height
        return xs, ys


def find_tissue(slide: Slide, mpp: float | None, read: WholeReader = read_whole) -> TissueMask:
    """Find the tissue on a coarse level of the slide. `mpp` is level 0's pixel size, if it is known."""
    width, height = slide.info.width, slide.info.height
    mpp = mpp or _ASSUMED_MPP
    step = min(1 << max(0, int(math.log2(_FINEST_PIXEL_UM / mpp))), step_for_side(slide, LEAST_SIDE_PX))
    while width * height > _MOST_PIXELS * step**2:
        step *= 2
    finest_step = finest_pyramid_step(slide)
    step = max(step, finest_step)
    thumbnail_step = max(step_for_side(slide, _THUMBNAIL_SIDE_PX), finest_step)

    read_step = min(step, thumbnail_step)
    overview = read_overview(slide, read_step, read)
    staining = measure_staining(shrunk(overview, step // read_step), step * mpp)
    tissue = tissue_in(staining, step * mpp)
    mask = TissueMask.of(tissue, width, height, step, math.ceil(MARGIN_UM / (step * mpp)))
    pen_area_px = mask.area_of(staining.pen)
    thumbnail = cv2.cvtColor(shrunk(overview, thumbnail_step // read_step), cv2.COLOR_RGB2BGR)
    jpeg = cv2.imencode(".jpg", thumbnail, [cv2.IMWRITE_JPEG_QUALITY, 88])[1].tobytes()
    return replace(mask, thumbnail=jpeg, thumbnail_step=thumbnail_step, pen_area_px=pen_area_px)


def _pack(mask: HostArray) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes())


@lru_cache(maxsize=2)
def _decoded(jpeg: bytes) -> HostArray:
    rgb = decode_jpeg(jpeg)
    rgb.flags.writeable = False
    return rgb


@lru_cache(maxsize=8)
def _unpack(packed: bytes, shape: tuple[int, int]) -> HostArray:
    bits = np.frombuffer(zlib.decompress(packed), np.uint8)
    mask = np.unpackbits(bits, count=shape[0] * shape[1]).reshape(shape).view(bool)
    mask.flags.writeable = False
    return mask
