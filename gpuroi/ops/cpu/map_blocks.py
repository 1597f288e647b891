"""Reducing a probability map's blocks for its next level, and reading single points from them."""

from typing import Any

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.cpu.threads import compiled
from gpuroi.settings.run import TILE_STEP_PX as BLOCK_PX

LEVEL_STEP = 4
REDUCED_PX = BLOCK_PX // LEVEL_STEP


@compiled
def reduce_block(pixels: HostArray, reduced: HostArray) -> None:
    sums = np.empty(BLOCK_PX, np.uint16)
    for y in range(REDUCED_PX):
        sums[:] = 0
        for row in range(y * LEVEL_STEP, (y + 1) * LEVEL_STEP):
            for x in range(BLOCK_PX):
                sums[x] += pixels[row, x]
        for x in range(REDUCED_PX):
            total = LEVEL_STEP**2 // 2
            for step in range(LEVEL_STEP):
                total += sums[x * LEVEL_STEP + step]
            reduced[y, x] = total // LEVEL_STEP**2


@compiled
def look_up_points(
    points: HostArray, extent: Any, slots: HostArray, blocks: HostArray, values: HostArray
) -> None:
    """Without `blocks`, it only sets the `slots` of those that it needs to 1."""
    for point in range(len(points)):
        x = np.uint32(min(max(points[point, 0], 0), extent[2] - 1))  # Unsigned, it divides by a shift.
        y = np.uint32(min(max(points[point, 1], 0), extent[3] - 1))
        if len(blocks):
            values[point] = blocks[slots[y // BLOCK_PX, x // BLOCK_PX], y % BLOCK_PX, x % BLOCK_PX]
        else:
            slots[y // BLOCK_PX, x // BLOCK_PX] = 1
