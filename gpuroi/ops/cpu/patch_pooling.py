"""The Numba twin of kernels/patch_pooling.cu."""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.blocks import AREA, TWICE_X, TWICE_Y
from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.threads import banded, compiled, inlined
from gpuroi.ops.patch_features import FEATURES
from gpuroi.ops.patch_pooling import PROBES

_LANES = 128


@inlined
def _near(center: int, radius_px: int, step_px: int, count: int) -> range:
    return range(max(center - radius_px, 0) // step_px, min((center + radius_px) // step_px + 1, count))


@inlined
def _tent(index: int, center: int, radius_px: int, step_px: int) -> int:
    return max(radius_px - abs(index * step_px + step_px // 2 - center), 0)


@inlined
def _weighted(features: HostArray, at: int, weight: int) -> HostArray:
    return simd.convert(simd.load(features, at, _LANES), np.uint32) * weight  # type: ignore[no-any-return]


@inlined
def _add(sums: HostArray, first: int, values: HostArray, weight: int) -> None:
    simd.store(sums, first, simd.load(sums, first, _LANES) + simd.convert(values, np.float64) * float(weight))


@compiled
def _add_tent(sums: HostArray, features: HostArray, x: int, y: int, radius_px: int, step_px: int) -> int:
    rows, columns = features.shape[:2]
    near_rows, near_columns = _near(y, radius_px, step_px, rows), _near(x, radius_px, step_px, columns)
    down = across = 0
    for column in near_columns:
        across += _tent(column, x, radius_px, step_px)
    for row in near_rows:
        down += _tent(row, y, radius_px, step_px)
        for first in range(0, FEATURES, _LANES):
            # Within the settings' limits, one row's sum fits 32 bits.
            line = simd.splat(np.uint32(0), _LANES)
            for column in near_columns:
                at = (row * columns + column) * FEATURES + first
                line += _weighted(features, at, _tent(column, x, radius_px, step_px))
            _add(sums, first, line, _tent(row, y, radius_px, step_px))
    return down * across


@inlined
def _finish(sums: HostArray, total: int, descriptor: HostArray) -> None:
    for index in range(FEATURES):
        descriptor[index] = np.int32(np.sqrt(sums[index] / total))
        sums[index] = 0


@banded
def pool_patches(
    start: int, stop: int, features: HostArray, superpixels: Any, rules: tuple[int, ...], pooled: HostArray
) -> None:
    probed, totals, wanted = superpixels
    step_px, least_probes, reach_px, context_px = rules
    sums = np.zeros(FEATURES)  # whole numbers below 2**53, so exact
    for index in range(start, stop):
        label = wanted[index]
        twice_area = 2 * totals[label, AREA]
        x, y = totals[label, TWICE_X] // twice_area, totals[label, TWICE_Y] // twice_area
        total = 0
        for row in _near(y, reach_px, step_px, features.shape[0]):
            for column in _near(x, reach_px, step_px, features.shape[1]):
                found = simd.splat(np.int32(0), PROBES)
                for dy in range(PROBES):
                    at = (PROBES * row + dy) * probed.shape[1] + PROBES * column
                    found += simd.convert(simd.load(probed, at, PROBES) == label, np.int32)
                hits = simd.sum_lanes(found)
                if hits >= least_probes:
                    at = (row * features.shape[1] + column) * FEATURES
                    for first in range(0, FEATURES, _LANES):
                        _add(sums, first, _weighted(features, at + first, hits), 1)
                    total += hits
        if not total:
            total = _add_tent(sums, features, x, y, step_px, step_px)
        _finish(sums, total, pooled[index])
        if context_px:
            _finish(sums, _add_tent(sums, features, x, y, context_px, step_px), pooled[index, FEATURES:])
