"""The twin of kernels/connectivity.cu.

To keep its largest piece, a label's pixels become a bitmap of the 3 × 3 cells around its home, one uint64 for
64 pixels of a line. Pieces are flooded a tile of 32 such words at a time; with 16 px cells most need one.

To give its strays a label, a cell is copied to flat 16-bit planes, with an empty column between its lines. A
label is one bit, at its choice, so a round is the OR of four neighbors, masked by those that a pixel accepts.
"""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.connectivity import COLOR_LIMITS, OWN_CELL
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined

_KEPT = 16
"""Set in a kept pixel's choice. Other bands go on reading the bits below it, which never change."""

_STRIP = 16
_LANES = 32
_AHEAD_PX = 64

# The planes: labels before and after a round, the three channels, and what each stage accepts.
_CHANNELS, _ACCEPTED, _ANY, _PLANES = 2, 5, 8, 9
_WORD = 64
_LINES = 32

_from_above = simd.shuffle([_LINES, *range(_LINES - 1)])
_from_below = simd.shuffle(range(1, _LINES + 1))


@inlined
def _copy_cell(
    choices: HostArray, lab: HostArray, corner: int, height: int, width: int, planes: HostArray, first: int
) -> int:
    """Gives the number of strays."""
    plane, strays = planes.shape[1], 0
    for y in range(height):
        for x in range(0, width, _STRIP):
            pixel, at = corner + y * lab.shape[1] + x, first + y * (width + 1) + x
            simd.prefetch(lab, pixel + _AHEAD_PX)
            choice = simd.convert(simd.load_within(choices, pixel, _STRIP), np.int16)
            inside = simd.iota(np.int16, _STRIP) < min(width - x, _STRIP)
            stray = inside & (choice < _KEPT)
            strays += simd.count_ones(simd.to_bits(stray))
            simd.store(planes, at, simd.select(inside ^ stray, 1 << (choice & 15), 0))
            simd.store(planes, _ANY * plane + at, -simd.convert(stray, np.int16))
            color = simd.load_within(lab, pixel, _STRIP)
            for channel in range(3):
                values = simd.convert(color >> 8 * channel & 255, np.int16)
                simd.store(planes, (_CHANNELS + channel) * plane + at, values)
    return strays


@inlined
def _find_accepted(
    colors: HostArray, row: int, column: int, planes: HostArray, first: int, size: int
) -> None:
    plane = planes.shape[1]
    for at in range(first, first + size, _LANES):
        lightness = simd.load(planes, _CHANNELS * plane + at, _LANES)
        a = simd.load(planes, (_CHANNELS + 1) * plane + at, _LANES)
        b = simd.load(planes, (_CHANNELS + 2) * plane + at, _LANES)
        near = middle = far = simd.splat(np.int16(0), _LANES)
        for down in range(3):
            for across in range(3):
                center_row = min(max(row + down - 1, 0), colors.shape[0] - 1)
                color = colors[center_row, min(max(column + across - 1, 0), colors.shape[1] - 1)]
                distance = simd.absolute(lightness - (color & 255)) + simd.absolute(a - (color >> 8 & 255))
                distance += simd.absolute(b - (color >> 16))
                label = 1 << 4 * down + across
                near = simd.select(distance <= COLOR_LIMITS[0], near | label, near)
                middle = simd.select(distance <= COLOR_LIMITS[1], middle | label, middle)
                far = simd.select(distance <= COLOR_LIMITS[2], far | label, far)
        stray = simd.load(planes, _ANY * plane + at, _LANES)
        simd.store(planes, _ACCEPTED * plane + at, near & stray)
        simd.store(planes, (_ACCEPTED + 1) * plane + at, middle & stray)
        simd.store(planes, (_ACCEPTED + 2) * plane + at, far & stray)


