"""The launcher of kernels/connectivity.cu."""

from functools import partial
from typing import Any

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.connectivity import COLOR_LIMITS, OWN_CELL
from gpuroi.ops.cuda.launch import blocks_for, launch

_THREADS = 256
_PLANE_BYTES = 50 * 50
"""A walled cell of 48 px. More would leave room for fewer blocks than an H100's multiprocessor can hold."""
_launch = partial(
    launch,
    "connectivity",
    OWN_CELL=OWN_CELL,
    COLOR_LIMITS=int.from_bytes(COLOR_LIMITS, "little"),
    PLANE_BYTES=_PLANE_BYTES,
)


def _per_cell(shape: tuple[int, int], cell_px: int) -> tuple[int, tuple[int, int], tuple[Any, ...]]:
    """The number of cells, the block that takes one, and the arguments that describe them."""
    block = (16, 4) if cell_px <= 24 else (32, 8) if cell_px <= 96 else (32, 32)
    cells = blocks_for(shape[0], cell_px) * blocks_for(shape[1], cell_px)
    return cells, block, tuple(map(np.int32, (*shape, cell_px)))


def connect(choices: Array, lab: Array, colors: Array, cell_px: int) -> None:
    cupy = array_module(choices)
    height, width = choices.shape
    pixels, per_pixel = np.uint32(choices.size), ((blocks_for(choices.size, _THREADS),), (_THREADS,))
    joins, roots, areas = (
        cupy.empty(choices.shape, np.uint8),
        *(cupy.empty(choices.shape, np.int32) for _ in range(2)),
    )
    _launch(
        "link_runs", *per_pixel, choices, pixels, np.uint32(width), np.uint32(cell_px), joins, roots, areas
    )
    _launch("merge_runs", *per_pixel, joins, pixels, np.uint32(width), roots)
    _launch("measure_pieces", *per_pixel, joins, pixels, roots, areas)

    cells, block, grid = _per_cell(choices.shape, cell_px)
    winners = cupy.zeros(cells, np.uint64)
    _launch("choose_pieces", (cells,), block, choices, roots, areas, *grid, winners)
    plane_bytes = (min(cell_px, height) + 2) * (min(cell_px, width) + 2)
    growth = (cells,), block, choices, roots, winners, colors, *grid, lab
    if plane_bytes <= _PLANE_BYTES:
        _launch("grow_cells", *growth)
    else:
        _launch(
            "grow_large_cells", *growth, cupy.empty((cells, 2, plane_bytes), np.uint8), np.int64(plane_bytes)
        )


def close_gaps(labels: Array, cell_px: int) -> None:
    cupy = array_module(labels)
    cells, block, grid = _per_cell(labels.shape, cell_px)
    used = cupy.empty(cells, np.int32)
    _launch("find_used", (cells,), block, labels, *grid, used)
    blocks = blocks_for(labels.size, 4 * _THREADS)
    _launch(
        "renumber", (blocks,), (_THREADS,), cupy.cumsum(used, dtype=np.int32), np.uint32(labels.size), labels
    )
