from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled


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
