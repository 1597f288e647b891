"""Ring histograms and the correlogram from all distances between centers."""

import math
from itertools import combinations

import numpy as np


def ring_histograms(word_map, rings):
    row, column = np.indices(word_map.area.shape).reshape(2, -1)
    points = word_map.centers.reshape(-1, 2) + 16 * word_map.cell_px * np.column_stack([column, row])
    words, radius = word_map.words.ravel(), 16 * rings.radius_px
    counts, members = np.zeros((len(points), rings.count, rings.words), int), []

    def ring(a, b, span):
        return math.isqrt(rings.count**2 * int(((points[a] - points[b]) ** 2).sum())) // span

    for slot, point in enumerate(points):
        inside = np.flatnonzero((((points - point) ** 2).sum(1) < radius**2) & (word_map.area.ravel() > 0))
        members.append(len(inside))
        if rings.pairs:
            for a, b in combinations(inside, 2):
                if words[a] == words[b]:
                    counts[slot, ring(a, b, 2 * radius), words[a]] += 1
        else:
            for other in inside:
                counts[slot, ring(slot, other, radius), words[other]] += 1
    return counts.reshape(len(points), -1), np.array(members)
