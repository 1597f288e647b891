"""Cutting a slide into tiles that hug its tissue, and all that is done to one tile on a worker."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.errors import InputError
from gpuroi.io.outlines import Pieces, trace
from gpuroi.io.probability import Block, encode_blocks
from gpuroi.jobs.canvas import SlideCanvas
from gpuroi.jobs.worker_side import download, kernel_lane
from gpuroi.methods.base import UNFAMILIAR_STEP_PX, SlidePlan, TileWork, Workers
from gpuroi.ops.arrays import Device, HostArray, to_device, to_host
from gpuroi.settings.run import TILE_STEP_PX
from gpuroi.tissue.mask import TissueMask

_TASK_COST_PX = 200_000
"""What a task costs besides its pixels, in pixels."""

_log = logging.getLogger("gpuroi")


class TileOutput(NamedTuple):
    core: Box
    blocks: list[Block]
    pieces: Pieces
    judged: HostArray
    """At every UNFAMILIAR_STEP_PX of the core: is this tissue that the model scored?"""
    unfamiliar: HostArray
    device: Device


def _fitted(box: Box, occupied: list[Box], cost: Callable[[Box], float]) -> tuple[float, list[Box]]:
    """Boxes around all that is `occupied` in `box`, and their cost. A cut is made only where it pays."""
    inside = [part for part in occupied if not part.clipped(box).is_empty]
    if not inside:
        return 0, []
    x0, y0, x1, y1 = zip(*inside, strict=True)
    box = Box(min(x0), min(y0), max(x1), max(y1))
    whole = cost(box), [box]
    steps = box.in_cells(TILE_STEP_PX)
    if len(inside) == steps.width * steps.height:
        return whole
    # The line that crosses the least tissue, and among equals the one nearest the middle of the longer side.
    cuts = [
        (
            sum(edge // TILE_STEP_PX in (line - 1, line) for edge in starts) / across,
            -min(line - low, high - line),
            axis,
            line,
        )
        for axis, starts, low, high, across in (
            ("x", x0, steps.x0, steps.x1, steps.height),
            ("y", y0, steps.y0, steps.y1, steps.width),
        )
        for line in range(low + 1, high)
    ]
    *_, axis, line = min(cuts)
    halves = [_fitted(box._replace(**{axis + end: line * TILE_STEP_PX}), inside, cost) for end in "10"]
    split = halves[0][0] + halves[1][0], halves[0][1] + halves[1][1]
    return split if split[0] < whole[0] else whole


def tile_cores(
    canvas: SlideCanvas, plan: SlidePlan, tile_px: int, screen: TissueMask | None = None
) -> list[Box]:
    """The cores to predict, the largest first. No two share a block of the probability file."""

    def cost(core: Box) -> float:
        # Later stages work on less of the halo than decoding does, so it counts for half.
        window = work.window if (work := plan.tile(core)) and work.window else core
        return _TASK_COST_PX + (core.width * core.height + window.width * window.height) / 2

    cores = []
    for tile in canvas.extent.tiles(tile_px):
        if not canvas.mask.touches(tile, canvas.scale) or (screen and not screen.touches(tile, canvas.scale)):
            continue
        occupied = [
            bounds.aligned(UNFAMILIAR_STEP_PX).clipped(block)
            for block in tile.tiles(TILE_STEP_PX)
            if (bounds := canvas.mask.bounds(block, canvas.scale))
            and (not screen or (bounds := screen.bounds(bounds, canvas.scale)))
        ]
        cores += _fitted(tile, occupied, cost)[1]
    return sorted(cores, key=lambda core: -core.width * core.height)


@dataclass(frozen=True)
class TileTask:
    canvas: SlideCanvas
    screen: TissueMask | None
    level: int
    """The stored probability from which a pixel is tumor."""
    core: Box
    work: TileWork


def predict_tile(task: TileTask, device: Device) -> TileOutput | Box:
    """The core alone comes back if it did not fit in memory."""
    canvas, core, window = task.canvas, task.core, task.work.window
    try:
        rgb = canvas.read(window) if window else None
        with kernel_lane(device):
            result = task.work.run(None if rgb is None else to_device(rgb, device))
            probability, unfamiliar = download(result.probability), to_host(result.unfamiliar)
            del rgb, result
    except MemoryError:
        return core
    scored = canvas.tissue(core)
    if task.screen:
        scored &= task.screen.read(core, canvas.scale)
    probability = probability * scored.view(np.uint8)
    judged = scored[::UNFAMILIAR_STEP_PX, ::UNFAMILIAR_STEP_PX].copy()
    blocks, pieces = encode_blocks(probability, core), trace(probability, task.level, core)
    return TileOutput(core, blocks, pieces, judged, judged & unfamiliar, device)


@dataclass
class TileSize:
    """Shared by the slides of a batch, so that after memory has run out once they all take smaller tiles."""

    px: int

    def shrink_below(self, core: Box) -> None:
        steps = max(core.in_cells(TILE_STEP_PX).shape)
        if steps == 1:
            raise InputError("memory ran out even for the smallest tile; free some, or use fewer --workers")
        if (smaller := -(-steps // 2) * TILE_STEP_PX) < self.px:
            self.px = smaller
            _log.warning("memory ran out; going on with tiles of %d px", smaller)


def predict_tiles(
    cores: Iterable[Box], task_for: Callable[[Box], TileTask | None], size: TileSize, workers: Workers
) -> Iterator[TileOutput]:
    waiting = deque(cores)

    def tasks() -> Iterator[TileTask]:
        while waiting:
            core = waiting.popleft()
            if max(core.in_cells(TILE_STEP_PX).shape) * TILE_STEP_PX > size.px:
                waiting.extendleft(core.tiles(size.px))
            elif task := task_for(core):
                yield task

    while waiting:
        for output in workers.map(predict_tile, tasks()):
            if isinstance(output, Box):
                size.shrink_below(output)
                waiting.appendleft(output)
            else:
                yield output
