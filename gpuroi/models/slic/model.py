"""A trained model that classifies every SLIC superpixel: from the encoders' values to probabilities.

The first layer is linear, so it is applied to each encoder's values apart, and to the cells before they are
pooled. No pooled vector is ever built.
"""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import ArrayShapes
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, TileResult
from gpuroi.models.fitting import taught
from gpuroi.models.fitting.familiarity import familiarity_shapes, is_unfamiliar
from gpuroi.models.slic import appearance, magnification
from gpuroi.models.slic.features import (
    Features,
    SlicRecipe,
    as_seen,
    extract,
    layout_for,
    recipe_for,
    surroundings,
)
from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.dense import LOGIT_RANGE, LOGIT_STEPS, UNIT_GROUP, dense, readout
from gpuroi.ops.follow_edges import NODE_PX
from gpuroi.ops.pool import gaussian_taps, interpolate, pool
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import BroadcastArrays, table
from gpuroi.settings.classes import MOST_CLASSES
from gpuroi.settings.slic import SlicSettings

HEAD = "further."
"""The prefix of a second head's arrays. It shares out what the first class leaves, so further classes change
nothing about the tumor. It has an output for each, and one more if any tissue was of none."""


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


class SlicModel(Model):
    method = "risp"
    settings: SlicSettings

    def check_arrays(self) -> None:
        recipe = recipe_for(self.settings)
        expected = head_shapes(recipe, self.arrays["biases"], 1) | familiarity_shapes(recipe.descriptor.width)
        for encoder in recipe.encoders:
            expected |= encoder.array_shapes()
        if magnification.AXES in self.arrays:
            expected |= magnification.array_shapes(recipe)
        if self.knows_taught_tumor:
            expected |= taught.taught_shapes(self.arrays, appearance.width(recipe))
        if not 1 <= (classes := len(self.classes)) <= MOST_CLASSES:
            raise ValueError(f"it has {classes} classes")
        # A second class that takes all that is left needs no head.
        if classes > 2 or (classes == 2 and HEAD + "offset" in self.arrays):
            outputs = classes if self.arrays[HEAD + "offset"].size == classes else classes - 1
            shapes = head_shapes(recipe, self.arrays[HEAD + "biases"], outputs)
            expected |= {HEAD + name: shape for name, shape in shapes.items()}
        self._check_shapes(expected)
        for encoder in recipe.encoders:
            encoder.check(self.arrays)

    def find_encoders(self, download: bool = True) -> None:
        for encoder in recipe_for(self.settings).on_cells:
            encoder.find(self.encoder_folder, download)

    @property
    def knows_taught_tumor(self) -> bool:
        return taught.knows_taught(self.arrays)

    @property
    def may_double_tiles(self) -> bool:
        return not self.settings.encoder and self.settings.cell_px >= CELL_PX and len(self.classes) <= 4

    @property
    def map_step_px(self) -> int:
        return NODE_PX if self.settings.outlines == "tissue" else 1

    def window(self, interior: Box, extent: Box) -> Box:
        return layout_for(self.settings, interior, extent).window

    def predict_tile(self, rgb: Array, window: Box, interior: Box, on_nodes: bool = False) -> TileResult:
        recipe_for(self.settings).load(self.encoder_folder)
        inner = interior.relative_to(window)
        features = extract(as_seen(rgb, self.settings), inner, self.settings, self.arrays, window[:2])
        first, *further = self.planes_of(replace(features, on_nodes=on_nodes))
        return TileResult(first, self._unfamiliar(features), further, self._untaught(features))

    def map_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        return self.predict_tile(rgb, window, interior, on_nodes=True)

    def tumor_probability(self, features: Features) -> Array:
        """uint8 over the interior."""
        return features.painted(class_probabilities(recipe_for(self.settings), self.arrays, features)[0])

    def planes_of(self, features: Features) -> list[Array]:
        """The same for each class. Running sums are rounded, so that they never add up to more than 255."""
        first = self.tumor_probability(features)
        if len(self.classes) == 1:
            return [first]
        if HEAD + "offset" not in self.arrays:
            return [first, np.uint8(255) - first]
        outputs = class_probabilities(recipe_for(self.settings), self.arrays, features, HEAD)
        sums = list(accumulate(each.astype(np.int32) * 8 + 1 for each in outputs))
        planes, left, before = [first], (np.uint8(255) - first).astype(np.uint16), 0
        for running in sums[: len(self.classes) - 1]:
            share = features.painted(((running * 255 + sums[-1] // 2) // sums[-1]).astype(np.uint8))
            # Following the edges can overshoot, and take a running sum under the one before.
            so_far = array_module(first).maximum(((left * share + 127) // 255).astype(np.uint8), before)
            planes.append(so_far - before)
            before = so_far
        return planes

    def _unfamiliar(self, features: Features) -> Array:
        recipe, arrays = recipe_for(self.settings), self.arrays.beside(features.labels)
        interior = features.interior.relative_to(features.layout.described.scaled(features.cell_px))
        descriptor = recipe.descriptor.encode(features.superpixels, arrays)
        around = surroundings(descriptor, interior, UNFAMILIAR_STEP_PX, features.cell_px)
        unfamiliar = is_unfamiliar(around, arrays)
        if magnification.AXES in arrays:
            return magnification.is_off(features, recipe, arrays, already=unfamiliar)
        return unfamiliar

    def _untaught(self, features: Features) -> Array | None:
        if not self.knows_taught_tumor:
            return None
        arrays = self.arrays.beside(features.labels)
        points = appearance.at_probes(features, recipe_for(self.settings))
        return taught.is_untaught(taught.looks_of(points, arrays), arrays)
