import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded


@banded
def paint(
    start: int, stop: int, labels: HostArray, values: HostArray, x0: int, y0: int, painted: HostArray
) -> None:
    for y in range(start, stop):
        source, target = labels[y0 + y, x0:], painted[y]
        for x in range(len(target)):
            target[x] = values[np.uint32(source[x])]
