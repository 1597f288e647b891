import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.sharpness import OCTAVES, SAMPLE_STEP_PX, SQUARE_PX

_SAMPLES = SQUARE_PX // SAMPLE_STEP_PX


@inlined
def _squared_difference(values: HostArray, at: int, span: int) -> int:
    before, after = np.int32(values[np.uintp(at - span)]), np.int32(values[np.uintp(at + span)])
    return int(2 * np.int32(values[np.uintp(at)]) - before - after) ** 2


@banded
def sharpness(
    start: int, stop: int, rgb: HostArray, x0: int, y0: int, step: int, energies: HostArray
) -> None:
    height, width, values, widest = rgb.shape[0], rgb.shape[1], rgb.ravel(), step << OCTAVES - 1
    for row in range(start, stop):
        for column in range(energies.shape[1]):
            top, left = y0 + row * SQUARE_PX - SQUARE_PX // 2, x0 + column * SQUARE_PX - SQUARE_PX // 2
            sums, count = energies[row, column], 0
            sums[:] = 0
            for i in range(_SAMPLES):
                for j in range(_SAMPLES):
                    y = top + SAMPLE_STEP_PX * i + j
                    x = left + SAMPLE_STEP_PX * j + i
                    if widest <= y < height - widest and widest <= x < width - widest:
                        at, count = 3 * (y * width + x) + 1, count + 1
                        for octave in range(OCTAVES):
                            across = _squared_difference(values, at, 3 * step << octave)
                            down = _squared_difference(values, at, 3 * width * step << octave)
                            sums[octave] += across + down
            for octave in range(OCTAVES):
                sums[octave] = 8 * sums[octave] // max(count, 1)
