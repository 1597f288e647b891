from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.blobs import TAPS
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, inlined
from gpuroi.ops.stain_planes import BORDER_PX

_LANES = 32
_WIDE, _MIDDLE, _NARROW = TAPS
_REACH, _MIDDLE_REACH, _NARROW_REACH = (np.count_nonzero(TAPS, axis=1) - 1).tolist()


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
def blobs(start: int, stop: int, planes: HostArray, large: HostArray, small: HostArray) -> None:
    stride, length = 2 * planes.shape[1], 2 * large.shape[1]
    span = length + 4 * _REACH
    lines = np.zeros((3, span + 2 * _LANES), np.uint16)
    wide_line, middle_line, narrow_line = lines[0], lines[1], lines[2]
    for y in range(start, stop):
        for at in range(0, span, _LANES):
            here = (BORDER_PX + 2 * y) * stride + 2 * (BORDER_PX - 2 * _REACH + at)
            values = _even_pixels(planes, here)
            wide, middle, narrow = values * _WIDE[0], values * _MIDDLE[0], values * _NARROW[0]
            for tap in range(1, _REACH + 1):
                apart = 2 * tap * stride
                values = _even_pixels(planes, here - apart) + _even_pixels(planes, here + apart)
                wide += values * _WIDE[tap]
                middle += values * _MIDDLE[tap]
                narrow += values * _NARROW[tap]
            simd.store(wide_line, at, wide)
            simd.store(middle_line, at, middle)
            simd.store(narrow_line, at, narrow)
        large_line, small_line = large[y], small[y]
        for at in range(0, length, _LANES):
            here = at + 2 * _REACH
            wide_sum = _along(wide_line, here, _WIDE, _REACH)
            middle_sum = _along(middle_line, here, _MIDDLE, _MIDDLE_REACH)
            narrow_sum = _along(narrow_line, here, _NARROW, _NARROW_REACH)
            simd.store_first(large_line, at, simd.convert(middle_sum - wide_sum >> 10, np.int16), length - at)
            simd.store_first(
                small_line, at, simd.convert(narrow_sum - middle_sum >> 10, np.int16), length - at
            )
