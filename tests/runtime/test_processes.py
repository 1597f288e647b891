"""The fork server. Each test has a process of its own, as Python has one server for each."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gpuroi.runtime import workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers are spawned")

RUN = """
import os, sys, psutil
from gpuroi.runtime.workers import RunOptions, open_workers, preparing_workers

def run(task, job="job"):
    with (
        preparing_workers(job, [], {"workers": 1, "device": "cpu"}),
        open_workers(RunOptions(device="cpu", workers=1), []) as workers,
    ):
        return workers.run(lambda *_: task(), None)
"""


@pytest.fixture
def printed(tmp_path):
    """Runs a script from a folder with a `dask` that must not be imported, and with a module `job`."""
    (modules := tmp_path / "modules").mkdir()
    (modules / "job.py").write_text("import os\nIMPORTED_BY = os.getpid()")
    (tmp_path / "dask.py").write_text("print('imported from the current folder')")

    def run(script):
        (modules / "script.py").write_text(RUN + script)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        done = subprocess.run(
            [sys.executable, modules / "script.py"],
            capture_output=True,
            text=True,
            env=environment,
            cwd=tmp_path,
        )
        assert done.stderr == ""
        return done.stdout.split()

    return run


def test_workers_are_forked_from_a_server_that_has_imported_the_job_and_ends_with_the_run(printed):
    script = """
def described():
    return sys.modules["job"].IMPORTED_BY == os.getppid(), os.environ["MALLOC_ARENA_MAX"], os.getppid()

*found, server = run(described)
print(*found, psutil.pid_exists(server), "MALLOC_ARENA_MAX" in os.environ)
"""
    assert printed(script) == ["True", "1", "False", "False"]


def test_a_callers_own_fork_server_is_neither_used_nor_stopped(printed):
    script = """
from multiprocessing import forkserver

forkserver.set_forkserver_preload([])
os.chdir(sys.path[0])
forkserver.ensure_running()
own = psutil.Process().children()
print(run(os.getppid) == os.getpid(), psutil.Process().children() == own)
"""
    assert printed(script) == ["True", "True"]


def test_beside_a_thread_of_the_callers_workers_are_spawned_and_else_forked_again_and_again(printed):
    script = """
import threading

print(*(run(os.getppid) == os.getpid() for _ in range(2)))
threading.Thread(target=threading.Event().wait, daemon=True).start()
print(run(os.getppid) == os.getpid())
"""
    assert printed(script) == ["False", "False", "True"]


def test_without_room_for_the_servers_socket_workers_are_spawned(printed):
    script = """
import multiprocessing.connection

multiprocessing.connection.arbitrary_address = lambda _: 200 * "a"
print(run(os.getppid) == os.getpid())
"""
    assert printed(script) == ["True"]


@pytest.mark.skipif(not shutil.which("g++"), reason="it needs g++")
def test_no_worker_is_forked_from_a_process_that_has_started_cuda(printed, tmp_path):
    source = 'int status = 3; extern "C" { int cuInit() { return status = 0; } '
    source += "int cuDeviceGetCount() { return status; } }"
    driver = tmp_path / "libcuda.so.1"
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-Wl,-soname,libcuda.so.1", "-o", driver]
    subprocess.run(command, input=source, text=True, check=True)
    (tmp_path / "modules/eager.py").write_text(f"import ctypes\nctypes.CDLL({str(driver)!r}).cuInit()")
    assert printed('print(run(lambda: "eager" in sys.modules, "eager"))') == ["False"]


def test_a_run_outlives_its_fork_server(printed):
    script = """
os.chdir(sys.path[0])
with open_workers(RunOptions(device="cpu", workers=1), []) as workers:
    first, server = workers.run(lambda *_: (os.getpid(), os.getppid()), None)
    for process in (server, first):
        os.kill(process, 9)
    print(workers.run(lambda *_: os.getpid(), None) != first)
"""
    assert printed(script) == ["True"]


@pytest.mark.parametrize(
    ("options", "is_folder", "expected"),
    [({}, False, False), ({}, True, True), ({"workers": 1}, False, True), ({"scheduler": "a"}, True, False)],
)
def test_the_server_starts_early_only_where_workers_are_likely(
    tmp_path, monkeypatch, options, is_folder, expected
):
    monkeypatch.setattr(workers, "fork_server", started := mock.MagicMock())
    with workers.preparing_workers("job", [tmp_path if is_folder else Path(__file__)], options):
        assert started.called == expected
