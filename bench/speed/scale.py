"""How time and memory grow with the slide, the workers and the glass, on mosaics and on the CPU.

    python -m bench speed.scale [--model MODEL] [--gigapixels 1]

Each run is `gpuroi predict` with default settings, from the command line to finished outputs. It needs two
cores and GPUROI_DATA. Without --model, the default preset is trained quickly on part of ocelot/train.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gpuroi
from bench.common import best_seconds, data_folder, print_table
from bench.data.mosaic import FIELD_MPP, mosaic
from bench.speed.measured_run import measured_run
from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.plan import tile_interiors
from gpuroi.jobs.survey import survey_slide
from gpuroi.ops.cpu.threads import set_thread_count
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide

SPARSE_SIZE = 100_000, 200_000


class Floor(NamedTuple):
    """CPU seconds of one thread for a whole slide, scaled up from one inner tile."""

    decoding: float
    """Of every pixel once."""
    kernels: float
    """On images that need no halo."""
    inner_kernel_halo: float
    """The share that halos on all four sides add."""
    kernel_halo: float
    """The same over the whole slide, whose outer tiles have fewer."""
    decoding_halo: float


def _pixels(*boxes):
    return sum(box.width * box.height for box in boxes)


def floor_of(path_and_model, _device) -> Floor:
    """Runs on a worker, so that memory is allocated as in the runs that it is compared with."""
    set_thread_count(1)
    path, model = path_and_model
    survey = survey_slide(SlideRef.of(path), RunOptions())
    canvas = SlideCanvas(survey.info, model.scale_for(FIELD_MPP), survey.tissue)
    tile_px = RunOptions().tile_px
    inner = Box(1024, 1024, 1024 + tile_px, 1024 + tile_px).clipped(canvas.extent.grown(-1024))
    window = model.window(inner, canvas.extent)
    (rgb, _), (bare, _) = canvas.read(window), canvas.read(inner)

    def decode():
        with open_slide(path) as slide:
            slide.read(0, Box(*(round(edge * canvas.scale) for edge in inner)))

    decoding, kernels, with_halos = (
        best_seconds(run, 3, time.process_time)
        for run in (
            decode,
            lambda: model.predict_working(bare),
            lambda: model.map_tile(rgb, window, inner),
        )
    )
    cores = tile_interiors(canvas, model, tile_px)
    tiles = _pixels(*cores) / _pixels(inner)
    halo = _pixels(*(model.window(core, canvas.extent) for core in cores)) / _pixels(*cores) - 1
    inner_halo, inner_kernel_halo = _pixels(window) / _pixels(inner) - 1, with_halos / kernels - 1
    return Floor(
        decoding * tiles, kernels * tiles, inner_kernel_halo, inner_kernel_halo * halo / inner_halo, halo
    )


def train_small_model(path):
    train = data_folder() / "ocelot" / "train"
    images = sorted((train / "images").iterdir())[::4]
    gpuroi.train(
        images, path, labels=train / "masks", tumor=2, ignore=255, mpp=FIELD_MPP, device="cpu", restainings=0
    )
    return path


def measure(model, gigapixels):
    def run(path, *options, workers=2):
        return measured_run([path], model, "--device", "cpu", "--workers", workers, *options, cores=workers)

    large, tenth = f"{gigapixels:g} Gpx", gigapixels / 10
    sparse_glass = round(1 - tenth * 1e9 / (SPARSE_SIZE[0] * SPARSE_SIZE[1]), 6)
    run(mosaic(0.01, glass=0.5, mpp=0.25), workers=1)  # Compiles the kernels.
    runs = {
        f"{tenth:g} Gpx": (small := run(mosaic(tenth))),
        large: (full := run(mosaic(gigapixels))),
        f"{large}, one worker on one core": (alone := run(mosaic(gigapixels), workers=1)),
        f"{large}, 90% glass": (glassy := run(mosaic(gigapixels, glass=0.9))),
        f"{large}, 90% glass, scattered cores": (cores := run(mosaic(gigapixels, glass=0.9, scattered=True))),
        f"{large} at 0.25 µm/px, 4× levels": run(mosaic(gigapixels, mpp=0.25)),
        "sparse 100,000 × 200,000": run(mosaic(size=SPARSE_SIZE, glass=sparse_glass)),
    }
    extras = {
        "--export": (("--export", "asap,mask,clam,trident"), {}),
        "--tma": (("--tma",), {"glass": 0.3, "scattered": True}),
    }
    memory = {"": (small, full)}
    for name, (options, layout) in extras.items():
        pair = memory[f", with {name}"] = [
            run(mosaic(size, **layout), *options) for size in (tenth, gigapixels)
        ]
        runs |= {
            f"{size:g} Gpx, with {name}": each for size, each in zip((tenth, gigapixels), pair, strict=True)
        }
    print_table(
        "Mosaics from file to outputs, two workers on two cores",
        ("mosaic", "tissue Mpx", "seconds", "CPU seconds", "tissue Mpx/s", "GB a worker", "GB in all"),
        (
            (
                name,
                f"{run.tissue_mpx:,.0f}",
                *(f"{value:.1f}" for value in (run.seconds, run.cpu_seconds, run.tissue_mpx / run.seconds)),
                *(f"{value:.2f}" for value in (run.worker_gb, run.total_gb)),
            )
            for name, run in runs.items()
        ),
    )

    with open_workers(RunOptions(device="cpu", workers=1), []) as workers:
        floor = workers.run(floor_of, (mosaic(gigapixels), gpuroi.load_model(model)))
    decoding, kernels = floor.decoding * (1 + floor.decoding_halo), floor.kernels * (1 + floor.kernel_halo)
    ratios = {
        "ten times the tissue: time": full.seconds / small.seconds,
        **{
            f"ten times the tissue: a worker's peak memory{name}": b.worker_gb / a.worker_gb
            for name, (a, b) in memory.items()
        },
        **{
            f"ten times the tissue: all processes' peak memory{name}": b.total_gb / a.total_gb
            for name, (a, b) in memory.items()
        },
        "two workers against one on one core": alone.seconds / full.seconds,
        "90% glass against a full slide": glassy.seconds / full.seconds,
        "the same with scattered cores": cores.seconds / full.seconds,
        "kernel time that halos add to an inner tile": floor.inner_kernel_halo,
        "pixels that halos add to decoding": floor.decoding_halo,
        f"one core, against decoding ({decoding:.1f} s) and kernels ({kernels:.1f} s)": alone.seconds
        / (decoding + kernels),
    }
    print_table("Scale", ("", "measured"), ((name, f"{value:.2f}") for name, value in ratios.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", help="a model that works at 0.778 to 1.5 µm/px")
    parser.add_argument("--gigapixels", type=float, default=1.0, help="the large mosaic's size")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.model or train_small_model(Path(folder, "model.safetensors")), arguments.gigapixels)


if __name__ == "__main__":
    main()
