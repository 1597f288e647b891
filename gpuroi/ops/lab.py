"""sRGB to 8-bit CIE Lab (D65), through integer tables."""

from functools import cache

import numpy as np

from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.transfer import table

XYZ_BITS = 13
"""X, Y and Z, as shares of white, index the cube roots with this many bits."""
FRACTION_BITS = 8
"""Further bits that X, Y and Z have until the three channels are summed."""
ROOT_BITS = 14

_BLOCK_PX = 16384
_WHITE = (1 << XYZ_BITS) - 1
_XYZ_FROM_LINEAR_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)


@cache
def xyz_table() -> HostArray:
    """What each value of each channel adds to X, Y and Z, packed in one uint64."""
    encoded = np.arange(256) / 255
    linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    shares = _XYZ_FROM_LINEAR_RGB / _XYZ_FROM_LINEAR_RGB.sum(axis=1, keepdims=True)
    parts = np.rint(shares[:, :, None] * linear * (_WHITE << FRACTION_BITS)).astype(np.uint64)
    parts[:, 0] += 1 << (FRACTION_BITS - 1)  # Rounds the sum.
    field_bits = XYZ_BITS + FRACTION_BITS
    return np.ravel(parts[0] | parts[1] << field_bits | parts[2] << 2 * field_bits)


@cache
def root_table() -> HostArray:
    """Lab's cube root, with its linear foot."""
    share = np.arange(_WHITE + 1) / _WHITE
    root = np.where(share > (6 / 29) ** 3, np.cbrt(share), share * (29 / 6) ** 2 / 3 + 4 / 29)
    return np.asarray(np.rint(root * (1 << ROOT_BITS)), np.int16)


def packed_lab(rgb: Array) -> Array:
    """One int32 a pixel of a contiguous uint8 image. From the lowest byte: 2 L, a + 128, b + 128, 0."""
    if not on_device(rgb):
        return twin("lab").packed_lab(rgb)
    lab = array_module(rgb).empty(rgb.shape[:2], np.int32)
    arguments = rgb, table(rgb, xyz_table), table(rgb, root_table), lab.size, lab
    bits = {"XYZ_BITS": XYZ_BITS, "FRACTION_BITS": FRACTION_BITS, "ROOT_BITS": ROOT_BITS}
    grid = (blocks_for(lab.size, _BLOCK_PX),)
    launch("lab", "packed_lab", grid, (256,), *arguments, **bits, BLOCK_PX=_BLOCK_PX)
    return lab
