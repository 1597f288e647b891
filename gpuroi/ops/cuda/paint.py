import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array
from gpuroi.ops.cuda.launch import blocks_for, launch

_BLOCK = (32, 8)


def paint(labels: Array, values: Array, box: Box, painted: Array) -> None:
    grid = blocks_for(box.width, _BLOCK[0]), blocks_for(box.height, _BLOCK[1])
    sizes = map(np.int32, (labels.shape[1], box.x0, box.y0, box.width, box.height))
    launch("paint", "paint", grid, _BLOCK, labels, values, *sizes, painted)
