"""Reading a grid of superpixel labels: at finer places, and for which superpixels touch."""

from gpuroi.ops.arrays import Array, HostArray, array_module, twin
from gpuroi.ops.block_grid import BlockGrid


def labels_at(labels: Array, grid: BlockGrid, y: HostArray, x: HostArray) -> Array:
    """The int32 or uint8 labels of the blocks of `grid` that hold the pixels (y[i], x[j])."""
    rows, columns = map(array_module(labels).asarray, grid.holding(y, x))
    return twin("block_labels", labels).take_labels(labels, rows, columns)


def with_neighbors(labels: Array, chosen: Array) -> Array:
    """uint8 by label: 1 for the `chosen` superpixels (uint8), and for those that share an edge with one."""
    return twin("block_labels", labels).with_neighbors(labels, chosen)
