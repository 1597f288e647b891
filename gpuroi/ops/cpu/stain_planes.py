from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.stain_planes import BORDER_PX

_LANES = 32


@inlined
def _binomial(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    return a + e + (b + d << 2) + c * 6


@inlined
def _wide(values: HostArray, at: int) -> Any:
    return simd.convert(simd.load(values, at, _LANES), np.uint16)


@banded
def stain_planes(start: int, stop: int, rgb: HostArray, table: HostArray, planes: HostArray) -> None:
    """The last five rows, each already smoothed along itself, lie in a ring."""
    height, width = rgb.shape[:2]
    length = 2 * planes.shape[1]
    pairs = np.zeros(planes.shape[1] + _LANES, np.uint16)
    values, inside = pairs.view(np.uint8), pairs[BORDER_PX + 2 :]
    ring = np.zeros((5, length + _LANES), np.uint16)
    for row in range(start - 2, stop + 2):
        across = ring[(row + 2) % 5]
        if 0 <= row - BORDER_PX < height:
            line = rgb[row - BORDER_PX].reshape(-1)
            for x in range(width):
                inside[x] = table[np.uint64(line[np.uint64(3 * x)] * 256 + line[np.uint64(3 * x + 2)])]
            for at in range(0, length, _LANES):
                left, right = _wide(values, at), _wide(values, at + 8)
                middle = _wide(values, at + 2), _wide(values, at + 4), _wide(values, at + 6)
                simd.store(across, at, _binomial(left, *middle, right))
        else:
            across[:] = 0
        if row - 2 < start:
            continue
        a, b, c, d, e = ring[(row + 3) % 5], ring[(row + 4) % 5], ring[row % 5], ring[(row + 1) % 5], across
        smoothed = planes[row - 2]
        for at in range(0, length, _LANES):
            above = simd.load(a, at, _LANES), simd.load(b, at, _LANES)
            below = simd.load(d, at, _LANES), simd.load(e, at, _LANES)
            total = _binomial(above[0], above[1], simd.load(c, at, _LANES), below[0], below[1])
            simd.store_first(smoothed, at, simd.convert(total + 128 >> 8, np.uint8), length - at)
