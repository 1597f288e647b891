"""Each feature through the command line and through Python, beside the time to decode its slides.

    python -m bench speed.commands MODEL [CASE ...]

MODEL is a default for H&E. Python's calls share one process, as in a notebook.
"""

import argparse
import os
import time
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import shapely
import tifffile

import gpuroi
from bench.common import data_folder, print_table
from bench.data.dicom import as_dicom
from bench.data.labelled_sets import SETS
from bench.data.mosaic import FIELD_MPP, mosaic, scratch_folder
from bench.speed.ihc_slides import ki67_mosaic
from bench.speed.measured_run import measured_command
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.settings.run import EXPORTS
from gpuroi.slides.opening import open_slide
from gpuroi.slides.view import SlideView

WORKING_MPP = 1.1
GIGAPIXELS = 0.1


def fields(split, how_many):
    return sorted((data_folder() / "ocelot" / split / "images").iterdir())[:: 130 // how_many][:how_many]


def labelled(split):
    return {name: value for name, value in SETS["ocelot"].options(split).items() if name != "images"}


def as_jpeg_2000(source):
    if not (path := source.with_name(f"{source.stem}-j2k.tif")).exists():
        options = {"tile": (256, 256), "compression": "jpeg2000", "compressionargs": {"level": 38}}
        size = {"resolution": (1e4 / FIELD_MPP,) * 2, "resolutionunit": "centimeter", "metadata": None}
        with tifffile.TiffFile(source) as original, tifffile.TiffWriter(path) as tiff:
            for level, page in enumerate(original.pages):
                tiff.write(page.asarray(), photometric="rgb", subfiletype=int(level > 0), **options, **size)
    return path


def small_slides(folder, how_many):
    (folder := folder / "small").mkdir()
    for number, source in enumerate(islice(cycle(sorted(data_folder().glob("lung/*/images/*"))), how_many)):
        (folder / f"{number}{source.suffix}").write_bytes(source.read_bytes())
    return sorted(folder.iterdir())


def many_outlines(folder, slide, how_many):
    with open_slide(slide) as opened:
        centers = np.random.default_rng(0).uniform(20, opened.info.width - 20, (how_many, 2))
    discs, path = shapely.buffer(shapely.points(centers), 8, quad_segs=4), folder / f"{slide.stem}.geojson"
    write_geojson(path, ((disc, qupath_properties("Tumor")) for disc in discs))
    return path


def cases(model, folder):
    """By name, what makes its command, its slides and its options."""
    predicting, size = {"model": model}, {"mpp": FIELD_MPP}
    one, slides = lambda: [mosaic(GIGAPIXELS)], data_folder() / "slides"
    return {
        "one field": lambda: ("predict", fields("test", 1), predicting | size),
        "110 fields": lambda: ("predict", fields("test", 110), predicting | size),
        "evaluate 110 fields": lambda: ("evaluate", fields("test", 110), predicting | labelled("test")),
        "train on 8 fields": lambda: ("train", fields("train", 8), labelled("train")),
        "crossval on 8 fields": lambda: ("crossval", fields("train", 8), labelled("train")),
        "suggest on 8 fields": lambda: ("suggest", fields("test", 8), size),
        "a real SVS": lambda: ("predict", [slides / "aperio/CMU-1-Small-Region.svs"], predicting),
        "a real DICOM": lambda: ("predict", [slides / "dicom/CMU-1-Small-Region/b.dcm"], predicting),
        "mosaic": lambda: ("predict", one(), predicting),
        "mosaic, DICOM": lambda: ("predict", [as_dicom(*one())], predicting),
        "mosaic, OpenSlide": lambda: ("predict", one(), predicting | {"reader": "openslide"}),
        "mosaic, JPEG 2000": lambda: ("predict", [as_jpeg_2000(*one())], predicting),
        "mosaic, measure": lambda: ("measure", one(), {}),
        **{
            f"mosaic, {export}": lambda export=export: ("predict", one(), predicting | {"export": export})
            for export in EXPORTS
            if export != "cells"
        },
        "mosaic, margin": lambda: ("predict", one(), predicting | {"margin": 500}),
        "TMA": lambda: (
            "predict",
            [mosaic(GIGAPIXELS, glass=0.3, scattered=True)],
            predicting | {"tma": True},
        ),
        "IHC": lambda: ("measure", [ki67_mosaic(10, 0.25)], {"ihc": "nuclear"}),
        "IHC, cells": lambda: ("measure", [ki67_mosaic(10, 0.25)], {"ihc": "nuclear", "export": "cells"}),
        "1,000 small slides": lambda: ("predict", small_slides(folder, 1000), predicting | {"mpp": 1.0}),
        "evaluate 100,000 polygons": lambda: (
            "evaluate",
            one(),
            predicting | {"labels": many_outlines(folder, *one(), 100_000)},
        ),
    }


def decoding_seconds(slides, options):
    """Of two cores, for every pixel at the size that the command reads."""
    started = time.process_time()
    for path in slides:
        with open_slide(path, options.get("reader", "auto")) as slide:
            wanted = 0.5 if "ihc" in options else WORKING_MPP
            view = SlideView(slide, wanted / (options.get("mpp") or slide.info.mpp))
            for tile in view.extent.tiles(4096):
                view.read(tile)
    return (time.process_time() - started) / 2


def flags(options):
    for name, value in options.items():
        yield from [f"--{name.replace('_', '-')}", *[value] * (value is not True)]


def rows(chosen, folder):
    outputs = (folder / f"output-{number}" for number in count())
    for name, case in chosen.items():
        command, slides, options = case()
        started = time.perf_counter()
        getattr(gpuroi, command)(slides, output=next(outputs), **options)
        in_python = time.perf_counter() - started
        run = measured_command([command, *slides, "-o", next(outputs), *flags(options)], 2)
        figures = run.seconds, in_python, run.cpu_seconds, decoding_seconds(slides, options)
        yield name, *(f"{figure:.1f}" for figure in figures), f"{run.total_gb:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("cases", nargs="*", help="the first words of those to run")
    given = parser.parse_args()
    os.environ["GPUROI_CACHE"] = "off"
    gpuroi.load_model(given.model).predict(np.zeros((64, 64, 3), np.uint8), FIELD_MPP)
    scratch_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=scratch_folder()) as name:
        known = cases(given.model, Path(name))
        chosen = {case: known[case] for case in known if case.startswith(tuple(given.cases or [""]))}
        header = "case", "command line", "Python", "CPU seconds", "decoding alone", "GB"
        print_table("Seconds on two cores", header, rows(chosen, Path(name)))


if __name__ == "__main__":
    main()
