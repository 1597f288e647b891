"""The host's work in a prediction on a GPU, measured without one, beside decoding each tile once on the CPU.

    python -m bench speed.host_work MODEL

It needs the extra cu12 or cu13. A Dask worker takes each slide through the real CuPy and the stub driver, and
the CPU's results stand in for the kernels'. Counted is the CPU time of the client, the scheduler and the
worker, from the lock on the slide to the report, once they have started. A real driver adds its own.
"""

import argparse
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

import gpuroi
from bench.common import best_seconds, data_folder, print_table
from bench.data.mosaic import mosaic, scratch_folder
from bench.gpu.replay import start_replaying
from bench.speed.endpoints import EVERY_ENDPOINT
from bench.speed.ihc_slides import ki67_mosaic
from gpuroi.jobs.predict.command import predict_slides, request_for
from gpuroi.results.overview import write_overview
from gpuroi.runtime import cluster, processes
from gpuroi.runtime.workers import open_workers
from gpuroi.settings.run import RunOptions
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import open_slide
from tests import stub_driver

REPEATS = 5
RUN = RunOptions(device="cuda", workers=1)


def decoding_seconds(path):
    slide = open_slide(path)
    tiles, chunks = slide.jpeg_tiles(0), slide.chunks(0, slide.info.extent)
    into = tiles.decoded(chunks[0]).copy()
    return best_seconds(lambda: [tiles.decoded(chunk, into) for chunk in chunks], 1, time.process_time)


def _cpu_seconds():
    children = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in children)


def host_run(request, path, workers):
    """CPU seconds and megabytes written. The slide has a new name, so it is opened anew."""
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        (slide := Path(folder, path.name)).symlink_to(path)
        started, output = _cpu_seconds(), Path(folder, "results")
        [result] = predict_slides(request, [SlideRef.of(slide)], output, workers)
        write_overview(output)
        seconds = _cpu_seconds() - started
        assert (result.status, result.device) == ("ok", "cuda"), result.error
        return seconds, sum(file.stat().st_size for file in output.rglob("*") if file.is_file()) / 1e6


def cases():
    yield "a mosaic at 0.5 µm/px", mosaic(1, mpp=0.5), {}
    yield "the same, with `--margin 500 --export dissection`", mosaic(1, mpp=0.5), EVERY_ENDPOINT
    yield "a Ki-67 mosaic at 0.25 µm/px, `--ihc nuclear`", ki67_mosaic(60, 0.25), {"ihc": "nuclear"}
    for path in sorted((data_folder() / "whole").glob("*.tif")):
        yield path.name, path, {}


def rows(model, only):
    for name, path, options in cases():
        if only in name:
            request = replace(request_for(model, {"allow_unfamiliar": True, **options}), run=RUN)
            with open_workers(RUN, [path]) as workers:
                workers.run(start_replaying, None)
                # Both in turn, since the machine's pace drifts. The first records, and the second warms up.
                runs = [
                    (decoding_seconds(path), *host_run(request, path, workers)) for _ in range(2 + REPEATS)
                ]
            decoding, host, megabytes = map(statistics.median, zip(*runs[2:], strict=True))
            figures = open_slide(path).info.extent.area / 1e9, decoding, host, host / decoding
            yield name, *(f"{figure:.2f}" for figure in figures), f"{megabytes:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=gpuroi.load_model)
    parser.add_argument("--only", default="", help="the slides whose names hold this")
    given = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
    stub_driver.install()
    processes._MAY_FORK = False  # The fork server would import CuPy before the stub is there.
    cluster._PRELOAD.insert(0, stub_driver.__name__)
    header = "slide", "Gpx", "decoding each tile once", "all host work", "ratio", "MB written"
    print_table("The host's CPU seconds, under the stub driver", header, rows(given.model, given.only))


if __name__ == "__main__":
    main()
