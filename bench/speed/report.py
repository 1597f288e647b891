"""The close-ups' share of a prediction's CPU time, and how long the tables take to show a verdict.

    python -m bench speed.report MODEL [--fields 40] [--cores 48]

The fields are OCELOT's, and the array is a mosaic of them, cut round. The share hardly depends on their
number. The tables are timed on copies of those results: 1,000 slides, and one array of about 500 cores.
"""

import argparse
import math
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import shapely

import gpuroi
from bench.common import best_seconds, data_folder, print_table
from bench.data.mosaic import FIELD_MPP, FIELD_PX, mosaic
from gpuroi.jobs.predict import finish
from gpuroi.jobs.predict.client import SlideRun
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.results.overview import write_overview
from gpuroi.results.report.close_ups import Marks
from gpuroi.results.result import RESULT_FILE, read_results
from gpuroi.results.verdicts import REJECTED, record_verdict
from gpuroi.runtime.pool import in_this_process
from gpuroi.tissue.tma.cores import core_name

STEPS = ((finish, "with_close_ups"), (Marks, "add_exact"), (Marks, "write"))


def timed_prediction(slides, model, folder, steps=STEPS, **options):
    """The CPU seconds of all of it, and of the `steps`."""
    seconds, turn, lead = Counter(), threading.Lock(), SlideRun.__call__

    def alone(run):
        with turn:  # So that no other slide's tiles count toward a step.
            return lead(run)

    def timed(step):
        def run(*arguments):
            start = time.process_time()
            returned = step(*arguments)
            seconds["steps"] += time.process_time() - start
            return returned

        return run

    with ExitStack() as stack:
        here = mock.patch("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))
        for patch in (here, *(mock.patch.object(at, name, timed(getattr(at, name))) for at, name in steps)):
            stack.enter_context(patch)
        stack.enter_context(mock.patch.object(SlideRun, "__call__", alone))
        start = time.process_time()
        gpuroi.predict(slides, model, folder, device="cpu", mpp=FIELD_MPP, **options)
        return time.process_time() - start, seconds["steps"]


def array_of(count, folder):
    side = math.isqrt(count - 1) + 1
    places = [divmod(number, side) for number in range(count)]
    discs = (
        shapely.Point(FIELD_PX * (x + 0.5), FIELD_PX * (y + 0.5)).buffer(FIELD_PX / 2 - 8) for y, x in places
    )
    names = (qupath_properties(None, core_name(*place)) for place in places)
    write_geojson(folder / "cores.geojson", zip(discs, names, strict=True))
    return mosaic(size=(side * FIELD_PX,) * 2, scattered=True), folder / "cores.geojson"


def seconds_to_show_a_verdict(results, folder):
    for result in results:
        (folder / result.slide).mkdir(parents=True)
        (folder / result.slide / RESULT_FILE).write_text(result.text())

    def judge():
        record_verdict(folder, results[0].slide, None, REJECTED)
        write_overview(folder)

    return best_seconds(judge, 3, time.process_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("--fields", type=int, default=40)
    parser.add_argument("--cores", type=int, default=48)
    asked = parser.parse_args()
    fields = sorted((data_folder() / "ocelot/test/images").iterdir())[: asked.fields]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        slide, cores = array_of(asked.cores, folder)
        timed_prediction(fields[:1], asked.model, folder / "warm-up")
        times = {
            f"{len(fields)} fields": timed_prediction(fields, asked.model, folder / "fields"),
            f"{asked.cores} cores": timed_prediction(slide, asked.model, folder / "array", regions=cores),
        }
        rows = [
            (name, f"{whole:.2f}", f"{own:.2f}", f"{own / whole:.1%}") for name, (whole, own) in times.items()
        ]
        print_table("Close-ups", ("input", "CPU seconds", "of them for close-ups", "share"), rows)

        [field, *_], [array] = read_results(folder / "fields"), read_results(folder / "array")
        many_cores = [
            array.regions[0]
            | {"name": core_name(*divmod(n, 25)), "row": n // 25, "column": n % 25, "case": f"P{n // 3}"}
            for n in range(500)
        ]
        cohorts = {
            "1,000 slides": [replace(field, slide=f"s{n}", patient=f"P{n // 2}") for n in range(1000)],
            "500 cores": [replace(array, regions=many_cores)],
        }
        rows = [
            (name, f"{seconds_to_show_a_verdict(own, folder / name):.2f}") for name, own in cohorts.items()
        ]
        print_table("From a verdict to the tables and the report", ("folder", "CPU seconds"), rows)


if __name__ == "__main__":
    main()
