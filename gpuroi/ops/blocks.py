"""Grids of rectangular blocks, each cut from a coarser one, and superpixels that are made of them.

kernels/block_labels.cu reads their labels, and kernels/block_statistics.cu sums their colors.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item
from gpuroi.ops.transfer import uploaded

TOTALS = 8
"""The int64 values of one superpixel, a cache line in all. The last is unused."""

AREA, RED, GREEN, BLUE, TWICE_X, TWICE_Y, FLOOR = range(7)
"""Sums over its pixels, whose centers are at halves; and the area that it may not go under."""

_WIDE_BLOCK_PX = 16
_launch = partial(launch, "block_statistics")


class BlockGrid(NamedTuple):
    """Block (row, column) holds the pixels from `y_edges[row]`, `x_edges[column]` up to the next edges."""

    y_edges: HostArray
    x_edges: HostArray

    @classmethod
    def of_cells(cls, shape: tuple[int, ...], cell_px: int) -> "BlockGrid":
        """Squares from the origin; the last row and column take what is left."""
        return cls(*(np.append(np.arange(0, size, cell_px), size).astype(np.int32) for size in shape[:2]))

    @classmethod
    def even(cls, shape: tuple[int, ...], rows: int, columns: int) -> "BlockGrid":
        counts = zip(shape[:2], (rows, columns), strict=True)
        return cls(*((np.arange(count + 1) * size // count).astype(np.int32) for size, count in counts))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y_edges) - 1, len(self.x_edges) - 1

    @property
    def areas_px(self) -> HostArray:
        return np.outer(np.diff(self.y_edges).astype(np.int64), np.diff(self.x_edges))

    def cut(self, block_px: int) -> "BlockGrid":
        """Every block cut evenly into pieces of at most `block_px` a side, so any schedule of sizes nests."""
        return BlockGrid(_cut(self.y_edges, block_px), _cut(self.x_edges, block_px))

    def holding(self, y: HostArray, x: HostArray) -> tuple[HostArray, HostArray]:
        """The row of blocks that holds each `y`, and the column that holds each `x`."""
        rows = np.searchsorted(self.y_edges, y, "right") - 1
        columns = np.searchsorted(self.x_edges, x, "right") - 1
        return rows.astype(np.int32), columns.astype(np.int32)

    def part(self, box: Box) -> tuple[Box, "BlockGrid"]:
        """The blocks that `box` touches, and their grid, clipped to the box and from its corner."""
        rows, columns = self.holding(np.array([box.y0, box.y1 - 1]), np.array([box.x0, box.x1 - 1]))
        blocks = Box(int(columns[0]), int(rows[0]), int(columns[1]) + 1, int(rows[1]) + 1)
        return blocks, BlockGrid(
            (self.y_edges[blocks.y0 : blocks.y1 + 1] - box.y0).clip(0, box.height),
            (self.x_edges[blocks.x0 : blocks.x1 + 1] - box.x0).clip(0, box.width),
        )


def _cut(edges: HostArray, block_px: int) -> HostArray:
    lengths = np.diff(edges).astype(np.int64)
    pieces = -(-lengths // block_px)
    parent = np.repeat(np.arange(len(lengths)), pieces)
    piece = np.arange(len(parent)) - (np.cumsum(pieces) - pieces)[parent]
    return np.append(edges[parent] + piece * lengths[parent] // pieces[parent], edges[-1]).astype(np.int32)


def take_labels(labels: Array, rows: HostArray, columns: HostArray) -> Array:
    """`labels[np.ix_(rows, columns)]`, for contiguous int32 or uint8 labels and int32 indices."""
    taken = array_module(labels).empty((rows.size, columns.size), labels.dtype)
    if on_device(labels):
        arguments = labels, labels.shape[1], *uploaded(labels, rows, columns), *taken.shape, taken
        are_bytes = int(labels.dtype == np.uint8)
        launch("block_labels", "take_labels", *thread_per_item(taken.size), *arguments, BYTES=are_bytes)
    else:
        twin("blocks").take_labels(labels, rows, columns, taken)
    return taken


def labels_at(labels: Array, grid: BlockGrid, y: HostArray, x: HostArray) -> Array:
    """The int32 or uint8 labels of the blocks of `grid` that hold the pixels (y[i], x[j])."""
    return take_labels(labels, *grid.holding(y, x))


def labels_in(labels: Array, grid: BlockGrid, box: Box, step: int = 1) -> Array:
    """The labels of every `step`th pixel of `box`."""
    return labels_at(labels, grid, np.arange(box.y0, box.y1, step), np.arange(box.x0, box.x1, step))


def with_neighbors(labels: Array, chosen: Array) -> Array:
    """uint8 by label: 1 for the `chosen` superpixels (uint8), and for those that share an edge with one."""
    if on_device(labels):
        reached = array_module(labels).zeros(chosen.shape, np.uint8)
        arguments = labels, *labels.shape, chosen, reached
        launch("block_labels", "with_neighbors", *thread_per_item(labels.size), *arguments)
    else:
        twin("blocks").with_neighbors(labels, chosen, reached := chosen.copy())
    return reached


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
        twin("blocks").block_colors(rgb.reshape(len(rgb), -1), y_edges, x_edges, colors)
    return colors


def superpixel_totals(colors: Array, y_edges: Array, x_edges: Array, labels: Array, count: int) -> Array:
    """(count, TOTALS) int64 from the blocks' `colors` and `labels`. The floor is a quarter of the area."""
    blocks, totals = (colors, y_edges, x_edges, labels), array_module(colors).zeros((count, TOTALS), np.int64)
    if on_device(colors):
        defines = color_type(colors)
        _launch("add_blocks", *thread_per_item(labels.size), *blocks, *labels.shape, totals, **defines)
        _launch("set_floors", *thread_per_item(count), totals, count, **defines)
    else:
        twin("blocks").add_blocks(blocks[:3], labels, totals)
        totals[:, FLOOR] = (totals[:, AREA] + 3) // 4
    return totals
