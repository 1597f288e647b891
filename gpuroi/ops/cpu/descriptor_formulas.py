"""From a superpixel's integer totals to its descriptor. kernels/descriptor.cu has the same steps."""

import math

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled, inlined
from gpuroi.ops.descriptor import GREY_LEVELS, LOG_BITS

# Sums over pixels. x and y count from the corner of the 3 × 3 cells around the home cell.
RED, BLUE, GREEN, GREY, AREA, Y, X, XY, XX, YY, GREY_SQUARED = range(11)
# Pixel edges that the outline crosses, and how the neighbors share them.
STRAIGHT_CUTS, NEIGHBORS, BORDER, BORDER_SQUARED = range(11, 15)
# Sums over the pairs of adjacent pixels, of their grey levels' sum and difference.
PAIRS, SUM, SUM_SQUARED, DIFFERENCE, DIFFERENCE_SQUARED, CLOSENESS = range(15, 21)
# Sums of count² and of count × log2(count), over the symmetric matrix and its three marginals.
ENERGY, JOINT_LOGS, LEVEL_LOGS, SUM_LOGS, DIFFERENCE_LOGS = range(21, 26)
TOTALS = 26

CLOSENESS_ONE = 1 << 30


@inlined
def _covariance(count: int, first: int, second: int, product: int) -> float:
    return (count * product - first * second) / (count * count)


@inlined
def _entropy(count: int, count_logs: int, logs: HostArray) -> float:
    return float(count * logs[count] - count_logs) / (count << LOG_BITS)


@inlined
def _exp(x: float) -> float:
    """For -10 <= x <= 0, from + and × alone: the two devices' libraries round differently."""
    t = x / 128
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120)))))
    for _ in range(7):
        power *= power
    return power


@compiled
def write_descriptor(totals: HostArray, logs: HostArray, out: HostArray, slot: int) -> None:
    area, pairs = totals[AREA], totals[PAIRS]
    out[slot, 0] = totals[RED] / area
    out[slot, 1] = totals[GREEN] / area
    out[slot, 2] = totals[BLUE] / area
    out[slot, 3] = totals[GREY] / area
    out[slot, 4] = _covariance(area, totals[GREY], totals[GREY], totals[GREY_SQUARED])

    if pairs == 0:
        # A single pixel counts as a flat patch.
        for feature in range(5, 18):
            out[slot, feature] = 0
        out[slot, 5] = out[slot, 7] = out[slot, 9] = 1
        out[slot, 10] = 2 * (totals[GREY] * GREY_LEVELS >> 8)
    else:
        contrast = totals[DIFFERENCE_SQUARED] / pairs
        sum_variance = _covariance(pairs, totals[SUM], totals[SUM], totals[SUM_SQUARED])
        spread = sum_variance + contrast
        entropy = _entropy(2 * pairs, totals[JOINT_LOGS], logs)
        level_entropy = _entropy(2 * pairs, totals[LEVEL_LOGS], logs)
        information = max(2 * level_entropy - entropy, 0.0)
        out[slot, 5] = totals[ENERGY] / (4 * pairs * pairs)
        out[slot, 6] = contrast
        out[slot, 7] = (sum_variance - contrast) / spread if spread > 0 else 1.0
        out[slot, 8] = spread / 4
        out[slot, 9] = totals[CLOSENESS] / (pairs * CLOSENESS_ONE)
        out[slot, 10] = totals[SUM] / pairs
        out[slot, 11] = sum_variance
        out[slot, 12] = _entropy(pairs, totals[SUM_LOGS], logs)
        out[slot, 13] = entropy
        out[slot, 14] = _covariance(pairs, totals[DIFFERENCE], totals[DIFFERENCE], totals[DIFFERENCE_SQUARED])
        out[slot, 15] = _entropy(pairs, totals[DIFFERENCE_LOGS], logs)
        out[slot, 16] = (0 - information) / level_entropy if level_entropy > 0 else 0.0
        out[slot, 17] = math.sqrt(1 - _exp(-2 * information))

    # Crofton's formula. Each of a pixel's eight neighbors is either one end of a pair or a cut.
    diagonal_cuts = 8 * area - 2 * pairs - totals[STRAIGHT_CUTS]
    perimeter = (totals[STRAIGHT_CUTS] + diagonal_cuts * math.sqrt(0.5)) * (np.pi / 8)
    xx = _covariance(area, totals[X], totals[X], totals[XX])
    xy = _covariance(area, totals[X], totals[Y], totals[XY])
    yy = _covariance(area, totals[Y], totals[Y], totals[YY])
    axes_gap = math.sqrt((xx - yy) * (xx - yy) + 4 * xy * xy)
    out[slot, 18] = 4 * np.pi * area / (perimeter * perimeter)
    out[slot, 19] = math.sqrt(2 * axes_gap / (xx + yy + axes_gap)) if area > 1 else 0.0
    out[slot, 20] = area
    out[slot, 21] = perimeter
    out[slot, 22] = totals[NEIGHBORS]
    out[slot, 23] = _covariance(
        max(totals[NEIGHBORS], 1), totals[BORDER], totals[BORDER], totals[BORDER_SQUARED]
    )
