"""The part whole-slides: `gpuroi predict` on a long batch, and the time that it takes to start and end."""

import math
import os
import tempfile
from pathlib import Path

from bench.common import print_table
from bench.gpu.inputs import SLIDE_MPP, SMALL_SLIDE_PX
from bench.gpu.missing import FOR_COMMANDS, has_data, require
from bench.gpu.timings import NOT_MEASURED

CORES = 8
LEAST_SECONDS = 30
_AIMED_SECONDS = 36
_TRIAL_SLIDES = 12
_MOST_SLIDES = 600
_STARTS = 3


def large_slide(inputs):
    """A gigapixel mosaic that is all tissue, or else a drawn slide."""
    from bench.data.mosaic import mosaic

    if has_data("ocelot"):
        return mosaic(0.004 if inputs.emulated else 1, mpp=SLIDE_MPP)
    return inputs.slide(27_000)


def _predicted(inputs, source, copies, *options):
    from bench.speed.measured_run import measured_run

    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        slides = [Path(folder, f"{number}.tif") for number in range(copies)]
        for slide in slides:
            slide.hardlink_to(source)
        device = "cpu" if inputs.emulated else "cuda"
        return measured_run(slides, inputs.default_model_file(), "--device", device, *options, cores=CORES)


def batch_size(trial_slides, trial_seconds, start_seconds):
    """The slides that would take a little over LEAST_SECONDS, at the pace of a trial."""
    pace = trial_slides / max(trial_seconds - start_seconds, 0.1)
    return min(math.ceil(pace * (_AIMED_SECONDS - start_seconds)), _MOST_SLIDES)


def _gigapixels_a_second(run):
    return sum(result.width * result.height for result in run.results) / 1e9 / run.seconds


def whole_slides(inputs):
    """Starting and ending is all of a run that gives each of a large batch's workers one tiny slide."""
    require(*FOR_COMMANDS)
    from gpuroi.runtime.layout import local_layout
    from gpuroi.settings.run import RunOptions

    source, small = large_slide(inputs), inputs.slide(SMALL_SLIDE_PX)
    if inputs.emulated:
        _predicted(inputs, source, 2)
        return NOT_MEASURED
    cores = min(CORES, len(os.sched_getaffinity(0)))
    workers = min(cores, local_layout(RunOptions(), _MOST_SLIDES).workers)
    runs = {}

    def rows():
        _predicted(inputs, source, 1)  # For what the caches still lack.
        starts = [_predicted(inputs, small, workers, "--workers", workers) for _ in range(_STARTS)]
        yield "starting and ending", (start := sorted(starts, key=lambda run: run.seconds)[_STARTS // 2])
        yield "a trial", (trial := _predicted(inputs, source, _TRIAL_SLIDES))
        yield "the batch", _predicted(inputs, source, batch_size(_TRIAL_SLIDES, trial.seconds, start.seconds))

    def shown(name, run):
        runs[name] = run
        figures = f"{run.seconds:.1f}", f"{run.cpu_seconds:.0f}", f"{_gigapixels_a_second(run):.2f}"
        return name, len(run.results), *figures, f"{run.total_gb:.1f}"

    header = "run", "slides", "seconds", "CPU seconds", "stored Gpx/s", "GB of the host's memory"
    print_table(
        f"20× JPEG slides from file to outputs, {cores} cores", header, (shown(*row) for row in rows())
    )
    start, _, batch = runs.values()
    short = f", which is short of {LEAST_SECONDS} s" if batch.seconds < LEAST_SECONDS else ""
    return (
        f"{_gigapixels_a_second(batch):.2f} stored Gpx/s over {batch.seconds:.0f} s{short}, on copies of "
        f"{source.name} with {inputs.default_model_file().name}; {start.seconds:.1f} s to start and end "
        f"{workers} workers"
    )
