"""The GPU's times, each kernel's share, and work that launches every kernel."""

import re
import statistics
import sys
import time
from collections import defaultdict
from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gpuroi
from bench.common import SIDE_PX, print_table, tiled_image
from bench.gpu.inputs import SMALL_SLIDE_PX
from bench.gpu.missing import has_data, require
from gpuroi.box import Box
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.jobs.doctor.self_check import synthetic_trainer
from gpuroi.measuring.ihc.stains import estimate_glass, lookup_tables
from gpuroi.models.base import LabelledWindow
from gpuroi.ops.classifiers import forest_scores
from gpuroi.ops.cuda import launch, trials
from gpuroi.ops.dab_samples import dab_samples
from gpuroi.ops.masking import CoarseMask, fill_below
from gpuroi.ops.nuclei import find_nuclei
from gpuroi.ops.recolor import recolor
from gpuroi.ops.restain import fade_dab
from gpuroi.ops.rings import Rings, WordMap, ring_histograms, ring_sums
from gpuroi.ops.sharpness import sharpness
from gpuroi.ops.transfer import downloaded, staging, uploaded
from gpuroi.settings.run import METHODS
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView
from tests.emulator import nvrtc

SMALL_SIDE_PX = 160
TILE_PX = 4096
REPEATS = 15
NOT_MEASURED = "not measured"
HEADER = "stage", "measured"
KERNEL_HEAD = r"__global__ void (?:__launch_bounds__\(.*?\)\s+)?(\w+)\("


def spot(side_px):
    """The image and its name: tiled from real tissue where GPUROI_DATA is set."""
    if has_data("breast"):
        return tiled_image(side_px), f"{side_px} × {side_px}, tiled from breast tissue"
    return stained_image(side_px, side_px)[0], f"{side_px} × {side_px}, drawn"


def _tile(model, rgb):
    """The work on a tile in the middle of a slide that repeats `rgb`. A small image is taken as it is."""
    core = window = Box.of_shape(rgb.shape)
    if len(rgb) == SIDE_PX:
        core = Box(1, 1, 2, 2).scaled(TILE_PX)
        window = model.window(core, core.grown(TILE_PX))
    more = (0, window.height - len(rgb)), (0, window.width - rgb.shape[1]), (0, 0)
    return partial(model.map_tile, import_module("cupy").asarray(np.pad(rgb, more, "wrap")), window, core)


def stages(rgb, inputs):
    """Each stage's name and its work. A model is fitted only when its turn comes."""
    cupy = import_module("cupy")
    on_device, count = cupy.asarray(rgb), rgb.size // 3 // 256
    yield "SLIC, on the device", lambda: gpuroi.slic(on_device, n_segments=count, compactness=5)
    yield (
        "block superpixels, on the device",
        lambda: gpuroi.block_superpixels(on_device, n_segments=count),
    )

    (pinned := staging(rgb.shape, "cuda"))[...] = rgb

    def predict(model):
        """As a worker does it: up from pinned memory, and down into it."""
        return lambda: downloaded(model.predict_working(cupy.asarray(pinned)))

    model = inputs.model("risp")
    yield f"a default tile of {TILE_PX} px, on the device", _tile(model, rgb)
    yield "default prediction, with copies", predict(model)
    yield "MROID prediction, with copies", predict(inputs.model("mroid"))

    # To the tables, H&E's nuclei are as good as any.
    tables, box = lookup_tables(estimate_glass(rgb[:512, :512])).beside(on_device), Box.of_shape(rgb.shape)
    yield "IHC nuclei, on the device", lambda: find_nuclei(on_device, box, *tables.values())
    yield (
        "IHC area, on the device",
        lambda: dab_samples(on_device, box, tables["densities"]),
    )


