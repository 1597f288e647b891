"""Laying a transparent picture, which has a palette, over an opaque one."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled


@compiled
def blend(rgb: HostArray, indices: HostArray, palette: HostArray) -> None:
    """In place. The palette is uint8 RGBA, and its first entry is clear."""
    for y in range(rgb.shape[0]):
        for x in range(rgb.shape[1]):
            index = indices[y, x]
            if index:
                weight = np.int64(palette[index, 3]) + (palette[index, 3] > 127)  # In 256ths.
                for channel in range(3):
                    mixed = weight * palette[index, channel] + (256 - weight) * rgb[y, x, channel]
                    rgb[y, x, channel] = mixed + 128 >> 8
