"""A task's way to a Dask worker. The scheduler needs no gpuroi, and a model's arrays travel only once."""

import io
import os
import pickle
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

import cloudpickle
import dask.config
from distributed import get_worker
from distributed.utils import sync

import gpuroi
from gpuroi.errors import ClusterLostError, DeviceError, GpuFaultError, GpuroiError
from gpuroi.files.scratch import SpilledResult
from gpuroi.ops.cpu.threads import load_numba
from gpuroi.ops.device import gpu_label
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime.processes import collect_rarely
from gpuroi.runtime.worker_side import chosen_device, gpu_lanes_for, run_task

DEVICE_SETTING = "gpuroi.device"
"""In Dask's configuration, which the workers of this machine inherit."""

_MODELS_KEPT = 4
_fetching = threading.Lock()


class UnfitWorkerError(Exception):
    """Its arguments are the worker's id and address, its GPU, and the cause."""


@dataclass(frozen=True)
class _Callable:
    """Unpickles as the task. A worker drops a task that it cannot unpickle, and the client waits for ever.

    So the task that Dask sees is `pickle.loads`, in which that is an ordinary error.
    """

    payload: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (run_packed, gpuroi.__version__, self.payload)


def packed(call: tuple[Any, ...], publish: Callable[[BroadcastArrays], str]) -> bytes:
    """Pickle a task's call. `publish` puts arrays in the scheduler's metadata, and gives their key."""

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, BroadcastArrays):
                return _fetch_arrays, (publish(value),)
            return super().reducer_override(value)

    Packer(payload := io.BytesIO()).dump(call)
    return pickle.dumps(_Callable(payload.getvalue()))


@lru_cache(_MODELS_KEPT)
def _fetch_arrays(key: str) -> Any:
    worker = get_worker()
    return pickle.loads(sync(worker.loop, worker.scheduler.get_metadata, keys=[key]))


def run_packed(version: str, payload: bytes, *inputs: Any) -> Any:
    worker = get_worker()
    if version != gpuroi.__version__:  # It has joined since the workers were checked.
        found = f"worker {worker.address} runs gpuroi {gpuroi.__version__}"
        raise ClusterLostError(f"{found}; install {version} there and run again to resume")
    with _fetching:
        setup, task, item = pickle.loads(payload)
    SpilledResult.scratch = worker.local_directory
    # Errors are made anew: Dask turns one whose cause does not pickle into a plain Exception.
    error: Exception
    try:
        on_gpu, threads = chosen_device(setup.device)[0] == "cuda", worker.state.nthreads
        if on_gpu:
            _use_the_allotted_cores()
            # Its threads spin between calls, on the few CPUs that feed the GPU.
            import_module("cv2").setNumThreads(1)
        if not setup.threads:  # A CPU worker runs that many tiles, and a GPU worker decodes on that many.
            setup = setup._replace(
                threads=threads if on_gpu else 1, cpu_lanes=threads, gpu_lanes=gpu_lanes_for(threads)
            )
        return run_task(setup, task, item, *inputs)
    except (GpuFaultError, DeviceError) as fault:
        error = UnfitWorkerError(worker.id, worker.address, gpu_label(), str(fault.__cause__ or fault))
    except GpuroiError as failure:
        error = type(failure)(str(failure))
    except MemoryError:
        error = MemoryError()
    raise error


def _use_the_allotted_cores() -> None:
    """dask-cuda pins a worker to its GPU's CPUs, of which taskset or SLURM may have allotted only one."""
    if len(allotted := os.sched_getaffinity(os.getppid())) < (os.cpu_count() or 0):
        os.sched_setaffinity(0, allotted)  # Of this thread, and of the decoders that it starts.


def own_id(dask_worker: Any) -> str:
    """A restarted worker may have its old address, but never its old id."""
    return str(dask_worker.id)


def _device_or_why_not(device: str) -> tuple[str, str]:
    """An error is returned as text, which keeps its traceback out of the worker's log."""
    try:
        return chosen_device(device)
    except DeviceError as error:
        return "", str(error)


def dask_setup(_worker: object) -> None:
    """Dask calls this as a worker of this machine starts. CUDA and Numba start while it registers."""
    collect_rarely()
    device = dask.config.get(DEVICE_SETTING)
    threading.Thread(target=_device_or_why_not, args=[device], daemon=True).start()
    threading.Thread(target=load_numba, daemon=True).start()


def introduce_worker(device: str) -> tuple[str, str, str]:
    load_numba()  # All workers at once, and not some for a survey and then the rest for its tiles.
    return gpuroi.__version__, *_device_or_why_not(device)
