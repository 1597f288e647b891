import zlib

import numpy as np
import pytest

from gpuroi.ops.cpu.map_blocks import BLOCK_PX
from gpuroi.results.probability import deflated


def read_by_zlib(stream):
    return (
        np.frombuffer(zlib.decompress(stream), np.uint8).reshape(BLOCK_PX, -1).cumsum(axis=1, dtype=np.uint8)
    )


@pytest.mark.parametrize("seed", range(12))
def test_zlib_reads_back_runs_of_any_length_and_rows_that_partly_repeat(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 2**seed + 1, BLOCK_PX**2)
    values = rng.integers(0, 256, len(lengths), np.uint8)
    block = values[np.cumsum(lengths).searchsorted(np.arange(BLOCK_PX**2))].reshape(BLOCK_PX, BLOCK_PX)
    for row in range(1, BLOCK_PX * (seed % 2)):
        start, stop = np.sort(rng.integers(BLOCK_PX + 1, size=2))
        block[row, start:stop] = block[row - 1, start:stop]
    for each in (block, block.cumsum(axis=1, dtype=np.uint8)):
        assert np.array_equal(read_by_zlib(deflated(each)), each)


def test_the_longest_codes_fit_and_a_flat_block_is_small():
    noise = np.random.default_rng(0).integers(0, 256, (BLOCK_PX, BLOCK_PX), np.uint8)
    assert np.array_equal(read_by_zlib(deflated(noise)), noise)
    assert len(deflated(np.zeros_like(noise))) < 640


@pytest.mark.parametrize("slope", [1, 12])
def test_gentle_and_steep_slopes_take_little_more_than_zlib_needs(slope):
    rng = np.random.default_rng(0)
    differences = np.rint(rng.laplace(0, slope, (BLOCK_PX, BLOCK_PX)) * rng.random((BLOCK_PX, BLOCK_PX)) ** 2)
    block = (differences := differences.astype(np.int8).view(np.uint8)).cumsum(axis=1, dtype=np.uint8)
    assert np.array_equal(read_by_zlib(stream := deflated(block)), block)
    assert len(stream) < 1.1 * len(zlib.compress(differences.tobytes()))
