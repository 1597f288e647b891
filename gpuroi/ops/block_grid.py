"""Grids of rectangular blocks, each cut from a coarser one."""

from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray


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
