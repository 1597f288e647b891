"""The twin of kernels/patch_features.cu: planes of codes for each pixel, which the patches then count.

Planes that are read by neighborhood carry a rim of one repeated pixel.
"""

import numpy as np

from gpuroi.ops import patch_features as layout
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.texture import LANES, uniform_patterns
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.patch_features import DENSITY_OFFSET, FEATURES, PATTERN_CODES, PYRAMID_LEVELS
from gpuroi.ops.texture import DENSITY, PATTERN_MARGINS

_HUE_PAIRS = layout.HUE_AND_SATURATION.view(np.uint16).ravel()
_BY_CHANNEL = np.arange(3)[:, None] + 6 * np.arange(LANES // 2)
_left_pixels, _right_pixels = simd.shuffle(_BY_CHANNEL.flat), simd.shuffle((_BY_CHANNEL + 3).flat)
_reds, _greens, _blues = map(simd.shuffle, np.arange(3 * LANES // 2).reshape(3, -1))
_PER_LEVEL = 6 * PATTERN_CODES
_PATTERN, _CODE = np.divmod(np.arange(64) % _PER_LEVEL, PATTERN_CODES)
_spread_bytes = simd.shuffle(_PATTERN // 2 + np.arange(64) // 16 * 16)
_NIBBLES, _CODES = ((values << 4 * (_PATTERN % 2)).astype(np.uint8) for values in (15, _CODE))
_spread_channels = simd.shuffle(np.arange(64) // 16 * 17)
_BIN_EDGES = -(-256 * np.arange(layout.COLOR_VALUES + 1) // layout.COLOR_BINS)
_BIN_LOWS = np.tile(_BIN_EDGES[:-1], 4).astype(np.uint8)
_BIN_WIDTHS = np.tile(np.diff(_BIN_EDGES), 4).astype(np.uint8)
_STRIP_PX = 384
_COARSEST_PX = 1 << (PYRAMID_LEVELS - 1)
_REACH_PX = 2 * _COARSEST_PX
"""A pattern reads the next pixel of the coarsest level, and the filters below it less than one more."""


def _rimmed(count: int, height: int, width: int) -> HostArray:
    """Rows are long enough for a whole vector at their end."""
    return np.empty((count, height + 3, width + 3 + LANES), np.int16)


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


@compiled
def _patterns(planes: HostArray, codes: HostArray) -> None:
    for y in range(len(codes)):
        for x in range(0, codes.shape[1], LANES):
            packed = simd.splat(np.uint32(0), LANES)
            for plane in range(2):
                at = (plane * planes.shape[1] + y + 1) * planes.shape[2] + x + 1
                for kind, code in enumerate(uniform_patterns(planes, at, PATTERN_MARGINS[plane])):
                    packed |= simd.convert(code, np.uint32) << 12 * plane + 4 * kind
            simd.store(codes, y * codes.shape[1] + x, packed)


def _pattern_codes(rgb: HostArray) -> tuple[HostArray, ...]:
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
        levels.append(np.empty((height, -(-width // LANES) * LANES), np.uint32))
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
    down = np.zeros(3 * (width + LANES), np.uint16)
    for y in range(len(hsd)):
        above, below = rgb[2 * y].reshape(-1), rgb[min(2 * y + 1, height - 1)].reshape(-1)
        for at in range(3 * width):
            down[at] = above[at] + below[at]
        for at in range(3 * width, 3 * width + 3):
            down[at] = down[at - 3]
        for x in range(0, hsd.shape[1], LANES // 2):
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
            for x in range(0, gradients.shape[2], LANES):
                at = (y + 1) * stride + x + 1
                dx = simd.load(values, at + 1, LANES) - simd.load(values, at - 1, LANES)
                dy = simd.load(values, at + stride, LANES) - simd.load(values, at - stride, LANES)
                # Turn into the first octant by a half and a quarter turn, noting each.
                half = (dy < 0) | ((dy == 0) & (dx < 0))
                dx, dy = simd.select(half, 0 - dx, dx), simd.select(half, 0 - dy, dy)
                quarter = dx <= 0
                dx, dy = simd.select(quarter, dy, dx), simd.select(quarter, 0 - dx, dy)
                octant = simd.convert(half, np.int16) << 2 | simd.convert(quarter, np.int16) << 1
                octant |= simd.convert(dy >= dx, np.int16)
                length = simd.maximum(dx, dy) + (simd.minimum(dx, dy) >> 1)
                simd.store(gradients[y, channel], x, length << 3 | octant)


def _color_codes(rgb: HostArray) -> tuple[HostArray, HostArray]:
    """At half resolution: hue, saturation and density in one uint32, and (h, 3, w) 8 × length + octant."""
    height, width = (rgb.shape[0] + 1) // 2, (rgb.shape[1] + 1) // 2
    hsd, opponent = np.empty((height, width), np.uint32), _rimmed(3, height, width)
    _colors(rgb, hsd, opponent)
    _fill_rim(opponent, height, width)
    gradients = np.empty((height, 3, -(-width // LANES) * LANES), np.uint16)
    _gradients(opponent, gradients)
    return hsd, gradients


@inlined
def _span(spans: HostArray, index: int, level: int) -> tuple[int, int]:
    """The pixels of a pyramid level that a patch touches."""
    return spans[index, 0] >> level, ((spans[index, 1] - 1) >> level) + 1


@inlined
def _per_count(total: int) -> int:
    """What one count adds to a share, with 32 fractional bits."""
    return (layout.FULL_SHARE << 32) // max(total, 1)


@compiled
def _count_patterns(
    codes: HostArray, level: int, rows: HostArray, columns: HostArray, out: HostArray
) -> None:
    """A lane for each bin compares its nibble of a pixel with its code. Four spare lanes spill over."""
    nibbles, wanted = simd.load(_NIBBLES, 0, 64), simd.load(_CODES, 0, 64)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, level)
        for column in range(len(columns)):
            left, right = _span(columns, column, level)
            counts = simd.splat(np.uint16(0), 64)
            for y in range(top, bottom):
                in_line = simd.splat(np.uint8(0), 64)
                for x in range(left, right):
                    pixel = simd.bitcast(simd.splat(codes[np.uint64(y), np.uint64(x)], 16), np.uint8)
                    in_line += simd.convert((_spread_bytes(pixel, pixel) & nibbles) == wanted, np.uint8)
                counts += simd.convert(in_line, np.uint16)
            shares = simd.convert(counts, np.uint64) * _per_count((bottom - top) * (right - left)) >> 32
            at = (row * len(columns) + column) * FEATURES + level * _PER_LEVEL
            simd.store(out, at, simd.convert(shares, np.uint16))


@compiled
def _count_colors(hsd: HostArray, rows: HostArray, columns: HostArray, out: HostArray) -> None:
    """A lane for each bin tests its channel against its range. The moments then replace two spare lanes."""
    lows, widths = simd.load(_BIN_LOWS, 0, 64), simd.load(_BIN_WIDTHS, 0, 64)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, 1)
        for column in range(len(columns)):
            left, right = _span(columns, column, 1)
            counts = simd.splat(np.uint16(0), 64)
            sums = squares = simd.splat(np.uint32(0), 4)
            for y in range(top, bottom):
                in_line = simd.splat(np.uint8(0), 64)
                for x in range(left, right):
                    packed = hsd[np.uint64(y), np.uint64(x)]
                    pixel = simd.bitcast(simd.splat(packed, 16), np.uint8)
                    in_line += simd.convert(_spread_channels(pixel, pixel) - lows < widths, np.uint8)
                    values = simd.convert(simd.bitcast(simd.splat(packed, 1), np.uint8), np.uint32)
                    sums, squares = sums + values, squares + values * values
                counts += simd.convert(in_line, np.uint16)
            area = (bottom - top) * (right - left)
            shares = simd.convert(simd.convert(counts, np.uint64) * _per_count(area) >> 32, np.uint16)
            simd.store(out[row, column], layout.COLOR_START, shares)
            for channel in range(3):
                total, square = np.int64(simd.lane(sums, channel)), np.int64(simd.lane(squares, channel))
                at = layout.COLOR_START + channel * layout.COLOR_VALUES + layout.COLOR_BINS
                out[row, column, at] = total * total // (area * area)
                out[row, column, at + 1] = 4 * (area * square - total * total) // (area * area)


@compiled
def _count_gradients(gradients: HostArray, rows: HostArray, columns: HostArray, out: HostArray) -> None:
    lengths = np.empty((3, 4, 8), np.int32)
    for row in range(len(rows)):
        top, bottom = _span(rows, row, 1)
        for column in range(len(columns)):
            left, right = _span(columns, column, 1)
            lengths[:] = 0
            for y in range(top, bottom):
                lower = int(2 * y >= top + bottom)
                for x in range(left, right):
                    quadrant = np.uint64(2 * lower + (lower ^ (2 * x >= left + right)))  # clockwise
                    for channel in range(3):
                        gradient = gradients[np.uint64(y), channel, np.uint64(x)]
                        lengths[channel, quadrant, gradient & 7] += gradient >> 3
            dominant = longest = 0
            for octant in range(8):
                length = 0
                for channel in range(3):
                    for part in range(4):
                        length += lengths[channel, part, octant]
                if length > longest:
                    dominant, longest = octant, length
            for channel in range(3):
                per_count = _per_count(lengths[channel].sum())
                shares = out[row, column, layout.SIFT_START + 32 * channel :]
                for part in range(4):
                    for octant in range(8):
                        turned = lengths[channel, (part + dominant // 2) & 3, (octant + dominant) & 7]
                        shares[8 * part + octant] = turned * per_count >> 32


def patch_features(rgb: HostArray, rows: HostArray, columns: HostArray, features: HostArray) -> None:
    """In strips, whose planes stay in the cache and reuse each other's memory."""
    per_strip = max(_STRIP_PX * len(rows) // len(rgb), 1)

    def describe_strips(start: int, stop: int) -> None:
        for strip in range(start, stop):
            spans, out = (array[strip * per_strip : (strip + 1) * per_strip] for array in (rows, features))
            top = max(spans[0, 0] // _COARSEST_PX * _COARSEST_PX - _REACH_PX, 0)
            pixels = rgb[top : -(-spans[-1, 1] // _COARSEST_PX) * _COARSEST_PX + _REACH_PX]
            spans = spans - np.int32(top)
            for level, codes in enumerate(_pattern_codes(pixels)):
                _count_patterns(codes, level, spans, columns, out)
            hsd, gradients = _color_codes(pixels)
            _count_colors(hsd, spans, columns, out)
            _count_gradients(gradients, spans, columns, out)

    in_bands(describe_strips, -(-len(rows) // per_strip))
