"""A model's map of a slide, predicted a block at a time where the user looks."""

import math
from collections import OrderedDict
from functools import cache

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.models.base import Model
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.results.probability import LEVEL_STEP
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.tissue.overview import shrunk

_BLOCK_PX = 1024
_FINE_BLOCKS_KEPT = 48
"""More than a screen shows. The coarser levels of every block stay, at a fifteenth of its size."""


class LiveMap:
    """For one thread. What is not predicted yet reads as zero."""

    levels = 5

    def __init__(self, model: Model, canvas: SlideCanvas, device: Device) -> None:
        self.model, self.scale, self._canvas, self._device = model, canvas.scale, canvas, device
        self._fine: OrderedDict[Box, list[HostArray]] = OrderedDict()
        self._coarse: dict[Box, list[list[HostArray]]] = {}
        self._interior = cache(self._part_with_tissue)

    def _blocks(self, level: int, box: Box) -> list[Box]:
        inside = box.scaled(LEVEL_STEP**level).clipped(self._canvas.extent)
        return [] if inside.is_empty else list(inside.aligned(_BLOCK_PX).tiles(_BLOCK_PX))

    def _part_with_tissue(self, block: Box) -> Box | None:
        inside = block.clipped(self._canvas.extent)
        tissue = self._canvas.mask.bounds(inside, self.scale)
        return tissue and tissue.aligned(TILE_STEP_PX).clipped(inside)

    def advance(self, level: int, box: Box) -> bool:
        """Predict the missing block that is nearest to the box's middle. True if no other is missing."""
        done = self._coarse if level else self._fine
        missing = [block for block in self._blocks(level, box) if block not in done and self._interior(block)]
        if missing:
            middle = box.scaled(LEVEL_STEP**level)
            self._predict(min(missing, key=lambda block: math.dist(block, middle)))
        return len(missing) < 2

    def _predict(self, block: Box) -> None:
        interior = self._interior(block)
        assert interior
        predicted = self._canvas.predict(self.model, interior, self._device)
        tissue = self._canvas.tissue(interior)
        pyramid = [[np.zeros(block.shape, np.uint8) for _ in predicted]]
        for plane, part in zip(pyramid[0], predicted, strict=True):
            plane[interior.relative_to(block).slices] = part * tissue
        for _ in range(1, self.levels):
            pyramid.append([shrunk(plane, LEVEL_STEP) for plane in pyramid[-1]])
        self._fine[block], *self._coarse[block] = pyramid
        if len(self._fine) > _FINE_BLOCKS_KEPT:
            self._fine.popitem(last=False)

    def read(self, level: int, box: Box) -> list[HostArray]:
        planes = [np.zeros(box.shape, np.uint8) for _ in self.model.classes]
        for block in self._blocks(level, box):
            if block in (self._coarse if level else self._fine):
                held = block.in_cells(LEVEL_STEP**level)
                shared = held.clipped(box)
                parts = self._coarse[block][level - 1] if level else self._fine[block]
                for plane, part in zip(planes, parts, strict=True):
                    plane[shared.relative_to(box).slices] = part[shared.relative_to(held).slices]
                if not level:
                    self._fine.move_to_end(block)
        return planes
