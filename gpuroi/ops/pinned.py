"""Pinned host memory, which is slow to allocate and so is reused.

CuPy's pool rounds each size up to a power of two. Large blocks come from a pool that adds at most an eighth.
"""

import threading
import weakref
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuroi.ops.arrays import HostArray

LARGE_BYTES = 4 << 20


class _PinnedBlock(NamedTuple):
    size: int
    memory: Any


class _PinnedPool:
    def __init__(self, cupy: ModuleType) -> None:
        self._cuda, self._taking = cupy.cuda, threading.Lock()
        self._idle: dict[int, _PinnedBlock] = {}

    def _allocate(self, size: int) -> _PinnedBlock:
        cuda, size = self._cuda, size + -size % (1 << size.bit_length() - 4)
        return _PinnedBlock(
            size, cuda.PinnedMemoryPointer(cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable), 0)
        )

    def _idle_between(self, least: float, most: float) -> list[int]:
        """The keys of the idle blocks of such sizes, the smallest first."""
        idle = sorted((block.size, key) for key, block in self._idle.copy().items())
        return [key for size, key in idle if least <= size <= most]

    def _take(self, size: int) -> _PinnedBlock:
        if fitting := self._idle_between(size, 2 * size):
            return self._idle.pop(fitting[0])
        if outgrown := self._idle_between(size / 2, size):  # The new block serves in its place.
            del self._idle[outgrown[0]]
        with suppress(self._cuda.runtime.CUDARuntimeError):
            return self._allocate(size)
        self._idle.clear()
        return self._allocate(size)

    def lend(self, size: int) -> HostArray:
        # CuPy holds an upload's source until it finds the upload done, and this makes it look.
        self._cuda.alloc_pinned_memory(0)
        with self._taking:
            block = self._take(size)
        array = np.frombuffer(block.memory, np.uint8, size)
        # Its views all keep it alive. No lock, as the garbage collector may give it back during `_take`.
        weakref.finalize(array, self._idle.__setitem__, id(block), block).atexit = False
        return array


_pool = cache(_PinnedPool)


def pinned_bytes(size: int) -> HostArray:
    """An empty uint8 array, whose memory is reused once it and its views have gone."""
    cupy = import_module("cupy")
    if size >= LARGE_BYTES:
        return _pool(cupy).lend(size)
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(1, size)), np.uint8, size)
