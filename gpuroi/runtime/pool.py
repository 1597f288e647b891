"""What jobs ask of their workers, and the pool that is only threads of this process."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar, cast

from gpuroi.ops.arrays import Device
from gpuroi.ops.cpu.threads import set_thread_count, thread_count
from gpuroi.runtime.worker_side import WorkerSetup, chosen_device, run_task

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_log = logging.getLogger("gpuroi")


class Stopped(BaseException):
    """The run is ending. No slide is at fault, so `except Exception` lets this pass."""


@dataclass(eq=False)
class TaskHandle(Generic[_Result]):
    """`task(item, the worker's device, *the results of inputs)`. Its result stays on the workers."""

    task: Callable[..., _Result]
    item: Any
    inputs: Sequence["TaskHandle[Any]"]
    future: Any = None


class WorkerPool(ABC):
    """Several threads may use one pool at once."""

    stopping = False
    device: Device
    """"cuda" if any of the workers has a GPU."""
    is_roomy = False
    """Whether each worker is known to have the memory for tiles twice as wide and high."""

    @property
    @abstractmethod
    def slots(self) -> int:
        """How many tasks run at once."""

    @abstractmethod
    def _submit(self, handle: TaskHandle[Any]) -> None:
        """Start it, and set its future."""

    def check_running(self) -> None:
        if self.stopping:
            raise Stopped

    def start(self, task: Callable[..., _Result], item: Any, *inputs: TaskHandle[Any]) -> TaskHandle[_Result]:
        self.check_running()
        self._submit(handle := TaskHandle(task, item, inputs))
        return handle

    def wait(self, handle: TaskHandle[Any]) -> None:
        """Raises the task's error."""
        self.fetch(handle)

    def fetch(self, handle: TaskHandle[_Result]) -> _Result:
        return cast(_Result, handle.future.result())

    def run(self, task: Callable[..., _Result], item: Any, *inputs: TaskHandle[Any]) -> _Result:
        return self.fetch(self.start(task, item, *inputs))

    def start_each(
        self, task: Callable[[_Item, Device], _Result], items: Iterable[_Item]
    ) -> Iterator[TaskHandle[_Result]]:
        """In order, and a few ahead of the one that is yielded."""
        items = iter(items)
        ahead: deque[TaskHandle[_Result]] = deque()
        try:
            while True:
                room = max(0, 2 * self.slots - len(ahead))
                ahead.extend(self.start(task, item) for item in islice(items, room))
                if not ahead:
                    return
                yield ahead.popleft()
        finally:
            for handle in () if self.stopping else ahead:
                handle.future.cancel()

    def map(self, task: Callable[[_Item, Device], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        return map(self.fetch, self.start_each(task, items))


class _ThisProcess(WorkerPool):
    slots = 2

    def __init__(self, threads: ThreadPoolExecutor, setup: WorkerSetup, device: Device) -> None:
        self._threads, self._setup, self.device = threads, setup, device

    def _submit(self, handle: TaskHandle[Any]) -> None:
        setup, task, item, inputs = self._setup, handle.task, handle.item, handle.inputs
        handle.future = self._threads.submit(lambda: run_task(setup, task, item, *map(self.fetch, inputs)))


@contextmanager
def in_this_process(device: str = "auto") -> Iterator[WorkerPool]:
    from dask.system import CPU_COUNT

    chosen, reason = chosen_device(device)
    _log.info("Device: %s in this process (%s).", chosen, reason)
    threads_before = thread_count()
    threads = ThreadPoolExecutor(_ThisProcess.slots, thread_name_prefix="gpuroi-task")
    setup = WorkerSetup(device, min(threads_before, CPU_COUNT), cpu_lanes=1, gpu_lanes=_ThisProcess.slots)
    pool = _ThisProcess(threads, setup, chosen)
    try:
        yield pool
    finally:
        pool.stopping = True
        threads.shutdown(cancel_futures=True)
        set_thread_count(threads_before)
