"""The innermost loop of the CPU's convolutions: a group of filters at six places, summed in registers.

A quad is four neighboring bytes of a line, whose products one instruction sums. Without VNNI they come out in
16 bits, and widening them costs as much again. So they are summed in 16 bits for as long as no input could
overflow that, which the weights alone decide. Such a run of a filter's quads is a span.
"""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import borrowing, inlined

_Prepared = TypeVar("_Prepared")

PIXELS = 6
FILTERS = 64 if simd.REGISTER_BYTES == 64 else 16
"""Their sums at that many pixels just fit the registers."""
_SHORT_LANES, _QUAD_LANES = 2 * FILTERS, 4 * FILTERS
_MOST_WEIGHT = (2**15 - 1) // 127
"""Of one sign, in one lane of a span. Inputs are from 0 to 127."""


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


_add_pair, _add_quad = (
    _adding(1, simd.dot_words),
    _adding(4, simd.dot_words if simd.HAS_VNNI else simd.dot_bytes),
)


@borrowing
def add_pairs(
    sums: Any, values: HostArray, start: int, step: int, weights: HostArray, rows: tuple[int, int], ahead: int
) -> Any:
    """Each of `sums` plus words of two int16, times the `rows` of weights: the first and their count.

    For each row, a quarter of a row of weights is fetched into the cache, from the row `ahead` on.
    """
    first, count = rows
    for row in range(count):
        simd.prefetch(weights, (4 * ahead + row) * (_SHORT_LANES // 4))
        taps = simd.load(weights, (first + row) * _SHORT_LANES, _SHORT_LANES)
        sums = _add_pair(sums, values, start + row, step, taps)
    return sums


@borrowing
def _add_quads(
    sums: Any, values: HostArray, start: int, step: int, weights: HostArray, places: HostArray, rows: range
) -> Any:
    """Each of `sums` plus the quads at `places` from `start`, times the `rows` of weights."""
    for row in rows:
        taps = simd.load(weights, row * _QUAD_LANES, _QUAD_LANES)
        sums = _add_quad(sums, values, start + places[np.uint64(row)], step, taps)
    return sums


@borrowing
def _add_quads_in_16_bits(
    sums: Any, values: HostArray, start: int, step: int, weights: HostArray, places: HostArray, rows: range
) -> Any:
    zero, one = simd.splat(np.int16(0), _SHORT_LANES), simd.splat(np.int16(1), _SHORT_LANES)
    short = _add_quads((zero, zero, zero, zero, zero, zero), values, start, step, weights, places, rows)
    return (
        sums[0] + simd.dot_pairs(short[0], one),
        sums[1] + simd.dot_pairs(short[1], one),
        sums[2] + simd.dot_pairs(short[2], one),
        sums[3] + simd.dot_pairs(short[3], one),
        sums[4] + simd.dot_pairs(short[4], one),
        sums[5] + simd.dot_pairs(short[5], one),
    )


add_quads = _add_quads if simd.HAS_VNNI else _add_quads_in_16_bits


class QuadSpans(NamedTuple):
    weights: HostArray
    """As `grouped` gives them, with each group's rows in the order of its spans."""
    quads: HostArray
    """For each row, its line of the filter and its quad in that line."""
    stops: HostArray
    """For each row, where its span ends. Rows are counted through all groups."""


def _span_numbers(rows: HostArray) -> HostArray:
    """For int8 (groups, rows, lanes). The heaviest go first, each to the first span that has room."""
    signed = np.concatenate([rows, -rows.astype(np.int16)], axis=2).clip(min=0)
    loads = signed[..., ::2] + signed[..., 1::2]
    totals, numbers, groups = np.zeros_like(loads), np.zeros(rows.shape[:2], np.int64), np.arange(len(rows))
    for row in np.argsort(-loads.max(axis=2), axis=1, kind="stable").T:
        own = loads[groups, row]
        has_room = (totals[:, : numbers.max() + 2] + own[:, None]).max(axis=2) <= _MOST_WEIGHT
        numbers[groups, row] = span = has_room.argmax(axis=1)
        totals[groups, span] += own
    return numbers


def in_spans(weights: HostArray) -> QuadSpans:
    """From int8 (lines, quads, filters, 4)."""
    groups = grouped(weights)
    rows = groups.reshape(len(groups), -1, groups.shape[3])
    numbers = np.zeros(rows.shape[:2], np.int64) if simd.HAS_VNNI else _span_numbers(rows)
    order = np.argsort(numbers, axis=1, kind="stable")
    rows[:] = np.take_along_axis(rows, order[..., None], axis=1)
    spans = (np.sort(numbers, axis=1) + np.arange(len(rows))[:, None] * rows.shape[1]).ravel()
    quads = np.column_stack(np.divmod(order.ravel(), groups.shape[2]))
    return QuadSpans(groups, quads, np.searchsorted(spans, spans, "right"))
