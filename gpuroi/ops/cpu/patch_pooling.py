"""The Numba twin of kernels/patch_pooling.cu."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.block_statistics import AREA, TWICE_X, TWICE_Y
from gpuroi.ops.cpu.threads import compiled, in_bands, inlined
from gpuroi.ops.patch_features import FEATURES
from gpuroi.ops.patch_pooling import PROBES


@inlined
def _near(center: int, radius_px: int, step_px: int, count: int) -> range:
    return range(max(center - radius_px, 0) // step_px, min((center + radius_px) // step_px + 1, count))


@inlined
def _tent(index: int, center: int, radius_px: int, step_px: int) -> int:
    return max(radius_px - abs(index * step_px + step_px // 2 - center), 0)


@inlined
def _add(sums: HostArray, features: HostArray, row: int, column: int, weight: int) -> None:
    for index in range(FEATURES):
        sums[index] += np.uint32(weight) * np.uint32(features[np.uint64(row), np.uint64(column), index])


@compiled
def _add_tent(sums: HostArray, features: HostArray, x: int, y: int, radius_px: int, step_px: int) -> int:
    total = 0
    for row in _near(y, radius_px, step_px, features.shape[0]):
        for column in _near(x, radius_px, step_px, features.shape[1]):
            weight = _tent(row, y, radius_px, step_px) * _tent(column, x, radius_px, step_px)
            if weight:
                _add(sums, features, row, column, weight)
                total += weight
    return total


@inlined
def _finish(sums: HostArray, total: int, descriptor: HostArray) -> None:
    for index in range(FEATURES):
        descriptor[index] = np.int32(np.sqrt(sums[index] / total))
        sums[index] = 0


@compiled
def _pool(
    start: int,
    stop: int,
    features: HostArray,
    probed: HostArray,
    totals: HostArray,
    wanted: HostArray,
    step_px: int,
    least_probes: int,
    reach_px: int,
    context_px: int,
    descriptors: HostArray,
) -> None:
    sums = np.zeros(FEATURES, np.int64)
    for index in range(start, stop):
        label = wanted[index]
        twice_area = 2 * totals[label, AREA]
        x, y = totals[label, TWICE_X] // twice_area, totals[label, TWICE_Y] // twice_area
        total = 0
        for row in _near(y, reach_px, step_px, features.shape[0]):
            for column in _near(x, reach_px, step_px, features.shape[1]):
                hits = 0
                for dy in range(PROBES):
                    for dx in range(PROBES):
                        hits += probed[np.uint64(PROBES * row + dy), np.uint64(PROBES * column + dx)] == label
                if hits >= least_probes:
                    _add(sums, features, row, column, hits)
                    total += hits
        if not total:
            total = _add_tent(sums, features, x, y, step_px, step_px)
        _finish(sums, total, descriptors[index])
        if context_px:
            _finish(sums, _add_tent(sums, features, x, y, context_px, step_px), descriptors[index, FEATURES:])


def pool_patches(
    features: HostArray,
    probed: HostArray,
    totals: HostArray,
    wanted: HostArray,
    rules: tuple[int, int, int, int],
    values: int,
) -> HostArray:
    descriptors = np.empty((len(wanted), values), np.uint8)
    in_bands(_pool, len(wanted), features, probed, totals, wanted, *rules, descriptors)
    return descriptors
