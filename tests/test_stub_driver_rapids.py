"""The real CuPy over the stub driver. It runs in child processes, which install the stub before CuPy."""

import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from unittest import mock

import numpy as np
import psutil
import pytest

import gpuroi
from gpuroi.errors import DeviceError, GpuFaultError
from gpuroi.jobs.demo.synthetic import stained_image, write_pyramid
from gpuroi.jobs.predict import tile
from gpuroi.models.fitting import network
from gpuroi.models.slic import observation
from gpuroi.models.slic.features import extract, pooled_texture, recipe_for
from gpuroi.models.slic.inputs import Inputs
from gpuroi.ops.cuda import launch, trials
from gpuroi.ops.transfer import staging
from gpuroi.runtime.worker_side import chosen_device, gpu_lane
from tests import stub_driver
from tests.stub_driver import traffic

pytestmark = pytest.mark.skipif(not find_spec("cupy"), reason="CuPy is not installed")
RECIPES = ["default", "paper", "mroid"]


def new_process(*arguments):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), stub_driver.install, arguments)


def afresh(function, *arguments):
    cupy = import_module("cupy")
    stub_driver.heal()
    cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    stub_driver.reset_traffic()
    return function(cupy, *arguments)


@pytest.fixture(scope="module")
def stubbed():
    with new_process() as process:
        yield lambda *call: process.submit(afresh, *call).result()


def pinned(cupy, size):
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)


def on_image(cupy, function, options):
    result = function(cupy.zeros((200, 300, 3), np.uint8), **options)
    assert isinstance(result, cupy.ndarray)
    assert result.shape == (200, 300)
    return traffic


@pytest.mark.parametrize("name", ["slic", "block_superpixels"])
def test_superpixels_are_launched_without_a_download(stubbed, name):
    counted = stubbed(on_image, getattr(gpuroi, name), {"n_segments": 200})
    assert counted["launches"] > 10
    assert counted["downloads"] == 0


def model_of(recipe):
    """Fitted in the parent, which shares these with other tests."""
    from tests.models.mroid import stand_ins
    from tests.models.slic.small_models import SMALL_DEFAULT, SMALL_PAPER, trained

    settings = {"default": SMALL_DEFAULT, "paper": SMALL_PAPER}.get(recipe)
    return trained(settings) if settings else stand_ins.trained()


@pytest.mark.parametrize("recipe", RECIPES)
def test_models_predict(stubbed, recipe):
    model = model_of(recipe)
    assert stubbed(on_image, model.predict, {"mpp": model.mpp / 2})["launches"] > 20


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    """One tile of every model, but four of 256 px."""
    write_pyramid(path := tmp_path_factory.mktemp("slides") / "a.tif", stained_image(700, 740)[0], 0.5)
    return path


def predicted(cupy, slide, model, output, options=()):
    """The slide's result, and each finished tile's interior and traffic."""
    tiles, predict_tile, alone = [], tile._predicted, threading.Lock()

    def counted(task, device):
        with alone:
            stub_driver.reset_traffic()
            arrays = predict_tile(task, device)
            tiles.append((task.interior, traffic.copy()))
        return arrays

    with mock.patch.object(tile, "_predicted", counted):
        [result] = gpuroi.predict(slide, model, output, device="cuda", **dict(options))
    return result, tiles


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_jpeg_slide_is_predicted(stubbed, slide, tmp_path, recipe):
    result, [(_, counted)] = stubbed(predicted, slide, model_of(recipe), tmp_path)
    assert (result["status"], result["device"]) == ("ok", "cuda")
    assert counted["launches"] > 20
    assert (tmp_path / "a/probability.ome.tif").exists()


def test_a_default_tile_makes_three_uploads_and_waits_for_the_decoder_and_the_result(
    stubbed, slide, tmp_path
):
    _, (_, *later) = stubbed(predicted, slide, model_of("default"), tmp_path, {"tile_size": 256})
    assert len(later) == 3
    for _, counted in later:
        assert 0 < counted["uploads"] <= 3
        assert counted["pageable_uploads"] == counted["pageable_downloads"] == 0
        assert counted["waits"] == 2
        # The fills are of two arrays that SLIC's atomics add to.
        assert (counted["cupy_launches"], counted["device_copies"], counted["memsets"]) == (0, 0, 2)


def copy_a_slice(cupy):
    cupy.empty((8, 8), np.uint8)[:, 1:].copy()
    return traffic


def test_cupys_own_launches_are_told_apart(stubbed):
    assert stubbed(copy_a_slice)["cupy_launches"] == 1


