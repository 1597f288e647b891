"""The tumor as a pyramidal TIFF of the slide's size, 255 on 0, drawn a few tiles at a time."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile
from imagecodecs import deflate_encode

from gpuroi.box import Box
from gpuroi.files.atomic import atomic_path
from gpuroi.geometry.raster import BatchedEdges
from gpuroi.labels.masks import PREDICTED_DESCRIPTION
from gpuroi.ops.resample import resampled_extent
from gpuroi.slides.opening import SlideInfo

_TILE_PX = 512
_BLOCK_PX = 16 * _TILE_PX
_LEVEL_STEP = 4


def _encoded_tiles(edges: BatchedEdges, extent: Box) -> Iterator[bytes]:
    blank, full = bytes(_TILE_PX**2), b"\xff" * _TILE_PX**2
    encoded_blank, encoded_full = bytes(deflate_encode(blank)), bytes(deflate_encode(full))
    width = extent.aligned(_TILE_PX).width
    for y in range(0, extent.height, _TILE_PX):
        crossings = edges.crossings(y, y + _TILE_PX)
        left, right = crossings.columns.min(initial=width), crossings.columns.max(initial=0)
        for x in range(0, width, _BLOCK_PX):
            block = Box(x, y, min(x + _BLOCK_PX, width), y + _TILE_PX)
            if block.x1 <= left or block.x0 >= right:
                yield from [encoded_blank] * (block.width // _TILE_PX)
                continue
            for view in np.hsplit(crossings.fill(block, 255), block.width // _TILE_PX):
                tile = view.tobytes()
                if tile in (blank, full):
                    yield encoded_full if tile[0] else encoded_blank
                else:
                    yield bytes(deflate_encode(tile, level=1))


def write_mask(
    path: Path, info: SlideInfo, mpp: float | None, edges_at: Callable[[float], BatchedEdges]
) -> None:
    downsamples = [1]
    while max(info.width, info.height) > _TILE_PX * downsamples[-1]:
        downsamples.append(downsamples[-1] * _LEVEL_STEP)
    with atomic_path(path) as partial, tifffile.TiffWriter(partial, bigtiff=True) as tiff:
        for downsample in downsamples:
            extent = resampled_extent(info.width, info.height, downsample)
            tiff.write(
                _encoded_tiles(edges_at(downsample), extent),
                shape=extent.shape,
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="zlib",
                photometric="minisblack",
                subfiletype=int(downsample > 1),
                resolution=(1e4 / mpp / downsample,) * 2 if mpp else None,
                resolutionunit="CENTIMETER" if mpp else None,
                description=PREDICTED_DESCRIPTION,
                metadata=None,
            )