@inlined
def _round(planes: HostArray, here: int, there: int, accepted: int, pitch: int, size: int) -> int:
    """Gives the number of pixels that took a label."""
    taken = 0
    for at in range(0, size, _LANES):
        old = simd.load(planes, here + at, _LANES)
        around = simd.load(planes, here + at - 1, _LANES) | simd.load(planes, here + at + 1, _LANES)
        around |= simd.load(planes, here + at - pitch, _LANES) | simd.load(planes, here + at + pitch, _LANES)
        around &= simd.load(planes, accepted + at, _LANES)
        takes = (old == 0) & (around != 0)
        simd.store(planes, there + at, simd.select(takes, around & -around, old))
        taken += simd.count_ones(simd.to_bits(takes))
    return taken


@compiled
def _grow_cells(
    choices: HostArray, lab: HostArray, colors: HostArray, cell: int, row: int, planes: HostArray
) -> None:
    """Replace one row of cells in `lab` with their labels."""
    image_height, image_width = lab.shape
    columns, plane = colors.shape[1], planes.shape[1]
    height = min(cell, image_height - row * cell)
    first = (min(cell, image_width) // _LANES + 1) * _LANES
    for column in range(columns):
        width = min(cell, image_width - column * cell)
        corner, pitch = row * cell * image_width + column * cell, width + 1
        if column in (0, columns - 1):
            planes[:] = 0
        strays = _copy_cell(choices, lab, corner, height, width, planes, first)
        here, there = first, plane + first
        if 0 < strays < height * width:
            _find_accepted(colors, row, column, planes, first, height * pitch)
            for stage in range(_ACCEPTED, _PLANES):
                rounds, taken = 0, 1
                while strays and taken and (rounds < cell or stage == _ANY):
                    taken = _round(planes, here, there, stage * plane + first, pitch, height * pitch)
                    here, there, rounds, strays = there, here, rounds + 1, strays - taken

        first_label = (row - 1) * columns + column - 1
        for y in range(height):
            for x in range(0, width, _STRIP):
                bit = simd.convert(simd.load(planes, here + y * pitch + x, _STRIP), np.int32)
                choice = simd.select(bit == 0, OWN_CELL, simd.count_ones(bit - 1))
                label = (choice >> 2) * columns + (choice & 3) + first_label
                simd.store_first(lab, corner + y * image_width + x, label, width - x)


@inlined
def _any(words: Any) -> Any:
    return simd.to_bits(words != 0) != 0


@inlined
def _span(first: int, stop: int) -> int:
    """The bits of a word from `first` up to `stop`, which may lie outside it."""
    return (-1 << max(first, 0)) & (-1 if stop >= _WORD else (1 << stop) - 1)


@inlined
def _spread(piece: Any, free: Any) -> Any:
    none = simd.splat(np.uint64(0), _LINES)
    # The carry of the addition runs a whole line to the right.
    sideways = (free + piece) ^ free | piece >> 1
    return piece | (sideways | _from_above(piece, none) | _from_below(piece, none)) & free


@inlined
def _queue(seeds: HostArray, stack: HostArray, depth: int, at: int, entering: Any) -> int:
    if _any(entering):
        waiting = simd.load(seeds, at, _LINES)
        simd.store(seeds, at, waiting | entering)
        if not _any(waiting):
            stack[depth] = at
            depth += 1
    return depth


@inlined
def _flood(scratch: Any, slot: int, at: int, seed: Any, pitch: int, wide: bool) -> Any:
    """Move the piece that holds `seed`, in the tile `at`, from `free` to `pieces[slot]`. Gives its area."""
    free, seeds, stack, pieces, tiles = scratch
    none, line = simd.splat(np.uint64(0), _LINES), simd.iota(np.uint64, _LINES)
    area = depth = 0
    while True:
        room = simd.load(free, at, _LINES)
        piece = seed & room
        while True:
            before = _spread(piece, room)
            piece = _spread(before, room)
            if not _any(piece ^ before):
                break
        simd.store(free, at, room ^ piece)
        area += simd.sum_lanes(simd.bitcast(simd.count_ones(piece), np.int64))
        earlier = simd.load(pieces, slot * len(free) + at, _LINES)
        simd.store(pieces, slot * len(free) + at, earlier | piece)
        if not _any(earlier):
            tiles[slot, 0] += 1
            tiles[slot, tiles[slot, 0]] = at

        upward = simd.lane(piece, 0) & free[at - 1]
        downward = simd.lane(piece, _LINES - 1) & free[at + _LINES]
        if upward | downward:
            depth = _queue(seeds, stack, depth, at - _LINES, simd.select(line == _LINES - 1, upward, none))
            depth = _queue(seeds, stack, depth, at + _LINES, simd.select(line == 0, downward, none))
        if wide:
            depth = _queue(seeds, stack, depth, at - pitch, piece << 63 & simd.load(free, at - pitch, _LINES))
            depth = _queue(seeds, stack, depth, at + pitch, piece >> 63 & simd.load(free, at + pitch, _LINES))
        if depth == 0:
            return area
        depth -= 1
        at = stack[depth]
        seed = simd.load(seeds, at, _LINES)
        simd.store(seeds, at, none)


@inlined
def _forget(scratch: Any, slot: int) -> None:
    free, _, _, pieces, tiles = scratch
    for tile in range(tiles[slot, 0]):
        simd.store(pieces, slot * len(free) + tiles[slot, tile + 1], simd.splat(np.uint64(0), _LINES))
    tiles[slot, 0] = 0


@inlined
def _bitmap_shape(choices: HostArray, cell: int) -> tuple[int, int]:
    """Columns of words and their length, with empty margins for the tiles that reach outside."""
    return -(-min(3 * cell, choices.shape[1]) // _WORD) + 2, min(3 * cell, choices.shape[0]) + 2 * _LINES


@compiled
def _keep_pieces(
    choices: HostArray, cell: int, row: int, band: range, homeward: HostArray, scratch: Any
) -> None:
    """Mark the pieces that one row of labels keeps, as far as they lie in a band of lines."""
    free, _, _, pieces, tiles = scratch
    height, width = choices.shape
    pitch = _bitmap_shape(choices, cell)[1]
    top, bottom = max((row - 1) * cell, 0), min((row + 2) * cell, height)
    home_top, home_bottom = row * cell - top, min((row + 1) * cell, height) - top
    none, line = simd.splat(np.uint64(0), _LINES), simd.iota(np.int64, _LINES)
    for column in range(-(-width // cell)):
        left, right = max((column - 1) * cell, 0), min((column + 2) * cell, width)
        words = -(-(right - left) // _WORD)
        remaining, first_line = 0, home_top
        for word in range(words):
            x = left + word * _WORD
            inside, across = _span(0, right - x), simd.load(homeward, x - (column - 1) * cell, _WORD)
            for source in range(max(row - 1, 0), row + 2):
                wanted = across + 4 * (row + 1 - source)
                for y in range(source * cell, min((source + 1) * cell, bottom)):
                    own = simd.load_within(choices, y * width + x, _WORD) & 15 == wanted
                    bits = simd.to_bits(own) & inside
                    free[np.uint64((word + 1) * pitch + _LINES + y - top)] = bits
                    remaining += simd.count_ones(bits)
                    first_line = min(first_line, y - top if bits else pitch)
        if column > 0 and right == width:
            free[(words + 1) * pitch :] = 0

        best_area = best = 0
        home_left, home_right = column * cell - left, (column + 1) * cell - left
        for y in range(home_top, home_bottom):
            if best_area >= remaining:
                break
            # Tiles start at the label's first line, so that fewer labels need two.
            tile_line = (y - first_line) % _LINES
            for word in range(home_left // _WORD, min(-(-home_right // _WORD), words)):
                at = (word + 1) * pitch + _LINES + y
                home = _span(home_left - word * _WORD, home_right - word * _WORD)
                while best_area < remaining:
                    bits = np.int64(free[at]) & home
                    if not bits:
                        break
                    seed = simd.select(line == tile_line, bits & -bits, none)
                    area = _flood(scratch, 1 - best, at - tile_line, seed, pitch, words > 1)
                    remaining -= area
                    if area > best_area:
                        best_area, best = area, 1 - best
                    _forget(scratch, 1 - best)

        for tile in range(tiles[best, 0]):
            at = tiles[best, tile + 1]
            x, tile_top = left + (at // pitch - 1) * _WORD, top + at % pitch - _LINES
            lines = simd.to_bits(simd.load(pieces, best * len(free) + at, _LINES) != 0)
            while lines:
                y = tile_top + simd.lowest_bit(lines)
                lines &= lines - 1
                if band.start <= y < band.stop:
                    kept = simd.from_bits(pieces[best, np.uint64(at + y - tile_top)], _WORD)
                    old = simd.load_within(choices, y * width + x, _WORD)
                    simd.store_first(choices, y * width + x, simd.select(kept, old | _KEPT, old), width - x)
        _forget(scratch, best)


@compiled
def _connect(start: int, stop: int, choices: HostArray, lab: HostArray, colors: HostArray, cell: int) -> None:
    height, width = choices.shape
    words, pitch = _bitmap_shape(choices, cell)
    size = words * pitch
    free, seeds, stack = np.zeros(size, np.uint64), np.zeros(size, np.uint64), np.zeros(size, np.int64)
    scratch = free, seeds, stack, np.zeros((2, size), np.uint64), np.zeros((2, size), np.int64)
    # For each x in three cells side by side, the column of the choice that means the middle one.
    homeward = np.empty(3 * cell + _WORD, np.uint8)
    for x in range(len(homeward)):
        homeward[x] = 2 - x // cell
    plane = ((min(cell, height) + 2) * (min(cell, width) + 1) // _LANES + 3) * _LANES
    planes = np.zeros((_PLANES, plane), np.int16)
    rows = -(-height // cell)
    for row in range(max(start - 1, 0), stop + 1):
        if row < rows:
            free[:] = 0
            _keep_pieces(choices, cell, row, range(start * cell, stop * cell), homeward, scratch)
        if row > start:
            _grow_cells(choices, lab, colors, cell, row - 1, planes)


def connect(choices: HostArray, lab: HostArray, colors: HostArray, cell_px: int) -> None:
    in_bands(_connect, -(-len(choices) // cell_px), choices, lab, colors, cell_px)


@compiled
def _find_used(start: int, stop: int, labels: HostArray, cell: int, used: HostArray) -> None:
    """A label that is in use has a pixel in its home cell, most often on the middle line."""
    height, width = labels.shape
    for row in range(start, stop):
        lines = min(cell, height - row * cell)
        for column in range(used.shape[1]):
            found = 0
            for step in range(lines):
                at = (row * cell + (step + lines // 2) % lines) * width
                for x in range(column * cell, min((column + 1) * cell, width), _STRIP):
                    own = simd.load_within(labels, at + x, _STRIP) == row * used.shape[1] + column
                    found |= simd.to_bits(own) & _span(0, width - x)
                if found:
                    break
            used[row, column] = found != 0


@compiled
def _renumber(start: int, stop: int, labels: HostArray, numbers: HostArray) -> None:
    for y in range(start, stop):
        line = labels[y]
        for x in range(len(line)):
            line[x] = numbers[np.uint32(line[x])]


def close_gaps(labels: HostArray, cell_px: int) -> None:
    used = np.empty([-(-size // cell_px) for size in labels.shape], np.int32)
    in_bands(_find_used, len(used), labels, cell_px, used)
    if not used.all():
        in_bands(_renumber, len(labels), labels, np.cumsum(used, dtype=np.int32) - 1)
