"""Starting a Dask cluster on this machine's GPUs or cores, or joining one that is running."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import dask.config
import distributed

from gpuroi.errors import DeviceError, GpuroiError, UsageError
from gpuroi.ops.device import first_line
from gpuroi.runtime import garbage
from gpuroi.runtime.layout import WorkerLayout

_log = logging.getLogger("gpuroi")

LOCAL_ARGUMENTS = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    # Even without a dashboard the scheduler serves HTTP, by default on every interface.
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    # A scheduler runs any code that it is sent, and every user of the machine can reach its port.
    "security": True,
    # A tile's arrays are nothing that Dask can spill, so a worker that paused at a limit would never resume.
    "memory_limit": 0,
    "silence_logs": logging.CRITICAL + 1,
}

# Dask keeps each connection's last 1000 messages, and ours hold a slide's files.
_CLIENT_CONFIG: dict[str, object] = {"distributed.admin.low-level-log-length": 1}
# A slide's outlines can be large, and the warning's advice is nothing that a user could follow.
_CLIENT_CONFIG["distributed.admin.large-graph-warning-threshold"] = "1GB"

_LOCAL_CONFIG = _CLIENT_CONFIG | {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "500ms",
    # One heap that each tile reuses. Otherwise glibc gives a tile's arrays back, and faults them in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_ARENA_MAX": 1,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_MAX_": 0,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2_000_000_000,
}


@contextmanager
def _caller_left_alone() -> Iterator[None]:
    """Keep workers from running the caller's script again, and Dask's variables out of its environment."""
    script, environment = sys.modules["__main__"], dict(os.environ)
    spec = getattr(script, "__spec__", None)
    # A spawned process imports its parent's main module again, unless that module's name is "__main__".
    script.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Threads and workers that start here inherit the mask, so Ctrl-C reaches the client alone."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would clear the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def started_cluster(cluster_class: Any, workers: int | None, threads: int) -> Iterator[Any]:
    """A client of a cluster that nobody else can use."""
    with ExitStack() as stack:
        stack.enter_context(_caller_left_alone())
        # Workers import from their folder. Dask's own lies under a name that anyone could have taken.
        scratch = stack.enter_context(TemporaryDirectory(prefix="gpuroi-", ignore_cleanup_errors=True))
        stack.enter_context(dask.config.set(_LOCAL_CONFIG | {"temporary-directory": scratch}))
        # As an argument, because dask-cuda's own preload hides one in the configuration.
        layout = {"n_workers": workers, "threads_per_worker": threads, "preload": [garbage.__name__]}
        with _ctrl_c_held_back():
            cluster = stack.enter_context(cluster_class(**layout, **LOCAL_ARGUMENTS))
            client = stack.enter_context(
                distributed.Client(cluster, set_as_default=False, direct_to_workers=True)
            )
        yield client


def _dealing_over(gpus: int, workers: int) -> Any:
    """dask-cuda's cluster, which by itself starts no more than one worker on a GPU."""

    class SharingCluster(import_module("dask_cuda").LocalCUDACluster):  # type: ignore[misc]
        def new_worker_spec(self) -> dict[Any, Any]:
            [(gpu, spec)] = super().new_worker_spec().items()
            served = len(self.worker_spec.keys() & self.cuda_visible_devices)
            return {
                f"{gpu}.{more}" if more else gpu: spec for more in range(len(range(served, workers, gpus)))
            }

    return SharingCluster


@contextmanager
def local_cluster(layout: WorkerLayout) -> Iterator[Any]:
    workers, threads, gpus = layout
    with ExitStack() as stack:
        client = None
        try:
            if gpus:
                client = stack.enter_context(started_cluster(_dealing_over(gpus, workers), workers, threads))
        except Exception as error:
            failure = f"dask-cuda did not start ({first_line(error)})"
            if gpus > 1:
                raise DeviceError(
                    f"{failure}; see `gpuroi doctor`, or give --workers 1 to use one GPU"
                ) from error
            _log.warning("%s, so the workers start without it", failure)
        try:
            client = client or stack.enter_context(
                started_cluster(distributed.LocalCluster, workers, threads)
            )
        except Exception as error:
            raise GpuroiError(
                f"the workers did not start ({first_line(error)}); try fewer --workers"
            ) from error
        yield client


@contextmanager
def running_cluster(scheduler: str) -> Iterator[Any]:
    """Join the scheduler at an address, or the one that a scheduler file names."""
    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    if is_file and not Path(scheduler).is_file():
        raise UsageError(
            f"{scheduler}: no such scheduler file; start `dask scheduler --scheduler-file` first"
        )
    try:
        with dask.config.set(_CLIENT_CONFIG):
            client = distributed.Client(
                **{"scheduler_file" if is_file else "address": scheduler}, set_as_default=False
            )
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(
            f"{scheduler}: no Dask scheduler answers there ({error}); check --scheduler"
        ) from error
    # Dask would add a traceback to our one line if the scheduler goes away.
    dask_log = logging.getLogger("distributed.client")
    level = dask_log.level
    dask_log.setLevel(logging.CRITICAL)
    try:
        with client:
            yield client
    finally:
        dask_log.setLevel(level)
