"""Locks on a file system without flock, with the other job in a process that gives another host's name."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest

import gpuroi
from gpuroi.files import locks
from gpuroi.files.locks import FolderLock
from gpuroi.results.overview import write_overview
from tests.jobs.predicting import blotched, darkness_model, slide_at, summary_of

LEASE_SECONDS = 1.0
OTHER_NODE = f"""
import errno, fcntl, pathlib, socket, sys
def flock(*_): raise OSError(errno.ENOSYS, "no flock")
fcntl.flock, socket.gethostname = flock, lambda: "another-node"
from gpuroi.files import locks
locks.LEASE_SECONDS = {LEASE_SECONDS}
held = [locks.FolderLock(pathlib.Path(folder)) for folder in sys.argv[1:]]
print(all([lock.acquire() for lock in held]), flush=True)
input()
held[0].check_held()
"""


@pytest.fixture
def other_job(monkeypatch, tmp_path_factory):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    def start(*folders):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        jobs.append(subprocess.Popen([sys.executable, "-c", OTHER_NODE, *folders], text=True, **pipes))
        assert jobs[-1].stdout.readline() == "True\n"
        return jobs[-1]

    jobs = []
    monkeypatch.setattr("fcntl.flock", flock)
    # Without flock, the scratch folders of tests that run beside this one would look dead, and be cleared.
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path_factory.mktemp("scratch")))
    monkeypatch.setattr(locks, "LEASE_SECONDS", LEASE_SECONDS)
    yield start
    for job in jobs:
        with job:
            job.kill()


def test_a_live_job_keeps_its_lock_and_one_that_stood_still_learns_that_it_lost_it(tmp_path, other_job):
    job, lock = other_job(tmp_path), FolderLock(tmp_path)
    for _ in range(20):
        assert not lock.acquire(blocking=False)
        time.sleep(LEASE_SECONDS / 10)
    os.kill(job.pid, signal.SIGSTOP)
    with lock:
        os.kill(job.pid, signal.SIGCONT)
        assert "another run took over" in job.communicate("\n")[1]
        lock.check_held()


def test_a_prediction_takes_over_the_slide_of_a_killed_job(tmp_path, other_job):
    slide = slide_at(tmp_path / "a.tif", rgb=blotched(200, 220))
    other_job(tmp_path / "out/a").kill()
    assert gpuroi.predict(slide, darkness_model(), tmp_path / "out", device="cpu")[0]["status"] == "ok"
    assert list(summary_of(tmp_path / "out")) == ["a"]
    assert not list(tmp_path.rglob("*.lease*"))


def test_a_killed_jobs_locks_lapse_and_its_partial_files_go(tmp_path, other_job):
    dead, _alive = other_job(tmp_path, tmp_path / "dead"), other_job(tmp_path / "alive")
    (tmp_path / "crashed").mkdir()
    (tmp_path / "crashed/.gpuroi.lease").touch()
    for name in (".", "dead", "crashed", "alive"):
        (tmp_path / name / ".gpuroi-partial-1").touch()
    dead.kill()
    write_overview(tmp_path)
    assert list(tmp_path.rglob(".gpuroi-partial-*")) == [tmp_path / "alive/.gpuroi-partial-1"]
