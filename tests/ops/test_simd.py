import numba
import numpy as np

from gpuroi.ops.cpu import simd
from gpuroi.ops.cpu.simd import dot_pairs

interleave = simd.shuffle([lane // 2 + 16 * (lane % 2) for lane in range(32)])
RANDOM = np.random.default_rng(0)


def test_lanes_keep_their_width_and_sign():
    @numba.njit
    def run(signed, unsigned, out):
        x, y = simd.load(signed, 1, 16), simd.load(unsigned, 0, 16)
        total = x * x - 3
        total += 7 ^ -x
        simd.store(out, 0, total >> 2)
        simd.store(out, 16, simd.convert(y + 200 >> 1, np.int16))
        simd.store(out, 32, simd.select(~(y < 128) & (x != 0), simd.maximum(x, 5), -1))
        simd.store(out, 48, simd.convert(simd.convert(x, np.float32) / 4, np.int16))
        return (
            simd.to_bits(x > 0),
            simd.sum_lanes(simd.convert(y, np.int32)),
            simd.min_lanes(x),
        )

    signed = RANDOM.integers(-30000, 30000, 17).astype(np.int16)
    x, y = signed[1:], RANDOM.integers(0, 256, 16).astype(np.uint8)
    out = np.zeros((4, 16), np.int16)
    bits = sum(1 << int(lane) for lane in np.flatnonzero(x > 0))
    assert run(signed, y, out) == (bits, y.sum(), x.min())
    expected = [
        (x * x - 3 + (7 ^ -x)) >> 2,
        y + 200 >> 1,
        np.where(y >= 128, np.maximum(x, 5), -1),
        np.trunc(x / 4),
    ]
    np.testing.assert_array_equal(out, expected)


def test_lanes_move_and_pair_up():
    @numba.njit
    def run(values, indices, out):
        x, at = simd.load(values, 0, 16), simd.load(indices, 0, 16)
        pairs = simd.bitcast(simd.splat(np.int32(3 - (2 << 16)), 16), np.int16)
        simd.store(out, 0, dot_pairs(interleave(x, simd.iota(np.int16, 16)), pairs))
        simd.store(out, 16, simd.convert(simd.gather(values, at), np.int32))
        simd.store(out, 32, simd.count_ones(at) + simd.convert(simd.from_bits(0b101, 16), np.int32))
        return simd.lane(x, 3), simd.lowest_bit(indices[0] | 64), simd.count_ones(indices[0] | 64)

    values = RANDOM.integers(-30000, 30000, 16).astype(np.int16)
    indices = np.array([12, *RANDOM.integers(0, 16, 15)], np.int32)
    out = np.zeros((3, 16), np.int32)
    assert run(values, indices, out) == (values[3], 2, 3)
    ones = np.bitwise_count(indices) + np.isin(np.arange(16), [0, 2])
    expected = [3 * values.astype(int) - 2 * np.arange(16), values[indices], ones]
    np.testing.assert_array_equal(out, expected)


def test_the_ends_of_arrays_are_respected():
    @numba.njit
    def run(values, index, count, out):
        simd.prefetch(values, index + 1000)
        simd.store_first(out, 0, simd.absolute(simd.load_within(values, index, 16)), count)

    memory = -np.arange(1, 41, dtype=np.int32)
    for index, count in [(0, 16), (4, 99), (5, 16), (19, 3), (2, 0)]:
        out = np.full(20, -1, np.int32)
        run(memory[:20], index, count, out)
        written = np.pad(-memory[index:20], (0, 16))[: min(count, 16)]
        np.testing.assert_array_equal(out, np.pad(written, (0, 20 - len(written)), constant_values=-1))
