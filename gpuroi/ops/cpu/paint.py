import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded, compiled


@banded
def paint(
    start: int, stop: int, labels: HostArray, values: HostArray, x0: int, y0: int, painted: HostArray
) -> None:
    for y in range(start, stop):
        source, target = labels[y0 + y, x0:], painted[y]
        for x in range(len(target)):
            target[x] = values[np.uint32(source[x])]


@compiled
def tally(
    labels: HostArray, x0: int, y0: int, truth: HostArray, outlines: HostArray, tallies: HostArray
) -> None:
    # One thread: bands would share superpixels, and training spreads its windows over the workers.
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            if truth[y, x] <= 1:
                label = labels[y0 + y, x0 + x]
                tallies[label, truth[y, x]] += 1
                tallies[label, 2] = max(tallies[label, 2], outlines[y, x])
