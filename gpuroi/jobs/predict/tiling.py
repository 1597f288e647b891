"""Cutting a slide into tiles that hug its tissue."""

from collections.abc import Callable, Iterable
from math import inf

import numpy as np

from gpuroi.box import Box
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model
from gpuroi.ops.arrays import HostArray
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.tissue.mask import TISSUE

_CELL_PX = UNFAMILIAR_STEP_PX
_CELLS_PER_STEP = TILE_STEP_PX // _CELL_PX
_FULL_ENOUGH = 0.85
_TASK_COST_PX = 200_000
"""What a task costs besides its pixels, in pixels."""


def _fitted(cells: Box, touched: HostArray, cost: Callable[[Box], float]) -> tuple[float, list[Box]]:
    """Boxes around all the `cells` that are touched, and their cost. A cut is made only where it pays."""
    rows, columns = (np.flatnonzero(touched[cells.slices].any(axis)).tolist() for axis in (1, 0))
    if not rows:
        return 0, []
    cells = Box(
        cells.x0 + columns[0], cells.y0 + rows[0], cells.x0 + columns[-1] + 1, cells.y0 + rows[-1] + 1
    )
    inside, whole = touched[cells.slices], (cost(cells), [cells])
    cuts = [
        (shares[line - low - 1 : line - low + 1].sum(), -min(line - low, high - line), axis, line)
        for axis, shares, low, high in (
            ("x", inside.mean(0), cells.x0, cells.x1),
            ("y", inside.mean(1), cells.y0, cells.y1),
        )
        for line in range(low - low % _CELLS_PER_STEP + _CELLS_PER_STEP, high, _CELLS_PER_STEP)
    ]
    if not cuts or inside.mean() > _FULL_ENOUGH:
        return whole
    *_, axis, line = min(cuts)  # Across the least tissue, and then the nearest to a long side's middle.
    first, second = (_fitted(cells._replace(**{axis + end: line}), touched, cost) for end in "10")
    split = first[0] + second[0], first[1] + second[1]
    return split if split[0] < whole[0] else whole


def _largest_first(cores: Iterable[Box]) -> list[Box]:
    return sorted(cores, key=lambda core: -core.area)


def tile_cores(canvas: SlideCanvas, model: Model | None, tile_px: int, undoubled: float = inf) -> list[Box]:
    """The cores to predict, which hold all the tissue, the largest first.

    Once there is the work of `undoubled` full tiles, the rest may be twice as wide and high.
    """
    extent = canvas.extent
    if model and model.chunk_px:
        chunks = extent.tiles(model.chunk_px)
        return _largest_first(filter(None, (canvas.mask.bounds(chunk, canvas.scale) for chunk in chunks)))

    def in_pixels(cells: Box) -> Box:
        return cells.scaled(_CELL_PX).clipped(extent)

    def cost(cells: Box) -> float:
        # Later stages work on less of the halo than decoding does, so it counts for half.
        core = in_pixels(cells)
        return _TASK_COST_PX + (core.area + (model.window(core, extent) if model else core).area) / 2

    def fitted(block: Box, side: int) -> tuple[float, list[Box]]:
        parts = [_fitted(tile.in_cells(_CELL_PX), touched, cost) for tile in block.tiles(side)]
        return sum(own for own, _ in parts), [in_pixels(cells) for _, boxes in parts for cells in boxes]

    spans = (np.arange(0, side, _CELL_PX)[:, None] + [0, _CELL_PX] for side in extent.shape)
    touched = canvas.mask.over(extent, canvas.scale).reaching(TISSUE, *spans)
    cores: list[Box] = []
    for plain, block in sorted((fitted(block, tile_px), block) for block in extent.tiles(2 * tile_px)):
        cores += (plain if undoubled > 0 else min(plain, fitted(block, 2 * tile_px)))[1]
        undoubled -= plain[0] / tile_px**2
    return _largest_first(cores)
