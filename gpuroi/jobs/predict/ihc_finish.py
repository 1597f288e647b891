"""A slide's IHC scores, from its tiles' DAB and its finished outlines, a band at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from gpuroi.box import Box
from gpuroi.files.scratch import Spool
from gpuroi.jobs.predict.ihc_tile import Dab
from gpuroi.jobs.predict.plan import SlidePlan
from gpuroi.measuring.ihc.hot_spot import ScoredNuclei
from gpuroi.measuring.ihc.neighbors import NEIGHBORS_PX
from gpuroi.measuring.ihc.own_brown import judged
from gpuroi.measuring.ihc.scores import Grades, grades_of
from gpuroi.measuring.ihc.tally import OFF_TISSUE, GradeTally
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.dab_samples import SAMPLE_STEP_PX
from gpuroi.results.cells import BAND_PX, STORED_CELL, recast, write_cells
from gpuroi.results.probability import ProbabilityMap, ProbabilityWriter
from gpuroi.results.result import CELLS_FILE, DENSITY_FILE
from gpuroi.settings.classes import TUMOR_CLASS
from gpuroi.settings.ihc import AREA, NUCLEAR, IhcOptions

_WINDOW_SAMPLES = 4096
_THOUSANDTHS_PER_STEP = 10


class IhcScorer:
    """Keeps the tiles' DAB in the file `spool`."""

    def __init__(self, plan: SlidePlan, options: IhcOptions, spool: IO[bytes]) -> None:
        assert plan.ihc and plan.survey.mpp
        self._plan, self._ihc, self._mpp = plan, plan.ihc, plan.survey.mpp
        self._cuts = options.cuts
        self.calibration = {"cuts": list(self._cuts), "scale": plan.ihc.scale, "stains": plan.ihc.stains}
        self._samples = plan.ihc.canvas_beside(plan.canvas).extent.in_cells(SAMPLE_STEP_PX)
        self._map, self._cells = ProbabilityWriter(self._samples, spool), Spool(spool, [])
        self._parts_of_band: dict[int, list[int]] = defaultdict(list)

    def add(self, dab: Dab) -> None:
        if isinstance(dab, list):
            self._map.add(dab)
            return
        bands = dab["y"] // BAND_PX
        for band in np.unique(bands).tolist():
            self._parts_of_band[band].append(len(self._cells))
            self._cells.append(dab[bands == band])

    def _band(self, band: int) -> HostArray:
        """In an order that does not depend on the tiles."""
        cells = np.concatenate(list(self._cells.subset(self._parts_of_band[band])))
        return cells.take(np.argsort(cells["x"].astype(np.int64) * BAND_PX + cells["y"] % BAND_PX))

    def _finished_bands(self) -> Iterator[HostArray]:
        """Fresh candidates are judged among their neighbors. Stored cells have been."""
        read = lru_cache(maxsize=3)(self._band)
        for band in sorted(self._parts_of_band):
            if not self._ihc.calibration:
                yield read(band)
                continue
            beside = (at for at in (band - 1, band, band + 1) if at in self._parts_of_band)
            candidates = np.concatenate(list(map(read, beside)))
            down = candidates["y"] - band * BAND_PX
            is_near = (down >= -NEIGHBORS_PX) & (down < BAND_PX + NEIGHBORS_PX)
            cells = judged(candidates.compress(is_near), self._ihc.mode)
            yield cells.compress(cells["y"] // BAND_PX == band)

    def _counted_cells(self, tally: GradeTally) -> Iterator[HostArray]:
        for band in self._finished_bands():
            if len(cells := recast(band, STORED_CELL)):
                cells["label"] = tally.add(cells["x"], cells["y"], cells["dab"], cells["unsettled"])
                yield cells.compress(cells["label"] != OFF_TISSUE)

    def _noted(self, cells: HostArray, nuclei: ScoredNuclei, has_tumor: bool) -> HostArray:
        """Keep a band's scored cells for the hot spot. The tumor is the first class."""
        is_scored = cells["label"] == 0 if has_tumor else slice(None)
        x, y, dab = (cells[field][is_scored] for field in ("x", "y", "dab"))
        nuclei.add(x, y, grades_of(dab, self._cuts) > 0)
        return cells

    def _count_samples(self, stored: ProbabilityMap, tally: GradeTally) -> None:
        for y0 in range(0, self._samples.y1, BAND_PX):
            for window in Box(0, y0, self._samples.x1, y0 + BAND_PX).tiles(_WINDOW_SAMPLES):
                if (plane := stored.read(window).T).any():
                    x, y = np.nonzero(plane)
                    dab = (plane[x, y] - 1).astype(np.uint16) * _THOUSANDTHS_PER_STEP
                    tally.add(x + window.x0, y + window.y0, dab, np.zeros(len(dab), bool))

    def grades(
        self, folder: Path, tissue: Any, classes: Mapping[str, Sequence[Any]], zones: Sequence[Any]
    ) -> list[Grades]:
        """Write the stored densities, and count them by grade: on the slide, in each region, in each zone."""
        is_area, regions = self._ihc.mode == AREA, self._plan.regions.regions if self._plan.regions else ()
        scale = self._ihc.scale * (SAMPLE_STEP_PX if is_area else 1)
        outlines, nuclei = [region.outline for region in regions], ScoredNuclei(scale, BAND_PX)
        tally = GradeTally(self._ihc.mode, self._cuts, scale, tissue, classes, [*outlines, *zones])
        if is_area:
            self._map.write_planes(
                folder / DENSITY_FILE, self._mpp * scale, {"DAB": self._map}, "DAB density"
            )
            self._count_samples(ProbabilityMap(folder / DENSITY_FILE), tally)
        else:
            bands = self._counted_cells(tally)
            if self._ihc.mode == NUCLEAR:
                bands = (self._noted(cells, nuclei, TUMOR_CLASS in classes) for cells in bands)
            write_cells(folder / CELLS_FILE, bands)
        spots = nuclei.hot_spots(outlines) + [None] * len(zones)
        return [own._replace(hot_spot=spot) for own, spot in zip(tally.grades(), spots, strict=True)]
