"""Slides through the CUDA path, against the CPU. Each check returns its detail, or exits with the reason."""

import os
import pickle
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import product, repeat
from pathlib import Path
from unittest import mock

import numpy as np

from bench.common import print_table
from bench.gpu.inputs import SLIDE_MPP
from bench.gpu.missing import (
    EMULATED_SLIDES,
    FOR_COMMANDS,
    FOR_SLIDES,
    REAL_SLIDE,
    has_data,
    not_run,
    require,
)
from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.transfer import downloaded, uploaded
from gpuroi.runtime.worker_side import GPU_LANES, gpu_lane, kernel_lane
from gpuroi.slides.opening import WHITE, open_slide
from gpuroi.slides.view import SlideView

THREADS = 8
SMALL_REAL_SLIDE = EMULATED_SLIDES[0]


def _check_same(what, on_cpu, on_gpu):
    """Both have, for each tile, its probabilities and then any other arrays."""
    if len(np.unique(np.concatenate([arrays[0].ravel() for arrays in on_cpu]))) < 3:
        sys.exit(f"{what}: the CPU's probabilities are too plain to show anything")
    pairs = zip(on_cpu, on_gpu, strict=True)
    if wrong := sum(not all(map(np.array_equal, ours, theirs)) for ours, theirs in pairs):
        sys.exit(f"{what}: {wrong} of {len(on_cpu)} tiles differ from the CPU's")


