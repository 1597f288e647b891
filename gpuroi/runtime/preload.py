"""What the fork server does once for all workers. Importing this module does it."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from importlib import import_module

from gpuroi.runtime.processes import MODULES_VARIABLE


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return not driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int()))


def _import_without_blas(name: str) -> None:
    """Numba would import SciPy's BLAS, which takes a third of its start, for calls that no twin makes."""
    blas = "scipy.linalg.cython_blas"
    sys.modules.setdefault(blas, None)  # type: ignore[arg-type]
    try:
        import_module(name)
    finally:
        if not sys.modules[blas]:
            del sys.modules[blas]


if modules := os.environ.pop(MODULES_VARIABLE, "").split():
    gc.disable()
    for name in modules:
        with suppress(Exception):  # The worker that needs it will say what is wrong.
            import_module(name)
    with suppress(Exception):
        _import_without_blas("numba.np.arraymath")
        if "cupy" not in sys.modules:  # A GPU's worker does it while it waits for CUDA.
            import_module("gpuroi.ops.cpu.threads").load_numba()
    if _has_started_cuda():  # No forked process could use it, so start again, with no modules.
        os.execv(sys.executable, sys.orig_argv)
    gc.freeze()
    gc.enable()
