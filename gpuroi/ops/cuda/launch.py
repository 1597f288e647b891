"""Compiling the files in kernels/ and launching their kernels."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

# Fused multiply-add would round differently from the Numba twins.
COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")

_PACKAGE = Path(__file__).resolve().parents[2]
KERNEL_FOLDER = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"


def kernel_source(operation: str) -> str:
    """kernels/<operation>.cu behind common.cuh. CuPy's disk cache would not see an included file change."""
    return "\n".join((KERNEL_FOLDER / name).read_text("utf-8") for name in ("common.cuh", f"{operation}.cu"))


@cache
def _module(operation: str, defines: tuple[tuple[str, int], ...]) -> Any:
    options = COMPILE_OPTIONS + tuple(f"-D{name}={value}" for name, value in defines)
    return import_module("cupy").RawModule(code=kernel_source(operation), options=options)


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
    """
    if all(grid):
        _module(operation, tuple(sorted(defines.items()))).get_function(kernel)(grid, block, arguments)


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)
