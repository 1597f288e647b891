"""From the encoders' values to one probability for each class.

The first layer is linear, so it is applied to each encoder's values apart, and to the cells before they are
pooled. No pooled vector is ever built.
"""

from gpuroi.encoders.base import ArrayShapes
from gpuroi.models.slic.features import Features
from gpuroi.models.slic.recipe import SlicRecipe
from gpuroi.ops.arrays import Array
from gpuroi.ops.dense import LOGIT_RANGE, LOGIT_STEPS, UNIT_GROUP, dense, readout
from gpuroi.ops.pool import gaussian_taps, interpolate, pool
from gpuroi.ops.transfer import BroadcastArrays, table


def head_shapes(recipe: SlicRecipe, biases: Array, classes: int) -> ArrayShapes:
    """Corrections add whole groups of hidden units to those of the settings, so `biases` tells how many."""
    units = max(recipe.units, biases.size // UNIT_GROUP * UNIT_GROUP)
    shapes = {encoder.weights: encoder.weights_shape(units) for encoder in recipe.on_superpixels}
    if recipe.on_cells:
        shapes["texture_weights"] = "int16", (len(recipe.windows), units, recipe.cell_width)
    return shapes | {
        "biases": ("int32", (units,)),
        "outputs": ("int32", (classes, units)),
        "offset": ("int64", (classes,)),
        "probabilities": ("uint8", (2 * LOGIT_RANGE * LOGIT_STEPS,)),
    }


def class_probabilities(
    recipe: SlicRecipe, broadcast: BroadcastArrays, features: Features, head: str = ""
) -> list[Array]:
    """For each output, a uint8 for each slot. The names of a second head's arrays start with `head`."""
    arrays = broadcast.beside(features.labels)
    if head:
        arrays = {name.removeprefix(head): arrays[name] for name in sorted(arrays, key=lambda n: head in n)}
    units, *others = (
        encoder.project(encoder.encode(features.superpixels, arrays), arrays[encoder.weights])
        for encoder in recipe.on_superpixels
    )
    for other in others:
        units += other
    if recipe.on_cells:
        grid = None
        for weights, sigma in zip(arrays["texture_weights"], recipe.windows, strict=True):
            taps = table(units, gaussian_taps, sigma)
            grid = pool(dense(features.cells, weights), taps, features.sampled_in_cells, add_to=grid)
        interpolate(grid, features.cell_points(), add_to=units)
    return [
        readout(units, arrays["biases"], outputs, offset, arrays["probabilities"])
        for outputs, offset in zip(arrays["outputs"], broadcast[head + "offset"].tolist(), strict=True)
    ]
