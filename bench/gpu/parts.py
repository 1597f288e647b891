"""One part of the GPU check, in this process. Its last line is its detail."""

import argparse
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

from bench.gpu import comparisons, decoding, peers, timings, warming, whole_slides
from bench.gpu.inputs import Inputs
from bench.gpu.missing import not_run, require
from gpuroi.jobs.doctor.command import attempt


def as_the_doctor_tries(part, package, inputs):
    require(package)
    if inputs.emulated:
        not_run("it needs a GPU")
    finding = attempt(part)
    return finding.detail if finding.state == "works" else sys.exit(finding.detail)


PARTS = {
    **warming.SHARES,
    "kernels": timings.kernels,
    "decoding": decoding.decoding,
    "peers": peers.peers,
    "whole-slides": whole_slides.whole_slides,
    "every-kernel": timings.every_kernel,
    "cucim": comparisons.cucim,
    "streams": comparisons.streams,
    "jpeg-slide": comparisons.jpeg_slide,
    "real-slide": comparisons.real_slide,
    "cuML": partial(as_the_doctor_tries, "cuML", "cuml"),
    "dask-cuda": partial(as_the_doctor_tries, "dask-cuda", "dask_cuda"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("folder", type=Path, help="where the drawn models and slides are kept")
    parser.add_argument("--emulated", action="store_true")
    arguments = parser.parse_args()
    if arguments.emulated:
        sys.modules["cupy"] = import_module("tests.emulator.cupy")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("\n" + (PARTS[arguments.part](Inputs(arguments.folder, arguments.emulated)) or "done"))


if __name__ == "__main__":
    main()
