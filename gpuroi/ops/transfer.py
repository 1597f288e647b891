"""Moving arrays between the host and a GPU: few copies, through pinned memory, and one wait.

Pinned memory is slow to allocate, and so is reused. CuPy's pool rounds each size up to a power of two. Large
blocks come from a pool that adds at most an eighth.
"""

import math
import threading
import uuid
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from gpuroi.ops.arrays import Array, Device, HostArray, array_module, on_device

LARGE_BYTES = 4 << 20
_ALIGNMENT = 16
_uploading = threading.Lock()


class _PinnedBlock(NamedTuple):
    size: int
    memory: Any


class _PinnedPool:
    def __init__(self, cupy: ModuleType) -> None:
        self._cuda, self._taking = cupy.cuda, threading.Lock()
        self._idle: dict[int, _PinnedBlock] = {}

    def _allocate(self, size: int) -> _PinnedBlock:
        cuda, size = self._cuda, size + -size % (1 << size.bit_length() - 4)
        memory = cuda.PinnedMemory(size, cuda.runtime.hostAllocPortable)
        return _PinnedBlock(size, cuda.PinnedMemoryPointer(memory, 0))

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


def staging(shape: tuple[int, ...], device: Device, dtype: Any = np.uint8) -> HostArray:
    """An empty host array that the device copies from, or into, with no copy in between."""
    if device == "cpu":
        return np.empty(shape, dtype)
    cupy, size = import_module("cupy"), math.prod(shape) * np.dtype(dtype).itemsize
    if size >= LARGE_BYTES:
        memory = _pool(cupy).lend(size)
    else:
        memory = np.frombuffer(cupy.cuda.alloc_pinned_memory(max(1, size)), np.uint8, size)
    return np.asarray(memory.view(dtype)).reshape(shape)


def uploaded(like: Array, *arrays: HostArray, blocking: bool = False) -> list[Array]:
    """The arrays where `like` lives, in one copy."""
    if not on_device(like):
        return list(arrays)
    starts = np.cumsum([0, *(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)]).tolist()

    def parts(packed: Array) -> list[Array]:
        places = zip(starts, arrays, strict=False)
        return [packed[at : at + a.nbytes].view(a.dtype).reshape(a.shape) for at, a in places]

    packed = staging((starts[-1],), "cuda")
    for part, array in zip(parts(packed), arrays, strict=True):
        part[...] = array
    return parts(array_module(like).asarray(packed, blocking=blocking))


def downloaded(*arrays: Array) -> list[HostArray]:
    """The arrays on the host, after one wait."""
    if not on_device(arrays[0]):
        return list(arrays)
    copies = [a.get(out=staging(a.shape, "cuda", a.dtype), blocking=False) for a in arrays]
    # Waiting for the stream would spin, on a CPU that decodes.
    done = array_module(arrays[0]).cuda.Event(block=True, disable_timing=True)
    done.record()
    done.synchronize()
    return copies


class BroadcastArrays(dict[str, HostArray]):
    """Named arrays that no longer change. They are sent to each worker once, and go up to each GPU once."""

    def __init__(self, arrays: Mapping[str, HostArray] | None = None) -> None:
        super().__init__(arrays or {})
        self.key = uuid.uuid4().hex
        self._copies: dict[tuple[ModuleType, int], dict[str, Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BroadcastArrays, (dict(self),)

    def beside(self, like: Array) -> Mapping[str, Array]:
        """These arrays where `like` lives."""
        if not on_device(like) or not self:
            return self
        cupy = array_module(like)
        with _uploading:
            if (gpu := (cupy, cupy.cuda.Device().id)) not in self._copies:
                # Other streams will read them without waiting for this one.
                copies = uploaded(like, *self.values(), blocking=True)
                self._copies[gpu] = dict(zip(self, copies, strict=True))
        return self._copies[gpu]


@cache
def _table(make: Callable[..., HostArray], arguments: tuple[Any, ...]) -> BroadcastArrays:
    return BroadcastArrays({"table": make(*arguments)})


def table(like: Array, make: Callable[..., HostArray], *arguments: Any) -> Array:
    """The constant `make(*arguments)`, where `like` lives."""
    return _table(make, arguments).beside(like)["table"]
