from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.rings import Rings, WordMap

_NO_TABLE = np.zeros((0, 0), np.int32)


@inlined
def _neighbor_bins(
    slot: int, word_map: Any, sizes: tuple[int, ...], edges: HostArray, bins: HostArray, offsets: HostArray
) -> int:
    """List the bin and the offset (x, y) of each superpixel in the window, 16 candidates at a time."""
    centers, area, words = word_map
    cell, reach, radius, word_count = sizes
    rows, columns = area.shape
    row, column = slot // columns, slot % columns
    lanes = simd.iota(np.int16, 32)
    is_y = lanes & 1 == 1
    own = simd.select(is_y, simd.splat(centers[row, column, 1], 32), centers[row, column, 0])
    last, members = min(column + reach, columns - 1), 0
    row_bins, row_offsets = bins[-16:], offsets[-16:]
    for y in range(max(row - reach, 0), min(row + reach + 1, rows)):
        for x in range(max(column - reach, 0), last + 1, 16):
            at = y * columns + x
            cells = simd.select(is_y, y - row, (lanes >> 1) + (x - column))
            offset = simd.load_within(centers, 2 * at, 32) + cells * cell - own
            distance = simd.dot_pairs(offset, offset)
            inside = (distance < radius * radius) & (simd.load_within(area, at, 16) > 0)
            found = simd.to_bits(inside & (simd.iota(np.int32, 16) <= last - x))
            if not found:
                continue
            found_bins = simd.convert(simd.load_within(words, at, 16), np.int32)
            for edge in edges:
                found_bins += simd.select(distance >= edge, simd.splat(np.int32(word_count), 16), 0)
            simd.store(row_bins, 0, found_bins)
            simd.store(row_offsets, 0, offset)
            while found:
                lane = np.uint64(simd.lowest_bit(found))
                bins[np.uint64(members)], offsets[np.uint64(members)] = row_bins[lane], row_offsets[lane]
                members += 1
                found &= found - 1
    return members


@compiled
def _pair_bins(
    words: HostArray, offsets: HostArray, word_count: int, edges: HostArray, bins: HostArray
) -> int:
    """List a bin for each two superpixels of the window that have the same word."""
    points = offsets.view(np.int16)
    latest, earlier = np.full(word_count, -1), np.empty(len(words), np.int64)
    pairs = 0
    for index, word in enumerate(words):
        other = earlier[index] = latest[word]
        latest[word] = index
        while other >= 0:
            dx, dy = points[2 * index] - points[2 * other], points[2 * index + 1] - points[2 * other + 1]
            bins[pairs] = word
            for edge in edges:
                bins[pairs] += word_count * (dx * dx + dy * dy >= edge)
            pairs += 1
            other = earlier[other]
    return pairs


@compiled
def _gather(
    start: int, stop: int, word_map: Any, window: Any, slots: HostArray, table: HostArray, outputs: Any
) -> None:
    sizes, edges, pairs = window
    results, members = outputs
    candidates = (2 * sizes[1] + 1) ** 2
    neighbors, offsets = np.empty(candidates + 16, np.int32), np.empty(candidates + 16, np.int32)
    bins = np.empty(candidates**2 // 2, np.int32) if pairs else neighbors
    neighbor_edges = edges[:0] if pairs else edges
    units = table.shape[1]
    for index in range(start, stop):
        count = _neighbor_bins(slots[index], word_map, sizes, neighbor_edges, neighbors, offsets)
        members[index] = count
        if pairs:
            count = _pair_bins(neighbors[:count], offsets, sizes[3], edges, bins)
        if not units:
            for entry in range(count):
                results[index, bins[entry]] += 1
        for unit in range(0, units, 16):
            total = simd.splat(np.int32(0), 16)
            for entry in range(count):
                total = total + simd.load(table, bins[entry] * units + unit, 16)
            mean = simd.convert(total, np.float64) / max(members[index], 1)
            simd.store(results, index * units + unit, simd.convert(mean, np.int32))


def gather(word_map: WordMap, rings: Rings, slots: HostArray, table: HostArray | None, outputs: Any) -> None:
    sizes = 16 * word_map.cell_px, rings.reach_cells(word_map.cell_px), 16 * rings.radius_px, rings.words
    table = _NO_TABLE if table is None else table
    in_bands(_gather, len(slots), word_map[:3], (sizes, rings.edges(), rings.pairs), slots, table, outputs)
