"""The words of the superpixels around a superpixel, by their distance from it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuroi.ops import transfer
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, warp_per_item
from gpuroi.ops.slic import REACH_CELLS


class WordMap(NamedTuple):
    """Superpixels by home cell: the centers and areas of `describe`, and a uint8 word each."""

    centers: Array
    area: Array
    words: Array
    cell_px: int


@dataclass(frozen=True)
class Rings:
    """A circular window, and how its contents are sorted into `count * words` bins."""

    radius_px: int
    count: int
    words: int
    pairs: bool = False
    """Count the window's pairs of like words, by their distance up to its diameter: the correlogram."""

    def reach_cells(self, cell_px: int) -> int:
        """At most 15: a row of candidates has to fit 32 lanes."""
        return math.ceil(self.radius_px / cell_px) + 2 * REACH_CELLS

    def edges(self) -> HostArray:
        """The least squared distance, in (1/16 px)², of each ring but the first."""
        span = 16 * self.radius_px * (2 if self.pairs else 1)
        return (-(-((np.arange(1, self.count) * span) ** 2) // self.count**2)).astype(np.int32)


def ring_histograms(word_map: WordMap, rings: Rings, slots: Array) -> tuple[Array, Array]:
    """For each of the int32 `slots`, its int32 counts by ring and word, and the superpixels in its window.

    A superpixel is in its own window. A neighbor at distance d < radius is in ring floor(count * d / radius).
    """
    counts = array_module(slots).zeros((len(slots), rings.count * rings.words), np.int32)
    return counts, _gather(word_map, rings, slots, None, counts)


def ring_sums(word_map: WordMap, rings: Rings, slots: Array, table: Array) -> Array:
    """`counts @ table / members`, rounded towards zero, for an int32 table of (bins, units)."""
    sums = array_module(slots).empty((len(slots), table.shape[1]), np.int32)
    _gather(word_map, rings, slots, table, sums)
    return sums


def _gather(word_map: WordMap, rings: Rings, slots: Array, table: Array | None, results: Array) -> Array:
    """Fills `results`, and gives the number of superpixels in each window."""
    members = array_module(slots).empty(len(slots), np.int32)
    if not on_device(slots):
        twin("rings").gather(word_map, rings, slots, table, (results, members))
        return members
    rows, columns = word_map.area.shape
    around = *word_map[:3], columns, rows, 16 * word_map.cell_px, 16 * rings.radius_px
    bins = transfer.table(slots, Rings.edges, rings), rings.count, rings.words
    arguments = *around, *bins, len(slots), results.shape[1], slots, table, results, members
    defines = {"REACH": rings.reach_cells(word_map.cell_px), "PAIRS": int(rings.pairs)}
    launch("rings", "gather", *warp_per_item(len(slots), 4), *arguments, **defines)
    return members
