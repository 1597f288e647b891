"""The models and slides of the GPU check. They are drawn, and need only what a bare CUDA image has."""

import io
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import tifffile
from PIL import Image

import gpuroi
from gpuroi.box import Box
from gpuroi.files.atomic import atomic_path
from gpuroi.jobs.demo.synthetic import stained_image
from gpuroi.jobs.doctor.self_check import synthetic_model
from gpuroi.models.model_file import model_bytes
from gpuroi.settings.run import METHODS

SLIDE_MPP = 0.5
SMALL_SLIDE_PX = 600
_TILE_PX = 256
_PATTERN_PX = 2304


class Inputs(NamedTuple):
    """The parts share them through `folder`."""

    folder: Path
    emulated: bool

    @property
    def slide_methods(self):
        """The emulator would take minutes over a slide with the backbone."""
        return ("mroid",) if self.emulated else METHODS

    def model_file(self, method):
        if not (path := self.folder / f"{method}.safetensors").exists():
            with atomic_path(path) as partial:
                partial.write_bytes(model_bytes(synthetic_model(method)))
        return path

    def default_model_file(self):
        """A drawn model's outlines are nothing like a trained one's, so GPUROI_MODEL is preferred."""
        return Path(os.environ.get("GPUROI_MODEL") or self.model_file("risp"))

    def model(self, method):
        return gpuroi.load_model(self.model_file(method))

    def slide(self, side_px):
        side_px = min(side_px, 1200) if self.emulated else side_px
        if not (path := self.folder / f"drawn-{side_px}.tif").exists():
            _write_slide(path, side_px)
        return path


def _jpeg_tiles(pattern, extent):
    @cache
    def encoded(y, x):
        rows, columns = (np.arange(start, start + _TILE_PX) % len(pattern) for start in (y, x))
        Image.fromarray(pattern[np.ix_(rows, columns)]).save(file := io.BytesIO(), "JPEG", quality=85)
        return file.getvalue()

    return (encoded(tile.y0 % len(pattern), tile.x0 % len(pattern)) for tile in extent.tiles(_TILE_PX))


def _write_slide(path, side_px):
    """A JPEG pyramid of round pieces of tissue on glass."""
    period = min(side_px, _PATTERN_PX)
    tissue = np.hypot(*(np.indices((period, period)) - period / 2)) < 0.55 * period
    pattern = stained_image(period, period, tissue=tissue)[0]
    with atomic_path(path) as partial:
        for shrink in (1, 4, 16):
            extent = Box(0, 0, side_px, side_px).in_cells(shrink)
            small = cv2.resize(pattern, (period // shrink,) * 2, interpolation=cv2.INTER_AREA)
            tifffile.imwrite(
                partial,
                _jpeg_tiles(small, extent),
                append=True,
                shape=(*extent.shape, 3),
                dtype=np.uint8,
                tile=(_TILE_PX, _TILE_PX),
                compression="zlib",
                photometric="rgb",
                resolution=(1e4 / (SLIDE_MPP * shrink),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(shrink > 1),
                metadata=None,
            )
        # Without imagecodecs, tifffile refuses to call even finished tiles JPEG.
        with tifffile.TiffFile(partial, mode="r+b") as tiff:
            for page in tiff.pages:
                page.tags["Compression"].overwrite(tifffile.COMPRESSION.JPEG)
                page.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.YCBCR)