def _tile_in_lane(view, model, core, device):
    """What a worker does to a tile, with a mask that needs no Shapely."""
    window = model.window(core, view.extent)
    rows, columns = (np.arange(span.start, span.stop, dtype=np.int32) // 64 for span in window.slices)
    grades = np.random.default_rng(0).integers(0, 16, view.extent.in_cells(64).shape, np.uint8)
    with gpu_lane() if device == "cuda" else kernel_lane(device):
        rgb = view.read(window, None, device)
        fill_below(rgb, CoarseMask(*uploaded(rgb, grades, rows, columns)), 1, WHITE)
        return downloaded(*model.map_tile(rgb, window, core)[:2])


def streams(inputs):
    """The threads start cold, so they also race to compile the kernels and to upload the model."""
    require("simplejpeg")
    slide, count = open_slide(inputs.slide(6000)), 0
    tile_px, rounds = (128, 1) if inputs.emulated else (512, 5)
    for method in inputs.slide_methods:
        model = inputs.model(method)
        view = SlideView(slide, model.scale_for(SLIDE_MPP))
        cores = list(view.extent.tiles(tile_px))
        with ThreadPoolExecutor(THREADS) as threads:
            on_gpu = list(
                threads.map(_tile_in_lane, repeat(view), repeat(model), cores * rounds, repeat("cuda"))
            )
        _check_same(method, [_tile_in_lane(view, model, core, "cpu") for core in cores] * rounds, on_gpu)
        count += len(on_gpu)
    return f"{count} tiles of a JPEG slide, on {THREADS} threads and {GPU_LANES} streams, equal the CPU's"


def _probabilities(path, model, device, reader="auto", tile_px=1024):
    """Each tile's probabilities and unfamiliar probes, by the product's own survey and tile task."""
    from gpuroi.jobs.canvas import SlideCanvas
    from gpuroi.jobs.predict.tile import TILE_FILE, TileTask, predict_tile
    from gpuroi.jobs.survey import survey_slide
    from gpuroi.results.probability import decode_blocks
    from gpuroi.settings.run import RunOptions
    from gpuroi.slides.finding import SlideRef

    survey = survey_slide(SlideRef.of(path), RunOptions(reader=reader))
    canvas = SlideCanvas(survey.info, model.scale_for(survey.mpp), survey.tissue, reader)

    def predicted(core):
        spilled = predict_tile(TileTask(model, canvas, 128, core, None), device)
        output = pickle.loads(spilled.files[TILE_FILE].read_bytes())
        return decode_blocks(output.blocks[0], core.in_cells(model.map_step_px)), output.unfamiliar

    with ThreadPoolExecutor(2 * GPU_LANES) as threads:
        return list(threads.map(predicted, canvas.extent.tiles(model.chunk_px or tile_px)))


def jpeg_slide(inputs):
    require(*FOR_SLIDES)
    for method in inputs.slide_methods:
        path, model = inputs.slide(6000), inputs.model(method)
        _check_same(method, _probabilities(path, model, "cpu"), _probabilities(path, model, "cuda"))
    return "from the file to the probabilities, all equals the CPU's"


def _files(inputs, slide, model, device):
    """What `gpuroi predict` writes for the slide, apart from `device` and `seconds`."""
    from gpuroi.cli.main import main
    from gpuroi.runtime.pool import in_this_process
    from tests.jobs.predicting import files_of

    output = Path(tempfile.mkdtemp(dir=inputs.folder))
    # Workers would not have the emulator.
    here = mock.patch("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process(device))
    with here if inputs.emulated else nullcontext():
        if main(list(map(str, ["predict", slide, "--model", model, "-o", output, "--device", device]))):
            sys.exit(f"gpuroi predict --device {device} failed on {slide.name} with {model.name}")
    written = files_of(output)
    [result] = (contents for name, contents in written.items() if name.endswith("/result.json"))
    if result.pop("device") != device:
        sys.exit(f"--device {device} ran elsewhere")
    return written


def real_slide(inputs):
    require(*FOR_COMMANDS)
    names = EMULATED_SLIDES if inputs.emulated else (REAL_SLIDE,)
    if not all(map(has_data, names)):
        not_run(f"it needs {' and '.join(names)} under GPUROI_DATA")
    models = [
        inputs.default_model_file() if method == "risp" else inputs.model_file(method)
        for method in inputs.slide_methods
    ]
    for name, model in product(names, models):
        slide = Path(os.environ["GPUROI_DATA"], name)
        on_gpu, on_cpu = (_files(inputs, slide, model, device) for device in ("cuda", "cpu"))
        if wrong := sorted(file for file in on_cpu | on_gpu if on_cpu.get(file) != on_gpu.get(file)):
            sys.exit(f"{name} with {model.name}: {', '.join(wrong)} differ from the CPU's")
    return f"gpuroi predict on {' and '.join(names)} gives the CPU's files, apart from device and seconds"


def _decoded(slide, box, device):
    with gpu_lane() if device == "cuda" else nullcontext():
        return to_host(SlideView(slide, 1).read(box, None, device))


def cucim(inputs):
    """Each reader is timed on a slide that it has not seen, as cuCIM's tiles are checked only once."""
    require("cucim", *FOR_SLIDES)
    from gpuroi.slides.readers.cucim_tiff import TOLERANCE

    device = "cpu" if inputs.emulated else "cuda"  # The emulator has no nvJPEG.
    model, path = inputs.model(inputs.slide_methods[0]), inputs.slide(14_000)
    speeds, probabilities = {}, {}
    for reader in ("auto", "cucim"):
        _probabilities(inputs.slide(6000), model, device, reader)
        started = time.perf_counter()
        tiles = _probabilities(path, model, device, reader, 4096)
        speed = open_slide(path).info.extent.area / 1e6 / (time.perf_counter() - started)
        speeds[reader] = "not measured" if inputs.emulated else f"{speed:.0f}"
        probabilities[reader] = np.concatenate([tile[0].ravel() for tile in tiles]) / np.float32(255)
    ours, theirs = (each >= model.threshold for each in probabilities.values())
    title = f"A JPEG slide from file to probabilities, {thread_count()} decoding threads"
    print_table(title, ("--reader", "stored Mpx/s"), speeds.items())

    differences = {}
    real = [Path(os.environ["GPUROI_DATA"], SMALL_REAL_SLIDE)] if has_data(SMALL_REAL_SLIDE) else []
    for each in (path, *real):
        slide = open_slide(each, "cucim")
        box = Box(100, 100, 3000, 3000).clipped(slide.info.extent)
        expected = _decoded(open_slide(each), box, "cpu").astype(np.int16)
        differences[each.name] = np.abs(expected - _decoded(slide, box, device))
    print_table(
        f"cuCIM's pixels on {device} against the CPU's, in grey levels",
        ("slide", "mean difference", "largest", "equal"),
        [(name, f"{d.mean():.3f}", d.max(), f"{np.mean(d == 0):.1%}") for name, d in differences.items()],
    )
    if (worst := max(difference.mean() for difference in differences.values())) > TOLERANCE:
        sys.exit(f"cuCIM's pixels differ by {worst:.1f} grey levels on average")
    return f"{np.mean(ours != theirs):.3%} of the pixels change their class with --reader cucim"
