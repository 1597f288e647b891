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


def _load_numba() -> None:
    """Numba would import SciPy's BLAS, in a third of its time, for calls that no twin makes."""
    blas = "scipy.linalg.cython_blas"
    sys.modules.setdefault(blas, None)  # type: ignore[arg-type]
    try:
        import_module("gpuroi.ops.cpu.threads").load_numba()
    finally:
        if not sys.modules[blas]:
            del sys.modules[blas]


if modules := os.environ.pop(MODULES_VARIABLE, "").split():
    gc.disable()
    for name in modules:
        with suppress(Exception):  # The worker that needs it will say what is wrong.
            import_module(name)
    with suppress(Exception):
        _load_numba()
    if _has_started_cuda():  # No forked process could use it, so start again, with no modules.
        os.execv(sys.executable, sys.orig_argv)
    gc.freeze()
    gc.enable()
