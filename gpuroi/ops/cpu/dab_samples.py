import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.dab_samples import LEAK, SAMPLE_STEP_PX, SCATTER


@inlined
def unmixed(rgb: HostArray, y: int, x: int, amounts: HostArray) -> tuple[int, int]:
    """The hematoxylin and DAB of the pixel that is nearest to (y, x)."""
    row, column = np.uint64(min(max(y, 0), len(rgb) - 1)), np.uint64(min(max(x, 0), rgb.shape[1] - 1))
    hematoxylin = dab = 0
    for channel in range(3):
        value = rgb[row, column, channel]
        hematoxylin, dab = hematoxylin + amounts[channel, value, 0], dab + amounts[channel, value, 1]
    return hematoxylin, dab


@inlined
def sure_dab(hematoxylin: int, dab: int) -> int:
    return dab if LEAK * dab > max(hematoxylin, 0) else 0


@banded
def dab_samples(
    start: int, stop: int, rgb: HostArray, window: Box, squares: Box, amounts: HostArray, samples: HostArray
) -> None:
    for row in range(squares.y0 + start, squares.y0 + stop):
        line = samples[row - squares.y0]
        for at in range(len(line)):
            column = squares.x0 + at
            mixed = (column * SCATTER[0] + row * SCATTER[1]) & 0xFFFFFFFF
            place = (mixed ^ mixed >> 15) * SCATTER[2] >> 28 & 15
            y, x = SAMPLE_STEP_PX * row + (place >> 2), SAMPLE_STEP_PX * column + (place & 3)
            line[at] = min(sure_dab(*unmixed(rgb, y - window.y0, x - window.x0, amounts)) + 5, 2550) // 10
