from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled


@compiled
def _tally(
    labels: HostArray, x0: int, y0: int, truth: HostArray, outlines: HostArray, tallies: HostArray
) -> None:
    for y in range(truth.shape[0]):
        for x in range(truth.shape[1]):
            if truth[y, x] <= 1:
                label = labels[y0 + y, x0 + x]
                tallies[label, truth[y, x]] += 1
                tallies[label, 2] = max(tallies[label, 2], outlines[y, x])


def tally(labels: HostArray, box: Box, truth: HostArray, outlines: HostArray, tallies: HostArray) -> None:
    # One thread: bands would share superpixels, and training spreads its windows over the workers.
    _tally(labels, box.x0, box.y0, truth, outlines, tallies)
