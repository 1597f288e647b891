from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, compiled, in_bands, inlined

_STRIP, _WIDE_STRIP = 256, 2048


@inlined
def _store(target: HostArray, at: int, value: Any, adds: bool) -> None:
    simd.store(target, at, value + simd.load(target, at, 16) if adds else value)


@compiled
def _filter(
    start: int, stop: int, source: HostArray, taps: HostArray, first: int, adds: bool, target: HostArray
) -> None:
    """Work goes in strips of the last axis, so that the lines under the taps stay in the cache."""
    length, width = source.shape[1:]
    reach, strips = len(taps) // 2, -(-width // _STRIP)
    lines = np.empty(target.shape[1] + 2 * reach, np.int64)
    for index in range(len(lines)):
        folded = (first + index - reach) % (2 * length)
        lines[index] = min(folded, 2 * length - 1 - folded) * width
    for task in range(start, stop):
        plane, strip = task // strips, task % strips * _STRIP
        values, filtered = source[plane], target[plane]
        for line in range(len(filtered)):
            for x in range(strip, min(strip + _STRIP, width), 16):
                total = simd.load(values, lines[line + reach] + x, 16) * taps[reach] + 128
                for tap in range(reach):
                    before, after = lines[np.uint64(line + tap)], lines[np.uint64(line + 2 * reach - tap)]
                    pair = simd.load(values, before + x, 16) + simd.load(values, after + x, 16)
                    total += pair * taps[tap]
                _store(filtered, line * width + x, total >> 8, adds)


@inlined
def _blend(first: Any, second: Any, share: int) -> Any:
    return first * (256 - share) + second * share + 128 >> 8


@banded
def interpolate(
    start: int, stop: int, grid: HostArray, points: HostArray, adds: bool, values: HostArray
) -> None:
    rows, columns, units = grid.shape
    for index in range(start, stop):
        x = min(max(points[index, 0], 0), 256 * (columns - 1))
        y = min(max(points[index, 1], 0), 256 * (rows - 1))
        upper = ((y >> 8) * columns + (x >> 8)) * units
        lower = upper + (y & 255 > 0) * columns * units
        right = (x & 255 > 0) * units
        for unit in range(0, units, 16):
            above, below = upper + unit, lower + unit
            top = _blend(simd.load(grid, above, 16), simd.load(grid, above + right, 16), x & 255)
            bottom = _blend(simd.load(grid, below, 16), simd.load(grid, below + right, 16), x & 255)
            _store(values, index * units + unit, _blend(top, bottom, y & 255), adds)


def filter_lines(source: HostArray, taps: HostArray, first: int, adds: bool, target: HostArray) -> None:
    in_bands(_filter, len(source) * -(-source.shape[2] // _STRIP), source, taps, first, adds, target)


@compiled
def _filter_at(
    start: int, stop: int, source: HostArray, taps: HostArray, lines: HostArray, target: HostArray
) -> None:
    """`lines` has, for each line of the target, those of the source that lie under the taps."""
    width, reach, totals = source.shape[2], len(taps) // 2, np.empty(_WIDE_STRIP, np.int32)
    for task in range(start, stop):
        plane, line = task // len(lines), task % len(lines)
        for left in range(0, width, _WIDE_STRIP):
            middle, weight = source[plane, lines[line, reach], left : left + _WIDE_STRIP], taps[reach]
            for x in range(len(middle)):
                totals[x] = weight * middle[x] + 128
            for tap in range(reach):
                before = source[plane, lines[line, tap], left:]
                after, weight = source[plane, lines[line, 2 * reach - tap], left:], taps[tap]
                for x in range(len(middle)):
                    totals[x] += weight * (before[x] + after[x])
            filtered = target[plane, line, left:]
            for x in range(len(middle)):
                filtered[x] = totals[x] >> 8


def filter_at(
    source: HostArray, taps: HostArray, first: int, step: int, per_cell: int, target: HostArray
) -> None:
    length, middles = source.shape[1], (first + step * np.arange(target.shape[1])) // per_cell
    folded = (middles[:, None] + np.arange(len(taps)) - len(taps) // 2) % (2 * length)
    lines = np.minimum(folded, 2 * length - 1 - folded)
    in_bands(_filter_at, len(source) * len(lines), source, taps, lines, target)


def grid_points(offsets: HostArray, x0: int, y0: int, step: int, points: HostArray) -> None:
    points[...] = offsets
    points[..., 0] += x0 + step * np.arange(offsets.shape[1])
    points[..., 1] += y0 + step * np.arange(len(offsets))[:, None]
