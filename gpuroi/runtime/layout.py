"""How many workers this machine's CPUs, memory and GPUs take."""

import logging
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

from gpuroi.runtime.worker_side import chosen_device, gpu_lanes_for
from gpuroi.settings.run import RunOptions

_MEMORY_PER_WORKER = 2_000_000_000
_MEMORY_PER_ROOMY_WORKER = 3_500_000_000
_GPU_MEMORY_PER_LANE = 3_000_000_000
"""An estimate for a default tile at its peak, with a share of the CUDA context."""
_GPU_MEMORY_PER_ROOMY_LANE = 5_000_000_000
_SHARE_OF_A_GPU = 0.8
"""Of its free memory. The rest is room for a fit, and for other programs to grow."""
_WORKERS_PER_GPU = 6
"""Python lets a worker use about one CPU on JPEG slides. More would only take turns at the GPU."""
_LANES_OF_A_SHARING_WORKER = 2
"""One tile's Python runs while the other waits for the GPU."""
_TASKS_PER_GPU_WORKER = 8
"""Each further CUDA context delays the start, which a few tasks would not repay."""
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_log = logging.getLogger("gpuroi")


class WorkerLayout(NamedTuple):
    workers: int
    threads: int
    """Each worker's tasks at a time: two for each lane, of which one decodes or compresses meanwhile."""
    gpus: int = 0
    """Those over which dask-cuda is to deal the workers; 0 if all take the first."""

    @property
    def cpus(self) -> int:
        """Of each worker."""
        return _cores_of_each(self.workers)


def _cores_of_each(workers: int) -> int:
    """Rounded up, or six workers would leave a quarter of 16 CPUs idle."""
    return -(-CPU_COUNT // workers)


class _Gpu(NamedTuple):
    usable_bytes: float
    is_exclusive: bool

    @property
    def lanes(self) -> int:
        """The tiles that fit in its free memory."""
        return max(1, int(self.usable_bytes / _GPU_MEMORY_PER_LANE))


def _free_bytes(runtime: Any, gpu: int) -> int:
    """CUDA would make a context to answer, so NVML is asked. Without it, all memory counts as free."""
    total: int = runtime.getDeviceProperties(gpu)["totalGlobalMem"]
    with suppress(Exception), ExitStack() as stack:
        (nvml := import_module("pynvml")).nvmlInit()
        stack.callback(nvml.nvmlShutdown)
        # NVML numbers the GPUs in its own way, and of a MIG instance it sees the whole card.
        card = nvml.nvmlDeviceGetHandleByPciBusId(runtime.deviceGetPCIBusId(gpu))
        return min(total, int(nvml.nvmlDeviceGetMemoryInfo(card).free))
    return total


def _visible_gpus() -> list[_Gpu]:
    """Asking makes no CUDA context, which would use up an exclusive GPU."""
    try:
        runtime = import_module("cupy").cuda.runtime
        return [
            _Gpu(
                _SHARE_OF_A_GPU * _free_bytes(runtime, gpu),
                bool(runtime.deviceGetAttribute(runtime.cudaDevAttrComputeMode, gpu)),
            )
            for gpu in range(runtime.getDeviceCount())
        ]
    except Exception:  # Each worker says what stands in its way.
        return []


def _memory_limit() -> int:
    """Dask reads only the root cgroup's limit, and SLURM sets one further down."""
    limits = [MEMORY_LIMIT]
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        own = CGROUPS / controller / group.lstrip("/")
        for folder, name in product((own, *own.parents), ("memory.max", "memory.limit_in_bytes")):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


def is_roomy(workers: int) -> bool:
    """Beside what other programs already use, since doubled tiles are only a gain."""
    free: int = psutil.virtual_memory().available
    return min(_memory_limit(), free) >= workers * _MEMORY_PER_ROOMY_WORKER


def has_roomy_gpus(layout: WorkerLayout) -> bool:
    """Whether each lane has the memory for doubled tiles. Ask before the workers take any."""
    gpus = _visible_gpus()[: max(1, layout.gpus)]
    needed = -(-layout.workers // max(1, layout.gpus)) * (layout.threads // 2) * _GPU_MEMORY_PER_ROOMY_LANE
    return bool(gpus) and all(gpu.usable_bytes >= needed for gpu in gpus)


def _on_gpus(gpus: list[_Gpu], asked: int | None, fitting: int, tasks: int, alone: bool) -> WorkerLayout:
    """One Python process can feed only a part of a GPU, so a few share each, unless it is to be `alone`."""
    if gpus[1:] and not find_spec("dask_cuda"):
        _log.info("dask-cuda is not installed, so only the first GPU is used.")
        gpus = gpus[:1]
    count, room = len(gpus), min(gpu.lanes for gpu in gpus)
    most = count * (1 if alone or any(gpu.is_exclusive for gpu in gpus) else room)
    useful = min(fitting, count * _WORKERS_PER_GPU, tasks // _TASKS_PER_GPU_WORKER)
    workers = min(asked or max(min(count, tasks), useful), most)
    if asked and asked > most:
        _log.info("The GPUs take %d worker(s), and not %d.", most, asked)
    sharing, used = -(-workers // count), min(count, workers)
    lanes = _LANES_OF_A_SHARING_WORKER if sharing > 1 else gpu_lanes_for(_cores_of_each(workers))
    return WorkerLayout(workers, 2 * min(lanes, room // sharing), used if used > 1 else 0)


def local_layout(options: RunOptions, most_tasks: int, with_encoder: bool = False) -> WorkerLayout:
    """A transformer keeps a GPU busy alone, and may fill its memory."""
    fitting = max(1, min(CPU_COUNT, _memory_limit() // _MEMORY_PER_WORKER, most_tasks))
    if gpus := [] if options.device == "cpu" else _visible_gpus():
        return _on_gpus(gpus, options.workers, fitting, most_tasks, alone=with_encoder)
    if options.device == "cuda":
        chosen_device("cuda")  # Says why not, without waiting for workers to start.
    return WorkerLayout(options.workers or fitting, 2)
