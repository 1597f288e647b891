"""The innermost loop of the CPU's convolutions: a group of filters at six places, summed in registers."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.dot_products import HAS_VNNI, REGISTER_BYTES, dot_words
from gpuroi.ops.cpu.threads import borrowing, inlined

PIXELS = 6
FILTERS = 64 if REGISTER_BYTES == 64 else 16
"""Their sums at that many pixels just fit the registers."""
QUAD_PIXELS = PIXELS if HAS_VNNI or REGISTER_BYTES == 64 else 5
"""Adding bytes' products in three instructions takes two more registers."""


def once_for_each(prepare: Callable[[HostArray], HostArray]) -> Callable[[HostArray], HostArray]:
    """Keep what `prepare` makes of an array for as long as that array lives."""
    prepared: dict[int, HostArray] = {}

    def cached(weights: HostArray) -> HostArray:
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


def _adding(lanes: int, pixels: int, word_items: int) -> Callable[..., Any]:
    """For weights of `lanes` to a row, and values in an array with `word_items` to 32 bits."""

    @borrowing
    def word(values: HostArray, at: int) -> Any:
        return simd.lane(simd.bitcast(simd.load(values, at, word_items), np.int32), 0)

    @borrowing
    def add(
        sums: Any,
        values: HostArray,
        start: int,
        step: int,
        weights: HostArray,
        first: int,
        count: int,
        ahead: int = 0,
    ) -> Any:
        """Each of `sums` plus `count` words, `step` from the last one's, times the rows from `first`.

        For each row, a quarter of a row of weights is fetched into the cache, from the row `ahead` on.
        """
        a, b, c, d, e, f = sums
        for row in range(count):
            taps, at = simd.load(weights, (first + row) * lanes, lanes), start + row * word_items
            if word_items == 1:
                simd.prefetch(weights, (4 * ahead + row) * (lanes // 4))
            a = dot_words(a, word(values, at), taps)
            b = dot_words(b, word(values, at + step), taps)
            c = dot_words(c, word(values, at + 2 * step), taps)
            d = dot_words(d, word(values, at + 3 * step), taps)
            e = dot_words(e, word(values, at + 4 * step), taps)
            if pixels > 5:
                f = dot_words(f, word(values, at + 5 * step), taps)
        return a, b, c, d, e, f

    return add


add_quads, add_pairs = _adding(4 * FILTERS, QUAD_PIXELS, 4), _adding(2 * FILTERS, PIXELS, 1)


@borrowing
def finish(value: Any, adds: bool, lowest: int, filtered: HostArray, at: int) -> None:
    if adds:
        value = value + simd.convert(simd.load(filtered, at, FILTERS), np.int32)
    # With these limits, clamping is part of the instruction that narrows.
    narrowed = simd.convert(simd.minimum(simd.maximum(value, -128), 127), np.int8)
    simd.store(filtered, at, simd.maximum(narrowed, lowest))
