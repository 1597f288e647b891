"""A default prediction from file to outputs, beside a patch classifier and another checkout of gpuroi.

    python -m bench speed.prediction MODEL [--against CHECKOUT ITS_MODEL]

Each is run with AVX-512 on and off, where the processor has it. It needs the extra torch.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import gpuroi
from bench.common import best_seconds, print_table
from bench.data.mosaic import mosaic, scratch_folder
from bench.speed import patch_classifier
from bench.speed.measured_run import measured_run, without_avx512
from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.predict.plan import tile_interiors
from gpuroi.jobs.predict.tile import TileTask, predict_tile
from gpuroi.jobs.survey import survey_slide
from gpuroi.models.base import probability_level
from gpuroi.ops.cpu.simd import REGISTER_BYTES
from gpuroi.ops.cpu.threads import set_thread_count
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef

ROOT = Path(__file__).parents[2]
BATCH = 3


def release_of(checkout):
    command = [sys.executable, "-c", "import gpuroi; print('release', gpuroi.__version__, end='')"]
    return subprocess.check_output(command, cwd=checkout, text=True)


def run_of(checkout, model, slides):
    """`python -m gpuroi` takes the package from the folder that it starts in."""
    with chdir(checkout):
        return measured_run(slides, model, "--device", "cpu", cores=2)


def side_by_side(model, against, gigapixels, folder):
    slide = mosaic(gigapixels, mpp=patch_classifier.MPP)
    rivals = {"gpuroi": (ROOT, model)} | ({release_of(against[0]): against} if against else {})
    for copy in (batch := [Path(folder, f"{number}.tif") for number in range(BATCH)]):
        copy.hardlink_to(slide)
    cases = (("on", [slide]), ("on", batch), ("off", [slide]))
    for avx512, slides in cases if REGISTER_BYTES == 64 else (("none", [slide]), ("none", batch)):
        with mock.patch.dict(os.environ, without_avx512() if avx512 == "off" else {}):
            for rival in rivals.values():
                run_of(*rival, [mosaic(0.01, glass=0.5, mpp=0.25)])  # Compiles.
            # In turn, since the machine's pace drifts.
            turns = [
                [run_of(*rival, slides) for rival in rivals.values()] for _ in range(BATCH // len(slides))
            ]
            runs = {name: sorted(own)[len(own) // 2] for name, *own in zip(rivals, *turns, strict=True)}
            peer = float(subprocess.check_output([sys.executable, "-m", patch_classifier.__name__, slide]))
        ours = runs["gpuroi"]
        mm2 = sum(result.tissue_area_mm2 for result in ours.results)
        for name, run in runs.items():
            ratio = f"{run.seconds / ours.seconds:.2f}"
            yield avx512, len(slides), name, f"{run.seconds:.1f}", f"{run.cpu_seconds / mm2:.3f}", ratio
        ratio = f"{peer * mm2 / ours.cpu_seconds:.1f}"
        yield avx512, len(slides), "patch classifier", "", f"{peer:.2f}", ratio


def tile_costs(model):
    """CPU seconds of all the work on a tile, on one thread."""
    set_thread_count(1)
    level = probability_level(model.threshold)

    def canvas_of(path):
        survey = survey_slide(SlideRef.of(path), RunOptions())
        return SlideCanvas(survey.info, model.scale_for(survey.mpp), survey.tissue)

    def seconds(canvas, cores):
        tasks = [TileTask(model, canvas, level, core, None) for core in cores]
        return best_seconds(lambda: [predict_tile(task, "cpu") for task in tasks], 3, time.process_time)

    full, part = (canvas_of(mosaic(size=(20_480, 20_480), glass=glass)) for glass in (0, 0.36))
    for side in (2 * RunOptions().tile_px, RunOptions().tile_px):
        alone = canvas_of(mosaic(size=(round(side * model.mpp / 0.778),) * 2))
        bare, inner = (
            seconds(alone, [alone.extent]),
            seconds(full, [Box(2048, 2048, 2048 + side, 2048 + side)]),
        )
        yield f"{side} px alone, without a halo", "100%", f"{bare:.2f}", ""
        yield f"{side} px inside a slide", "100%", f"{inner:.2f}", f"{inner / bare:.2f}"
    tile = min(
        (tile for tile in part.extent.tiles(side) if tile.area == side**2),
        key=lambda tile: abs(part.tissue(tile).mean() - 0.5),
    )
    cores = [core for core in tile_interiors(part, model, side) if core.clipped(tile) == core]
    edge = seconds(part, cores)
    yield (
        f"{side} px at the tissue's edge",
        f"{part.tissue(tile).mean():.0%}",
        f"{edge:.2f}",
        f"{edge / inner:.2f}",
    )


def cold_demo(checkout):
    with TemporaryDirectory() as folder:
        started, cache = time.perf_counter(), {"NUMBA_CACHE_DIR": f"{folder}/cache", "GPUROI_CACHE": "off"}
        command = [sys.executable, "-m", "gpuroi", "demo", "-o", folder]
        subprocess.run(command, cwd=checkout, env=os.environ | cache, check=True, capture_output=True)
        return "gpuroi" if checkout == ROOT else release_of(checkout), f"{time.perf_counter() - started:.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    absolute = lambda text: Path(text).absolute()  # noqa: E731
    parser.add_argument("model", type=absolute)
    parser.add_argument("--against", type=absolute, nargs=2, metavar=("CHECKOUT", "ITS_MODEL"))
    parser.add_argument("--gigapixels", type=float, default=1.0)
    given = parser.parse_args()
    scratch_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        print_table(
            f"{given.gigapixels:g} Gpx at {patch_classifier.MPP} µm/px, on two cores",
            ("AVX-512", "slides", "by", "seconds", "CPU seconds for a mm²", "times gpuroi's"),
            side_by_side(given.model, given.against, given.gigapixels, folder),
        )
    header = "tile", "tissue", "CPU seconds", "times the row above"
    print_table("Halos and glass", header, tile_costs(gpuroi.load_model(given.model)))
    checkouts = [ROOT, *(given.against or ())[:1]]
    print_table("The demo, with an empty Numba cache", ("checkout", "seconds"), map(cold_demo, checkouts))


if __name__ == "__main__":
    main()
