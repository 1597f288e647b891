from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.blobs import INNER, OUTER
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.stain_planes import BORDER_PX

_LANES = 32
_REACH, _INNER_REACH = len(OUTER) - 1, int(np.flatnonzero(INNER)[-1])


@inlined
def _even_pixels(planes: HostArray, at: int) -> Any:
    pairs = simd.convert(simd.bitcast(simd.load(planes, at, 64), np.uint32), np.uint16)
    return simd.convert(simd.bitcast(pairs, np.uint8), np.uint16)


@inlined
def _wide(line: HostArray, at: int) -> Any:
    return simd.convert(simd.load(line, at, _LANES), np.int32)


@inlined
def _along(line: HostArray, at: int, taps: HostArray, reach: int) -> Any:
    total = _wide(line, at) * taps[0]
    for tap in range(1, reach + 1):
        total += (_wide(line, at - 2 * tap) + _wide(line, at + 2 * tap)) * taps[tap]
    return total


@banded
def blobs(start: int, stop: int, planes: HostArray, response: HostArray) -> None:
    stride, length = 2 * planes.shape[1], 2 * response.shape[1]
    span = length + 4 * _REACH
    inner_line, outer_line = np.zeros(span + 2 * _LANES, np.uint16), np.zeros(span + 2 * _LANES, np.uint16)
    for y in range(start, stop):
        for at in range(0, span, _LANES):
            middle = (BORDER_PX + 2 * y) * stride + 2 * (BORDER_PX - 2 * _REACH + at)
            values = _even_pixels(planes, middle)
            inner, outer = values * INNER[0], values * OUTER[0]
            for tap in range(1, _REACH + 1):
                apart = 2 * tap * stride
                values = _even_pixels(planes, middle - apart) + _even_pixels(planes, middle + apart)
                inner, outer = inner + values * INNER[tap], outer + values * OUTER[tap]
            simd.store(inner_line, at, inner)
            simd.store(outer_line, at, outer)
        line = response[y]
        for at in range(0, length, _LANES):
            middle = at + 2 * _REACH
            total = _along(inner_line, middle, INNER, _INNER_REACH) - _along(
                outer_line, middle, OUTER, _REACH
            )
            simd.store_first(line, at, simd.convert(total >> 10, np.int16), length - at)
