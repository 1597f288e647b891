"""The color sums of blocks, and the totals of the superpixels that are made of them."""

from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item

TOTALS = 8
"""The int64 values of one superpixel, a cache line in all. The last is unused."""

AREA, RED, GREEN, BLUE, TWICE_X, TWICE_Y, FLOOR = range(7)
"""Sums over its pixels, whose centers are at halves; and the area that it may not go under."""

_WIDE_BLOCK_PX = 16
_launch = partial(launch, "block_statistics")


def color_type(colors: Array) -> dict[str, int]:
    """The define that tells a kernel that `colors` is the image itself."""
    return {"SINGLE_PIXELS": 1} if colors.dtype == np.uint8 else {}


def block_colors(rgb: Array, y_edges: Array, x_edges: Array) -> Array:
    """(rows, columns, 3) int32 sums of each block's pixels. Where blocks are single pixels, `rgb` itself."""
    rows, columns = y_edges.shape[0] - 1, x_edges.shape[0] - 1
    if (rows, columns) == rgb.shape[:2]:
        return rgb
    colors = array_module(rgb).empty((rows, columns, 3), np.int32)
    if on_device(rgb):
        lanes = 32 if rgb.shape[1] >= _WIDE_BLOCK_PX * columns else 1
        arguments = rgb, rgb.shape[1], y_edges, x_edges, rows, columns, colors
        _launch("block_colors", *thread_per_item(rows * columns * lanes), *arguments, LANES=lanes)
    else:
        twin("block_statistics").block_colors(rgb.reshape(len(rgb), -1), y_edges, x_edges, colors)
    return colors


def superpixel_totals(colors: Array, y_edges: Array, x_edges: Array, labels: Array, count: int) -> Array:
    """(count, TOTALS) int64 from the blocks' `colors` and `labels`. The floor is a quarter of the area."""
    blocks, totals = (colors, y_edges, x_edges, labels), array_module(colors).zeros((count, TOTALS), np.int64)
    if on_device(colors):
        defines = color_type(colors)
        _launch("add_blocks", *thread_per_item(labels.size), *blocks, *labels.shape, totals, **defines)
        _launch("set_floors", *thread_per_item(count), totals, count, **defines)
    else:
        twin("block_statistics").add_blocks(*blocks, totals)
        totals[:, FLOOR] = (totals[:, AREA] + 3) // 4
    return totals
