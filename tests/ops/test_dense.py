import numpy as np
import pytest

from gpuroi.ops.dense import dense, readout
from tests.parity import assert_both_give


@pytest.mark.parametrize(("rows", "dimensions", "units"), [(1, 8, 16), (67, 24, 80), (130, 576, 48)])
def test_dense_is_a_matrix_product(cupy, rows, dimensions, units):
    rng = np.random.default_rng(rows)
    values = rng.integers(-127, 128, (rows, dimensions), np.int8)
    weights = rng.integers(-32767, 32768, (units, dimensions), np.int16)
    assert_both_give(values.astype(int) @ weights.T >> 6, cupy, dense, values, weights)


def test_readout_looks_up_the_rectified_sum(cupy):
    rng = np.random.default_rng(0)
    units, biases, weights = (rng.integers(-(2**15), 2**15, shape, np.int32) for shape in ((99, 48), 48, 48))
    table, offset = rng.integers(0, 256, 2048, np.uint8), 3 << 28
    entry = (np.maximum(units.astype(int) + biases, 0) @ weights + offset) // 2**22 + 1024
    assert_both_give(table[entry.clip(0, 2047)], cupy, readout, units, biases, weights, offset, table)
