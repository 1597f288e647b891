"""Changing the pixel size, in integers, so that a window equals the same part of the whole image.

`scale` is source pixels per result pixel, and result pixel i covers [i * scale, (i + 1) * scale). Its value
is the mean of the source over that span, widened to one source pixel when enlarging (linear interpolation).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.blocks import take_labels
from gpuroi.ops.cuda.launch import launch, thread_per_pixel
from gpuroi.ops.transfer import uploaded

WEIGHT_BITS = 12
"""The weights along one axis sum to 2**WEIGHT_BITS, so a weighted sum over both axes fits 32 bits."""

_SUBPIXEL_BITS = 12
_STEP_BITS = 32


class Taps(NamedTuple):
    """Along one axis: result pixel i is the sum of weights[i, k] * source[first[i] + k]."""

    first: HostArray
    weights: HostArray


def resampled_size(size: int, scale: float) -> int:
    """How many result pixels cover `size` source pixels. The last one may be partly outside."""
    return max(1, math.ceil(size / scale - 1e-6))


def resampled_extent(width: int, height: int, scale: float) -> Box:
    return Box(0, 0, resampled_size(width, scale), resampled_size(height, scale))


def _spans(indices: HostArray, scale: float, size: int) -> tuple[HostArray, HostArray]:
    """Where each result pixel starts and stops in the source, in subpixels."""
    step = round(scale * 2**_STEP_BITS)
    width = max(step, 2**_STEP_BITS)
    low = indices.astype(np.int64) * step - (width - step) // 2
    drop = _STEP_BITS - _SUBPIXEL_BITS
    end = size << _SUBPIXEL_BITS
    start = np.clip((low + (1 << drop - 1)) >> drop, 0, end - 1)
    return start, np.clip((low + width + (1 << drop - 1)) >> drop, start + 1, end)


def source_box(box: Box, scale: float, source_extent: Box) -> Box:
    """The source pixels that the result pixels in `box` depend on."""
    x0, x1 = _spans(np.array([box.x0, box.x1 - 1]), scale, source_extent.x1)
    y0, y1 = _spans(np.array([box.y0, box.y1 - 1]), scale, source_extent.y1)
    return Box(int(x0[0]), int(y0[0]), int(x1[1]), int(y1[1])).in_cells(1 << _SUBPIXEL_BITS)


@lru_cache(32)  # A window's strips have the same columns.
def _taps(start: int, stop: int, scale: float, size: int, held_start: int, held_stop: int) -> Taps:
    low, high = _spans(np.arange(start, stop), scale, size)
    first = low >> _SUBPIXEL_BITS
    count = int((((high - 1) >> _SUBPIXEL_BITS) - first).max()) + 1
    first = np.minimum(first, held_stop - count)  # taps of weight zero stay inside the array too
    edges = (first[:, None] + np.arange(count + 1)) << _SUBPIXEL_BITS
    span = (high - low)[:, None]
    covered = ((np.clip(edges - low[:, None], 0, span) << WEIGHT_BITS) + span // 2) // span
    return Taps((first - held_start).astype(np.int32), np.diff(covered).astype(np.uint16))


def resample_window(rgb: Array, held: Box, source_extent: Box, scale: float, box: Box) -> Array:
    """The part `box` of the resampled image, from the part `held` of the source.

    `rgb` holds `held`, which must contain `source_box(box, scale, source_extent)`: as an image, or in
    tiles, as (rows, columns, tile height, tile width, 3). That is how a JPEG decoder can write it.
    """
    tiles = array_module(rgb).ascontiguousarray(rgb if rgb.ndim == 5 else rgb[None, None])
    down, across, height, width, channels = tiles.shape
    needed = source_box(box, scale, source_extent)
    if (down * height, across * width, channels) != (*held.shape, 3) or needed.clipped(held) != needed:
        raise ValueError(f"resampling {box} needs {needed}, but got {held} as an array of {rgb.shape}")
    rows = _taps(box.y0, box.y1, scale, source_extent.y1, held.y0, held.y1)
    columns = _taps(box.x0, box.x1, scale, source_extent.x1, held.x0, held.x1)
    result = array_module(rgb).empty((*box.shape, 3), np.uint8)
    if on_device(rgb):
        sizes = across, height, width, rows.weights.shape[1], columns.weights.shape[1], *box.shape
        arguments = tiles, *uploaded(tiles, *rows, *columns), *sizes, result
        per_pixel = thread_per_pixel(box.shape, (64, 4))
        launch("resample", "resample", *per_pixel, *arguments, WEIGHT_BITS=WEIGHT_BITS)
    else:
        twin("resample").resample(tiles, rows, columns, result)
    return result


def resample(rgb: Array, scale: float) -> Array:
    """A whole (H, W, 3) uint8 image at `scale` times its pixel size."""
    extent = Box.of_shape(rgb.shape)
    return resample_window(rgb, extent, extent, scale, resampled_extent(extent.x1, extent.y1, scale))


def nearest_indices(start: int, stop: int, scale: float, size: int) -> HostArray:
    """The source pixel under the center of each result pixel from `start` to `stop`."""
    return np.clip((np.arange(start, stop) + 0.5) * scale, 0, size - 1).astype(np.int32)


def sample_nearest(plane: Array, scale: float, shape: tuple[int, int]) -> Array:
    """A uint8 plane of `shape` that takes from the contiguous `plane` the pixel under each of its centers."""
    rows = nearest_indices(0, shape[0], scale, plane.shape[0])
    columns = nearest_indices(0, shape[1], scale, plane.shape[1])
    return take_labels(plane, rows, columns)
