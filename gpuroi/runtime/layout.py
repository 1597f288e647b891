"""How many workers this machine's cores, memory and GPUs take."""

import logging
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from gpuroi.runtime.worker_side import chosen_device, gpu_lanes_for
from gpuroi.settings.run import RunOptions

_MEMORY_PER_WORKER = 2_000_000_000
_MEMORY_PER_ROOMY_WORKER = 3_500_000_000
_GPU_MEMORY_PER_WORKER = 4_000_000_000
"""Twice an estimate for one lane, which leaves room for a fit and for other programs."""
_TASKS_PER_GPU_WORKER = 8
"""Each further CUDA context delays the start, which a few tasks would not repay."""
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_log = logging.getLogger("gpuroi")


class WorkerLayout(NamedTuple):
    workers: int
    threads: int
    """Each worker's tasks at a time: two for each lane, of which one decodes or compresses meanwhile."""
    gpus: int = 0
    """Those over which dask-cuda is to deal the workers. Without it, all take the first."""

    @property
    def cores(self) -> int:
        """Of each worker."""
        return _cores_of_each(self.workers)


def _cores_of_each(workers: int) -> int:
    return max(1, CPU_COUNT // workers)


def _gpu_capacities() -> list[int]:
    """The workers that each GPU takes. Asking makes no CUDA context, which would use up an exclusive GPU."""
    try:
        runtime = import_module("cupy").cuda.runtime
        return [
            1
            if runtime.deviceGetAttribute(runtime.cudaDevAttrComputeMode, gpu)
            else max(1, runtime.getDeviceProperties(gpu)["totalGlobalMem"] // _GPU_MEMORY_PER_WORKER)
            for gpu in range(runtime.getDeviceCount())
        ]
    except Exception:  # Each worker says what stands in its way.
        return []


def _memory_limit() -> int:
    """Dask reads only the root cgroup's limit, and SLURM sets one further down."""
    limits = [MEMORY_LIMIT]
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        own = _CGROUPS / controller / group.lstrip("/")
        for folder, name in product((own, *own.parents), ("memory.max", "memory.limit_in_bytes")):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def is_roomy(workers: int) -> bool:
    """Beside what other programs already use, since doubled tiles are only a gain."""
    free: int = psutil.virtual_memory().available
    return min(_memory_limit(), free) >= workers * _MEMORY_PER_ROOMY_WORKER


def _on_gpus(capacities: list[int], asked: int | None, fitting: int, tasks: int) -> WorkerLayout:
    """One Python process can feed only a small part of a GPU, so several share each."""
    if not (has_dask_cuda := find_spec("dask_cuda") is not None):
        _log.info("dask-cuda is not installed, so only the first GPU is used.")
        capacities = capacities[:1]
    gpus, most = len(capacities), len(capacities) * min(capacities)
    workers = min(asked or max(min(gpus, tasks), min(fitting, tasks // _TASKS_PER_GPU_WORKER)), most)
    if asked and asked > most:
        _log.info("The GPUs take %d worker(s), and not %d.", most, asked)
    lanes = 1 if workers > gpus else gpu_lanes_for(_cores_of_each(workers))
    return WorkerLayout(workers, 2 * lanes, min(gpus, workers) * has_dask_cuda)


def local_layout(options: RunOptions, most_tasks: int, with_encoder: bool = False) -> WorkerLayout:
    """A transformer keeps a GPU busy alone, and may fill its memory."""
    fitting = max(1, min(CPU_COUNT, _memory_limit() // _MEMORY_PER_WORKER, most_tasks))
    if capacities := [] if options.device == "cpu" else _gpu_capacities():
        return _on_gpus(
            [1] * len(capacities) if with_encoder else capacities, options.workers, fitting, most_tasks
        )
    if options.device == "cuda":
        chosen_device("cuda")  # Says why not, without waiting for workers to start.
    return WorkerLayout(options.workers or fitting, 2)
