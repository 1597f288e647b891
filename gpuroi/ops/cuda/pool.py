import numpy as np

from gpuroi.ops.arrays import Array
from gpuroi.ops.cuda.launch import blocks_for, launch

_THREADS = 256


def filter_lines(source: Array, taps: Array, first: int, target: Array) -> None:
    quads = source.shape[2] // 4
    grid = blocks_for(target.shape[1] * quads, _THREADS), len(source)
    sizes = map(np.int32, (len(taps) // 2, source.shape[1], quads, first, target.shape[1]))
    launch("pool", "filter_lines", grid, (_THREADS,), source, taps, *sizes, target)


def interpolate(grid: Array, points: Array, values: Array) -> None:
    rows, columns, units = grid.shape
    sizes = map(np.int32, (columns, rows, units // 4, len(points)))
    launch(
        "pool",
        "interpolate",
        (blocks_for(values.size // 4, _THREADS),),
        (_THREADS,),
        grid,
        points,
        *sizes,
        values,
    )
