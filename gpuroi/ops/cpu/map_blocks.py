"""The blocks of a probability map: deflating them, reducing them for its next level, and reading points.

This deflate is several times as fast as a general compressor; RFC 1951 has the format. A block is stored as
TIFF's horizontal differences. Two Huffman codes suit every block: one for a map of working pixels, whose
differences are mostly 0 or nearly so, and one for the steeper slopes of a coarse grid. The only matches
looked for are runs and the row above.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, inlined
from gpuroi.settings.run import TILE_STEP_PX as BLOCK_PX

_LANES = 32
_SHORTEST, _LONGEST = 16, 257
_LITERALS_AT_ONCE = 8
_GENTLE_BITS = [1, 3, 5, 7, 7, *[12] * 247, 7, 7, 5, 3, 12, *[9] * 9, *[8] * 20]
"""The length of each symbol's code: the differences, the end, and the matches. Together they leave no gap."""
_RISING = [3, 5, 5, *[6] * 3, *[7] * 5, *[8] * 8, *[9] * 12, *[10] * 16, *[11] * 17, *[12] * 63]
_STEEP_BITS = [2, *_RISING, 12, *_RISING[::-1], 12, *[11] * 28, 10]
_GENTLEST, _STEEP_SHARE = 4, 1 / 12
"""A block is steep if this share of its differences is larger."""
_ROWS_PER_SAMPLE = 16
LEVEL_STEP = 4
REDUCED_PX = BLOCK_PX // LEVEL_STEP


class _Code(NamedTuple):
    tokens: HostArray
    """The bits and their count: for each difference, the end, each length of a run, and each from above."""
    header: HostArray
    header_bits: int


def _number(value: int, bits: int) -> str:
    return f"{value:016b}"[::-1][:bits]


def _symbols(lengths: list[int]) -> list[str]:
    """Codes count up, the shorter ones first."""
    symbols, before = [""] * len(lengths), 0
    for symbol in sorted(range(len(lengths)), key=lengths.__getitem__):
        symbols[symbol] = f"{before:012b}"[: lengths[symbol]]
        before += 1 << 12 - lengths[symbol]
    return symbols


@cache
def _code(is_steep: bool) -> _Code:
    symbols = _symbols(lengths := _STEEP_BITS if is_steep else _GENTLE_BITS)

    def match(length: int) -> str:
        extra = max(0, (rest := max(0, length - 3)).bit_length() - 3)
        return symbols[257 + 4 * extra + (rest >> extra)] + _number(rest, extra)

    distances = "0", "1" + _number(63, 6)  # 1, and BLOCK_PX
    tokens = [*symbols[:257], *(match(length) + far for far in distances for length in range(_LONGEST + 1))]
    header = "101" + _number(29, 5) + _number(15, 5) + _number(15, 4) + 3 * _number(0, 3) + 16 * _number(4, 3)
    header += "".join(f"{bits:04b}" for bits in (*lengths, 1, *[0] * 14, 1))
    words = [int(header[at : at + 32][::-1], 2) for at in range(0, len(header), 32)]
    packed = [int(bits[::-1], 2) << 8 | len(bits) for bits in tokens]
    return _Code(np.array(packed), np.array(words), len(header))


@inlined
def _repeated(values: HostArray, at: int, distance: int) -> Any:
    most = min(_LONGEST, len(values) - at) * (at >= distance)
    for length in range(0, most, _LANES):
        here = simd.load_within(values, at + length, _LANES)
        differing = simd.to_bits(here != simd.load_within(values, at + length - distance, _LANES))
        if differing:
            return min(length + simd.lowest_bit(differing), most)
    return most


@inlined
def _put(code: int, words: HostArray, state: Any) -> Any:
    written, pending, count = state
    pending, count = pending | code >> 8 << count, count + (code & 255)
    words[np.uint64(written)] = pending
    return written + (count >> 5), pending >> (count & 32), count & 31


@compiled
def _encode(
    pixels: HostArray, codes: HostArray, values: HostArray, words: HostArray, header_bits: int
) -> Any:
    for at in range(0, len(pixels) - _LANES, _LANES):
        simd.store(values, at + 1, simd.load(pixels, at + 1, _LANES) - simd.load(pixels, at, _LANES))
    for at in range(len(pixels) - _LANES, len(pixels)):
        values[at] = pixels[at] - pixels[at - 1]
    for at in range(0, len(pixels), BLOCK_PX):  # Assigning a slice takes seconds to compile.
        values[at] = pixels[at]
    at, state = 0, (header_bits >> 5, np.int64(words[header_bits >> 5]), header_bits & 31)
    while at < len(values):
        run, above = _repeated(values, at, 1), _repeated(values, at, BLOCK_PX)
        length = max(run, above)
        if length >= _SHORTEST:
            state = _put(codes[257 + length + (above > run) * (_LONGEST + 1)], words, state)
        else:
            length = min(_LITERALS_AT_ONCE, len(values) - at)
            for index in range(at, at + length):
                state = _put(codes[values[np.uint64(index)]], words, state)
        at += length
    written, pending, count = _put(codes[256], words, state)
    words[written] = pending
    return 4 * written + (count + 7) // 8


def deflate_block(block: HostArray) -> tuple[memoryview, HostArray]:
    """The deflated differences of a contiguous uint8 square of BLOCK_PX, and those differences."""
    values, words = np.empty(block.size, np.uint8), np.empty(block.size // 2, "<u4")
    sample = np.diff(block[::_ROWS_PER_SAMPLE]) + np.uint8(_GENTLEST)
    code = _code(np.count_nonzero(sample > 2 * _GENTLEST) > _STEEP_SHARE * sample.size)
    words[: len(code.header)] = code.header
    size = _encode(block.reshape(-1), code.tokens, values, words, code.header_bits)
    return words.data.cast("B")[:size], values


@compiled
def reduce_block(pixels: HostArray, reduced: HostArray) -> None:
    sums = np.empty(BLOCK_PX, np.uint16)
    for y in range(REDUCED_PX):
        sums[:] = 0
        for row in range(y * LEVEL_STEP, (y + 1) * LEVEL_STEP):
            for x in range(BLOCK_PX):
                sums[x] += pixels[row, x]
        for x in range(REDUCED_PX):
            total = LEVEL_STEP**2 // 2
            for step in range(LEVEL_STEP):
                total += sums[x * LEVEL_STEP + step]
            reduced[y, x] = total // LEVEL_STEP**2


@compiled
def look_up_points(
    points: HostArray, extent: Any, slots: HostArray, blocks: HostArray, values: HostArray
) -> None:
    """Without `blocks`, it only sets the `slots` of those that it needs to 1."""
    for point in range(len(points)):
        x = np.uint32(min(max(points[point, 0], 0), extent[2] - 1))  # Unsigned, it divides by a shift.
        y = np.uint32(min(max(points[point, 1], 0), extent[3] - 1))
        if len(blocks):
            values[point] = blocks[slots[y // BLOCK_PX, x // BLOCK_PX], y % BLOCK_PX, x % BLOCK_PX]
        else:
            slots[y // BLOCK_PX, x // BLOCK_PX] = 1
