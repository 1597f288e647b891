import time
from concurrent.futures import ThreadPoolExecutor

from gpuroi.ops.cuda.launch import launch


def test_threads_that_start_together_compile_a_kernel_once(emulated_cupy, monkeypatch):
    compiled, launched = [], []

    class SlowModule:
        def __init__(self, **source):
            pass

        def get_function(self, name):
            compiled.append(name)
            time.sleep(0.05)
            return lambda grid, block, arguments: launched.extend(arguments)

    monkeypatch.setattr(emulated_cupy, "RawModule", SlowModule)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: launch("paint", "paint", (1,), (1,), number, ONLY_HERE=1), range(8)))
    assert compiled == ["paint"]
    assert sorted(launched) == list(range(8))
