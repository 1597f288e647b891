"""The twin of kernels/recolor.cu."""

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded


@banded
def recolor(start: int, stop: int, rgb: HostArray, colors: HostArray, result: HostArray) -> None:
    for y in range(start, stop):
        for x in range(rgb.shape[1]):
            red, green, blue = rgb[y, x, 0], rgb[y, x, 1], rgb[y, x, 2]
            for channel in range(3):
                result[y, x, channel] = colors[red, green, blue, channel]
