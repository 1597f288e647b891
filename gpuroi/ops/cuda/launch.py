"""Compiling the files in kernels/ and launching their kernels."""

import re
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np

# Fused multiply-add would round differently from the Numba twins.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).resolve().parents[2]
KERNEL_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"
_SCALAR_TYPES = {"bool": np.bool_, "int": np.int32, "u32": np.uint32, "i64": np.int64, "float": np.float32}
_compiling = threading.Lock()

GridAndBlock = tuple[tuple[int, ...], tuple[int, ...]]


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


def _pointer(array: Any) -> Any:
    return 0 if array is None else array  # Older releases of CuPy turn None into a stray address.


@cache
def _parameter_types(operation: str, kernel: str) -> list[Callable[[Any], Any]]:
    """CuPy does not know a kernel's signature, and would pass every Python int as 64 bits."""
    [parameters] = re.findall(rf"__global__ void[^{{;]*?\b{kernel}\(([^)]*)\)", kernel_source(operation))
    return [_pointer if "*" in own else _SCALAR_TYPES[own.split()[0]] for own in parameters.split(",")]


def launch(
    operation: str,
    kernel: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    /,
    *arguments: Any,
    **defines: int,
) -> None:
    """Queue `kernel` of kernels/<operation>.cu on the current stream.

    Numbers take the types of the kernel's signature, and None is a null pointer. Nothing checks an array:
    it must be contiguous, and of the signature's type.
    """
    if all(grid):
        # A worker's threads all reach their first launch together, and each would compile the file.
        with _compiling:
            module = _module(import_module("cupy"), operation, tuple(sorted(defines.items())))
            function = module.get_function(kernel)
        types = _parameter_types(operation, kernel)
        function(grid, block, tuple(convert(own) for convert, own in zip(types, arguments, strict=True)))


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


def thread_per_item(count: int, threads: int = 256) -> GridAndBlock:
    return (blocks_for(count, threads),), (threads,)


def thread_per_pixel(shape: tuple[int, ...], block: tuple[int, int] = (32, 8)) -> GridAndBlock:
    """`shape` starts with the height, as an array's does, and `block` with the width, as CUDA's does."""
    return (blocks_for(shape[1], block[0]), blocks_for(shape[0], block[1])), block


def warp_per_item(count: int, warps: int) -> GridAndBlock:
    return (blocks_for(count, warps),), (32, warps)
