import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, in_bands


@compiled
def _paint_rows(
    start: int, stop: int, labels: HostArray, values: HostArray, x0: int, y0: int, painted: HostArray
) -> None:
    for y in range(start, stop):
        source, target = labels[y0 + y, x0:], painted[y]
        for x in range(len(target)):
            target[x] = values[np.uint32(source[x])]


def paint(labels: HostArray, values: HostArray, box: Box, painted: HostArray) -> None:
    in_bands(_paint_rows, box.height, labels, values, box.x0, box.y0, painted)
