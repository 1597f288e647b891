"""The GPU's times beside their targets, and each kernel's share. bench/gpu_check.py prints them.

Run as a program, with model files, it goes through the same work once, for compute-sanitizer to watch.
"""

import argparse
import math
import os
import statistics
import sys
import time
from collections import defaultdict
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import numpy as np

import gpuroi
from bench.common import SIDE_PX, tiled_image, verdict
from gpuroi.jobs.synthetic import stained_image
from gpuroi.ops.cuda import launch

SMALL_SIDE_PX = 288
H100_BYTES_PER_SECOND = 3.35e12
REPEATS = 15
NOT_MEASURED = "not measured"


def spot(side_px):
    """The image and its name: tiled from real tissue where GPUROI_DATA is set."""
    if os.environ.get("GPUROI_DATA"):
        return tiled_image(side_px), f"{side_px} × {side_px}, tiled from breast tissue"
    return stained_image(side_px, side_px)[0], f"{side_px} × {side_px}, drawn"


def stages(rgb, models):
    """Each stage's name, its H100 target in ms, and its work."""
    cupy = import_module("cupy")
    on_device, count = cupy.asarray(rgb), rgb.size // 3 // 256
    pinned = np.frombuffer(cupy.cuda.alloc_pinned_memory(rgb.nbytes), np.uint8, rgb.size).reshape(rgb.shape)
    pinned[...] = rgb

    def predict(method):
        return lambda: models[method].predict_working(cupy.asarray(pinned)).get()

    return [
        ("SLIC, on the device", 3, lambda: gpuroi.slic(on_device, n_segments=count, compactness=5)),
        (
            "block superpixels, on the device",
            15,
            lambda: gpuroi.block_superpixels(on_device, n_segments=count),
        ),
        ("default prediction, with copies", 20, predict("risp")),
        ("MROID prediction, with copies", None, predict("mroid")),
    ]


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
    """For each kernel, the (threads, bytes of its array arguments, ms) of every launch that `work` makes."""
    cupy, compiled, records = import_module("cupy"), launch._module, []

    def recording(*key):
        def get_function(name):
            function = compiled(*key).get_function(name)

            def call(grid, block, arguments):
                start, stop = cupy.cuda.Event(), cupy.cuda.Event()
                start.record()
                function(grid, block, arguments)
                stop.record()
                arrays = (argument for argument in arguments if isinstance(argument, cupy.ndarray))
                records.append((name, math.prod(grid + block), sum(a.nbytes for a in arrays), start, stop))

            return call

        return SimpleNamespace(get_function=get_function)

    with mock.patch.object(launch, "_module", recording):
        work()
    cupy.cuda.runtime.deviceSynchronize()
    by_kernel = defaultdict(list)
    for name, threads, size, start, stop in records:
        by_kernel[name].append((threads, size, cupy.cuda.get_elapsed_time(start, stop)))
    return by_kernel


def tables(models, emulated):
    """Tables as (title, header, rows)."""
    rgb, image_name = spot(SMALL_SIDE_PX if emulated else SIDE_PX)
    pixels = rgb.size // 3
    totals, kernels = [], []
    for stage, target_ms, work in stages(rgb, models):
        if emulated:
            totals.append((stage, NOT_MEASURED, target_ms or "", NOT_MEASURED))
        else:
            work()
            ms = median_ms(work)
            totals.append(
                (stage, f"{ms:.2f}", target_ms or "", verdict(ms <= target_ms) if target_ms else "")
            )
        for kernel, launches in launches_of(work).items():
            threads, size, ms = np.sum(launches, axis=0)
            copy_ms = 1000 * size / pixels * SIDE_PX**2 / H100_BYTES_PER_SECOND
            counts = (len(launches), f"{threads / pixels:.3f}", f"{size / pixels:.2f}", f"{copy_ms:.3f}")
            kernels.append((stage, kernel, *counts, NOT_MEASURED if emulated else f"{ms:.3f}"))
    yield f"Times ({image_name})", ("stage", "ms", "H100 target, ms", "result"), totals
    columns = ("launches", "threads/px", "array bytes/px", f"ms to move those once on an H100 at {SIDE_PX}²")
    yield (
        "Kernels (the bytes are counted, and their time is calculated)",
        ("stage", "kernel", *columns, "ms"),
        kernels,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--emulated", action="store_true")
    arguments = parser.parse_args()
    if arguments.emulated:
        sys.modules["cupy"] = import_module("tests.emulator.cupy")
    else:
        # The pool would hide an overrun inside one of its large blocks.
        import_module("cupy").cuda.set_allocator(None)
    models = {model.method: model for model in map(gpuroi.load_model, arguments.models)}
    rgb = np.ascontiguousarray(stained_image(203, 157)[0])
    kernels = {kernel for _, _, work in stages(rgb, models) for kernel in launches_of(work)}
    print(f"{len(kernels)} kernels ran")


if __name__ == "__main__":
    main()