def predicted_with_a_fault(cupy, call, status, how, *arguments):
    chosen_device("cuda")  # Or the fault would strike its trial kernel.
    launch._module.cache_clear()
    cupy.clear_memo()
    stub_driver.fail(call, status, **how)
    return predicted(cupy, *arguments)


def ended_by_a_fault(cupy, call, status, *arguments):
    with pytest.raises(GpuFaultError, match=r"GPU \S* of .+ failed"):
        predicted_with_a_fault(cupy, call, status, {"sticky": True}, *arguments)


@pytest.mark.parametrize(("call", "status"), [("launch", 700), ("wait", 214)])
def test_a_sticky_fault_ends_the_run_and_fails_no_slide(stubbed, slide, tmp_path, call, status):
    arguments = slide, model_of("default"), tmp_path
    stubbed(ended_by_a_fault, call, status, *arguments)
    assert not list(tmp_path.rglob("result.json"))
    assert stubbed(predicted, *arguments)[0]["status"] == "ok"


# CuPy tries a pinned allocation twice.
@pytest.mark.parametrize(("call", "times"), [("pinned_allocation", 2), ("module_load", 1)])
def test_status_2_shrinks_the_tiles(stubbed, slide, tmp_path, call, times):
    arguments = slide, model_of("default"), tmp_path
    result, tiles = stubbed(predicted_with_a_fault, call, 2, {"times": times}, *arguments)
    assert result["status"] == "ok"
    assert len(tiles) == 4
    assert max(max(interior.shape) for interior, _ in tiles) == 256


def round_trip(cupy, use_pinned):
    host = pinned(cupy, 4096) if use_pinned else np.empty(4096, np.uint8)
    host[:] = 7
    cupy.asarray(host).get(out=host)
    assert not host.any()
    return traffic


@pytest.mark.parametrize("pageable", [0, 1])
def test_copies_are_counted_and_only_pageable_memory_is_staged(stubbed, pageable):
    counted = stubbed(round_trip, not pageable)
    assert counted["uploads"] == counted["downloads"] == counted["waits"] == 1
    assert counted["uploaded_bytes"] == counted["downloaded_bytes"] == 4096
    assert counted["pageable_uploads"] == counted["pageable_downloads"] == pageable
    assert counted["peak_pinned_bytes"] == 4096


def allocations_in_lanes(cupy):
    """`import cudf` sets an allocator like this one, which is plain cudaMalloc."""
    cupy.cuda.set_allocator(plain := cupy.cuda.memory._malloc)
    try:
        for _ in range(5):
            with gpu_lane():
                cupy.empty(1 << 30, np.uint8)
        return traffic["device_allocations"], cupy.cuda.get_allocator() is plain
    finally:
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)


def test_lanes_keep_cupys_pool_when_another_library_sets_the_allocator(stubbed):
    assert stubbed(allocations_in_lanes) == (1, True)


def send_large_buffers(cupy):
    held = traffic["peak_pinned_bytes"]
    for megabytes in (65, 60, 65, 40, 70, 66):
        cupy.asarray(staging((megabytes, 1 << 20), "cuda"))
    return traffic["pinned_allocations"], traffic["pageable_uploads"], traffic["peak_pinned_bytes"] - held


def test_large_pinned_buffers_are_reused_and_not_rounded_to_a_power_of_two(stubbed):
    assert stubbed(send_large_buffers) == (1, 0, 72 << 20)


def fill_the_device(cupy):
    resident, tables = psutil.Process().memory_info().rss, traffic["peak_device_bytes"]
    held = cupy.zeros(50 * 2**30, np.uint8)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.empty_like(held)
    return traffic["peak_device_bytes"] - tables, psutil.Process().memory_info().rss - resident


def test_device_memory_is_limited_and_takes_none_of_the_hosts(stubbed):
    peak_bytes, resident_bytes = stubbed(fill_the_device)
    assert peak_bytes == 50 * 2**30
    assert resident_bytes < 2**24


def eight_lanes(cupy):
    def lane(_):
        host, done = pinned(cupy, 512), cupy.cuda.Event(block=True)
        with cupy.cuda.Stream(non_blocking=True):
            for _ in range(200):
                cupy.asarray(host).copy().get(out=host, blocking=False)
                done.record()
                done.synchronize()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lane, range(8)))
    return traffic


def test_threads_lose_no_count(stubbed):
    counted = stubbed(eight_lanes)
    assert counted["uploads"] == counted["downloads"] == counted["waits"] == 1600
    assert counted["pageable_uploads"] == 0


def use_everything(cupy):
    kernel = cupy.RawModule(code='extern "C" __global__ void idle() {}')
    host = pinned(cupy, 2**20)
    cupy.asarray(host).get(out=host)
    kernel.get_function("idle")((1,), (1,), ())


