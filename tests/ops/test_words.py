import numpy as np
import pytest

from gpuroi.ops.words import nearest_words, quantize
from tests.parity import assert_both_give


def test_quantize_rounds_and_clips(cupy):
    rng = np.random.default_rng(0)
    values, mean, scale = (rng.normal(0, 9, shape).astype(np.float32) for shape in ((5, 7, 24), 24, 24))
    expected = np.floor((values - mean) * scale + np.float32(0.5)).clip(-127, 127)
    assert_both_give(expected, cupy, quantize, values, mean, scale)


@pytest.mark.parametrize(
    ("count", "dimensions", "limit"), [(1, 4, 128), (200, 24, 128), (256, 384, 128), (37, 4, 2)]
)
def test_nearest_word_with_ties_to_the_lower(cupy, count, dimensions, limit):
    rng = np.random.default_rng(count)
    points, codebook = (rng.integers(1 - limit, limit, (n, dimensions), np.int8) for n in (75, count))
    distances = ((points[:, None].astype(int) - codebook) ** 2).sum(-1)
    assert_both_give((distances.argmin(1), distances.min(1)), cupy, nearest_words, points, codebook)
