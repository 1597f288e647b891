"""What a worker process does around each task: choosing its device, and sharing it among its threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from gpuroi.errors import GpuFaultError
from gpuroi.ops.arrays import Device
from gpuroi.ops.cpu.threads import set_thread_count
from gpuroi.ops.device import choose_device, first_line, gpu_label

_Result = TypeVar("_Result")

GPU_LANES = 3
"""The most tiles that a worker has under way: one being decoded, one going up, and one in the kernels."""

_OUT_OF_MEMORY = 2
_lock = threading.Lock()
_thread = threading.local()
_cpu_lanes = cache(threading.Semaphore)
_gpu_lanes = cache(threading.Semaphore)
_idle_streams: dict[ModuleType, list[Any]] = {}


class WorkerSetup(NamedTuple):
    device: str
    """Possibly "auto"."""
    threads: int
    """For decoding, and for the CPU's kernels."""
    cpu_lanes: int
    """Tiles in the CPU's kernels at a time. A worker's other task threads decode meanwhile."""
    gpu_lanes: int


choose_once = cache(choose_device)


def gpu_lanes_for(cpus: int) -> int:
    """Each lane takes its own share of the GPU's memory, and few CPUs cannot keep several busy."""
    return min(max(1, cpus // 2), GPU_LANES)


def chosen_device(requested: str) -> tuple[Device, str]:
    with _lock:
        return choose_once(requested)


def run_task(setup: WorkerSetup, task: Callable[..., _Result], item: Any, *inputs: Any) -> _Result:
    set_thread_count(setup.threads)
    _thread.cpu_lanes, _thread.gpu_lanes = setup.cpu_lanes, setup.gpu_lanes
    return task(item, chosen_device(setup.device)[0], *inputs)


def reading_lane(device: Device) -> AbstractContextManager[Any]:
    """Around a read and its kernels: a GPU takes part in reading."""
    return gpu_lane() if device == "cuda" else nullcontext()


def kernel_lane(device: Device) -> AbstractContextManager[Any]:
    """Within `reading_lane`, a turn at the CPU's kernels, which bounds their memory. Other threads read."""
    with _lock:
        return nullcontext() if device == "cuda" else _cpu_lanes(getattr(_thread, "cpu_lanes", 1))


@contextmanager
def gpu_lane() -> Iterator[None]:
    """Wait for a turn at the GPU, which bounds its memory and the pinned memory. All CUDA work is in a lane.

    Each lane has a stream, and so its own share of CuPy's memory pool, which keeps blocks by stream.
    Importing cuDF, as `dask cuda worker` does, puts plain cudaMalloc and cudaFree in that pool's place.
    """
    cuda = (cupy := import_module("cupy")).cuda
    with _lock:
        lanes = _gpu_lanes(getattr(_thread, "gpu_lanes", GPU_LANES))
    try:
        with lanes:
            with _lock:
                idle = _idle_streams.setdefault(cupy, [])
                stream = idle.pop() if idle else cuda.Stream(non_blocking=True)
            try:
                with stream, cuda.using_allocator(cupy.get_default_memory_pool().malloc):
                    yield
            except Exception:
                stream.synchronize()  # Raises if the context is poisoned, whatever words cuCIM had for that.
                raise
            finally:
                idle.append(stream)
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
        if error.status == _OUT_OF_MEMORY:
            raise MemoryError from error
        raise GpuFaultError(f"{gpu_label()} failed ({first_line(error)}); run again to resume") from error
