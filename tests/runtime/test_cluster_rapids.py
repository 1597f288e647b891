"""Our calls against the real dask-cuda, and on a GPU its clusters against the CPU."""

import inspect
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile

import gpuroi
from gpuroi.jobs.demo.synthetic import stained_image, write_pyramid
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.settings.run import RunOptions

dask_cuda = pytest.importorskip("dask_cuda")
distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("gpuroi.runtime.cluster")
layout = pytest.importorskip("gpuroi.runtime.layout")


def test_the_real_cuda_cluster_takes_our_arguments_and_hands_on_the_loopback_ones(monkeypatch):
    class HandedOn(BaseException):
        pass

    signature = inspect.signature(distributed.LocalCluster.__init__)

    def stop_before_starting(*arguments, **options):
        raise HandedOn(signature.bind(*arguments, **options).arguments)

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1")
    monkeypatch.setattr(distributed.LocalCluster, "__init__", stop_before_starting)
    with (
        mock.patch("dask_cuda.local_cuda_cluster.parse_device_memory_limit", return_value=10**9),
        pytest.raises(HandedOn) as handed,
        cluster.local_cluster(layout.WorkerLayout(2, 6, 2)),
    ):
        pass
    [given] = handed.value.args
    assert isinstance(given["self"], dask_cuda.LocalCUDACluster)
    assert (given["host"], given["dashboard_address"]) == ("127.0.0.1", "127.0.0.1:0")
    assert given["threads_per_worker"] >= 3
    assert given["security"] is True and given["protocol"] is None
    assert given["worker_kwargs"]["preload"] == ["gpuroi.runtime.garbage"]
    assert not given["worker_kwargs"]["memory_limit"]
    assert given["worker_kwargs"].keys() <= {"data", "memory_limit", "local_directory", "config", "preload"}


@pytest.mark.parametrize(("gpus", "workers", "expected"), [(3, 7, "1113355"), (2, 2, "13"), (1, 3, "111")])
def test_workers_are_dealt_over_the_gpus(gpus, workers, expected):
    kind = cluster._dealing_over(gpus, workers)
    unstarted = type("Unstarted", (kind,), {"__getattr__": lambda *_: mock.Mock(), "__del__": lambda _: None})
    dealing = object.__new__(unstarted)
    vars(dealing).update(worker_spec={}, new_spec={"options": {}}, cuda_visible_devices=[3, 1, 5])
    with mock.patch("dask_cuda.local_cuda_cluster.worker_plugins"):
        while len(dealing.worker_spec) < workers:  # As Dask's `scale` does.
            dealing.worker_spec.update(dealing.new_worker_spec())
    first = (spec["options"]["env"]["CUDA_VISIBLE_DEVICES"][0] for spec in dealing.worker_spec.values())
    assert "".join(sorted(first)) == expected


def test_the_documented_worker_command_has_real_options():
    from dask_cuda.cli import worker

    text = (Path(__file__).parents[2] / "docs/clusters.md").read_text("utf-8")
    documented = re.findall(
        r"--[\w-]+", " ".join(re.findall(r"dask cuda worker.*", text.replace("\\\n", " ")))
    )
    assert documented
    assert set(documented) <= {
        name for option in worker.params for name in option.opts + option.secondary_opts
    }


def test_a_batch_runs_on_the_dask_that_rapids_pins(tmp_path):
    from tests.jobs.predicting import darkness_model, slide_at

    slides = [slide_at(tmp_path / f"{seed}.tif", seed) for seed in range(2)]
    results = gpuroi.predict(slides, darkness_model(), tmp_path / "out", workers=1, tile_size=256)
    assert [result["status"] for result in results] == ["ok", "ok"]


def assert_agrees_with_the_cpu(folder, **options):
    model = synthetic_model("risp")
    write_pyramid(slide := folder / "a.tif", stained_image(1500, 1900, seed=1)[0], 0.6)
    gpuroi.predict(slide, model, folder / "cpu", device="cpu")
    [result] = gpuroi.predict(slide, model, folder / "gpu", device="cuda", tile_size=512, **options)
    assert (result["status"], result["device"]) == ("ok", "cuda")
    on_cpu, on_gpu = (tifffile.imread(folder / name / "a/probability.ome.tif") for name in ("cpu", "gpu"))
    assert np.array_equal(on_cpu, on_gpu)


@pytest.mark.gpu
@pytest.mark.parametrize("workers", [1, 2])
def test_a_local_cuda_cluster_agrees_with_the_cpu(tmp_path, workers):
    assert layout.local_layout(RunOptions(workers=workers), 9).gpus
    assert_agrees_with_the_cpu(tmp_path, workers=workers)


@pytest.mark.gpu
def test_two_cuda_workers_on_one_gpu_agree_with_the_cpu(tmp_path):
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            distributed.LocalCluster(n_workers=0, **cluster.LOCAL_ARGUMENTS | {"security": None})
        )
        command = [sys.executable, "-m", "dask", "cuda", "worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--nthreads", "3", "--memory-limit", "0"]
        for _ in range(2):
            worker = subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu})
            stack.enter_context(worker)
            stack.callback(worker.terminate)
        with distributed.Client(scheduler) as client:
            client.wait_for_workers(2, timeout=180)
        assert_agrees_with_the_cpu(tmp_path, scheduler=scheduler.scheduler_address)
