"""Replacing each color by its entry in a table of all colors."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_item


def recolor(rgb: Array, colors: Array) -> Array:
    """A new image. `rgb` is (..., 3) uint8, and `colors` is (256, 256, 256, 3) on the same device."""
    xp = array_module(rgb)
    rgb, result, count = xp.ascontiguousarray(rgb), xp.empty(rgb.shape, np.uint8), rgb.size // 3
    if on_device(rgb):
        launch("recolor", "recolor", *thread_per_item(count), rgb, colors, count, result)
    else:
        rows = -1, *np.atleast_2d(rgb).shape[-2:]
        twin("recolor").recolor(rgb.reshape(rows), colors, result.reshape(rows))
    return result
