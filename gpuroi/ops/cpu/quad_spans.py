"""Ordering a filter's quads into spans, each of which `add_quads` sums at once.

Without VNNI, bytes' products come out in 16 bits, and widening them costs as much again. So they are summed
in 16 bits for as long as no input could overflow that, which the weights alone decide.
"""

from typing import NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.dot_products import HAS_VNNI
from gpuroi.ops.cpu.filter_groups import grouped

_MOST_WEIGHT = (2**15 - 1) // 127
"""Of one sign, in one lane of a span. Inputs are from 0 to 127."""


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
    numbers = np.zeros(rows.shape[:2], np.int64) if HAS_VNNI else _span_numbers(rows)
    order = np.argsort(numbers, axis=1, kind="stable")
    rows[:] = np.take_along_axis(rows, order[..., None], axis=1)
    spans = (np.sort(numbers, axis=1) + np.arange(len(rows))[:, None] * rows.shape[1]).ravel()
    quads = np.column_stack(np.divmod(order.ravel(), groups.shape[2]))
    return QuadSpans(groups, quads, np.searchsorted(spans, spans, "right"))
