"""Compiling the files in kernels/ and launching their kernels."""

import threading
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

# Fused multiply-add would round differently from the Numba twins.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).resolve().parents[2]
KERNEL_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_compiling = threading.Lock()


def kernel_source(operation: str) -> str:
    """kernels/<operation>.cu behind common.cuh. CuPy's disk cache would not see an included file change."""
    names = ("common.cuh", f"{operation}.cu")
    return "\n".join(f'#line 1 "{name}"\n{(KERNEL_FOLDER / name).read_text("utf-8")}' for name in names)


@cache
def _module(cupy: ModuleType, operation: str, defines: tuple[tuple[str, int], ...]) -> Any:
    # Not as options: for each new set of those CuPy runs NVRTC, even when its cache has the module.
    head = "".join(f"#define {name} {value}\n" for name, value in defines)
    module = cupy.RawModule(code=head + kernel_source(operation), options=COMPILE_OPTIONS)
    # CuPy would build a new kernel object, and ask the driver for its function, on every launch.
    return SimpleNamespace(get_function=cache(module.get_function))


def launch(
    operation: str,
    kernel: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    *arguments: Any,
    **defines: int,
) -> None:
    """Queue `kernel` of kernels/<operation>.cu on the current stream.

    CuPy checks no argument: pass contiguous arrays, and NumPy scalars of the signature's exact types.
    A null pointer is 0; older releases turn None into a stray address.
    """
    if all(grid):
        # A worker's threads all reach their first launch together, and each would compile the file.
        with _compiling:
            module = _module(import_module("cupy"), operation, tuple(sorted(defines.items())))
            function = module.get_function(kernel)
        function(grid, block, arguments)


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)
