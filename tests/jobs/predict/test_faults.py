"""Faults, against a real scheduler and worker processes on loopback."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from types import ModuleType

import dask.config
import psutil
import pytest
import tifffile
from distributed import LocalCluster

import gpuroi
from gpuroi.errors import ClusterLostError
from gpuroi.runtime.cluster import LOCAL_ARGUMENTS
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.run import RunOptions
from tests.jobs.predicting import (
    blotched,
    command_line,
    darkness_model,
    files_of,
    result_in,
    slide_at,
    summary_of,
    wait_for,
    waiting_process,
)

pytestmark = pytest.mark.xdist_group("faults")
CRASHING_READER = "from tests.jobs.predicting import crash_on_opening; crash_on_opening('crasher')"


@pytest.fixture(scope="module")
def scheduler():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            preload=[CRASHING_READER],
            **LOCAL_ARGUMENTS,
        ) as cluster,
    ):
        yield cluster.scheduler_address


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slides")
    slide_at(folder / "early.tif", rgb=blotched(200, 220))
    slide_at(folder / "gated.tif", seed=1)
    return folder


@pytest.fixture(scope="module")
def clean(slides, tmp_path_factory):
    """The files of an undisturbed run, untiled and with no cluster."""
    folder = tmp_path_factory.mktemp("clean")
    for slide in slides.iterdir():
        gpuroi.predict(slide, darkness_model(), folder, device="cpu")
    return files_of(folder)


class Run:
    """The command line of one test. The slide named `gated` stops after its first tile until `open_gate`."""

    def __init__(self, slides, folder):
        self.out, self.gate = folder / "out", folder / "gate"
        self.arguments = [slides, "--model", self.gate, "-o", self.out, "--tile-size", 256, "--device", "cpu"]
        self.processes = []

    def open_gate(self):
        self.gate.touch()

    def here(self, *more):
        return command_line([*self.arguments, *more])

    def apart(self, *more, before="pass"):
        script = f"import sys, tests.jobs.predicting as p; {before}; sys.exit(p.command_line(sys.argv[1:]))"
        self.processes.append(
            subprocess.Popen(
                [sys.executable, "-c", script, *map(str, [*self.arguments, *more])],
                cwd=Path(__file__).parents[3],
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        return self.processes[-1]

    def wait_until_mid_slide(self):
        return waiting_process(self.gate)


@pytest.fixture
def run(slides, clean, tmp_path):
    run = Run(slides, tmp_path)
    yield run
    run.open_gate()
    for process in run.processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def have_ended(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def test_a_worker_killed_mid_slide_changes_nothing(run, scheduler, clean):
    process = run.apart("--scheduler", scheduler)
    os.kill(run.wait_until_mid_slide(), signal.SIGKILL)
    run.open_gate()
    assert process.wait(180) == 0
    assert files_of(run.out) == clean


def test_a_worker_that_has_another_gpuroi_or_none_is_an_error_and_no_hang(scheduler, monkeypatch):
    def only_here(*_):
        pass

    only_here.__module__, only_here.__qualname__ = "elsewhere", "only_here"
    monkeypatch.setitem(sys.modules, "elsewhere", ModuleType("elsewhere"))
    sys.modules["elsewhere"].only_here = only_here
    with open_workers(RunOptions(scheduler=scheduler, device="cpu"), []) as workers:
        monkeypatch.setattr(gpuroi, "__version__", "99")
        with pytest.raises(ClusterLostError, match="install 99 there"):
            workers.run(max, None)
        monkeypatch.setattr("gpuroi.runtime.dask_tasks.run_packed", only_here)
        with pytest.raises(ModuleNotFoundError, match="elsewhere"):
            workers.run(max, None)


def test_a_killed_run_listened_only_on_loopback_leaves_no_worker_and_resumes(run, scheduler, clean):
    process = run.apart("--workers", 2)
    run.wait_until_mid_slide()
    family = [client := psutil.Process(process.pid), *client.children(recursive=True)]
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert len(listening) >= 3
    assert all(ip_address(address).is_loopback for address in listening)

    process.kill()
    wait_for(lambda: have_ended(family))
    assert not (run.out / "gated/result.json").exists()
    finished_at = (run.out / "early/result.json").stat().st_mtime_ns
    run.open_gate()
    assert run.here("--scheduler", scheduler) == 0
    assert files_of(run.out) == clean
    assert (run.out / "early/result.json").stat().st_mtime_ns == finished_at


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_stops_it_cleanly(run, scheduler, clean, stop):
    process = run.apart("--workers", 1) if stop == signal.SIGINT else run.apart("--scheduler", scheduler)
    run.wait_until_mid_slide()
    family = psutil.Process(process.pid).children(recursive=True)
    os.killpg(process.pid, stop)
    _, messages = process.communicate(timeout=180)
    assert process.returncode == 128 + stop
    assert "Traceback" not in messages
    assert messages.endswith(f"Stopped by {stop.name}.\n")
    wait_for(lambda: have_ended(family))
    assert [path.name for path in (run.out / "gated").iterdir()] == [".gpuroi.lock"]
    assert list(summary_of(run.out)) == ["early"]
    run.open_gate()
    assert run.here("--scheduler", scheduler) == 0
    assert files_of(run.out) == clean


def test_a_disk_without_room_for_a_slide_fails_that_slide_alone(run, scheduler, clean):
    room = len(clean["gated/probability.ome.tif"]) // 2
    run.open_gate()
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))"
    process = run.apart("--scheduler", scheduler, before=limit)
    _, messages = process.communicate(timeout=180)
    assert process.returncode == 1
    assert "Traceback" not in messages
    assert [row["status"] for row in summary_of(run.out).values()] == ["ok", "failed"]
    assert "cannot write there (File too large)" in result_in(run.out / "gated")["error"]
    assert sorted(path.name for path in (run.out / "gated").iterdir()) == [".gpuroi.lock", "result.json"]
    assert run.here("--scheduler", scheduler) == 0
    assert files_of(run.out) == clean


def test_two_runs_into_one_folder_do_each_slide_once(run, scheduler, slides, clean, caplog):
    first = run.apart("--scheduler", scheduler)
    run.wait_until_mid_slide()
    with ThreadPoolExecutor() as threads, caplog.at_level("INFO", "gpuroi"):
        # This model could not predict a single tile.
        unable = darkness_model(most_pixels=0)
        second = threads.submit(gpuroi.predict, slides, unable, run.out, scheduler=scheduler, device="cpu")
        try:
            wait_for(lambda: "Waiting for another run" in caplog.text or second.done())
        finally:
            run.open_gate()
        assert [result["status"] for result in second.result()] == ["ok", "ok"]
    assert first.wait(180) == 0
    assert files_of(run.out) == clean
    assert list(summary_of(run.out)) == ["early", "gated"]


def test_bad_slides_fail_with_their_cause_and_are_tried_again(
    run, scheduler, slides, clean, tmp_path, capsys
):
    good = (slides / "gated.tif").read_bytes()
    bad = tmp_path / "bad"
    slide_at(bad / "crasher.tif", seed=2)
    (bad / "truncated.tif").write_bytes(good[: len(good) // 2])
    with tifffile.TiffFile(slides / "gated.tif") as tiff:
        start, size = tiff.pages[0].dataoffsets[4], tiff.pages[0].databytecounts[4]
    (bad / "corrupt.tif").write_bytes(good[:start] + bytes(size) + good[start + size :])
    run.open_gate()

    assert run.here(bad, "--scheduler", scheduler) == 1
    assert "Traceback" not in capsys.readouterr().err
    causes = {"crasher": "crashed", "truncated": "truncated", "corrupt": "cannot be decoded"}
    summary, files = summary_of(run.out), files_of(run.out)
    for name, cause in causes.items():
        result = files.pop(f"{name}/result.json")
        assert (result["status"], result["tumor_area_mm2"]) == ("failed", None)
        path, _, reason = result["error"].partition(": ")
        assert path == str(bad / f"{name}.tif")
        assert cause in reason
        assert (summary[name]["status"], summary[name]["tumor_area_mm2"]) == ("failed", "")
        del files[f"{name}/.gpuroi.lock"]
    assert files == clean

    (bad / "truncated.tif").write_bytes(good)
    assert run.here(bad / "truncated.tif", "--scheduler", scheduler) == 0
    assert files_of(run.out)["truncated/tumor.geojson"] == clean["gated/tumor.geojson"]
