import sys

import pytest

from gpuroi.errors import DeviceError, UsageError
from gpuroi.ops.device import choose_device


def assert_falls_back(cause):
    device, reason = choose_device("auto")
    assert device == "cpu" and cause in reason
    with pytest.raises(DeviceError, match=cause) as refusal:
        choose_device("cuda")
    assert "--device cpu" in str(refusal.value) and "\n" not in str(refusal.value)
    assert refusal.value.exit_status == 2


def raising(message):
    def fail(*arguments):
        raise RuntimeError(message)

    return fail


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_falls_back("CuPy is not installed")


def test_with_a_cupy_that_does_not_load(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text(r"raise ImportError('\n=====\nFailed to import CuPy.\nMore')")
    monkeypatch.delitem(sys.modules, "cupy", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    assert_falls_back("Failed to import CuPy")


def test_without_a_driver(emulated_cupy, monkeypatch):
    monkeypatch.setattr(emulated_cupy.cuda.runtime, "getDeviceCount", raising("cudaErrorInsufficientDriver"))
    assert_falls_back("no usable GPU or driver")


def test_without_a_compiler(emulated_cupy, monkeypatch):
    monkeypatch.setattr(emulated_cupy, "arange", raising("libnvrtc.so.13: cannot open"))
    assert_falls_back("cannot run a kernel")


def test_with_a_gpu(cupy):
    assert [choose_device(name)[0] for name in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


def test_unknown_device():
    with pytest.raises(UsageError, match="auto, cpu, cuda"):
        choose_device("gpu")
