"""A nucleus's 16 rays are the lanes of one vector.

A claim is, from its high bits down: its peak, its summed radii (8 bits), y and x in its bin, and its plane.
"""

from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dab_samples import sure_dab, unmixed
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.nuclei import BIN_PX, MOVE_PX, NUCLEUS, RAY_PX, RAYS, RIVAL_PX, NucleusRules, ray_steps
from gpuroi.ops.stain_planes import BORDER_PX

_STEP_X, _STEP_Y = ray_steps()
_DIRECTIONS = (RAY_PX + 1) * RAYS
_LANES = 32
_opposite = simd.shuffle((np.arange(RAYS) + RAYS // 2) % RAYS)


@inlined
def _offsets(planes: HostArray) -> HostArray:
    return np.asarray((_STEP_Y + RAY_PX) * planes.shape[1] + _STEP_X + RAY_PX, np.int32)


@compiled
def _cast(
    planes: HostArray, y: int, x: int, plane: int, offsets: HostArray, rules: NucleusRules, rays: HostArray
) -> int:
    """Give the middle's level, and leave the rays' lengths and falls in the first two rows of `rays`.

    A ray stops where it climbs a neighbor. Its length is where it has sunk halfway to its lowest level.
    """
    stride, shift, level, dense_level = planes.shape[1], 8 * plane, 0, 0
    pairs = planes.reshape(-1)[(y + BORDER_PX - RAY_PX) * stride + x + BORDER_PX - RAY_PX :]
    for down in range(RAY_PX - 3, RAY_PX + 4, 3):
        for across in range(RAY_PX - 3, RAY_PX + 4, 3):
            pair = int(pairs[np.uint64(down * stride + across)])
            level, dense_level = level + (pair >> shift & 255), dense_level + (pair >> 8)
    level, densest = level // 9, dense_level // 9 + rules.denser
    ripple = rules.ripple + (level * rules.ripple_share >> 6)
    middle, ends = simd.splat(np.int32(level), RAYS), simd.splat(np.int32(RAY_PX), RAYS)
    lowest = lowest_clear = middle
    for step in range(1, RAY_PX + 1):
        both = simd.convert(simd.gather(pairs, simd.load(offsets, step * RAYS, RAYS)), np.int32)
        values = both >> shift & 255
        simd.store(rays, step * RAYS, values)
        reached = simd.select(ends >= step, values, middle)
        lowest = simd.minimum(lowest, reached)
        lowest_clear = simd.minimum(lowest_clear, simd.select(both >> 8 <= densest, reached, middle))
        climbs = (values - lowest > ripple) & ((lowest < level - ripple) | (values > level + 2 * ripple))
        if step > 1:
            ends = simd.select(climbs, simd.minimum(ends, step), ends)
    edge = middle - simd.maximum(middle - lowest >> 1, ripple + 1)
    for step in range(2, RAY_PX + 1):
        ends = simd.select(simd.load(rays, step * RAYS, RAYS) <= edge, simd.minimum(ends, step), ends)
    simd.store(rays, 0, ends)
    simd.store(rays, RAYS, middle - lowest_clear)
    return level


@inlined
def _move(lengths: Any, steps: HostArray) -> int:
    pull = simd.sum_lanes(lengths * simd.load(steps, _DIRECTIONS, RAYS))
    return min(max(int(pull + 256 >> 9), -MOVE_PX), MOVE_PX)


@inlined
def _is_nucleus(level: int, rays: HostArray, rules: NucleusRules) -> bool:
    lengths, falls = simd.load(rays, 0, RAYS), simd.load(rays, RAYS, RAYS)
    diameters = lengths + _opposite(lengths, lengths) - 1
    return bool(
        level >= rules.least_level
        and simd.sum_lanes(simd.minimum(falls, _opposite(falls, falls))) >= RAYS * rules.least_fall
        and simd.sum_lanes(lengths) >= rules.least_radii
        and 64 * simd.min_lanes(diameters) >= -rules.least_roundness * simd.min_lanes(diameters * -1)
    )


@inlined
def _peaks(response: HostArray, at: int, least: int) -> int:
    """Bits for the lanes from `at` on. Of equal neighbors, the first is the peak."""
    stride, middle = 2 * response.shape[1], simd.load_within(response, at, _LANES)
    is_peak = middle >= least
    for apart in (2, stride - 2, stride, stride + 2):
        is_peak &= middle > simd.load_within(response, at - apart, _LANES)
        is_peak &= middle >= simd.load_within(response, at + apart, _LANES)
    return int(simd.to_bits(is_peak))


@compiled
def _claim(
    start: int, stop: int, planes: HostArray, response: HostArray, rules: NucleusRules, bins: HostArray
) -> None:
    """A band of bins is written by one thread, which follows every peak that could end in it."""
    rows, length, width = len(response), 2 * response.shape[1], planes.shape[1] - 2 * BORDER_PX
    top, bottom = BIN_PX * start, min(BIN_PX * stop, len(planes) - 2 * BORDER_PX)
    offsets, rays = _offsets(planes), np.empty((RAY_PX + 1, RAYS), np.int32)
    for row in range(max(top // 2 - MOVE_PX, 1), min((bottom + 1) // 2 + MOVE_PX, rows - 1)):
        for first in range(2, length - 2, _LANES):
            bits = _peaks(response, row * length + first, rules.least_peak)
            bits &= (1 << min(length - 2 - first, _LANES)) - 1
            while bits:
                lane = first + simd.lowest_bit(bits)
                bits &= bits - 1
                y, x, plane, level = 2 * row, lane & ~1, lane & 1, 0
                for _ in range(2):
                    level = _cast(planes, y, x, plane, offsets, rules, rays)
                    lengths = simd.load(rays, 0, RAYS)
                    y, x = y + _move(lengths, _STEP_Y), x + _move(lengths, _STEP_X)
                if top <= y < bottom and 0 <= x < width and _is_nucleus(level, rays, rules):
                    claim = response[row, lane >> 1, plane] << 13 | min(rays[0].sum(), 255) << 5
                    claim |= (y & 3) << 3 | (x & 3) << 1 | plane
                    bins[y >> 2, x >> 2] = max(bins[y >> 2, x >> 2], claim)


@inlined
def _place(claim: int, row: int, column: int) -> tuple[int, int]:
    return BIN_PX * row + (claim >> 3 & 3), BIN_PX * column + (claim >> 1 & 3)


@inlined
def _is_beaten(bins: HostArray, row: int, column: int, rules: NucleusRules) -> bool:
    own, reach = bins[row, column], RIVAL_PX // BIN_PX
    y, x = _place(own, row, column)
    first = max(column - reach, 0)
    for other_row in range(max(row - reach, 0), min(row + reach + 1, len(bins))):
        bits = simd.to_bits(simd.load_within(bins, other_row * bins.shape[1] + first, 16) >= own)
        bits &= (1 << min(column + reach + 1, bins.shape[1]) - first) - 1
        while bits:
            other_column = first + simd.lowest_bit(bits)
            bits &= bits - 1
            rival = bins[other_row, other_column]
            if rival > own or (other_row, other_column) < (row, column):
                other_y, other_x = _place(rival, other_row, other_column)
                spacing = ((own >> 5 & 255) + (rival >> 5 & 255)) * rules.spacing_share >> 10
                if (other_y - y) ** 2 + (other_x - x) ** 2 < min(
                    max(spacing, rules.closest_px), RIVAL_PX
                ) ** 2:
                    return True
    return False


@compiled
def _judge(
    start: int, stop: int, bins: HostArray, interior: Box, rules: NucleusRules, stays: HostArray
) -> None:
    for row in range(start, stop):
        line = bins[row]
        for first in range(0, len(line), _LANES):
            bits = simd.to_bits(simd.load_within(line, first, _LANES) > 0)
            while bits:
                column = first + simd.lowest_bit(bits)
                bits &= bits - 1
                y, x = _place(line[column], row, column)
                is_inside = interior.y0 <= y < interior.y1 and interior.x0 <= x < interior.x1
                stays[row, column] = is_inside and not _is_beaten(bins, row, column, rules)


@compiled
def _measure(
    start: int,
    stop: int,
    rgb: HostArray,
    planes: HostArray,
    bins: HostArray,
    winners: HostArray,
    amounts: HostArray,
    rules: NucleusRules,
    records: HostArray,
) -> None:
    offsets, rays = _offsets(planes), np.empty((RAY_PX + 1, RAYS), np.int32)
    lengths, as_bytes = rays[0], records.view(np.uint8)
    for index in range(start, stop):
        row, column = divmod(winners[index], bins.shape[1])
        y, x = _place(bins[row, column], row, column)
        _cast(planes, y, x, bins[row, column] & 1, offsets, rules, rays)
        hematoxylin = dab = weight = squares = 0
        for ray in range(RAYS):
            squares += (2 * lengths[ray] - 1) ** 2
            # The outer quarter is blurred with what lies around. A step stands for a ring, so it weighs more.
            for step in range(1, (3 * lengths[ray] - 2 >> 2) + 1):
                dyes = unmixed(rgb, y + _STEP_Y[step, ray], x + _STEP_X[step, ray], amounts)
                hematoxylin, dab, weight = hematoxylin + step * dyes[0], dab + step * dyes[1], weight + step
        hematoxylin, dab = max(hematoxylin, 0) // weight, max(dab, 0) // weight
        records[index, 0], records[index, 1] = x, y
        records[index, 2], records[index, 3] = (
            sure_dab(hematoxylin, dab) | hematoxylin << 16,
            squares * 201 >> 12,
        )
        for ray in range(0, RAYS, 2):
            as_bytes[index, 16 + ray // 2] = lengths[ray - 1] + 2 * lengths[ray] + lengths[ray + 1] - 2


def claim(planes: HostArray, response: HostArray, rules: NucleusRules, bins: HostArray) -> None:
    in_bands(_claim, len(bins), planes.view(np.uint16), response, rules, bins)


def measure(
    rgb: HostArray, planes: HostArray, bins: HostArray, interior: Box, amounts: HostArray, rules: NucleusRules
) -> HostArray:
    stays = np.zeros(bins.shape, bool)
    in_bands(_judge, len(bins), bins, interior, rules, stays)
    winners = np.flatnonzero(stays)
    records = np.empty((len(winners), NUCLEUS.itemsize // 4), np.int32)
    in_bands(_measure, len(winners), rgb, planes.view(np.uint16), bins, winners, amounts, rules, records)
    return records
