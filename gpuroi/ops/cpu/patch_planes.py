"""The per-pixel half of patch_features: planes of codes, for the patches to count.

Planes that are read by neighborhood carry a rim of one repeated pixel.
"""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, inlined
from gpuroi.ops.patch_features import (
    DENSITY_OFFSET,
    HUE_AND_SATURATION,
    PATTERN_MARGINS,
    PYRAMID_LEVELS,
)
from gpuroi.ops.texture import DENSITY

_LANES = 32
_HUE_PAIRS = HUE_AND_SATURATION.view(np.uint16).ravel()
_BY_CHANNEL = np.arange(3)[:, None] + 6 * np.arange(_LANES // 2)
_left_pixels, _right_pixels = simd.shuffle(_BY_CHANNEL.flat), simd.shuffle((_BY_CHANNEL + 3).flat)
_reds, _greens, _blues = map(simd.shuffle, np.arange(3 * _LANES // 2).reshape(3, -1))


def _rimmed(count: int, height: int, width: int) -> HostArray:
    """Rows are long enough for a whole vector at their end."""
    return np.empty((count, height + 3, width + 3 + _LANES), np.int16)


def _fill_rim(planes: HostArray, height: int, width: int) -> None:
    planes[:, :, 0] = planes[:, :, 1]
    planes[:, :, width + 1 : width + 3] = planes[:, :, width, None]
    planes[:, 0] = planes[:, 1]
    planes[:, height + 1 :] = planes[:, height, None]


@compiled
def _stains(rgb: HostArray, planes: HostArray) -> None:
    width = rgb.shape[1]
    total = np.empty(width, np.float32)
    for y in range(len(rgb)):
        line, red, share = rgb[y], planes[0, y + 1, 1:], planes[1, y + 1, 1:]
        for x in range(width):
            red[x] = DENSITY[line[x, 0]]
            total[x] = DENSITY[line[x, 0]] + DENSITY[line[x, 1]] + DENSITY[line[x, 2]] + 3 * DENSITY_OFFSET
        for x in range(width):
            # Exact: both are integers below 2**24.
            share[x] = np.int32(np.float32(red[x] + DENSITY_OFFSET) * np.float32(4096) / total[x])


@compiled
def _halve(planes: HostArray, height: int, width: int, halved: HostArray) -> None:
    """The filter (1, 3, 3, 1) along both axes."""
    down = np.empty(2 * width + 2, np.int32)
    for y in range(height):
        for plane in range(2):
            a, b = planes[plane, 2 * y], planes[plane, 2 * y + 1]
            c, d = planes[plane, 2 * y + 2], planes[plane, 2 * y + 3]
            for x in range(len(down)):
                down[x] = a[x] + 3 * (b[x] + c[x]) + d[x]
            line = halved[plane, y + 1, 1:]
            for x in range(width):
                line[x] = (down[2 * x] + 3 * (down[2 * x + 1] + down[2 * x + 2]) + down[2 * x + 3] + 32) >> 6


@inlined
def _with_bit(pattern: HostArray, is_set: HostArray) -> HostArray:
    return pattern + pattern + simd.convert(is_set, np.uint8)  # type: ignore[no-any-return]


@inlined
def _uniform_code(pattern: HostArray) -> HostArray:
    changes = simd.count_ones(pattern ^ (pattern << 1 | pattern >> 7))
    code = simd.select(changes <= 2, simd.count_ones(pattern), 9)
    return simd.convert(code, np.uint32)  # type: ignore[no-any-return]


@compiled
def _patterns(planes: HostArray, codes: HostArray) -> None:
    stride = planes.shape[2]
    ring = -stride, 1 - stride, 1, stride + 1, stride, stride - 1, -1, -stride - 1
    for y in range(len(codes)):
        for x in range(0, codes.shape[1], _LANES):
            at = (y + 1) * stride + x + 1
            packed = simd.splat(np.uint32(0), _LANES)
            for plane in range(2):
                first, margin = plane * planes.shape[1] * stride + at, PATTERN_MARGINS[plane]
                center = simd.load(planes, first, _LANES)
                over = far_over = far_under = simd.splat(np.uint8(0), _LANES)
                for step in ring:
                    difference = simd.load(planes, first + step, _LANES) - center
                    over = _with_bit(over, difference > 0)
                    far_over = _with_bit(far_over, difference > margin)
                    far_under = _with_bit(far_under, difference < -margin)
                three = _uniform_code(over) | _uniform_code(far_over) << 4 | _uniform_code(far_under) << 8
                packed |= three << 12 * plane
            simd.store(codes, y * codes.shape[1] + x, packed)


def pattern_codes(rgb: HostArray) -> tuple[HostArray, ...]:
    """For each pyramid level, (height, padded width) uint32: the six uniform codes, four bits each."""
    height, width = rgb.shape[:2]
    planes = _rimmed(2, height, width)
    _stains(rgb, planes)
    levels = []
    for level in range(PYRAMID_LEVELS):
        if level:
            height, width = (height + 1) // 2, (width + 1) // 2
            finer, planes = planes, _rimmed(2, height, width)
            _halve(finer, height, width, planes)
        _fill_rim(planes, height, width)
        levels.append(np.empty((height, -(-width // _LANES) * _LANES), np.uint32))
        _patterns(planes, levels[-1])
    return tuple(levels)


@inlined
def _share(density: HostArray, of_all: HostArray) -> HostArray:
    """In 128ths."""
    part, total = 128 * (density + DENSITY_OFFSET), of_all + 3 * DENSITY_OFFSET
    share = simd.convert(part, np.float32) / simd.convert(total, np.float32)
    return simd.convert(share, np.int32)  # type: ignore[no-any-return]


@compiled
def _colors(rgb: HostArray, hsd: HostArray, opponent: HostArray) -> None:
    height, width = rgb.shape[:2]
    down = np.zeros(3 * (width + _LANES), np.uint16)
    for y in range(len(hsd)):
        above, below = rgb[2 * y].reshape(-1), rgb[min(2 * y + 1, height - 1)].reshape(-1)
        for at in range(3 * width):
            down[at] = above[at] + below[at]
        for at in range(3 * width, 3 * width + 3):
            down[at] = down[at - 3]
        for x in range(0, hsd.shape[1], _LANES // 2):
            first, second = (simd.load(down, 6 * x, 48), simd.load(down, 6 * x + 48, 48))
            quads = (_left_pixels(first, second) + _right_pixels(first, second) + 2) >> 2
            red, green, blue = _reds(quads, quads), _greens(quads, quads), _blues(quads, quads)
            simd.store(opponent[0, y + 1], x + 1, red - green)
            simd.store(opponent[1, y + 1], x + 1, red + green - 2 * blue)
            simd.store(opponent[2, y + 1], x + 1, red + green + blue)
            red_density, green_density = simd.gather(DENSITY, red), simd.gather(DENSITY, green)
            density = red_density + green_density + simd.gather(DENSITY, blue)
            shares = 128 * _share(red_density, density) + _share(green_density, density)
            hue_and_saturation = simd.convert(simd.gather(_HUE_PAIRS, shares), np.int32)
            packed = hue_and_saturation | simd.minimum(density >> 5, 255) << 16
            simd.store_first(hsd[y], x, packed, hsd.shape[1] - x)


@compiled
def _gradients(opponent: HostArray, gradients: HostArray) -> None:
    stride = opponent.shape[2]
    for y in range(len(gradients)):
        for channel in range(3):
            values = opponent[channel]
            for x in range(0, gradients.shape[2], _LANES):
                at = (y + 1) * stride + x + 1
                dx = simd.load(values, at + 1, _LANES) - simd.load(values, at - 1, _LANES)
                dy = simd.load(values, at + stride, _LANES) - simd.load(values, at - stride, _LANES)
                # Turn into the first octant by a half and a quarter turn, noting each.
                half = (dy < 0) | ((dy == 0) & (dx < 0))
                dx, dy = simd.select(half, 0 - dx, dx), simd.select(half, 0 - dy, dy)
                quarter = dx <= 0
                dx, dy = simd.select(quarter, dy, dx), simd.select(quarter, 0 - dx, dy)
                octant = simd.convert(half, np.int16) << 2 | simd.convert(quarter, np.int16) << 1
                octant |= simd.convert(dy >= dx, np.int16)
                length = simd.maximum(dx, dy) + (simd.minimum(dx, dy) >> 1)
                simd.store(gradients[y, channel], x, length << 3 | octant)


def color_codes(rgb: HostArray) -> tuple[HostArray, HostArray]:
    """At half resolution: hue, saturation and density in one uint32, and (h, 3, w) 8 × length + octant."""
    height, width = (rgb.shape[0] + 1) // 2, (rgb.shape[1] + 1) // 2
    hsd, opponent = np.empty((height, width), np.uint32), _rimmed(3, height, width)
    _colors(rgb, hsd, opponent)
    _fill_rim(opponent, height, width)
    gradients = np.empty((height, 3, -(-width // _LANES) * _LANES), np.uint16)
    _gradients(opponent, gradients)
    return hsd, gradients
