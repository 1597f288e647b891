"""The innermost loop of the CPU's convolutions: a group of filters at six places, summed in registers."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import HAS_VNNI, REGISTER_BYTES, dot_bytes, dot_pairs, dot_words
from gpuroi.ops.cpu.threads import borrowing, inlined

_Prepared = TypeVar("_Prepared")

PIXELS = 6
FILTERS = 64 if REGISTER_BYTES == 64 else 16
"""Their sums at that many pixels just fit the registers."""
_SHORT_LANES, _QUAD_LANES = 2 * FILTERS, 4 * FILTERS


def once_for_each(prepare: Callable[[HostArray], _Prepared]) -> Callable[[HostArray], _Prepared]:
    """Keep what `prepare` makes of an array for as long as that array lives."""
    prepared: dict[int, _Prepared] = {}

    def cached(weights: HostArray) -> _Prepared:
        if id(weights) not in prepared:
            prepared[id(weights)] = prepare(weights)
            weakref.finalize(weights, prepared.pop, id(weights), None)
        return prepared[id(weights)]

    return cached


@inlined
def aligned_words(count: int) -> HostArray:
    """A vector that straddles two cache lines costs two loads."""
    memory = np.empty(count + 16, np.int32)
    start = (64 - np.int64(memory.ctypes.data) % 64) // 4
    return memory[start : start + count]


def grouped(weights: HostArray) -> HostArray:
    """From (runs, words, filters, lanes of a word) to (groups, runs, words, lanes), in reading order."""
    runs, words, count, lanes = weights.shape
    groups = weights.reshape(runs, words, count // FILTERS, FILTERS * lanes).transpose(2, 0, 1, 3)
    aligned = aligned_words.py_func(groups.nbytes // 4).view(weights.dtype).reshape(groups.shape)  # type: ignore[attr-defined]
    aligned[:] = groups
    return np.asarray(aligned)


def _adding(word_items: int, dot: Any) -> Callable[..., Any]:
    """For values in an array with `word_items` to 32 bits."""

    @borrowing
    def word(values: HostArray, at: int) -> Any:
        return simd.lane(simd.bitcast(simd.load(values, at, word_items), np.int32), 0)

    @borrowing
    def add(sums: Any, values: HostArray, at: int, step: int, taps: Any) -> Any:
        """Each of `sums` plus a word, `step` from the last one's, times a row of weights."""
        return (
            dot(sums[0], word(values, at), taps),
            dot(sums[1], word(values, at + step), taps),
            dot(sums[2], word(values, at + 2 * step), taps),
            dot(sums[3], word(values, at + 3 * step), taps),
            dot(sums[4], word(values, at + 4 * step), taps),
            dot(sums[5], word(values, at + 5 * step), taps),
        )

    return add


_add_pair, _add_quad = _adding(1, dot_words), _adding(4, dot_words if HAS_VNNI else dot_bytes)


@borrowing
def add_pairs(
    sums: Any,
    values: HostArray,
    start: int,
    step: int,
    weights: HostArray,
    first: int,
    count: int,
    ahead: int = 0,
) -> Any:
    """Each of `sums` plus `count` words of two int16, times the rows of weights from `first`.

    For each row, a quarter of a row of weights is fetched into the cache, from the row `ahead` on.
    """
    for row in range(count):
        simd.prefetch(weights, (4 * ahead + row) * (_SHORT_LANES // 4))
        sums = _add_pair(
            sums, values, start + row, step, simd.load(weights, (first + row) * _SHORT_LANES, _SHORT_LANES)
        )
    return sums


@borrowing
def _add_quads(
    sums: Any,
    values: HostArray,
    start: int,
    step: int,
    weights: HostArray,
    places: HostArray,
    first: int,
    stop: int,
) -> Any:
    """Each of `sums` plus the quads at `places` from `start`, times the weights' rows `first` to `stop`."""
    for row in range(first, stop):
        taps = simd.load(weights, row * _QUAD_LANES, _QUAD_LANES)
        sums = _add_quad(sums, values, start + places[np.uint64(row)], step, taps)
    return sums


@borrowing
def _add_quads_in_16_bits(
    sums: Any,
    values: HostArray,
    start: int,
    step: int,
    weights: HostArray,
    places: HostArray,
    first: int,
    stop: int,
) -> Any:
    zero, one = simd.splat(np.int16(0), _SHORT_LANES), simd.splat(np.int16(1), _SHORT_LANES)
    short = _add_quads(
        (zero, zero, zero, zero, zero, zero), values, start, step, weights, places, first, stop
    )
    return (
        sums[0] + dot_pairs(short[0], one),
        sums[1] + dot_pairs(short[1], one),
        sums[2] + dot_pairs(short[2], one),
        sums[3] + dot_pairs(short[3], one),
        sums[4] + dot_pairs(short[4], one),
        sums[5] + dot_pairs(short[5], one),
    )


add_quads = _add_quads if HAS_VNNI else _add_quads_in_16_bits


@borrowing
def finish(value: Any, adds: bool, lowest: int, filtered: HostArray, at: int) -> None:
    if adds:
        value = value + simd.convert(simd.load(filtered, at, FILTERS), np.int32)
    # With these limits, clamping is part of the instruction that narrows.
    narrowed = simd.convert(simd.minimum(simd.maximum(value, -128), 127), np.int8)
    simd.store(filtered, at, simd.maximum(narrowed, lowest))
