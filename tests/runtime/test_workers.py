import os
import signal
import ssl
import subprocess
import sys
import tempfile
import tracemalloc
from itertools import count, islice, repeat
from pathlib import Path
from types import SimpleNamespace
from unittest import mock
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import dask.config
import distributed
import numpy as np
import pytest

import gpuroi
from gpuroi.errors import DeviceError, UsageError
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.runtime import cluster, dask_tasks, dask_workers
from gpuroi.runtime.cluster import new_security
from gpuroi.runtime.layout import WorkerLayout
from gpuroi.runtime.pool import in_this_process
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.run import RunOptions
from tests.jobs.predicting import blotched, darkness_model, files_of, slide_at


def process_id(_item, _device):
    return os.getpid()


def test_map_keeps_order_and_takes_few_items_ahead():
    items = count()
    with in_this_process("cpu") as workers:
        assert list(islice(workers.map(lambda item, _: 2 * item, items), 5)) == [0, 2, 4, 6, 8]
        assert next(items) <= 5 + 2 * workers.slots


def test_one_small_image_needs_no_cluster(tmp_path):
    with open_workers(RunOptions(device="cpu"), [slide_at(tmp_path / "a.tif")]) as workers:
        assert workers.run(process_id, None) == os.getpid()


def test_the_client_keeps_no_finished_task():
    with open_workers(RunOptions(device="cpu", workers=1), []) as workers:
        workers.run(process_id, None)
        tracemalloc.start()
        try:
            assert len(list(workers.map(process_id, repeat(bytes(1_000_000), 60)))) == 60
            assert tracemalloc.get_traced_memory()[0] < 30_000_000
        finally:
            tracemalloc.stop()


def test_a_script_needs_no_main_guard_and_keeps_its_environment(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from gpuroi.runtime.workers import open_workers\n"
        "from gpuroi.ops.cpu.threads import thread_count\n"
        "from gpuroi.runtime import layout\n"
        "from gpuroi.settings.run import RunOptions\n"
        "before, layout.CPU_COUNT = dict(os.environ), 5\n"
        "with open_workers(RunOptions(device='cpu', workers=1), []) as workers:\n"
        "    print(workers.run(lambda *_: thread_count(), None))\n"
        "print(before == os.environ)\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment)
    assert (done.stdout.split(), done.stderr) == (["5", "True"], "")


@pytest.mark.parametrize("fault", ["import", "start"])
def test_a_dask_cuda_that_does_not_start_is_an_error_where_gpus_would_idle(monkeypatch, fault):
    broken = SimpleNamespace(
        LocalCUDACluster=type("", (), {"__init__": mock.Mock(side_effect=RuntimeError("NVML"))})
    )
    monkeypatch.setitem(sys.modules, "dask_cuda", broken if fault == "start" else None)
    monkeypatch.setattr(distributed, "LocalCluster", plain := mock.MagicMock())
    monkeypatch.setattr(distributed, "Client", mock.MagicMock())
    with (
        pytest.raises(DeviceError, match="dask-cuda did not start"),
        cluster.local_cluster(WorkerLayout(8, 6, 8)),
    ):
        pass
    assert not plain.called
    with cluster.local_cluster(WorkerLayout(1, 6)):
        assert plain.call_args.kwargs["n_workers"] == 1


def test_a_worker_is_not_closed_for_being_slow_to_restart():
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}),
        open_workers(RunOptions(device="cpu", workers=1), []) as workers,
    ):
        os.kill(first := workers.run(process_id, None), signal.SIGKILL)
        assert workers._client.submit(os.getpid).result(timeout=60) != first


def test_a_gpu_worker_takes_back_the_cores_that_its_job_was_given(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {4, 5, 6} if process else {4})
    monkeypatch.setattr(os, "sched_setaffinity", pinned := mock.Mock())
    for cores, calls in ((3, []), (64, [mock.call(0, {4, 5, 6})])):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        dask_tasks._use_the_allotted_cores()
        assert pinned.call_args_list == calls


