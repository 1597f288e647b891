"""How long a labelling project makes its user wait, and its memory, for cohorts of several sizes.

The large cohorts are links to a few files. A slide list gives each link a slightly different pixel size, so
that none shares another's sample. Linux only.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from bench.common import data_folder, print_table
from bench.data.mosaic import FIELD_MPP, mosaic, scratch_folder
from bench.speed.measured_run import measured_command
from gpuroi.jobs.suggest.command import open_project

ANSWERS = 400


def _fields():
    return sorted((data_folder() / "ocelot/test/images").iterdir())


def _mosaics():
    """Copies of a slide are all sampled, but only one gets squares, so one mosaic would have too few."""
    return [mosaic(1, glass=glass, mpp=0.25) for glass in (0.6, 0.61)]


COHORTS = {
    "fields": lambda: ("the 130 OCELOT fields", _fields(), FIELD_MPP, 130),
    "slides": lambda: ("100 gigapixel mosaics at 40×", _mosaics(), 0.25, 100),
    "thousand": lambda: ("1,000 fields", _fields(), FIELD_MPP, 1000),
}


def _slide_list(folder, files, mpp, count):
    lines = ["path,mpp"]
    for number, file in zip(range(count), cycle(files)):
        (copy := folder / f"source-{file.name}").exists() or copy.write_bytes(file.read_bytes())
        (link := folder / f"{number}{file.suffix}").hardlink_to(copy)
        lines.append(f"{link},{mpp + number * 1e-8}")
    (path := folder / "slides.csv").write_text("\n".join(lines))
    return path


def _children_core_seconds():
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total


def _both(seconds, core_seconds):
    return f"{seconds:.3g} ({core_seconds:.3g})"


def _timed(action):
    started = time.perf_counter(), time.process_time()
    action()
    return time.perf_counter() - started[0], time.process_time() - started[1]


def _first_run(slides, project):
    started, arguments = time.perf_counter(), ["suggest", slides, "-o", project, "--count", ANSWERS + 20]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(measured_command, arguments, 2)
        while not running.done() and not any((project / "labels").glob("[!.]*")):
            time.sleep(0.1)
        first = _both(time.perf_counter() - started, _children_core_seconds())
        run = running.result()
    return first, _both(run.seconds, run.cpu_seconds), f"{run.total_gb:.2f}"


def _while_answering(slides, folder):
    """The answers are arbitrary, as only their number matters."""
    work = open_project(slides, folder, None, {})
    work.sample.grow()
    project, labels = work.project, cycle(["Tumor", "Other", "Other"])

    def answer():
        project.answer(project.pending()[0].id, next(labels))

    clicks = [_timed(answer) for _ in range(ANSWERS)]
    work.refit()
    for _ in range(5):
        answer()
    return _both(*map(statistics.median, zip(*clicks, strict=True))), _both(*_timed(work.refit))


def row(name):
    title, files, mpp, count = COHORTS[name]()
    scratch_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        slides, project = _slide_list(Path(folder), files, mpp, count), Path(folder, "project")
        first = _first_run(slides, project)
        later = measured_command(["suggest", slides, "-o", project], 2)
        disk_gb = sum(path.stat().st_size for path in project.rglob("*")) / 1e9
        return title, *first, f"{later.total_gb:.2f}", f"{disk_gb:.2f}", *_while_answering(slides, project)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="*", default=list(COHORTS), help="of " + ", ".join(COHORTS))
    header = (
        "cohort",
        "first squares",
        "whole sample",
        "GB with the workers",
        "GB of a later call",
        "GB on disk",
    )
    rows = map(row, parser.parse_args().cohorts)
    print_table(
        "Seconds (and core-seconds) on two cores", (*header, "an answer", f"a refit at {ANSWERS}"), rows
    )


if __name__ == "__main__":
    main()
