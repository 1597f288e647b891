import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpuroi.ops.cuda.launch import launch


def test_threads_that_start_together_compile_a_kernel_once(emulated_cupy, monkeypatch):
    compiled, launched = [], []

    class SlowModule:
        def __init__(self, **source):
            pass

        def get_function(self, name):
            compiled.append(name)
            time.sleep(0.05)
            return lambda grid, block, arguments: launched.append(arguments[2])

    monkeypatch.setattr(emulated_cupy, "RawModule", SlowModule)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda number: launch("paint", "paint", (1,), (1,), *[number] * 8, ONLY_HERE=1), range(8)
            )
        )
    assert compiled == ["paint"]
    assert sorted(launched) == list(range(8))


def test_numbers_take_the_kernel_s_types_and_none_is_a_null_pointer(cupy):
    values, limits = cupy.asarray(np.int32([[1, 5], [1, 2]])), cupy.asarray(np.int32([3, 3]))
    over = cupy.empty(2, bool)
    launch("outliers", "over_limits", (1,), (32,), values, limits, None, np.int16(2), 2, over)
    assert over.get().tolist() == [True, False]


def test_a_missing_argument_is_refused_before_the_kernel_reads_past_them(cupy):
    with pytest.raises(ValueError, match="shorter"):
        launch("outliers", "over_limits", (1,), (32,), cupy.empty(2, np.int32))
