"""The whole workflow on drawn slides, so that it can be seen without any data."""

import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from gpuroi.errors import GpuroiError, worded
from gpuroi.files.atomic import write_atomically
from gpuroi.files.keeping import replacing_in
from gpuroi.geometry.tracing import outline_of
from gpuroi.jobs.demo.compiling import compiling_meanwhile
from gpuroi.jobs.demo.synthetic import ihc_image, smooth_noise, stained_image, write_pyramid
from gpuroi.jobs.predict.command import predict
from gpuroi.jobs.train.command import train
from gpuroi.labels.formats import qupath_properties, write_geojson
from gpuroi.ops.arrays import HostArray
from gpuroi.results.report.overlay import OVERLAY_FILE
from gpuroi.results.report.page import REPORT_FILE
from gpuroi.results.result import FAILED, read_results
from gpuroi.results.tables import CASES_FILE
from gpuroi.settings.ihc import NUCLEAR

_SECTION_SHAPE, _TRAINING_SHAPE = (1280, 1792), (768, 1024)
_CORE_RADIUS_PX, _PITCH_PX, _TILT = 160, 420, np.exp(1j * np.radians(3))
_TMA_MAP = (
    ("", "P01", "P01", "P02", "P02"),
    ("P03", "P03", "P04", "P04", "P05"),
    ("P05", "P06", "P06", "", ""),
)
_LOST_CORE = (1, 2)
_LIST, _SECTION = "synthetic-training.csv", "synthetic-section.tif"
_TMA, _MAP = "synthetic-tma.tif", "synthetic-tma.csv"
POSITIVE_SHARES = {"P01": 0.9, "P02": 0.0, "P03": 0.25, "P04": 0.6, "P05": 0.08, "P06": 0.75}
"""The share of each case's tumor cells that are drawn brown."""

_log = logging.getLogger("gpuroi")


def run_demo(folder: Path, **options: Any) -> Path:
    """Draw slides, train on two, predict a section, score an IHC TMA, and return the results' folder.

    Everything is named synthetic, so that it can neither replace a user's files nor pass for them.
    The model has no backbone, so that nothing is downloaded.
    """
    _log.info("These slides are synthetic: they show the workflow, and say nothing about accuracy.")
    inputs = folder / "synthetic-inputs"
    with compiling_meanwhile(options.get("device")), replacing_in(inputs) as replacement:
        _draw_inputs(replacement.staged)
    training, section, tma, tma_map = (inputs / name for name in (_LIST, _SECTION, _TMA, _MAP))
    model, results = folder / "synthetic-model.safetensors", folder / "synthetic-results"

    _log.info("\n$ gpuroi train %s -o %s --backbone none", training, model)
    trained = train([training], output=model, backbone="none", **options)
    assert trained is not None
    _log.info("Held-out F1: %.3f", trained.training["held_out"]["f1"])
    _log.info("\n$ gpuroi predict %s --model %s -o %s", section, model, results)
    predict([section], model, results, **options)
    line = "\n$ gpuroi predict %s --model %s -o %s --tma --tma-map %s --ihc nuclear"
    _log.info(line, tma, model, results, tma_map)
    predict([tma], model, results, tma=True, tma_map=tma_map, ihc=NUCLEAR, **options)

    _log.info("")
    for result in read_results(results):
        if result.status == FAILED:
            raise GpuroiError(worded("the demo failed: %s", result.error))
        _log.info("Overlay: %s", results / result.slide / OVERLAY_FILE)
    _log.info("Cases:   %s", results / CASES_FILE)
    _log.info("Report:  %s", results / REPORT_FILE)
    return results


def _draw_inputs(folder: Path) -> None:
    """Each slide has its true tumor beside it, as GeoJSON of the same name."""
    he, ihc = "synthetic-training.tif", "synthetic-training-ihc.tif"
    write_labelled_slide(folder / he, *_section(_TRAINING_SHAPE, seed=1))
    write_labelled_slide(folder / ihc, *_ihc_section(_TRAINING_SHAPE, seed=4))
    write_labelled_slide(folder / _SECTION, *_section(_SECTION_SHAPE, seed=2))
    write_labelled_slide(folder / _TMA, *_tma(seed=3))
    # As one patient's, so that neither stain is held out whole.
    write_atomically(folder / _LIST, f"path,patient\n{he},T01\n{ihc},T01\n")
    write_atomically(folder / _MAP, "".join(",".join(row) + "\n" for row in _TMA_MAP))


def _oval(height: int, width: int, seed: int) -> HostArray:
    y, x = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    wobble = smooth_noise(height, width, 220, np.random.default_rng([seed, 0]))
    return np.asarray((abs(x) ** 2.6 + abs(y) ** 2.6) + 0.07 * wobble < 0.7)


def _section(shape: tuple[int, int], seed: int) -> tuple[HostArray, HostArray]:
    return stained_image(*shape, seed, tissue=_oval(*shape, seed))


def _ihc_section(shape: tuple[int, int], seed: int) -> tuple[HostArray, HostArray]:
    """From negative to positive, so that the model learns the tumor and not its stain."""
    tissue = _oval(*shape, seed)
    tumor = tissue & (smooth_noise(*shape, 130, np.random.default_rng(seed)) > 0)
    shares = np.broadcast_to(np.linspace(-0.5, 1.4, shape[1]).clip(0, 1), shape)
    return ihc_image(tissue, tumor, shares, seed), tumor


def _tma(seed: int) -> tuple[HostArray, HostArray]:
    rng = np.random.default_rng([seed, 0])
    height, width = (round((lines + 0.5) * _PITCH_PX) for lines in np.shape(_TMA_MAP))
    middle = (np.array(np.shape(_TMA_MAP)) - 1) / 2
    tissue = np.zeros((height, width), np.uint8)
    least_tumor, shares = np.zeros((2, height, width), np.float32)
    for (row, column), case in np.ndenumerate(np.array(_TMA_MAP)):
        if case and (row, column) != _LOST_CORE:
            offset = _TILT * _PITCH_PX * complex(column - middle[1], row - middle[0])
            offset += complex(*rng.normal(0, 8, 2))
            center = (round(width / 2 + offset.real), round(height / 2 + offset.imag))
            cv2.circle(tissue, center, _CORE_RADIUS_PX, (1,), cv2.FILLED)
            cv2.circle(least_tumor, center, _CORE_RADIUS_PX, (rng.uniform(-1, 0.8),), cv2.FILLED)
            cv2.circle(shares, center, _CORE_RADIUS_PX, (POSITIVE_SHARES[case],), cv2.FILLED)
    tumor = tissue.view(bool) & (smooth_noise(height, width, 130, rng) > least_tumor)
    return ihc_image(tissue.view(bool), tumor, shares, seed), tumor


def write_labelled_slide(path: Path, rgb: HostArray, tumor: HostArray) -> None:
    write_pyramid(path, rgb)
    outline = outline_of(tumor, np.arange(tumor.shape[1] + 1.0), np.arange(tumor.shape[0] + 1.0))
    features = ((part.simplify(1), qupath_properties("Tumor")) for part in outline.geoms)
    write_geojson(path.with_suffix(".geojson"), features)
