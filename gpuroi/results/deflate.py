"""Deflate for blocks of a probability map, several times as fast as a general compressor.

A block is stored as TIFF's horizontal differences. Most of those are 0 or nearly so, so one Huffman code
suits every block, and the only matches looked for are runs and the row above. RFC 1951 has the format.
"""

from typing import Any

import imagecodecs
import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, inlined

SIDE_PX = 256
_LANES = 32
_SHORTEST, _LONGEST = 16, 257
_LITERALS_AT_ONCE = 8
_BITS = [1, 3, 5, 7, 7, *[12] * 247, 7, 7, 5, 3, 12, *[9] * 9, *[8] * 20]
"""The length of each symbol's code: the differences, the end, and the matches. Together they leave no gap."""


def _number(value: int, bits: int) -> str:
    return f"{value:016b}"[::-1][:bits]


def _code(symbol: int) -> str:
    """Codes count up, the shorter ones first."""
    before = sum(
        1 << 12 - bits for other, bits in enumerate(_BITS) if (bits, other) < (_BITS[symbol], symbol)
    )
    return f"{before:012b}"[: _BITS[symbol]]


def _match(length: int) -> str:
    extra = max(0, (rest := max(0, length - 3)).bit_length() - 3)
    return _SYMBOLS[257 + 4 * extra + (rest >> extra)] + _number(rest, extra)


_SYMBOLS = list(map(_code, range(len(_BITS))))
_DISTANCES = "0", "1" + _number(63, 6)  # 1, and SIDE_PX
_TOKENS = [*_SYMBOLS[:257], *(_match(length) + far for far in _DISTANCES for length in range(_LONGEST + 1))]
_CODES = np.array([int(bits[::-1], 2) << 8 | len(bits) for bits in _TOKENS])
"""The bits and their count: for each difference, the end, each length of a run, and each from above."""
_HEADER = "101" + _number(29, 5) + _number(15, 5) + _number(15, 4) + 3 * _number(0, 3) + 16 * _number(4, 3)
_HEADER += "".join(f"{bits:04b}" for bits in (*_BITS, 1, *[0] * 14, 1))
_HEADER_WORDS = np.array([int(_HEADER[at : at + 32][::-1], 2) for at in range(0, len(_HEADER), 32)])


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
    for at in range(0, len(pixels), SIDE_PX):  # Assigning a slice takes seconds to compile.
        values[at] = pixels[at]
    at, state = 0, (header_bits >> 5, np.int64(words[header_bits >> 5]), header_bits & 31)
    while at < len(values):
        run, above = _repeated(values, at, 1), _repeated(values, at, SIDE_PX)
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


def deflated(block: HostArray) -> bytes:
    """A contiguous uint8 square of SIDE_PX, as a zlib stream of its differences."""
    values, words = np.empty(block.size, np.uint8), np.empty(block.size // 2, "<u4")
    words[: len(_HEADER_WORDS)] = _HEADER_WORDS
    size = _encode(block.reshape(-1), _CODES, values, words, len(_HEADER))
    return (
        b"\x78\x01" + words.data.cast("B")[:size] + imagecodecs.deflate_adler32(values.tobytes()).to_bytes(4)
    )


def inflated(compressed: bytes, has_differences: bool = True) -> HostArray:
    values = np.frombuffer(imagecodecs.deflate_decode(compressed, out=SIDE_PX**2), np.uint8).reshape(
        -1, SIDE_PX
    )
    return np.asarray(imagecodecs.delta_decode(values, axis=1)) if has_differences else values