def planted(cupy, call, status, sticky):
    cupy.clear_memo()
    stub_driver.fail(call, status, sticky=sticky)
    with pytest.raises((RuntimeError, MemoryError)) as raised:
        use_everything(cupy)
    if sticky:
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError) as later:
            cupy.cuda.Device().synchronize()
        assert later.value.status == status
    else:
        cupy.cuda.Device().synchronize()
    stub_driver.heal()
    error = pickle.loads(pickle.dumps(raised.value))
    return type(error).__name__, getattr(error, "status", None)


@pytest.mark.parametrize(
    ("call", "status", "sticky", "expected"),
    [
        ("launch", 700, True, ("CUDADriverError", 700)),
        ("wait", 214, True, ("CUDARuntimeError", 214)),
        ("upload", 700, True, ("CUDARuntimeError", 700)),
        ("download", 719, True, ("CUDARuntimeError", 719)),
        ("pinned_allocation", 2, False, ("CUDARuntimeError", 2)),
        ("device_allocation", 2, False, ("OutOfMemoryError", None)),
        ("module_load", 2, False, ("CUDADriverError", 2)),
    ],
)
def test_planted_errors_are_cupys_own(stubbed, call, status, sticky, expected):
    assert stubbed(planted, call, status, sticky) == expected


def which_waits_fail(cupy):
    stub_driver.fail("wait", 719, after=2, times=1)
    failed = []
    for index in range(5):
        try:
            cupy.cuda.Device().synchronize()
        except cupy.cuda.runtime.CUDARuntimeError:
            failed.append(index)
    return failed


def test_a_fault_can_come_late_and_pass(stubbed):
    assert stubbed(which_waits_fail) == [2]


def fit_a_network(cupy, observations, settings):
    inputs = Inputs(observations, settings, "cpu", 0).on("cuda")
    shares = np.column_stack([inputs.samples.tumor_share] * 2)
    stub_driver.reset_traffic()
    for target in (shares[:, 0], shares):
        fitted = network.fit_network(inputs.rows_to_fit(0), target, inputs.samples.emphasis, 16, 8.0, 0)
    counted = traffic.copy()
    assert fitted.score(inputs.rows(np.arange(9))).shape == (9, 2)
    return counted


def test_a_network_is_fitted_with_no_wait_between_its_steps(stubbed):
    from tests.models.slic.small_models import SMALL_DEFAULT, labelled, observed

    counted = stubbed(fit_a_network, observed(SMALL_DEFAULT, [labelled(0, 192)]), SMALL_DEFAULT)
    steps = 2 * network.LEAST_STEPS
    assert counted["cublas_launches"] == 5 * steps
    assert counted["launches"] < 40 * steps
    assert counted["waits"] == 2 * 5  # For the scale of the rows, and for the four arrays of the result.


def pool_and_copy(cupy, model):
    from tests.models.slic.small_models import labelled

    window, rng = labelled(0, 192), np.random.default_rng(0)
    window = window._replace(rgb=cupy.asarray(window.rgb))
    rgb = observation.as_saved(observation.with_glass(window, rng).rgb, rng)
    features = extract(rgb, window.interior, model.settings, model.arrays, quarter_turns=1)
    return pooled_texture(features, recipe_for(model.settings), np.int32([3, 1])).shape


def test_a_training_copy_is_made_and_pooled(stubbed):
    assert stubbed(pool_and_copy, model_of("default"))[0] == 2


def tensor_core_verdicts(cupy, model):
    model.predict_working(cupy.zeros((200, 300, 3), np.uint8))
    return set(trials.verdicts.values())


def test_tensor_cores_are_used_from_sm_80_on(stubbed):
    assert stubbed(tensor_core_verdicts, model_of("default")) == {True}
    with new_process(75) as process:
        assert process.submit(afresh, tensor_core_verdicts, model_of("default")).result() == {False}


def compile_for_a_v100(cupy):
    assert cupy.cuda.Device().compute_capability == "70"
    with pytest.raises(cupy.cuda.compiler.CompileException, match="gpu-architecture"):
        cupy.arange(2)
    with pytest.raises(DeviceError, match=r"V100.* extra cu12"):
        chosen_device("cuda")


def test_cuda_13_refuses_a_v100_and_the_extra_cu12_is_named():
    if import_module("cupy_backends.cuda.api.runtime").runtimeGetVersion() < 13000:
        pytest.skip("CUDA 12 compiles for it")
    with new_process(70) as process:
        process.submit(afresh, compile_for_a_v100).result()


def test_it_preloads_into_a_dask_worker():
    from distributed import Client

    options = {"preload": ["tests.stub_driver"], "host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=1, **options) as client:
        assert client.submit(afresh, round_trip, True).result()["uploads"] == 1
