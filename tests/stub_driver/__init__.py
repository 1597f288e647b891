"""The real CuPy over one fake H100: real arrays, pools and NVRTC, with kernels that do not execute.

Call `install()` before `import cupy`, or name this package as a Dask worker's preload. A download gives
zeros. `traffic` counts launches, copies, waits and peak memory, and `fail` plants CUDA errors. CUB is off,
and cuBLAS and Thrust do not work.
"""

import os
import sys
from pathlib import Path

from tests.stub_driver.capsules import replace
from tests.stub_driver.gpu import Gpu, name_driver_error

CACHE = Path(__file__).parents[2] / ".emulator_cache" / "cupy"

gpu = Gpu()
traffic, fail, heal, reset_traffic = gpu.traffic, gpu.fail, gpu.heal, gpu.reset_traffic


def install(capability=90, memory_bytes=80 * 2**30):
    """Give this process the fake GPU. A second call changes nothing."""
    if gpu.capability:
        return
    if "cupy" in sys.modules:
        raise RuntimeError("CuPy is imported already, and has bound the real driver")
    # CUB brings a CUDA runtime of its own, which would look for the real driver.
    os.environ.update(CUPY_CACHE_DIR=str(CACHE), CUPY_ACCELERATORS="")
    from cupy_backends.cuda import libs
    from cupy_backends.cuda.api import driver, runtime

    gpu.capability, gpu.memory_bytes = capability, memory_bytes
    driver.CUDADriverError.__init__ = name_driver_error
    replace(runtime, gpu.runtime_functions(runtime))
    replace(driver, gpu.driver_functions(driver))
    libs.cublas = gpu.cublas(runtime)


def dask_setup(worker):
    install()
