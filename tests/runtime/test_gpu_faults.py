"""A CUDA fault is the worker's, not the slide's. The cluster is real, and its GPUs are emulated."""

import socket
from contextlib import contextmanager

import pytest
from distributed import Client, LocalCluster

import gpuroi
from gpuroi.errors import ClusterLostError
from gpuroi.runtime import dask_workers
from gpuroi.runtime.cluster import LOCAL_ARGUMENTS
from tests.drawn import write_pyramid
from tests.jobs.predicting import MPP, blotched, darkness_model, files_of, slide_at


@contextmanager
def cluster_with(folder, *faults):
    """One worker for each count of planted faults."""
    for gpu, count in enumerate(faults):
        (folder / f"gpu-{gpu}").write_text(str(count))
    options = {"preload": ["tests.runtime.faulty_gpus"], "env": {"GPUROI_FAULTS": str(folder)}}
    with LocalCluster(n_workers=len(faults), threads_per_worker=1, **options, **LOCAL_ARGUMENTS) as cluster:
        yield cluster.scheduler_address


def records(folder):
    return {
        name: result["files"] for name, result in files_of(folder).items() if name.endswith("result.json")
    }


@pytest.mark.parametrize(("faults", "left"), [(1, 2), (99, 1)], ids=["once", "for good"])
def test_a_fault_on_one_of_two_workers_fails_no_slide(tmp_path, caplog, monkeypatch, faults, left):
    monkeypatch.setattr(dask_workers, "MOST_FAULTS", 2)
    slides = [slide_at(tmp_path / f"{seed}.tif", seed, rgb=blotched(800, 1100, seed)) for seed in range(2)]
    for slide in slides:
        gpuroi.predict(slide, darkness_model(), tmp_path / "cpu", device="cpu")
    with cluster_with(tmp_path, 0, faults) as scheduler, Client(scheduler, set_as_default=False) as client:
        # A restarted worker may come back only when the others have done the batch.
        for run in range(20):
            out = tmp_path / f"gpu-run-{run}"
            results = gpuroi.predict(slides, darkness_model(), out, scheduler=scheduler, tile_size=256)
            assert [(result["status"], result["device"]) for result in results] == 2 * [("ok", "cuda")]
            assert records(out) == records(tmp_path / "cpu")
            if caplog.text:
                break
        assert len(client.nthreads()) == left
    assert f"GPU 1 of {socket.gethostname()} failed, so its worker restarts" in caplog.text
    assert (f"GPU 1 of {socket.gethostname()} is dropped" in caplog.text) == (left == 1)
    assert "GPU 0" not in caplog.text


def test_the_last_gpu_ends_the_run_and_blames_no_slide(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_workers, "MOST_FAULTS", 2)
    slide = slide_at(tmp_path / "a.tif")
    with (
        cluster_with(tmp_path, 99) as scheduler,
        pytest.raises(ClusterLostError, match=r"GPU 0 .* no other worker"),
    ):
        gpuroi.predict(slide, darkness_model(), tmp_path / "out", scheduler=scheduler)
    assert (tmp_path / "gpu-0").read_text() == "97"
    assert not (tmp_path / "out/a/result.json").exists()


@pytest.mark.parametrize("status", [2, 214])
def test_in_this_process_a_fault_ends_the_run_but_pinned_memory_only_shrinks_the_tiles(
    tmp_path, emulated_cupy, monkeypatch, caplog, status
):
    def allocate(size):
        if size > 1_000_000:
            raise emulated_cupy.cuda.runtime.CUDARuntimeError(status)
        return bytearray(size)

    monkeypatch.setattr(emulated_cupy.cuda, "alloc_pinned_memory", allocate)
    slide = write_pyramid(tmp_path / "a.tif", blotched(250, 1400), MPP)  # Not JPEG, which goes up compressed.
    if status == 2:
        assert gpuroi.predict(slide, darkness_model(0), tmp_path / "out")[0]["status"] == "ok"
        assert "going on with tiles of 768 px" in caplog.text
    else:
        with pytest.raises(ClusterLostError, match="error 214"):
            gpuroi.predict(slide, darkness_model(0), tmp_path / "out")
        assert not (tmp_path / "out/a/result.json").exists()


def test_a_fault_that_strikes_all_the_workers_of_a_gpu_counts_once():
    pool, running = dask_workers._OnDask(None, None), {"a", "b", "c"}
    assert [pool._count_fault("GPU 0", address, set(running)) for address in "abcaba"] == [1, 1, 1, 2, 2, 3]
