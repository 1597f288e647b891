import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded
from gpuroi.ops.restain import INTENSITY
from gpuroi.ops.texture import DENSITY


@banded
def restain(
    start: int,
    stop: int,
    rgb: HostArray,
    mixing: HostArray,
    luma_blur: int,
    chroma_blur: int,
    restained: HostArray,
) -> None:
    height, width = rgb.shape[:2]
    lines = rgb.reshape(height, 3 * width)
    columns, detail = np.empty(3 * width + 6, np.int16), np.empty(3 * width, np.int16)
    for y in range(start, stop):
        up, row, down = lines[max(y - 1, 0)], lines[y], lines[min(y + 1, height - 1)]
        for at in range(3 * width):
            columns[at + 3] = up[at] + 2 * row[at] + down[at]
        for channel in range(3):
            columns[channel], columns[3 * width + 3 + channel] = (
                columns[3 + channel],
                columns[3 * width + channel],
            )
        for at in range(3 * width):
            detail[at] = columns[at] + 2 * columns[at + 3] + columns[at + 6] - 16 * np.int16(row[at])
        for x in range(width):
            at = 3 * x
            luma = (luma_blur - chroma_blur) * (
                (detail[at] + 2 * detail[at + 1] + detail[at + 2]) >> 2
            ) + 2048
            red = DENSITY[min(max(row[at] + (luma + chroma_blur * detail[at] >> 12), 0), 255)]
            green = DENSITY[min(max(row[at + 1] + (luma + chroma_blur * detail[at + 1] >> 12), 0), 255)]
            blue = DENSITY[min(max(row[at + 2] + (luma + chroma_blur * detail[at + 2] >> 12), 0), 255)]
            for channel in range(3):
                mixed = mixing[channel, 0] * red + mixing[channel, 1] * green + mixing[channel, 2] * blue
                restained[y, x, channel] = INTENSITY[min(max((mixed >> 10) + mixing[channel, 3], 0), 4095)]
