"""The twin of kernels/lab.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands
from gpuroi.ops.lab import FRACTION_BITS, ROOT_BITS, XYZ_BITS, root_table, xyz_table

_LANES = 16
_CHUNK_PX = 512
_FIELD_BITS = XYZ_BITS + FRACTION_BITS
_INDEX_MASK = (1 << XYZ_BITS) - 1
_ONE = 1 << ROOT_BITS


@compiled
def _convert(start: int, stop: int, rgb: HostArray, xyz: HostArray, root: HostArray, lab: HostArray) -> None:
    roots = np.zeros((3, _CHUNK_PX), np.int16)
    red, green, blue = xyz[:256], xyz[256:512], xyz[512:]
    for first in range(start * _CHUNK_PX, stop * _CHUNK_PX, _CHUNK_PX):
        pixels = rgb[first : first + _CHUNK_PX]
        # The look-ups are scalar, since gathers are slower still; the arithmetic after them is not.
        for i in range(len(pixels)):
            summed = np.int64(red[pixels[i, 0]] + green[pixels[i, 1]] + blue[pixels[i, 2]])
            for axis in range(3):
                roots[axis, i] = root[summed >> (axis * _FIELD_BITS + FRACTION_BITS) & _INDEX_MASK]
        for i in range(0, len(pixels), _LANES):
            x = simd.convert(simd.load(roots, i, _LANES), np.int32)
            y = simd.convert(simd.load(roots, _CHUNK_PX + i, _LANES), np.int32)
            z = simd.convert(simd.load(roots, 2 * _CHUNK_PX + i, _LANES), np.int32)
            lightness = (y * 232 + (_ONE // 2 - 32 * _ONE)) >> ROOT_BITS
            a = ((x - y) * 500 + (_ONE // 2 + 128 * _ONE)) >> ROOT_BITS
            b = ((y - z) * 200 + (_ONE // 2 + 128 * _ONE)) >> ROOT_BITS
            simd.store_first(lab, first + i, lightness | a << 8 | b << 16, len(pixels) - i)


def packed_lab(rgb: HostArray) -> HostArray:
    lab = np.empty(rgb.shape[:2], np.int32)
    pixels = rgb.reshape(-1, 3)
    pixels.flags.writeable = False  # One signature to compile, whatever the caller's array allows.
    in_bands(_convert, -(-lab.size // _CHUNK_PX), pixels, xyz_table(), root_table(), lab)
    return lab
