"""The values by which tissue is compared with the taught tumor: at a tile's probes, or of kept samples.

They are those of the last cell encoder, which is the most learned, in the head's last two windows.
"""

import numpy as np

from gpuroi.models.base import UNFAMILIAR_STEP_PX
from gpuroi.models.slic.features import TEXTURE_STEPS, Features, SlicRecipe
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.copies import joined
from gpuroi.ops.pool import gaussian_taps, pool_at
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import table

_WINDOWS = slice(-2, None)
_IN_WHOLE_STEPS = np.rint(np.arange(256) / TEXTURE_STEPS).clip(max=127).astype(np.int8)


def width(recipe: SlicRecipe) -> int:
    return len(recipe.windows[_WINDOWS]) * recipe.on_cells[-1].width


def at_probes(features: Features, recipe: SlicRecipe) -> Array:
    """int8 (rows, columns, width) over the interior's probes."""
    interior = features.interior.in_cells(CELL_PX).relative_to(features.layout.pooled)
    cells, step = features.cells, UNFAMILIAR_STEP_PX // CELL_PX
    windows = (table(cells, gaussian_taps, sigma) for sigma in recipe.windows[_WINDOWS])
    pooled = (pool_at(cells, taps, interior, step) for taps in windows)
    return joined([values[..., -recipe.on_cells[-1].width :] for values in pooled])


def of_texture(texture: HostArray, recipe: SlicRecipe) -> HostArray:
    """int8 (..., width), from what `pooled_texture` gives. Values that the head does not use are zero."""
    encoder, places = recipe.on_cells[-1], texture.shape[:-1]
    by_window = texture.reshape(*places, len(recipe.windows), len(recipe.used))
    values = _IN_WHOLE_STEPS[by_window[..., _WINDOWS, -len(encoder.used) :]]
    if len(encoder.used) < encoder.width:
        values, used = np.zeros((*values.shape[:-1], encoder.width), np.int8), values
        values[..., encoder.used] = used
    return np.ascontiguousarray(values).reshape(*places, width(recipe))
