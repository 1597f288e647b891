import numpy as np
import pytest

from gpuroi.ops import transfer
from gpuroi.ops.transfer import staging

MB = 1 << 20


@pytest.fixture
def allocated(emulated_cupy, monkeypatch):
    """The megabytes of each block that is pinned."""
    sizes = []
    monkeypatch.setattr(
        emulated_cupy.cuda, "PinnedMemory", lambda size, _: sizes.append(size / MB) or bytearray(size)
    )
    transfer._pool.cache_clear()
    yield sizes
    transfer._pool.cache_clear()


def test_a_block_is_reused_only_once_its_last_view_has_gone(allocated):
    view = staging((9, MB // 4), "cuda", np.float32)[3:].T
    assert not np.shares_memory(view, other := staging((9 * MB,), "cuda"))
    del view
    assert not np.shares_memory(staging((8 * MB,), "cuda"), other)
    assert allocated == [9, 9]


def test_a_block_gives_way_to_a_slightly_larger_one_and_serves_no_far_smaller_array(allocated, emulated_cupy):
    for size in (17 * MB, 19 * MB, 5 * MB, 11 * MB):
        staging((size,), "cuda")
    assert allocated == [18, 20, 5]
    assert len(transfer._pool(emulated_cupy)._idle) == 2


def test_idle_blocks_go_when_pinned_memory_runs_out(allocated, emulated_cupy, monkeypatch):
    def unless_any_is_idle(size, _):
        if transfer._pool(emulated_cupy)._idle:
            raise emulated_cupy.cuda.runtime.CUDARuntimeError(2)
        return bytearray(size)

    staging((5 * MB,), "cuda")
    monkeypatch.setattr(emulated_cupy.cuda, "PinnedMemory", unless_any_is_idle)
    assert staging((30 * MB,), "cuda").size == 30 * MB


def test_a_large_array_goes_up_and_comes_back(cupy):
    (host := staging((5, MB), "cuda"))[...] = np.arange(5, dtype=np.uint8)[:, None]
    assert np.array_equal(cupy.asarray(host).get(out=staging(host.shape, "cuda")), host)
