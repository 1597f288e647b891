"""Watching every load and store of emulated kernels, to count them and to check their bounds to the byte."""

import ctypes
import math
import sys
from collections import defaultdict
from contextlib import contextmanager
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
from pytest import MonkeyPatch

from gpuroi.ops.cuda import launch
from tests.emulator import build, cupy
from tests.emulator.raw_module import KernelFault

_OPTIONS = (
    *("-fsanitize=kernel-address", "-fsanitize-recover=kernel-address"),
    *("--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0", "--param=asan-globals=0"),
)
_COUNTING_ATOMICS = 'extern "C" void count_atomic(const void*);\n' + "".join(
    f"#define atomic{name}(at, ...) (count_atomic(at), atomic{name}(at, __VA_ARGS__))\n"
    for name in ("Add", "Sub", "Exch", "Min", "Max", "And", "Or", "Xor", "Inc", "Dec", "CAS")
)


def _run(kernel, key, totals, grid, block, arguments):
    watcher = build.support_library("accesses.cpp")
    bounds = [(a.data.ptr, a.data.ptr + a.nbytes) for a in arguments if isinstance(a, cupy.ndarray)]
    (ctypes.c_size_t * 2 * len(bounds)).in_dll(watcher, "array_bounds")[:] = bounds
    ctypes.c_size_t.in_dll(watcher, "array_count").value = len(bounds)
    counted = (ctypes.c_uint64 * 4).in_dll(watcher, "counted")
    counted[:] = 0, 0, 0, 0
    kernel(grid, block, arguments)
    *counts, strays = counted
    if strays:
        raise KernelFault(f"{key[-1]}: overrun: {strays} accesses are outside every argument")
    totals[key] += 1, math.prod(grid + block), *counts


@contextmanager
def watched():
    """Emulate the product's launches, with a `KernelFault` for any access outside their arguments.

    Gives the launches, threads, bytes read, bytes written and atomics, by file, defines and kernel.
    """
    totals = defaultdict(lambda: np.zeros(5, np.int64))

    @cache
    def module(_cupy, operation, defines):
        source = f"#ifndef __CUDACC_RTC__\n{_COUNTING_ATOMICS}#endif\n{launch.kernel_source(operation)}"
        raw = cupy.RawModule(code=source, options=tuple(f"-D{name}={value}" for name, value in defines))
        return SimpleNamespace(
            get_function=cache(
                lambda name: partial(_run, raw.get_function(name), (operation, defines, name), totals)
            )
        )

    build.support_library("accesses.cpp")
    with MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy)
        patch.setattr(launch, "_module", module)
        patch.setattr(build, "_KERNEL", build._KERNEL + _OPTIONS)
        yield totals
