"""Whether tissue is seen at another magnification than in training, or blurred.

Tissues differ more from each other than from themselves at twice the size, so no distance to the training
data shows this. Instead training encodes a piece of each window enlarged and shrunk. For each of the two,
Fisher's discriminant is the direction in which the cells' values move while tissues and stains hardly differ.
Blur lies in the direction of enlarging.
"""

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import Arrays, ArrayShapes
from gpuroi.models.base import UNFAMILIAR_STEP_PX
from gpuroi.models.slic.features import TEXTURE_STEPS, Features, SlicRecipe
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.dense import MAX_PRODUCT, PRODUCT_SHIFT, UNIT_GROUP, dense
from gpuroi.ops.outliers import over_limits
from gpuroi.ops.pool import gaussian_taps, pool_at
from gpuroi.ops.resample import resample
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import BroadcastArrays, table

AXES, LIMITS = "magnification_axes", "magnification_limits"

_SCALES = 0.5, 2.0
_CUTS = 0.4, 0.65
"""Of the way from the training data to each copy. A sharper scanner goes part of the way to shrinking."""
_COPY_CELLS, _RIM_CELLS = 12, 2
_VARIANCE_FLOOR = 2.0
_SHARE_WITHIN = 0.995


def array_shapes(recipe: SlicRecipe) -> ArrayShapes:
    return {AXES: ("int16", (UNIT_GROUP, recipe.cell_width)), LIMITS: ("int32", (UNIT_GROUP,))}


def shifts(
    rgb: Array, features: Features, slots: HostArray, recipe: SlicRecipe, backbone: BroadcastArrays
) -> HostArray | None:
    """How the cells around one of `slots` change at each scale. None without room.

    A costly encoder, whose values come last, is left out: the piece is smaller than one of its crops.
    """
    grid, encoders = features.layout.pooled, [each for each in recipe.on_cells if not each.is_costly]
    has_room = min(grid.shape) > _SCALES[-1] * 2 * _RIM_CELLS + 2
    if features.cells is None or not encoders or not len(slots) or not has_room:
        return None
    xp, described = array_module(rgb), features.layout.described
    row, column = divmod(int(slots[len(slots) // 2]), described.width)
    center = np.array([described.x0 + column, described.y0 + row]) * features.cell_px // CELL_PX
    found = []
    for scale in _SCALES:
        side, rim = min(int(_COPY_CELLS * scale), *grid.shape), int(_RIM_CELLS * scale)
        x, y = (center - side // 2).clip(grid[:2], np.subtract(grid[2:], side)).tolist()
        piece = Box(x, y, x + side, y + side)
        copy = resample(xp.ascontiguousarray(rgb[piece.scaled(CELL_PX).slices]), scale)
        cells = np.dstack([to_host(each.encode(copy, backbone.beside(rgb), 0)) for each in encoders])
        before = to_host(features.cells[piece.grown(-rim).relative_to(grid).slices])[..., : cells.shape[2]]
        found.append(cells[_RIM_CELLS:-_RIM_CELLS, _RIM_CELLS:-_RIM_CELLS].mean((0, 1)) - before.mean((0, 1)))
    return np.array(found, np.float32)


def fit(
    texture: HostArray, among: HostArray, original: HostArray, moves: HostArray, recipe: SlicRecipe
) -> dict[str, HostArray]:
    """From the pooled texture of the samples `among`, which of them are `original`, and the mean `shifts`."""
    widest = texture.reshape(len(texture), len(recipe.windows), -1)[among, np.argmax(recipe.windows)]
    used = recipe.used[recipe.used < moves.shape[1]]
    pooled = (widest / np.float32(TEXTURE_STEPS))[:, : len(used)]
    covariance = np.cov(pooled.T, bias=True, dtype=np.float32) + _VARIANCE_FLOOR * np.eye(len(used))
    found = np.linalg.solve(covariance, moves[:, used].T).T
    load = np.maximum(abs(found).max(axis=1) / 32_000, 128 * abs(found).sum(axis=1) / MAX_PRODUCT)
    found = np.trunc(found / load.clip(1e-12)[:, None])
    scores, apart = pooled @ found.T, (found * moves[:, used]).sum(axis=1)
    within = np.quantile(scores[original] if original.any() else scores, _SHARE_WITHIN, axis=0)

    axes, limits = np.zeros((UNIT_GROUP, recipe.cell_width), np.int16), np.zeros(UNIT_GROUP, np.int32)
    axes[: len(found), used] = found
    limits[: len(found)] = np.maximum(scores.mean(axis=0) + apart * _CUTS, within) / 2**PRODUCT_SHIFT
    return {AXES: axes, LIMITS: limits}


def is_off(features: Features, recipe: SlicRecipe, arrays: Arrays, already: Array | None = None) -> Array:
    """Booleans over the interior's probes, which include those set `already`."""
    grid, step = dense(features.cells, arrays[AXES]), UNFAMILIAR_STEP_PX // CELL_PX
    interior = features.interior.in_cells(CELL_PX).relative_to(features.layout.pooled)
    pooled = pool_at(grid, table(grid, gaussian_taps, max(recipe.windows)), interior, step)
    return over_limits(pooled, arrays[LIMITS], already)
