"""Our calls against the real dask-cuda, and on a GPU its clusters against the CPU."""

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
from gpuroi.runtime.processes import fork_server

dask_cuda = pytest.importorskip("dask_cuda")
distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("gpuroi.runtime.cluster")
dask_tasks = pytest.importorskip("gpuroi.runtime.dask_tasks")
layout = pytest.importorskip("gpuroi.runtime.layout")


def described(dask_worker):
    return (
        os.environ["CUDA_VISIBLE_DEVICES"],
        dask_worker.address.rpartition(":")[0],
        dask_worker.memory_manager.memory_limit,
        os.sched_getaffinity(0),
        "cudf" in sys.modules,
    )


@pytest.mark.parametrize(
    ("visible", "gpus", "expected"),
    [("3,1,5", 2, ["1,5,3", "3,1,5", "3,1,5"]), ("GPU-a,GPU-b", 2, ["GPU-a,GPU-b", "GPU-b,GPU-a"])],
)
def test_dask_cuda_deals_the_workers_and_adds_no_cudf_no_pinning_and_no_nvml(
    monkeypatch, visible, gpus, expected
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr("pynvml.nvmlInit", mock.Mock(side_effect=RuntimeError("NVML was asked")))
    with (
        fork_server([dask_tasks.__name__]),
        cluster.local_cluster(layout.WorkerLayout(len(expected), 2, gpus), "cpu") as client,
    ):
        assert isinstance(client.cluster, dask_cuda.LocalCUDACluster)
        assert client.scheduler.address.startswith("tls://127.0.0.1:")
        found = sorted(client.run(described).values())
    assert found == [(own, "tls://127.0.0.1", None, os.sched_getaffinity(0), False) for own in expected]


def test_an_error_of_nvml_stops_no_cluster(tmp_path):
    """Every process gets the real pynvml, over a GPU that it may not ask."""
    (tmp_path / "sitecustomize.py").write_text(
        "import pynvml\n"
        "def refuse(*_): raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)\n"
        "pynvml.nvmlInit, pynvml.nvmlDeviceGetCount = lambda: None, lambda: 1\n"
        "pynvml.nvmlDeviceGetHandleByIndex = refuse\n"
    )
    script = (
        "from gpuroi.runtime.workers import RunOptions, open_workers\n"
        "with open_workers(RunOptions(device='cpu', workers=1), []) as workers:\n"
        "    print(workers.run(lambda item, device: device, None))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert (done.stdout, done.stderr) == ("cpu\n", "")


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
def test_a_local_cuda_cluster_agrees_with_the_cpu(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(
        "gpuroi.runtime.dask_workers.local_layout", lambda *_: layout.WorkerLayout(workers, 4, 1)
    )
    assert_agrees_with_the_cpu(tmp_path, workers=workers)


@pytest.mark.gpu
def test_two_cuda_workers_on_one_gpu_agree_with_the_cpu(tmp_path):
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    with ExitStack() as stack:
        scheduler = stack.enter_context(distributed.LocalCluster(n_workers=0, **cluster.LOCAL_ARGUMENTS))
        command = [sys.executable, "-m", "dask", "cuda", "worker", scheduler.scheduler_address]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--nthreads", "3", "--memory-limit", "0"]
        for _ in range(2):
            worker = subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": first_gpu})
            stack.enter_context(worker)
            stack.callback(worker.terminate)
        with distributed.Client(scheduler) as client:
            client.wait_for_workers(2, timeout=180)
        assert_agrees_with_the_cpu(tmp_path, scheduler=scheduler.scheduler_address)
