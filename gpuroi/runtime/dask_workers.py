"""Tasks on a Dask cluster, and telling a slide's fault from a worker's."""

import logging
import operator
import pickle
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from dask.task_spec import Task
from distributed import KilledWorker
from distributed.client import FutureCancelledError

import gpuroi
from gpuroi.errors import ClusterLostError, DeviceError, UsageError, WorkerCrashError, worded
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime.cluster import local_cluster, running_cluster
from gpuroi.runtime.dask_tasks import UnfitWorkerError, introduce_worker, own_id, packed
from gpuroi.runtime.layout import has_roomy_gpus, is_roomy, local_layout
from gpuroi.runtime.pool import TaskHandle, WorkerPool
from gpuroi.runtime.worker_side import WorkerSetup
from gpuroi.settings.run import RunOptions

_Result = TypeVar("_Result")
_POLL_SECONDS = 0.25
RECOUNT_SECONDS = 5
_RESTART_SECONDS = 120
_FETCH_SECONDS = 60
_SECONDS_WITHOUT_WORKERS = 1800
MOST_FAULTS = 3
_log = logging.getLogger("gpuroi")


class _OnDask(WorkerPool):
    def __init__(self, client: Any, setup: WorkerSetup) -> None:
        self._client, self._setup = client, setup
        self._turn = threading.RLock()
        self._futures: WeakValueDictionary[str, Any] = WeakValueDictionary()
        self._threads, self._counted_at = 0, -float("inf")
        self._empty_since: float | None = None
        self._published: dict[str, str] = {}
        self._unfit: set[str] = set()
        self._faults: Counter[str] = Counter()
        self._bystanders: dict[str, set[str]] = {}
        self._stalled: set[str] = set()
        self._lost: str | None = None

    def _running_threads(self) -> int:
        """Counted again now and then, because the workers of a batch system come and go."""
        if (now := time.monotonic()) - self._counted_at > RECOUNT_SECONDS:
            self._counted_at = now
            with self._naming_a_lost_cluster():
                workers = self._client.scheduler_info(n_workers=-1)["workers"]
                running = [each for each in workers.values() if each["status"] == "running"]
                self._threads = sum(each["nthreads"] for each in running)
                self._restart_stalled(workers)
            self._empty_since = None if self._threads else self._empty_since or now
        return self._threads

    @property
    def slots(self) -> int:
        return max(1, self._running_threads())

    def _seconds_without_workers(self) -> float:
        """From the first count that found none: nobody counts while the client fits a model or waits."""
        self._running_threads()
        return time.monotonic() - since if (since := self._empty_since) else 0

    def _restart_stalled(self, workers: dict[str, Any]) -> None:
        """Dask pauses a worker near its memory limit. With nothing to spill, it would never go on."""
        paused = [address for address, each in workers.items() if each["status"] == "paused"]
        before = self._stalled
        self._stalled = {at for at in paused if not workers[at]["metrics"]["task_counts"].get("executing")}
        for address in before & self._stalled:
            _log.warning("Dask has paused worker %s, so it restarts; give it --memory-limit 0", address)
            self._restart(address, workers[address])

    def _restart(self, address: str, worker: dict[str, Any], for_good: bool = False) -> None:
        """What it holds moves to the other workers, if there are any, and is else made again."""
        if for_good or not worker["nanny"]:
            self._client.retire_workers([address])
        else:
            self._client.retire_workers([address], close_workers=False, remove=False)
            self._client.restart_workers([address], timeout=_RESTART_SECONDS, raise_for_error=False)

    @contextmanager
    def _naming_a_lost_cluster(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.check_running()
            if isinstance(error, FutureCancelledError) or self._client.status != "running":
                raise ClusterLostError("the Dask scheduler has gone; run again to resume") from error
            raise

    def _publish(self, arrays: BroadcastArrays) -> str:
        if arrays.key not in self._published:
            self._published[arrays.key] = key = f"gpuroi-{uuid.uuid4().hex}"
            self._client.set_metadata([key], pickle.dumps(arrays))
        return self._published[arrays.key]

    def close(self) -> None:
        self.stopping = True
        with suppress(Exception):  # The scheduler may be why the run ends.
            for key in self._published.values() if self._client.status == "running" else ():
                self._client.set_metadata([key], None)

    def _submit(self, handle: TaskHandle[Any]) -> None:
        with self._turn, self._naming_a_lost_cluster():
            for each in handle.inputs:
                if each.future.status == "error":
                    self._submit(each)
            task = Task(None, pickle.loads, packed((self._setup, handle.task, handle.item), self._publish))
            # Dask learns how long each kind of task takes. One with inputs frees them, so it goes first.
            key = f"gpuroi_{handle.task.__name__}-{uuid.uuid4().hex}"
            inputs = [each.future for each in handle.inputs]
            handle.future = self._client.submit(operator.call, task, *inputs, key=key, priority=bool(inputs))
            self._futures[key] = handle.future

    def _error_of(self, future: Any) -> BaseException | None:
        while True:
            self.check_running()
            if self._seconds_without_workers() > _SECONDS_WITHOUT_WORKERS:
                self._lost = "the Dask cluster has had no workers for half an hour"
            if self._lost:
                raise ClusterLostError(f"{self._lost}; run again to resume")
            with self._naming_a_lost_cluster(), suppress(TimeoutError):
                error: BaseException | None = future.exception(timeout=_POLL_SECONDS)
                return error

    def wait(self, handle: TaskHandle[Any]) -> None:
        while error := self._error_of(handle.future):
            if isinstance(error, UnfitWorkerError):
                self._replace_worker(*error.args)
                self._submit(handle)
            elif isinstance(error, KilledWorker):
                self._try_alone(handle)
            else:
                with self._naming_a_lost_cluster():
                    raise error

    def fetch(self, handle: TaskHandle[_Result]) -> _Result:
        while True:
            self.wait(handle)
            # Its worker may be lost just now, and the task fail as it runs again.
            with suppress(KilledWorker, UnfitWorkerError, TimeoutError), self._naming_a_lost_cluster():
                result: _Result = handle.future.result(timeout=_FETCH_SECONDS)
                return result

    def _try_alone(self, handle: TaskHandle[Any]) -> None:
        """Dask blames every task that a dying worker held. Only one that also dies alone is at fault."""
        with self._turn:
            for other in list(self._futures.values()):
                if not other.done():
                    self._error_of(other)
            self._submit(handle)
            if isinstance(self._error_of(handle.future), KilledWorker):
                raise WorkerCrashError(
                    "it crashed every worker that tried it",
                    "if the file opens in other programs, memory may have run out: "
                    "try a smaller {tile_size=} or fewer {workers=}",
                )

    def _count_fault(self, gpu: str, address: str, running: set[str]) -> int:
        """One fault may strike all the workers that share the GPU, and is then counted once."""
        if address not in self._bystanders.get(gpu, ()):
            self._faults[gpu] += 1
            self._bystanders[gpu] = running
        self._bystanders[gpu].remove(address)
        return self._faults[gpu]

    def _replace_worker(self, worker_id: str, address: str, gpu: str, cause: str) -> None:
        """A CUDA fault may have poisoned the worker's context, which only a new process cures."""
        with self._turn, self._naming_a_lost_cluster():
            workers = self._client.scheduler_info(n_workers=-1)["workers"]
            if worker_id in self._unfit or address not in workers:
                return
            self._unfit.add(worker_id)
            faults = self._count_fault(gpu, address, set(workers))
            is_dropped = faults >= MOST_FAULTS or not workers[address]["nanny"]
            has_others = any(at != address and each["status"] == "running" for at, each in workers.items())
            if is_dropped and not has_others:
                self._lost = f"{gpu} failed {faults} time(s) ({cause}), and no other worker is left"
                return
            outcome = (
                f"is dropped after {faults} fault(s)" if is_dropped else "failed, so its worker restarts"
            )
            _log.warning("%s %s (%s); its tiles run again", gpu, outcome, cause)
            self._restart(address, workers[address], for_good=is_dropped)
            if not is_dropped and worker_id in self._client.run(own_id, on_error="ignore").values():
                self._lost = f"{gpu} failed ({cause}), and its worker {address} cannot be restarted"


def _introduced(client: Any, device: str, is_local: bool) -> set[str]:
    """The devices that the workers chose. Of this machine's GPUs, one that is unfit is dropped later."""
    if not client.nthreads():
        _log.info("Waiting for a worker to join %s.", client.scheduler.address)
        try:
            client.wait_for_workers(1, timeout=_SECONDS_WITHOUT_WORKERS)
        except TimeoutError:
            raise ClusterLostError("no worker joined the Dask cluster in half an hour") from None
    answers = client.run(introduce_worker, device, on_error="return")
    for address, answer in answers.items():
        if isinstance(answer, Exception) or answer[0] != gpuroi.__version__:
            found = repr(answer) if isinstance(answer, Exception) else answer[0]
            raise UsageError(
                f"worker {address} does not run gpuroi {gpuroi.__version__} ({found}); install it there"
            )
    devices = {chosen for _, chosen, _ in answers.values()}
    for address, (_, chosen, reason) in answers.items():
        if not chosen and not (is_local and "cuda" in devices):
            raise DeviceError(worded("worker %s: %s", address, reason))
    choices = Counter(answer[1:] for answer in answers.values() if answer[1])
    parts = (f"{chosen} on {n} worker{'s' * (n > 1)} ({reason})" for (chosen, reason), n in choices.items())
    _log.info("Device: %s.", "; ".join(parts))
    return devices


@contextmanager
def on_dask(options: RunOptions, most_tasks: int, with_encoder: bool) -> Iterator[WorkerPool]:
    with ExitStack() as stack:
        gpus_are_roomy = False
        if options.scheduler:
            # There `--nthreads` is a worker's share of its node.
            setup = WorkerSetup(options.device, threads=0, cpu_lanes=0, gpu_lanes=0)
            client = stack.enter_context(running_cluster(str(options.scheduler)))
        else:
            layout = local_layout(options, most_tasks, with_encoder)
            gpus_are_roomy = options.device != "cpu" and has_roomy_gpus(layout)
            setup = WorkerSetup(options.device, layout.cpus, cpu_lanes=1, gpu_lanes=layout.threads // 2)
            client = stack.enter_context(local_cluster(layout, options.device))
        has_gpu = "cuda" in _introduced(client, options.device, not options.scheduler)
        # A worker that loses its GPU must not go on unnoticed, a hundred times slower.
        pool = _OnDask(client, setup._replace(device="cuda") if has_gpu and not options.scheduler else setup)
        pool.device = "cuda" if has_gpu else "cpu"
        pool.is_roomy = (
            gpus_are_roomy if has_gpu else not options.scheduler and is_roomy(len(client.nthreads()))
        )
        stack.callback(pool.close)
        yield pool
