"""Starting gpuroi's processes quickly. Workers are forks of one process that has done their imports.

That process, the fork server, lives for one run, and imports while the client does. So this module must
be quick to import.
"""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

MODULES_VARIABLE = "GPUROI_PRELOAD"
WORKER_ENVIRONMENT = {
    # One heap that each tile reuses. Otherwise glibc gives a tile's arrays back, and faults them in again.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "2000000000",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
"""What a process reads as it starts. The user's own values take precedence."""

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# In Python 3.11.0 the server's socket is open to every user of the machine.
_MAY_FORK = sys.platform == "linux" and sys.version_info >= (3, 11, 1) and not sys.flags.ignore_environment
_lock = threading.Lock()
_users = 0
_stopping = ExitStack()


def collect_rarely() -> None:
    """Make the cycle collector run rarely: Numba and Dask bring half a million lasting objects to scan."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@contextmanager
def caller_left_alone() -> Iterator[None]:
    """Keep workers from running the caller's script again, and their variables out of its environment."""
    script, environment = sys.modules["__main__"], dict(os.environ)
    spec = getattr(script, "__spec__", None)
    # A new process imports its parent's main module again, unless that module's name is "__main__".
    script.__spec__ = ModuleSpec("__main__", None)
    try:
        yield
    finally:
        script.__spec__ = spec
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)


@contextmanager
def ctrl_c_held_back() -> Iterator[None]:
    """Threads and processes that start here inherit the mask, so Ctrl-C reaches the client alone."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would clear the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _stop(server: Any, preload: list[str]) -> None:
    if server._forkserver_pid:
        with suppress(ProcessLookupError):
            os.kill(server._forkserver_pid, signal.SIGKILL)  # It may still be importing.
        with suppress(OSError):
            server._stop()
    server.set_forkserver_preload(preload)


def _caller_has_other_threads() -> bool:
    """One of them might start processes from the server meanwhile, and lose them as the run ends."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return any(not thread.name.startswith(("gpuroi", "Dask-")) for thread in others)


def _start(modules: Sequence[str]) -> bool:
    """Python has one fork server for a process, and no public way to see whether it runs, or to stop it."""
    if not _MAY_FORK or _caller_has_other_threads():
        return False
    if (server := import_module("multiprocessing.forkserver")._forkserver)._forkserver_pid:
        return False
    _stopping.callback(_stop, server, server._preload_modules)
    server.set_forkserver_preload([f"{__package__}.preload"])
    try:
        with caller_left_alone(), ctrl_c_held_back():
            # It would look for its modules in the current folder, and not where the client does.
            os.environ.update(PYTHONPATH=os.pathsep.join(map(str, sys.path)), PYTHONSAFEPATH="1")
            os.environ.update(WORKER_ENVIRONMENT | os.environ | {MODULES_VARIABLE: " ".join(modules)})
            server.ensure_running()
    except OSError:  # As where TMPDIR is too long for a socket's name.
        return False
    server.set_forkserver_preload([])  # If it is killed, Python starts another, without those variables.
    return True


def start_method() -> str:
    """For `multiprocessing`. Without a fork server of ours, each worker does its own imports."""
    return "forkserver" if _users else "spawn"


@contextmanager
def fork_server(modules: Sequence[str]) -> Iterator[None]:
    """Have the server import `modules`, without waiting for it. Overlapping runs share one."""
    global _users
    is_user = False
    try:
        with _lock:
            is_user = bool(_users) or _start(modules)
            _users += is_user
        yield
    finally:
        with _lock:
            _users -= is_user
            if not _users:
                _stopping.close()
