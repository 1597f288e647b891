import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from llvmlite.binding import get_host_cpu_features

from gpuroi.ops.arrays import array_module
from gpuroi.ops.convolve import Filters, convolve, root_means, stem
from tests.parity import assert_both_give
from tests.reference import convolve as reference

SHAPES = [(1, 1), (2, 7), (13, 38)]


def drawn_filters(rng, size, channels, count):
    """Their results mostly lie within 7 bits, and pass both ends."""
    weights = rng.integers(-127, 128, (size, size, channels // 4, count, 4), np.int8)
    biases = rng.integers(-9999, 9999, count) - 64 * weights.sum(axis=(0, 1, 2, 4))
    shifts = int(np.log2(45 * size * channels**0.5)) + rng.integers(0, 2, count, np.int32)
    return Filters(weights, biases.astype(np.int32), shifts)


def with_filters(operation, filters):
    def run(values, *more):
        more = (each.copy() if hasattr(each, "copy") else each for each in more)  # One may be added to.
        return operation(values, Filters(*map(array_module(values).asarray, filters)), *more)

    return run


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("size", "channels", "count", "stride", "first", "lowest"),
    [
        (3, 64, 64, 1, 0, 0),
        (3, 128, 128, 1, 0, -128),
        (3, 8, 128, 2, 0, 0),
        (3, 128, 64, 2, 1, 0),
        (1, 68, 192, 2, 1, -128),
    ],
)
def test_convolve_matches_the_reference(cupy, shape, size, channels, count, stride, first, lowest):
    rng = np.random.default_rng(shape)
    values, filters = (
        rng.integers(0, 128, (*shape, channels), np.int8),
        drawn_filters(rng, size, channels, count),
    )
    expected = reference.convolve(values, filters, stride, first, 0, lowest)
    assert_both_give(expected, cupy, with_filters(convolve, filters), values, stride, first, None, lowest)
    added = rng.integers(-128, 128, expected.shape, np.int8)
    expected = reference.convolve(values, filters, stride, first, added, lowest)
    assert_both_give(expected, cupy, with_filters(convolve, filters), values, stride, first, added, lowest)


@pytest.mark.parametrize("largest", [127, 114], ids=["direct", "Winograd"])
def test_the_largest_products_do_not_saturate(cupy, largest):
    signs = np.resize(np.int8([largest, -largest]), 64)
    weights = np.broadcast_to(signs[:, None], (3, 3, 64, 64, 4)).copy()
    filters = Filters(weights, np.zeros(64, np.int32), np.full(64, 19, np.int32))
    expected = np.broadcast_to(9 * 256 * 127 * signs.astype(int) >> 19, (2, 2, 64))
    values = np.full((2, 2, 256), 127, np.int8)
    assert_both_give(expected, cupy, with_filters(convolve, filters), values, 1, 0, None, -128)


@pytest.mark.parametrize("weight", [1, 43, 44, 64, 65])
def test_products_that_are_summed_in_16_bits_do_not_overflow(weight):
    """Six of 43 just fit."""
    signs = np.resize(np.int8([weight, -weight, 0, 1]), 64)
    weights = np.broadcast_to(signs[:, None], (3, 3, 16, 64, 4)).copy()
    filters = Filters(weights, np.zeros(64, np.int32), np.full(64, 16, np.int32))
    expected = np.broadcast_to(9 * 64 * 127 * signs.astype(int) >> 16, (2, 4, 64))
    np.testing.assert_equal(convolve(np.full((4, 8, 64), 127, np.int8), filters, 2, lowest=-128), expected)


def test_the_sharpest_patterns_do_not_saturate(cupy):
    rng = np.random.default_rng(0)
    weights = rng.choice(np.int8([-128, 127]), (3, 3, 1, 64, 1)).repeat(16, 2).repeat(4, 4)
    filters = Filters(weights, np.zeros(64, np.int32), np.full(64, 17, np.int32))
    values = rng.choice(np.int8([0, 127]), (24, 24, 1)).repeat(64, 2)
    expected = reference.convolve(values, filters, 1, 0, 0, -128)
    assert_both_give(expected, cupy, with_filters(convolve, filters), values, 1, 0, None, -128)


@pytest.mark.parametrize("shape", [*SHAPES, (40, 64), (43, 17)])
def test_stem_matches_the_reference(cupy, shape):
    rng = np.random.default_rng(shape)
    rgb, filters = rng.integers(0, 256, (*shape, 3), np.uint8), drawn_filters(rng, 7, 4, 64)
    assert_both_give(reference.stem(rgb, filters), cupy, with_filters(stem, filters), rgb)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("cell", [1, 2])
def test_root_means_match_the_reference(cupy, shape, cell):
    values = np.random.default_rng(shape).integers(-100, 200, (*shape, 128)).clip(0, 127).astype(np.int8)
    values[..., 5] = 127
    assert_both_give(reference.root_means(values, cell), cupy, root_means, values, cell)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86's instruction sets")
@pytest.mark.parametrize(
    "without",
    [
        ("avx512vnni", "avxvnni"),
        ("avx512", "evex"),
        ("avx512", "evex", "avxvnni"),
        ("avx", "evex", "v", "fma", "f16c"),
    ],
    ids=["AVX-512", "AVX-VNNI", "AVX2", "SSE"],
)
def test_older_processors_agree(without, tmp_path):
    features = get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(("avx10", "amx", *without))})
    older = {"NUMBA_CPU_FEATURES": features.flatten(), "NUMBA_CACHE_DIR": str(tmp_path)}
    chosen = "emulated and (saturate or convolve_matches)"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen],
        env=os.environ | older,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
