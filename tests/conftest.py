import os
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest

from gpuroi.ops.cpu.threads import set_thread_count, thread_count
from gpuroi.ops.device import choose_device
from gpuroi.runtime.worker_side import choose_once

# No test may take a window from another, or leave one in the user's folder.
os.environ["GPUROI_CACHE"] = "off"


@pytest.fixture(autouse=True)
def as_a_new_process():
    """Each test chooses its device afresh, and may set the thread count."""
    threads = thread_count()
    choose_once.cache_clear()
    yield
    choose_once.cache_clear()
    set_thread_count(threads)


@pytest.fixture(scope="session")
def data():
    """The folder of real images, slides and annotations that GPUROI_DATA names."""
    if not os.environ.get("GPUROI_DATA"):
        pytest.skip("GPUROI_DATA is not set")
    return Path(os.environ["GPUROI_DATA"])


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def emulated_cupy(monkeypatch):
    """The emulator in CuPy's place, with its `traffic` counters at zero."""
    from tests.emulator import cupy

    monkeypatch.setitem(sys.modules, "cupy", cupy)
    cupy.traffic.clear()
    return cupy


@pytest.fixture(scope="module")
def one_thread():
    """PyTorch's threads wait for each other by spinning, which takes minutes beside other tests."""
    threads = thread_count()
    set_thread_count(1)
    yield
    set_thread_count(threads)


_real_device = cache(lambda: choose_device("auto"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and _real_device()[0] != "cuda":
        pytest.skip(f"needs a GPU: {_real_device()[1]}")


@pytest.fixture(params=["emulated", pytest.param("real", marks=pytest.mark.gpu)])
def cupy(request):
    """CuPy, once on the emulator and once on a real GPU."""
    return request.getfixturevalue("emulated_cupy") if request.param == "emulated" else sys.modules["cupy"]
