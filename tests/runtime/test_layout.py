import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from gpuroi.runtime import layout
from gpuroi.settings.run import RunOptions


@pytest.fixture(autouse=True)
def outside_any_cgroup(monkeypatch, tmp_path):
    monkeypatch.setattr(layout, "OWN_CGROUPS", tmp_path / "none")


@pytest.mark.parametrize(
    ("cores", "gigabytes", "tasks", "workers"),
    [(16, 64, 99, 16), (16, 8, 99, 4), (16, 1, 99, 1), (16, 64, 3, 3)],
)
def test_cpu_workers_fit_the_cores_the_memory_and_the_work(monkeypatch, cores, gigabytes, tasks, workers):
    monkeypatch.setattr(layout, "CPU_COUNT", cores)
    monkeypatch.setattr(layout, "MEMORY_LIMIT", gigabytes * 10**9)
    assert layout.local_layout(RunOptions(device="cpu"), tasks) == (workers, 2, 0)


@pytest.mark.parametrize(
    ("line", "file"), [("0::", "memory.max"), ("4:memory:", "memory/memory.limit_in_bytes")]
)
def test_a_jobs_own_cgroup_limits_the_workers(monkeypatch, tmp_path, line, file):
    root, name = (tmp_path / file).parent, (tmp_path / file).name
    (root / "slurm/job/step").mkdir(parents=True)
    (root / "slurm/job" / name).write_text("6000000000\n")
    (root / "slurm/job/step" / name).write_text("max\n")
    (tmp_path / "own").write_text(f"{line}/slurm/job/step\n")
    for name, value in (("CGROUPS", tmp_path), ("OWN_CGROUPS", tmp_path / "own"), ("CPU_COUNT", 16)):
        monkeypatch.setattr(layout, name, value)
    assert layout.local_layout(RunOptions(device="cpu"), 99).workers == 3


@pytest.fixture
def machine(monkeypatch):
    """Gives 16 cores, 128 GB, and GPUs of these many GB. Without `free`, NVML is missing."""

    def having(*gigabytes, is_exclusive=False, has_dask_cuda=True, free=None):
        runtime = SimpleNamespace(
            cudaDevAttrComputeMode=20,
            getDeviceCount=lambda: len(gigabytes),
            deviceGetAttribute=lambda *_: 3 * is_exclusive,
            getDeviceProperties=lambda gpu: {"totalGlobalMem": gigabytes[gpu] * 10**9},
            deviceGetPCIBusId=lambda gpu: f"bus {gpu}",
        )
        nvml = free and mock.Mock(
            nvmlDeviceGetHandleByPciBusId=lambda bus: free[bus],
            nvmlDeviceGetMemoryInfo=lambda card: SimpleNamespace(free=card * 10**9),
        )
        monkeypatch.setitem(sys.modules, "pynvml", nvml)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=runtime)))
        monkeypatch.setattr(layout, "find_spec", lambda name: name if has_dask_cuda else None)

    monkeypatch.setattr(layout, "CPU_COUNT", 16)
    monkeypatch.setattr(layout, "MEMORY_LIMIT", 128 * 10**9)
    return having


@pytest.mark.parametrize(
    ("gigabytes", "tasks", "asked", "expected"),
    [
        ((80,), 999, None, (6, 4, 0)),
        ((80, 80), 999, None, (12, 4, 2)),
        ((80,) * 4, 999, None, (16, 4, 4)),
        ((24,), 999, None, (6, 2, 0)),
        ((80, 8), 999, None, (4, 2, 2)),
        ((3,), 999, None, (1, 2, 0)),
        ((80,), 32, None, (4, 4, 0)),
        ((80,) * 4, 3, None, (3, 6, 3)),
        ((80,) * 4, 999, 1, (1, 6, 0)),
        ((80,) * 4, 999, 2, (2, 6, 2)),
        ((80,), 999, 16, (16, 2, 0)),
        ((8,), 999, 6, (2, 2, 0)),
    ],
)
def test_gpu_workers_fit_the_cores_the_gpus_and_the_work(machine, gigabytes, tasks, asked, expected):
    machine(*gigabytes)
    assert layout.local_layout(RunOptions(workers=asked), tasks) == expected


@pytest.mark.parametrize(
    ("total", "free", "expected"),
    [(80, {"bus 0": 12}, (3, 2, 0)), (10, {"bus 0": 70}, (2, 2, 0)), (80, {"no such card": 1}, (6, 4, 0))],
    ids=["a shared card", "a MIG instance", "an error of NVML"],
)
def test_gpu_workers_fit_the_free_memory(machine, total, free, expected):
    machine(total, free=free)
    assert layout.local_layout(RunOptions(), 999) == expected


def test_few_workers_still_decode_on_every_core(machine):
    machine(80)
    chosen = layout.local_layout(RunOptions(), 999)
    assert 16 <= chosen.workers * chosen.cpus < 16 + chosen.workers


def test_a_gpu_has_one_worker_if_it_is_exclusive_or_holds_a_transformer(machine):
    machine(80, 80)
    assert layout.local_layout(RunOptions(), 999, with_encoder=True) == (2, 6, 2)
    machine(80, 80, is_exclusive=True)
    assert layout.local_layout(RunOptions(workers=4), 999) == (2, 6, 2)


def test_without_dask_cuda_the_workers_share_the_first_gpu(machine):
    machine(16, 80, has_dask_cuda=False)
    assert layout.local_layout(RunOptions(), 999) == (4, 2, 0)


@pytest.mark.parametrize(("limit", "free", "expected"), [(8, 8, True), (6, 64, False), (64, 6, False)])
def test_room_for_doubled_tiles_is_memory_that_is_allowed_and_free(monkeypatch, limit, free, expected):
    monkeypatch.setattr(layout, "MEMORY_LIMIT", limit * 10**9)
    monkeypatch.setattr(layout.psutil, "virtual_memory", lambda: SimpleNamespace(available=free * 10**9))
    assert layout.is_roomy(2) is expected


@pytest.mark.parametrize(
    ("gigabytes", "expected"), [((80,), True), ((48,), False), ((80, 48), False), ((), False)]
)
def test_tiles_double_on_gpus_that_have_room_in_every_lane(machine, gigabytes, expected):
    machine(*gigabytes)
    assert layout.has_roomy_gpus(layout.local_layout(RunOptions(), 999)) is expected
