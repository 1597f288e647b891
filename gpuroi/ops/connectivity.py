"""Making every superpixel one 4-connected piece, by a rule that is local and ignores scan order.

1. A label keeps the largest of its pieces that touch its home cell. On a tie, the piece with the first
   pixel of the home cell wins. Its other pixels are strays.
2. A cell without a kept pixel becomes the superpixel of its own label, which kept nothing.
3. In synchronous rounds, each stray takes the lowest label among its four neighbors in the same cell.
   At first it accepts only labels whose color is near its own, by each of COLOR_LIMITS in turn, for at most
   as many rounds as a cell has pixels to a side. Then it accepts any.
"""

from functools import partial

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item

OWN_CELL = 5
"""A pixel's choice is 4 * row + column among the 3 × 3 cells around its own, so choices sort like labels."""

COLOR_LIMITS = (16, 32, 64)
"""On 2 |ΔL| + |Δa| + |Δb|, which is the sum of absolute differences of the packed bytes."""

_PLANE_BYTES = 50 * 50
"""A walled cell of 48 px. More would leave room for fewer blocks than an H100's multiprocessor can hold."""
_PACKED_LIMITS = int.from_bytes(COLOR_LIMITS, "little")
_launch = partial(
    launch, "connectivity", OWN_CELL=OWN_CELL, COLOR_LIMITS=_PACKED_LIMITS, PLANE_BYTES=_PLANE_BYTES
)


def connect(choices: Array, lab: Array, colors: Array, cell_px: int) -> Array:
    """Connected int32 labels from uint8 `choices`. `colors` has each cell's center, packed like `lab`.

    `choices` is spoiled, and the labels take over the memory of `lab`, which saves touching fresh pages.
    """
    run = _launch_connect if on_device(choices) else twin("connectivity").connect
    run(choices, lab, colors, cell_px)
    return lab


def close_gaps(labels: Array, cell_px: int) -> None:
    """Renumber the labels in place, so that none is unused."""
    if not on_device(labels):
        twin("connectivity").close_gaps(labels, cell_px)
        return
    cupy, (cells, block) = array_module(labels), _block_per_cell(labels.shape, cell_px)
    used = cupy.empty(cells, np.int32)
    _launch("find_used", (cells,), block, labels, *labels.shape, cell_px, used)
    per_quad = thread_per_item(blocks_for(labels.size, 4))
    _launch("renumber", *per_quad, cupy.cumsum(used, dtype=np.int32), labels.size, labels)


def _block_per_cell(shape: tuple[int, int], cell_px: int) -> tuple[int, tuple[int, int]]:
    """The number of cells, and the block that takes one."""
    block = (16, 4) if cell_px <= 24 else (32, 8) if cell_px <= 96 else (32, 32)
    return blocks_for(shape[0], cell_px) * blocks_for(shape[1], cell_px), block


def _launch_connect(choices: Array, lab: Array, colors: Array, cell_px: int) -> None:
    cupy, (height, width), pixels = array_module(choices), choices.shape, choices.size
    joins, roots, areas = (cupy.empty(choices.shape, dtype) for dtype in (np.uint8, np.int32, np.int32))
    _launch("link_runs", *thread_per_item(pixels), choices, pixels, width, cell_px, joins, roots, areas)
    _launch("merge_runs", *thread_per_item(pixels), joins, pixels, width, roots)
    _launch("measure_pieces", *thread_per_item(pixels), joins, pixels, roots, areas)

    cells, block = _block_per_cell(choices.shape, cell_px)
    winners = cupy.zeros(cells, np.uint64)
    _launch("choose_pieces", (cells,), block, choices, roots, areas, height, width, cell_px, winners)
    plane_bytes = (min(cell_px, height) + 2) * (min(cell_px, width) + 2)
    growth = (cells,), block, choices, roots, winners, colors, height, width, cell_px, lab
    if plane_bytes <= _PLANE_BYTES:
        _launch("grow_cells", *growth)
    else:
        _launch("grow_large_cells", *growth, cupy.empty((cells, 2, plane_bytes), np.uint8), plane_bytes)