def untimed_work(rgb, tumor, inputs):
    """The rest: decoding, resampling, masking, focus, training, large cells, IHC, rings and the forest."""
    cupy = import_module("cupy")
    window = LabelledWindow(cupy.asarray(rgb), Box.of_shape(rgb.shape), tumor.view(np.uint8), None, 0)
    for method in METHODS:
        model = inputs.model(method)
        model.predict(cupy.asarray(rgb), model.mpp / 1.5)
        synthetic_trainer(method).observe(window, 2, False)
    view = SlideView(open_slide(inputs.slide(SMALL_SLIDE_PX)), 2.2)
    pixels = view.read(view.extent, None, "cuda")
    SlideView(view.slide, 2.2, may_halve=True).read(view.extent, None, "cuda")
    rows, columns = (np.arange(side, dtype=np.int32) // 2 for side in view.extent.shape)
    grades = np.eye(rows[-1] + 1, columns[-1] + 1, dtype=np.uint8)
    fill_below(pixels, CoarseMask(*uploaded(pixels, grades, rows, columns)), 1, 255)
    gpuroi.slic(cupy.asarray(rgb), n_segments=2)
    fade_dab(cupy.asarray(rgb))
    recolor(cupy.asarray(rgb), cupy.zeros((256, 256, 256, 3), np.uint8))
    sharpness(cupy.asarray(rgb), Box.of_shape(rgb.shape), 1)
    area = cupy.ones((9, 7), np.int32)
    around = WordMap(cupy.ones((9, 7, 2), np.int16), area, area.astype(np.uint8), 16)
    slots = cupy.arange(area.size, dtype=np.int32)
    ring_sums(around, Rings(40, 3, 2), slots, cupy.ones((6, 16), np.int32))
    ring_histograms(around, Rings(40, 3, 2, pairs=True), slots)
    stump = np.int32([[0, 9, 1, 2], [0, 0, -1, -1], [0, 1, -1, -1]])
    forest_scores(*map(cupy.asarray, (rgb[0], stump, np.int32([0]))))


def median_ms(work):
    synchronize = import_module("cupy").cuda.runtime.deviceSynchronize
    seconds = []
    for _ in range(REPEATS):
        synchronize()
        started = time.perf_counter()
        work()
        synchronize()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def launches_of(work):
    """The ms of every launch that `work` makes, by file, defines and kernel."""
    cupy, compiled, records = import_module("cupy"), launch._module, []

    def recording(_, operation, defines):
        def get_function(name):
            function = compiled(cupy, operation, defines).get_function(name)

            def call(*arguments):
                start, stop = cupy.cuda.Event(), cupy.cuda.Event()
                start.record()
                function(*arguments)
                stop.record()
                records.append(((operation, defines, name), start, stop))

            return call

        return SimpleNamespace(get_function=get_function)

    with mock.patch.object(launch, "_module", recording):
        work()
    cupy.cuda.runtime.deviceSynchronize()
    by_kernel = defaultdict(list)
    for kernel, start, stop in records:
        by_kernel[kernel].append(cupy.cuda.get_elapsed_time(start, stop))
    return by_kernel


@cache
def resources(operation, defines):
    """What `ptxas -v` says of each kernel for sm_90, with the defines that it was launched with."""
    kernels = nvrtc.compile_operation(operation, "sm_90", defines) if nvrtc.is_installed() else ()
    return {kernel: figures for kernel, *figures in kernels}


def kernels(inputs):
    rgb, image_name = spot(SMALL_SIDE_PX if inputs.emulated else SIDE_PX)
    launches, times = {}, []

    def totals():
        for stage, work in stages(rgb, inputs):
            if inputs.emulated:
                yield stage, NOT_MEASURED
            else:
                work()
                times.append(ms := median_ms(work))
                yield stage, f"{ms:.2f} ms"
            launches[stage] = launches_of(work)

    def shares():
        for stage, by_kernel in launches.items():
            for (operation, defines, kernel), each in by_kernel.items():
                figures = resources(operation, defines).get(kernel, ["needs cuda-bindings", "", "", ""])
                yield (
                    stage,
                    kernel,
                    len(each),
                    NOT_MEASURED if inputs.emulated else f"{sum(each):.3f}",
                    *figures,
                )

    print_table(f"Times ({image_name})", HEADER, totals())
    columns = ("launches", "ms", "registers", "shared bytes", "stack bytes", "spilled bytes")
    print_table("Kernels, with ptxas -v for sm_90", ("stage", "kernel", *columns), shares())
    return (
        "; ".join(f"{stage}: {ms:.2f} ms" for stage, ms in zip(launches, times, strict=False)) or NOT_MEASURED
    )


def every_kernel(inputs):
    """For compute-sanitizer to watch."""
    require("simplejpeg")
    if not inputs.emulated:
        # The pool would hide an overrun inside one of its large blocks.
        import_module("cupy").cuda.set_allocator(None)
    rgb, tumor = map(np.ascontiguousarray, stained_image(203, 157))
    works = *(work for _, work in stages(rgb, inputs)), lambda: untimed_work(rgb, tumor, inputs)
    ran = {(operation, kernel) for work in works for operation, _, kernel in launches_of(work)}
    written = {
        (operation, kernel)
        for operation in nvrtc.OPERATIONS
        for kernel in re.findall(KERNEL_HEAD, launch.kernel_source(operation))
    }
    if not all(trials.verdicts.values()):  # Its own test says whether they should have passed.
        written = {name for name in written if name[0] != "tensor_cores"}
    if written - ran:
        sys.exit(f"no work launches {sorted(written - ran)}; add some to untimed_work")
    return f"all {len(ran)} kernels ran"
