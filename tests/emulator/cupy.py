"""The part of CuPy that gpuroi uses. Put this module in `sys.modules["cupy"]` to run on the emulator."""

import time
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace

import numpy as np

from tests.emulator.device_array import count_copy, empty, ndarray, on_device, stored, traffic
from tests.emulator.raw_module import RawModule

__all__ = ["RawModule", "empty", "ndarray", "traffic"]
__version__ = "emulated"

_TYPES = "bool_ int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64"
_FUNCTIONS = (
    "arange broadcast_to clip concatenate copyto count_nonzero cumsum flatnonzero full full_like maximum "
    "minimum ones pad repeat rint rot90 sqrt stack take where zeros zeros_like"
)
globals().update({name: getattr(np, name) for name in _TYPES.split()})
globals().update({name: on_device(getattr(np, name)) for name in _FUNCTIONS.split()})


def asarray(values, dtype=None, order=None, *, blocking=False):
    if isinstance(values, ndarray):
        return on_device(np.asarray)(values, dtype, order)
    values = np.asarray(values, dtype, order)
    count_copy("upload", values)
    return stored(values)


def ascontiguousarray(array, dtype=None):
    return on_device(np.ascontiguousarray)(array, dtype)


def empty_like(array, dtype=None):
    return empty(array.shape, dtype or array.dtype)


def fuse(function):
    return function


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)


class _Queue(AbstractContextManager):
    """A stream or a device. Emulated work is done by the time that its call returns."""

    id = 0
    compute_capability = "90"

    def __init__(self, *arguments, **options):
        pass

    def __exit__(self, *error):
        pass

    def synchronize(self):
        traffic["waits"] += 1

    def wait_event(self, event):
        pass

    def record(self, event=None):
        event = event or _Event()
        event.record()
        return event


class _Event(_Queue):
    def record(self, stream=None):
        self.seconds = time.perf_counter()


class _OutOfMemoryError(MemoryError):
    pass


class _CudaError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"emulated CUDA error {status}")
        self.status = status


def get_default_memory_pool():
    return SimpleNamespace(free_all_blocks=lambda: None, malloc=None)


cuda = SimpleNamespace(
    Device=_Queue,
    Event=_Event,
    Stream=_Queue,
    PinnedMemory=lambda size, flags: bytearray(size),
    PinnedMemoryPointer=lambda memory, offset: memoryview(memory)[offset:],
    alloc_pinned_memory=bytearray,
    using_allocator=nullcontext,
    get_current_stream=_Queue,
    get_elapsed_time=lambda start, stop: 1000 * (stop.seconds - start.seconds),
    driver=SimpleNamespace(CUDADriverError=_CudaError),
    memory=SimpleNamespace(OutOfMemoryError=_OutOfMemoryError),
    runtime=SimpleNamespace(
        deviceSynchronize=lambda: None,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: {"name": b"emulated GPU", "major": 9, "minor": 0},
        CUDARuntimeError=_CudaError,
        hostAllocPortable=1,
    ),
)
