"""Compiling the Numba twins and spreading them over threads.

The twins release the GIL and share one pool. Numba's own `parallel=True` compiles several times more
slowly, and its default threading layer aborts when two threads enter it at once.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BANDS_PER_THREAD = 4
# Nothing calls a C wrapper, which would only take time to compile.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_thread_count: int = numba.config.NUMBA_NUM_THREADS


def compiled(function: _Function) -> _Function:
    """Compile on first use and keep the result on disk."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # A read-only container without a home folder has nowhere to keep it.
        dispatcher.enable_caching()
    return cast(_Function, dispatcher)


def inlined(function: _Function) -> _Function:
    """A helper that becomes part of the compiled function that calls it."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def borrowing(function: _Function) -> _Function:
    """An `inlined` helper that makes no array, and so is spared the slow counting of references."""
    return cast(_Function, numba.njit(forceinline=True, **_OPTIONS, _nrt=False)(function))


@compiled
def load_numba() -> None:
    """The first compiled call of a process takes half a second, whatever it does."""


def thread_count() -> int:
    return _thread_count


def set_thread_count(count: int) -> None:
    """Limit the threads of every twin in this process. NUMBA_NUM_THREADS is the default."""
    global _thread_count
    _thread_count = count


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="gpuroi")


def in_bands(kernel: Callable[..., Any], count: int, *arguments: Any) -> None:
    """Call `kernel(start, stop, *arguments)` on bands that together cover `range(count)`."""
    threads = _thread_count
    if threads == 1 or count < 2:
        kernel(0, count, *arguments)
        return
    bands = min(count, threads * _BANDS_PER_THREAD)
    edges = [count * band // bands for band in range(bands + 1)]
    for future in [_pool(threads).submit(kernel, *span, *arguments) for span in pairwise(edges)]:
        future.result()


def banded(kernel: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel that fills rows `start` to `stop` of its last argument. Callers omit those two."""
    rows = compiled(kernel)
    return lambda *arguments: in_bands(rows, len(arguments[-1]), *arguments)
