"""What lies over the close-ups: each class's outline, and the cells by grade. It reads no pixel."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from gpuroi.box import Box
from gpuroi.geometry.traced_polygon import TracedBatch
from gpuroi.ops.arrays import HostArray
from gpuroi.results.cells import has_cells, read_cells
from gpuroi.results.report.class_colors import GRADE_COLORS, class_colors
from gpuroi.results.report.close_ups import Sheet, core_sheets, crop_sheet
from gpuroi.results.report.lines import (
    FRACTION_BITS,
    GLOW_OPACITY,
    fill,
    fixed_rings,
    in_fixed_point,
    inner_glow,
    inner_lines,
)
from gpuroi.results.report.overlay import REGION_COLOR
from gpuroi.results.result import Result
from gpuroi.tissue.regions import Region

_LINE_PX, _GLOW_PX = 2, 8
_CELL_REACH_PX = 48
_WIDEST_WITH_CELLS_UM = 4000
"""In a wider picture the dots would run together, and there could be millions."""
_LEAST_OUTLINED_PX = 7
"""A cell that is narrower in the picture is drawn as a dot."""


class Marks:
    """The planes hold indices of a palette: nothing, the classes, their glows, the grades and the region."""

    def __init__(self, folder: Path, layout: dict[str, Any] | None, classes: Sequence[str]) -> None:
        self._folder, layout = folder, layout or {"crop_px": 0, "crops": []}
        self._layout, self._classes, self._crops = layout, list(classes), crop_sheet(layout)
        self._in_crops = [np.zeros(box.shape, np.uint8) for box in self._crops.boxes]
        self._first_grade = 1 + 2 * len(classes)

    def add_exact(self, name: str, batch: TracedBatch) -> None:
        """Some of a class's polygons, before they are thinned for small pictures."""
        for box, plane in zip(self._crops.boxes, self._in_crops, strict=True):
            fill(plane, fixed_rings([batch.near(box)], 1, box[:2]), 1 + self._classes.index(name))

    def write(
        self, result: Result, drawn: Mapping[str, Sequence[TracedBatch]], regions: Sequence[Region]
    ) -> None:
        for box, plane in zip(self._crops.boxes, self._in_crops, strict=True):
            glow, lines = inner_glow(plane, _GLOW_PX), inner_lines(plane, _LINE_PX)
            plane[:] = lines + ((glow > 0) & (lines == 0)) * (glow + len(self._classes))
            self._draw_cells(plane, box, result)
        self._save(self._crops, self._in_crops)
        left = iter(regions)
        for sheet in core_sheets(self._layout, regions):
            planes = [self._core(next(left), box, sheet.side_px, drawn, result) for box in sheet.boxes]
            self._save(sheet, planes)

    def _core(
        self,
        region: Region,
        box: Box,
        side_px: int,
        drawn: Mapping[str, Sequence[TracedBatch]],
        result: Result,
    ) -> HostArray:
        plane, step = np.zeros((side_px, side_px), np.uint8), box.width / side_px
        for name, batches in drawn.items():
            near = (batch.near(region.outline.bounds) for batch in batches)
            fill(plane, fixed_rings(near, step, box[:2]), 1 + self._classes.index(name))
        lines = inner_lines(plane, _LINE_PX)
        plane.fill(0)
        edge = fixed_rings([region.outline], step, box[:2])
        cv2.polylines(plane, edge, True, (self._first_grade + len(GRADE_COLORS),), shift=FRACTION_BITS)
        self._draw_cells(plane, box, result)
        return np.where(lines, lines, plane)

    def _draw_cells(self, plane: HostArray, box: Box, result: Result) -> None:
        """Only those that count in the score."""
        if not has_cells(result) or box.width * (result.mpp or 0) > _WIDEST_WITH_CELLS_UM:
            return
        cells = read_cells(self._folder, result, box.grown(_CELL_REACH_PX))
        if not len(cells := cells[cells["scored"]]):
            return
        step, values = box.width / len(plane), self._first_grade + cells["grade"]
        if np.ptp(cells["outline"][:100, :, 0], axis=1).mean() >= _LEAST_OUTLINED_PX * step:
            rings = in_fixed_point(cells["outline"], step, box[:2])
            for value in np.unique(values).tolist():
                cv2.polylines(plane, list(rings[values == value]), True, (value,), shift=FRACTION_BITS)
        else:
            x, y = (
                ((cells[axis] - start) / step - 0.5).astype(int)
                for axis, start in zip("xy", box[:2], strict=True)
            )
            is_inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < len(plane) - 1)
            plane[y[is_inside], x[is_inside]] = values[is_inside]
            larger = is_inside & (cells["grade"] > 0)  # The negative ones would hide the tissue.
            for down, right in np.ndindex(2, 2):
                plane[y[larger] + down, x[larger] + right] = values[larger]

    def _save(self, sheet: Sheet, planes: Sequence[HostArray]) -> None:
        if not planes:
            return
        colors = list(class_colors(self._classes).values())
        palette = [(0, 0, 0), *colors, *colors, *GRADE_COLORS, REGION_COLOR]
        opacities = bytes([0, *[255] * len(colors), *[round(255 * GLOW_OPACITY)] * len(colors)])
        picture = Image.fromarray(sheet.joined(planes, 0))
        picture.putpalette(bytes(chain(*palette)))
        picture.save(self._folder / f"{sheet.name}.png", transparency=opacities, compress_level=1)
