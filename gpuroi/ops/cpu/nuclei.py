"""A nucleus's 16 rays are the lanes of one vector.

A claim is, from its high bits down: its rank, its summed radii (9 bits), y and x in its bin, and its search.
"""

from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dab_samples import dab_of, is_cold, is_red
from gpuroi.ops.cpu.threads import borrowing, compiled, in_bands, inlined
from gpuroi.ops.nuclei import (
    BIN_PX,
    DAB_STEP,
    DRIFT_PX,
    FOUND,
    MEMBRANE_PX,
    MOVES,
    RAY_PX,
    RAYS,
    RIVAL_PX,
    RULES,
    SEARCHES,
    NucleusRules,
    Search,
    ray_steps,
)
from gpuroi.ops.stain_planes import BORDER_PX

_STEP_X, _STEP_Y = ray_steps()
_DIRECTIONS = _STEP_X.size - RAYS
_LANES = 32
_next, _opposite, _last = (simd.shuffle((np.arange(RAYS) + turn) % RAYS) for turn in (1, RAYS // 2, -1))
_DARK, _BROWNER = 500, 250
_RAY_BYTES_FROM = 16 + FOUND["sums"].itemsize
_RECORD_BYTES = FOUND.itemsize
_Searches = tuple[Search, ...]


@inlined
def _offsets(planes: HostArray) -> HostArray:
    return np.asarray(_STEP_Y * planes.shape[1] + _STEP_X, np.int32)


@borrowing
def _cast(
    planes: HostArray,
    y: int,
    x: int,
    plane: int,
    search: Search,
    rules: NucleusRules,
    offsets: HostArray,
    profiles: HostArray,
) -> tuple[Any, Any]:
    """The rays' lengths and falls. `profiles` is room for their levels.

    A ray stops where it climbs a neighbor. Its length is where it has sunk halfway to its lowest level.
    """
    shift, level, dense_level = 8 * plane, 0, 0
    y, x = y + BORDER_PX, x + BORDER_PX
    for row in range(y - 3, y + 4, 3):
        for column in range(x - 3, x + 4, 3):
            pair = int(planes[np.uint64(row), np.uint64(column), 0])
            level, dense_level = level + (pair >> shift & 255), dense_level + (pair >> 8)
    level, densest = level // 9, dense_level // 9 + rules.denser
    ripple, here = search.ripple + (level * search.ripple_share >> 8), y * planes.shape[1] + x
    middle, ends = simd.splat(np.int32(level), RAYS), simd.splat(np.int32(search.reach_px), RAYS)
    lowest = lowest_clear = middle
    step = 0
    while simd.to_bits(ends > step):
        step += 1
        both = simd.convert(simd.gather(planes, simd.load(offsets, step * RAYS, RAYS) + here), np.int32)
        values = both >> shift & 255
        simd.store(profiles, step * RAYS, values)
        reached = simd.select(ends >= step, values, middle)
        lowest = simd.minimum(lowest, reached)
        lowest_clear = simd.minimum(lowest_clear, simd.select(both >> 8 <= densest, reached, middle))
        has_fallen = lowest < level - ripple
        climbs = (values - lowest > ripple) & (has_fallen | (values > level + 2 * ripple))
        ends = simd.select(has_fallen, simd.minimum(ends, step + rules.slope_px), ends)
        ends = simd.select(climbs, simd.minimum(ends, max(step, 2)), ends)
    edge = middle - simd.maximum(middle - lowest >> 1, ripple + 1)
    for at in range(2, step):
        ends = simd.select(simd.load(profiles, at * RAYS, RAYS) <= edge, simd.minimum(ends, at), ends)
    return ends, middle - lowest_clear


@inlined
def _trimmed(lengths: Any) -> Any:
    """A single ray that slips out between two neighbors is cut back."""
    beside = simd.maximum(_next(lengths, lengths), _last(lengths, lengths))
    return simd.minimum(lengths, simd.maximum(beside, _opposite(lengths, lengths) * 3 >> 2) + 1)


@inlined
def _moved(at: int, radii: Any, steps: HostArray, peak_at: int, side: int) -> int:
    at += simd.sum_lanes(radii * simd.load(steps, _DIRECTIONS, RAYS)) + 256 >> 9
    return min(max(at, peak_at - DRIFT_PX, 0), peak_at + DRIFT_PX, side - 1)


@inlined
def _contrast(peak: int, lengths: Any, falls: Any, search: Search, rules: NucleusRules) -> int:
    """In 16ths of a level, less what the shape costs. The edge of the tissue falls to one side only."""
    contrast = simd.sum_lanes(simd.minimum(falls, _opposite(falls, falls))) + (peak * rules.peak_share >> 8)
    radii = _trimmed(lengths)
    diameters = radii + _opposite(radii, radii) - 1
    shortest, longest = simd.min_lanes(diameters), -simd.min_lanes(diameters * -1)
    lopsided = simd.sum_lanes(simd.absolute(lengths - _opposite(lengths, lengths)))
    cost = rules.lopsided_cost * lopsided // simd.sum_lanes(lengths)
    cost += rules.slender_cost * (longest - shortest) // longest
    cost += search.open_cost * simd.count_ones(simd.to_bits(lengths >= search.reach_px))
    return int(contrast * (256 - cost) >> 8)


@borrowing
def _peaks(response: HostArray, at: int, least: int) -> int:
    """Bits for the lanes from `at` on. Of equal neighbors, the first is the peak."""
    stride, middle = 2 * response.shape[1], simd.load_within(response, at, _LANES)
    is_peak = middle >= least
    for apart in (2, stride - 2, stride, stride + 2):
        is_peak &= middle > simd.load_within(response, at - apart, _LANES)
        is_peak &= middle >= simd.load_within(response, at + apart, _LANES)
    return int(simd.to_bits(is_peak))


@borrowing
def _followed(
    planes: HostArray,
    peak: int,
    peak_y: int,
    peak_x: int,
    index: int,
    search: Search,
    rules: NucleusRules,
    offsets: HostArray,
    profiles: HostArray,
) -> tuple[int, int, int]:
    """Where a peak comes to rest, and its claim, which is 0 if that is no nucleus."""
    y, x = peak_y, peak_x
    for _ in range(MOVES):
        lengths, falls = _cast(planes, y, x, index & 1, search, rules, offsets, profiles)
        radii, last_y, last_x = _trimmed(lengths), y, x
        y = _moved(y, radii, _STEP_Y, peak_y, len(planes) - 2 * BORDER_PX)
        x = _moved(x, radii, _STEP_X, peak_x, planes.shape[1] - 2 * BORDER_PX)
        if abs(y - last_y) <= 1 and abs(x - last_x) <= 1:
            break
    size, contrast = simd.sum_lanes(radii), _contrast(peak, lengths, falls, search, rules)
    if size < rules.least_radii or contrast < search.least_contrast:
        return y, x, 0
    rank = contrast * search.weight * (rules.largest_radii - size) >> 15
    return y, x, rank << 15 | size << 6 | (y & 3) << 4 | (x & 3) << 2 | index


@compiled
def _claim(
    start: int,
    stop: int,
    planes: HostArray,
    responses: HostArray,
    searches: _Searches,
    rules: NucleusRules,
    bins: HostArray,
) -> None:
    """A band of bins is written by one thread, which follows every peak that could end in it."""
    rows, length = responses.shape[1], 2 * responses.shape[2]
    offsets, profiles = _offsets(planes), np.empty((RAY_PX + 1, RAYS), np.int32)
    sizes = responses[0], responses[1]
    for row in range(max(2 * start - DRIFT_PX // 2, 1), min(2 * stop + DRIFT_PX // 2, rows - 1)):
        for size, response in enumerate(sizes):
            least = min(searches[2 * size].least_peak, searches[2 * size + 1].least_peak)
            for first in range(2, length - 2, _LANES):
                bits = _peaks(response, row * length + first, least)
                bits &= (1 << min(length - 2 - first, _LANES)) - 1
                while bits:
                    column, plane = divmod(first + simd.lowest_bit(bits), 2)
                    bits &= bits - 1
                    y, x, index, peak = 2 * row, 2 * column, 2 * size + plane, response[row, column, plane]
                    search, level = (
                        searches[index],
                        planes[y + BORDER_PX, x + BORDER_PX, 0] >> 8 * plane & 255,
                    )
                    if peak >= search.least_peak and level >= search.least_level:
                        y, x, claim = _followed(planes, peak, y, x, index, search, rules, offsets, profiles)
                        if start <= y >> 2 < stop:
                            bins[y >> 2, x >> 2] = max(bins[y >> 2, x >> 2], claim)


@inlined
def _place(claim: int, row: int, column: int) -> tuple[int, int]:
    return BIN_PX * row + (claim >> 4 & 3), BIN_PX * column + (claim >> 2 & 3)


@borrowing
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
                spacing = ((own >> 6 & 511) + (rival >> 6 & 511)) * rules.spacing_share >> 10
                spacing = min(max(spacing, rules.closest_px), RIVAL_PX)
                if (other_y - y) ** 2 + (other_x - x) ** 2 < spacing**2:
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


@inlined
def _densities(rgb: HostArray, y: int, x: int, step: int, densities: HostArray) -> tuple[Any, Any, Any]:
    """Of red, green and blue, at this step of each ray."""
    rows = simd.minimum(simd.maximum(simd.load(_STEP_Y, step * RAYS, RAYS) + y, 0), len(rgb) - 1)
    columns = simd.minimum(simd.maximum(simd.load(_STEP_X, step * RAYS, RAYS) + x, 0), rgb.shape[1] - 1)
    pixels = (rows * rgb.shape[1] + columns) * 3
    red = simd.gather(densities, simd.convert(simd.gather(rgb, pixels), np.int32))
    green = simd.gather(densities, simd.convert(simd.gather(rgb, pixels + 1), np.int32) + 256)
    blue = simd.gather(densities, simd.convert(simd.gather(rgb, pixels + 2), np.int32) + 512)
    return red, green, blue


@borrowing
def _measure_dyes(
    rgb: HostArray, y: int, x: int, densities: HostArray, rays: HostArray, sums: HostArray
) -> None:
    """The first row of `rays` has the radii. It fills the next four, and `sums`, as FOUND has them."""
    radii, none = simd.load(rays, 0, RAYS), simd.splat(np.int32(0), RAYS)
    inner = simd.maximum(radii * 3 - 2 >> 2, 1)  # The outer quarter is blurred with what lies around.
    weights = reds = greens = blues = squares = ring = around = membrane = last = none
    gap, black, brown = none + 255, 0, 0
    for step in range(1, MEMBRANE_PX + 1 - simd.min_lanes(radii * -1)):
        red, green, blue = _densities(rgb, y, x, step, densities)
        dab = simd.minimum(simd.maximum(dab_of(red, green, blue) + 4 >> 3, 0), 255)
        dab = simd.select(is_red(red, green, blue), none, dab)
        is_inner, beyond = inner >= step, none + step - radii
        weight = simd.select(is_inner, none + step, none)  # A step stands for a ring, so it weighs more.
        weights += weight
        reds += weight * red
        greens += weight * green
        blues += weight * blue
        squares += weight * blue * blue >> 6
        cold = is_cold(red, green, blue)
        is_black = cold & (simd.minimum(blue, dab * DAB_STEP) >= _DARK)
        black += simd.count_ones(simd.to_bits(is_inner & is_black))
        brown += simd.count_ones(simd.to_bits((beyond <= 1) & (blue >= _DARK) & (blue - red >= _BROWNER)))
        outer_dab = simd.select(cold | is_inner | (beyond > MEMBRANE_PX), none, dab)
        membrane = simd.maximum(membrane, outer_dab)
        ring = simd.select(beyond <= 3, membrane, ring)
        gap = simd.select((beyond >= 0) & (beyond <= 5), simd.minimum(gap, last + dab >> 1), gap)
        around += simd.select((beyond >= 2) & (beyond <= 5), dab, none)
        last = dab
    for place, values in enumerate((weights, reds, greens, blues, squares)):
        sums[place] = simd.sum_lanes(values)
    sums[5], sums[6] = black, brown
    for place, values in enumerate((gap, ring, around >> 2, membrane)):
        simd.store(rays, (1 + place) * RAYS, values)


@compiled
def _measure(
    start: int,
    stop: int,
    rgb: HostArray,
    planes: HostArray,
    bins: HostArray,
    winners: HostArray,
    densities: HostArray,
    searches: _Searches,
    rules: NucleusRules,
    records: HostArray,
) -> None:
    offsets, rays = _offsets(planes), np.empty((RAY_PX + 1, RAYS), np.int32)
    as_bytes = records.view(np.uint8)
    for index in range(start, stop):
        row, column = divmod(winners[index], bins.shape[1])
        claim, record = bins[row, column], records[index]
        y, x = _place(claim, row, column)
        lengths, _ = _cast(planes, y, x, claim & 1, searches[claim & 3], rules, offsets, rays)
        simd.store(rays, 0, _trimmed(lengths))
        record[0], record[1], record[2], record[3] = x, y, claim >> 15, claim & 3
        _measure_dyes(rgb, y, x, densities, rays, record[4:])
        for at in range(0, _RECORD_BYTES - _RAY_BYTES_FROM, RAYS):
            values = simd.convert(simd.load(rays, at, RAYS), np.uint8)
            simd.store(as_bytes, index * _RECORD_BYTES + _RAY_BYTES_FROM + at, values)


def claim(planes: HostArray, responses: HostArray, bins: HostArray) -> None:
    in_bands(_claim, len(bins), planes.view(np.uint16), responses, SEARCHES, RULES, bins)


def measure(
    rgb: HostArray, planes: HostArray, bins: HostArray, interior: Box, densities: HostArray
) -> HostArray:
    stays = np.zeros(bins.shape, bool)
    in_bands(_judge, len(bins), bins, interior, RULES, stays)
    winners, pairs = np.flatnonzero(stays), planes.view(np.uint16)
    records = np.empty((len(winners), FOUND.itemsize // 4), np.int32)
    in_bands(_measure, len(winners), rgb, pairs, bins, winners, densities, SEARCHES, RULES, records)
    return records
