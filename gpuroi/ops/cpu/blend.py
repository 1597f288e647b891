"""Laying a transparent picture, which has a palette, over an opaque one."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled

_LANES = 64


@compiled
def blend(rgb: HostArray, indices: HostArray, palette: HostArray) -> None:
    """In place, for uint8 (pixels, 3) and (pixels,). The palette is RGBA, and its first entry is clear."""
    for first in range(0, len(indices), _LANES):
        shown = simd.to_bits(simd.load_within(indices, first, _LANES) > np.uint8(0))
        while shown:
            at, shown = np.uint64(first + simd.lowest_bit(shown)), shown & shown - 1
            index = indices[at]
            weight = np.int64(palette[index, 3]) + (palette[index, 3] > 127)  # In 256ths.
            for channel in range(3):
                mixed = weight * palette[index, channel] + (256 - weight) * rgb[at, channel]
                rgb[at, channel] = mixed + 128 >> 8
