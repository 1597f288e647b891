"""The real CuPy, where it can reach no GPU."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

SCRIPT = """
from gpuroi.errors import DeviceError
from gpuroi.ops.device import choose_device
print(*choose_device("auto"))
try:
    choose_device("cuda")
except DeviceError as error:
    print(error)
"""


@pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
def test_real_cupy_without_a_gpu_falls_back():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    automatic, forced = done.stdout.splitlines()
    assert automatic.startswith("cpu CuPy finds no usable GPU or driver")
    assert forced.startswith("--device cuda: CuPy finds no usable GPU or driver")
