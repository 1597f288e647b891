"""A trained model that classifies every SLIC superpixel."""

from dataclasses import replace

from gpuroi.box import Box
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, TileResult
from gpuroi.models.fitting.familiarity import familiarity_shapes, is_unfamiliar
from gpuroi.models.slic import magnification
from gpuroi.models.slic.features import Features, as_seen, extract, surroundings
from gpuroi.models.slic.further_classes import further_probabilities, further_shapes
from gpuroi.models.slic.head import class_probabilities, head_shapes
from gpuroi.models.slic.layout import layout_for
from gpuroi.models.slic.recipe import recipe_for
from gpuroi.ops.arrays import Array
from gpuroi.ops.follow_edges import NODE_PX
from gpuroi.ops.texture import CELL_PX
from gpuroi.settings.slic import SlicSettings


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
        self._check_shapes(expected | further_shapes(recipe, self.arrays, len(self.classes)))
        for encoder in recipe.encoders:
            encoder.check(self.arrays)

    def find_encoders(self, download: bool = True) -> None:
        for encoder in recipe_for(self.settings).on_cells:
            encoder.find(self.encoder_folder, download)

    @property
    def may_double_tiles(self) -> bool:
        return not self.settings.encoder and self.settings.cell_px >= CELL_PX and len(self.classes) <= 4

    @property
    def map_step_px(self) -> int:
        return NODE_PX if self.settings.outlines == "tissue" else 1

    def window(self, interior: Box, extent: Box) -> Box:
        return layout_for(self.settings, interior, extent).window

    def predict_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        return self._predicted(rgb, window, interior, on_nodes=False)

    def map_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        return self._predicted(rgb, window, interior, on_nodes=True)

    def _predicted(self, rgb: Array, window: Box, interior: Box, on_nodes: bool) -> TileResult:
        recipe_for(self.settings).load(self.encoder_folder)
        features = extract(
            as_seen(rgb, self.settings),
            interior.relative_to(window),
            self.settings,
            self.arrays,
            origin=window[:2],
        )
        features = replace(features, on_nodes=on_nodes)
        first, *further = self.planes_of(features)
        return TileResult(first, self._unfamiliar(features), further)

    def planes_of(self, features: Features) -> list[Array]:
        """Like `tumor_probability`, for each class."""
        recipe, first = recipe_for(self.settings), self.tumor_probability(features)
        return [first, *further_probabilities(recipe, self.arrays, features, first, len(self.classes))]

    def tumor_probability(self, features: Features) -> Array:
        """uint8 over the interior."""
        return features.painted(class_probabilities(recipe_for(self.settings), self.arrays, features)[0])

    def _unfamiliar(self, features: Features) -> Array:
        recipe, arrays, cell = (
            recipe_for(self.settings),
            self.arrays.beside(features.labels),
            features.cell_px,
        )
        interior = features.interior.relative_to(features.layout.described.scaled(cell))
        around = surroundings(
            recipe.descriptor.encode(features.superpixels, arrays), interior, UNFAMILIAR_STEP_PX, cell
        )
        unfamiliar = is_unfamiliar(around, arrays)
        if magnification.AXES in arrays:
            return magnification.is_off(features, recipe, arrays, already=unfamiliar)
        return unfamiliar
