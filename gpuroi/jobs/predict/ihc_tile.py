"""The DAB of one tile, measured in strips on the way to the model, so that the slide is decoded once.

IHC has a pixel size of its own. A cell or a sample belongs to the tile, and the strip, that holds the working
pixel under its center, if that pixel is tissue. So each has one owner, however the slide is cut.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas, read_together, shared_strips
from gpuroi.measuring.ihc.calibration import IhcCalibration
from gpuroi.measuring.ihc.candidates import CANDIDATE
from gpuroi.measuring.ihc.own_brown import CELL_RECORD
from gpuroi.ops.arrays import Array, Device, HostArray, module_for
from gpuroi.ops.copies import copy_into
from gpuroi.ops.dab_samples import SAMPLE_STEP_PX
from gpuroi.results.cells import recast, stored_cells
from gpuroi.results.probability import MapBlock, ProbabilityMap, decode_blocks, encode_blocks
from gpuroi.results.result import CELLS_FILE, DENSITY_FILE
from gpuroi.runtime.worker_side import kernel_lane
from gpuroi.settings.ihc import AREA, CELL, NUCLEAR
from gpuroi.slides.view import best_level
from gpuroi.tissue.mask import TISSUE

DAB_FILES = {NUCLEAR: CELLS_FILE, CELL: CELLS_FILE, AREA: DENSITY_FILE}

Dab = HostArray | list[MapBlock]
"""Stored cells, fresh candidates, or blocks of the map of samples, where 0 is unmeasured and 1 is no DAB."""


@dataclass(frozen=True)
class IhcPlan:
    mode: str
    scale: float
    """Level-0 pixels per IHC pixel."""
    stains: dict[str, Any]
    calibration: IhcCalibration | None
    """None where the stored densities hold."""

    def canvas_beside(self, working: SlideCanvas) -> SlideCanvas:
        is_shared = best_level(working.info, self.scale) == best_level(working.info, working.scale)
        return replace(working, scale=self.scale, may_halve=not is_shared, as_stored=False)

    def cover(self, working: SlideCanvas, box: Box) -> Box:
        """IHC pixels, in whole samples, among which are all that the working pixels of `box` own."""
        edges = (math.floor(edge * working.scale / self.scale) for edge in box)
        return Box(*edges).grown(1).aligned(SAMPLE_STEP_PX).clipped(self.canvas_beside(working).extent)

    def stored(self, slide_folder: Path, working: SlideCanvas, interior: Box) -> Dab:
        path, cover = slide_folder / DAB_FILES[self.mode], self.cover(working, interior)
        if self.mode == AREA:
            return ProbabilityMap(path).blocks(cover.in_cells(SAMPLE_STEP_PX))
        cells = recast(stored_cells(path, cover), CELL_RECORD)
        return np.asarray(cells[_owned(working, interior, self.scale, cells["x"], cells["y"])])


def _owned(working: SlideCanvas, box: Box, scale: float, x: HostArray, y: HostArray) -> HostArray:
    """Of the pixels x and y, which broadcast, on a grid of `scale` level-0 pixels."""
    x, y = (
        ((at + 0.5) * (scale / working.scale)).astype(np.int32) - start
        for at, start in ((x, box.x0), (y, box.y0))
    )
    grades, rows, columns = working.mask.over(box, working.scale)
    is_tissue = (grades == TISSUE)[rows.take(y, mode="clip"), columns.take(x, mode="clip")]
    return np.asarray(is_tissue & ((x >= 0) & (x < box.width)) & ((y >= 0) & (y < box.height)))


def restored(plan: IhcPlan, working: SlideCanvas, interior: Box, stored: Dab | Callable[[], Dab]) -> Dab:
    """What `IhcPlan.stored` gave or will give, as a fresh measurement would be."""
    dab = stored() if callable(stored) else stored
    samples = plan.cover(working, interior).in_cells(SAMPLE_STEP_PX)
    return encode_blocks(decode_blocks(dab, samples), samples) if isinstance(dab, list) else dab


class DabMeter:
    def __init__(self, plan: IhcPlan, working: SlideCanvas, interior: Box) -> None:
        assert plan.calibration
        self._plan, self._calibration = plan, plan.calibration
        self._working, self._interior = working, interior
        self._canvas = plan.canvas_beside(working)
        self._cells = [np.empty(0, CANDIDATE)]
        self._blocks: list[MapBlock] = []

    @property
    def dab(self) -> Dab:
        return np.concatenate(self._cells) if self._plan.mode != AREA else self._blocks

    def _measure(self, rgb: Array, window: Box, cover: Box, own: Box) -> None:
        if self._plan.mode != AREA:
            cells = self._calibration.cells(rgb, window, cover)
            self._cells.append(cells[_owned(self._working, own, self._plan.scale, cells["x"], cells["y"])])
        else:
            box, plane = self._calibration.samples(rgb, window, cover)
            y, x = np.ogrid[box.slices]
            is_owned = _owned(self._working, own, self._plan.scale * SAMPLE_STEP_PX, x, y)
            self._blocks += encode_blocks(plane * is_owned, box)

    def _read_strip(self, strip: Box, device: Device, beside: list[tuple[SlideCanvas, Box]]) -> list[Array]:
        working, inside = self._working, strip.clipped(self._interior)
        if inside.is_empty or not (own := working.mask.bounds(inside, working.scale)):
            return read_together(beside, device) if beside else []
        cover = self._plan.cover(working, own)
        window = self._calibration.window(cover, self._canvas.extent)
        rgb, *others = read_together([(self._canvas, window), *beside], device)
        with kernel_lane(device):
            self._canvas.whiten(rgb, window)
            self._measure(rgb, window, cover, own)
        return others

    def measure(self, device: Device) -> None:
        for strip in shared_strips([self._working, self._canvas], self._interior, device):
            self._read_strip(strip, device, [])

    def measure_and_read(self, box: Box, device: Device) -> Array:
        """Gives the working pixels of `box`, which holds the interior."""
        rgb = module_for(device).empty((*box.shape, 3), np.uint8)
        for strip in shared_strips([self._working, self._canvas], box, device):
            [part] = self._read_strip(strip, device, [(self._working, strip)])
            copy_into(rgb[strip.relative_to(box).slices], part)
        return rgb
