"""The twin of kernels/restain.cu and kernels/fade_dab.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import banded
from gpuroi.ops.restain import INTENSITY, Restaining, stain_matrices
from gpuroi.ops.texture import DENSITY

_MATRICES = stain_matrices()


@banded
def restain(start: int, stop: int, rgb: HostArray, change: Restaining, restained: HostArray) -> None:
    mixing, luma_blur, chroma_blur = change
    height, width = rgb.shape[:2]
    lines = rgb.reshape(height, 3 * width)
    columns, detail = np.empty(3 * width + 6, np.int16), np.empty(3 * width, np.int16)
    for y in range(start, stop):
        up, row, down = lines[max(y - 1, 0)], lines[y], lines[min(y + 1, height - 1)]
        for at in range(3 * width):
            columns[at + 3] = up[at] + 2 * row[at] + down[at]
        for channel in range(3):
            columns[channel] = columns[3 + channel]
            columns[3 * width + 3 + channel] = columns[3 * width + channel]
        for at in range(3 * width):
            detail[at] = columns[at] + 2 * columns[at + 3] + columns[at + 6] - 16 * np.int16(row[at])
        for x in range(width):
            at = 3 * x
            luma_detail = (detail[at] + 2 * detail[at + 1] + detail[at + 2]) >> 2
            luma = (luma_blur - chroma_blur) * luma_detail + 2048
            red = DENSITY[min(max(row[at] + (luma + chroma_blur * detail[at] >> 12), 0), 255)]
            green = DENSITY[min(max(row[at + 1] + (luma + chroma_blur * detail[at + 1] >> 12), 0), 255)]
            blue = DENSITY[min(max(row[at + 2] + (luma + chroma_blur * detail[at + 2] >> 12), 0), 255)]
            for channel in range(3):
                mixed = mixing[channel, 0] * red + mixing[channel, 1] * green + mixing[channel, 2] * blue
                restained[y, x, channel] = INTENSITY[min(max((mixed >> 10) + mixing[channel, 3], 0), 4095)]


@banded
def fade_dab(start: int, stop: int, rgb: HostArray, counterstain: int, faded: HostArray) -> None:
    for y in range(start, stop):
        for x in range(rgb.shape[1]):
            hematoxylin = eosin = dab = 0
            for channel in range(3):
                density = DENSITY[rgb[y, x, channel]]
                hematoxylin += _MATRICES[0, channel] * density
                eosin += _MATRICES[1, channel] * density
                dab += _MATRICES[2, channel] * density
            shown, hidden = max(hematoxylin >> 10, 0), max(dab >> 10, 0) * counterstain >> 8
            filled = np.int64(np.sqrt(np.float32(shown * shown + hidden * hidden)))
            for channel in range(3):
                mixed = _MATRICES[3, channel] * filled + _MATRICES[4, channel] * (eosin >> 10) >> 10
                faded[y, x, channel] = INTENSITY[min(max(mixed, 0), 4095)]
