"""Reading a grid of superpixel labels: at finer places, and for which superpixels touch."""

from functools import partial

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.block_grid import BlockGrid
from gpuroi.ops.cuda.launch import launch, thread_per_item
from gpuroi.ops.transfer import uploaded

_launch = partial(launch, "block_labels")


def take_labels(labels: Array, rows: HostArray, columns: HostArray) -> Array:
    """`labels[np.ix_(rows, columns)]`, for contiguous int32 or uint8 labels and int32 indices."""
    taken = array_module(labels).empty((rows.size, columns.size), labels.dtype)
    if on_device(labels):
        arguments = labels, labels.shape[1], *uploaded(labels, rows, columns), *taken.shape, taken
        _launch("take_labels", *thread_per_item(taken.size), *arguments, BYTES=int(labels.dtype == np.uint8))
    else:
        twin("block_labels").take_labels(labels, rows, columns, taken)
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
        _launch("with_neighbors", *thread_per_item(labels.size), labels, *labels.shape, chosen, reached)
    else:
        twin("block_labels").with_neighbors(labels, chosen, reached := chosen.copy())
    return reached