def test_a_stranger_cannot_use_the_cluster_that_gpuroi_starts(monkeypatch):
    with open_workers(RunOptions(device="cpu", workers=1), []) as workers:
        client = workers._client
        [worker] = client.scheduler_info()["workers"].values()
        for address in (client.scheduler.address, worker["nanny"], *client.nthreads()):
            assert address.startswith("tls://127.0.0.1:")
        trusting = ssl.create_default_context()
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        own_keys = new_security().get_connection_args("client")["ssl_context"]
        own_keys.verify_mode = ssl.CERT_NONE
        for scheme, context in (("tcp", None), ("tls", trusting), ("tls", own_keys)):
            monkeypatch.setattr(
                distributed.Security, "get_connection_args", lambda *_, c=context: {"ssl_context": c}
            )
            with pytest.raises(OSError):
                address = client.scheduler.address.replace("tls", scheme)
                distributed.Client(address, timeout=0.5, set_as_default=False)
        for service in (worker, client.scheduler_info()):
            with pytest.raises(HTTPError, match="404"):
                build_opener(ProxyHandler({})).open(
                    f"http://127.0.0.1:{service['services']['dashboard']}/metrics"
                )
        temporary = Path(tempfile.gettempdir()).resolve()
        [own_folder] = (
            folder for folder in Path(worker["local_directory"]).parents if folder.parent == temporary
        )
        assert own_folder.stat().st_mode & 0o077 == 0
        assert workers.run(process_id, None) != os.getpid()


def first_array(arrays, _device):
    return id(arrays), arrays["a"][0]


def test_a_models_arrays_reach_a_worker_once_and_a_paused_worker_restarts(monkeypatch, caplog):
    arrays = BroadcastArrays({"a": np.full(1_000_000, 7, np.uint8)})
    assert len(dask_tasks.packed((arrays,), lambda _: "key")) < 1000
    with open_workers(RunOptions(device="cpu", workers=1), []) as workers:
        [(_, value)] = set(workers.map(first_array, [arrays] * 5))
        assert value == 7
        monkeypatch.setattr(dask_workers, "RECOUNT_SECONDS", 0.3)
        workers._client.run(lambda dask_worker: setattr(dask_worker, "status", distributed.Status.paused))
        assert workers.run(first_array, arrays)[1] == 7
    assert "Dask has paused worker" in caplog.text


@pytest.mark.parametrize("scheduler", ["missing.json", "nonsense://", "tcp://127.0.0.1:port"])
def test_a_scheduler_that_cannot_be_one_is_a_usage_error(scheduler):
    with pytest.raises(UsageError, match="scheduler"), open_workers(RunOptions(scheduler=scheduler), []):
        pass


def test_the_gpu_path_gives_the_cpus_files_also_when_memory_runs_out(tmp_path, cupy):
    slide = slide_at(tmp_path / "a.tif", rgb=blotched(300, 330))
    gpuroi.predict(slide, darkness_model(), tmp_path / "cpu", device="cpu")
    [result] = gpuroi.predict(slide, darkness_model(most_pixels=290**2), tmp_path / "gpu")
    assert result["device"] == "cuda"
    assert result["files"] == files_of(tmp_path / "cpu")["a/result.json"]["files"]


def test_the_time_without_workers_starts_when_none_is_found(monkeypatch):
    workers, clock = {"a": {"nthreads": 2, "status": "running"}}, SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(dask_workers, "time", clock)
    now, client = 1, SimpleNamespace(scheduler_info=lambda n_workers: {"workers": workers})
    pool = dask_workers._OnDask(client, None)
    assert pool.slots == 2
    workers.clear()
    now += 7200  # The client was busy with something else, and a worker is restarting just now.
    assert pool._seconds_without_workers() == 0
    now += 60
    assert pool._seconds_without_workers() == 60
