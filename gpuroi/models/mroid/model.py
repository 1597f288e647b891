"""A trained MROID model.

A move shifts its superpixels' means, so influence has no fixed reach and no halo could make a tile exact.
Fixed, overlapping chunks are therefore part of the method: they depend on the settings and the tissue, never
on the tile size or the workers, and an image in memory is cut the same way.
"""

import numpy as np

from gpuroi.box import Box
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, TileResult, probability_level, probes_in
from gpuroi.models.fitting.familiarity import familiarity_shapes, is_unfamiliar
from gpuroi.models.mroid import classifier
from gpuroi.models.mroid.levels import WindowFeatures, pooling_of, refine_positives
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.block_labels import labels_in
from gpuroi.ops.boundary_sweeps import BlockLevel
from gpuroi.ops.paint import paint
from gpuroi.ops.patch_features import FEATURES
from gpuroi.settings.mroid import MroidSettings

CHUNK_PX = 4096


def window_around(interior: Box, extent: Box, settings: MroidSettings) -> Box:
    """Whole cells: enough for a superpixel at the interior's edge to have its neighbors and its context."""
    halo_px = settings.cell_px + max(settings.cell_px, settings.context_px)
    return interior.grown(halo_px).aligned(settings.cell_px).clipped(extent)


def appearance(descriptors: Array) -> Array:
    """What familiarity is judged by, as int8: the context, or the superpixel's own values without one."""
    return (descriptors[:, -FEATURES:] ^ np.uint8(128)).view(np.int8)


class MroidModel(Model):
    """Its arrays are `weights`, or `nodes` and `roots`; `steps`, and familiarity's."""

    method = "mroid"
    settings: MroidSettings

    def check_arrays(self) -> None:
        values = pooling_of(self.settings).values
        self._check_shapes(familiarity_shapes(FEATURES) | {"steps": ("int64", (255,))})
        if "weights" in self.arrays:
            self._check_shapes({"weights": ("int16", (values,))})
        else:
            classifier.check_forest(self.arrays["nodes"], self.arrays["roots"], values)

    @property
    def chunk_px(self) -> int:
        return round(CHUNK_PX / self.settings.cell_px) * self.settings.cell_px

    def window(self, interior: Box, extent: Box) -> Box:
        return window_around(interior, extent, self.settings)

    def predict_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        xp, arrays, features = array_module(rgb), self.arrays.beside(rgb), WindowFeatures(rgb, self.settings)

        def classify(level: BlockLevel, wanted: HostArray) -> HostArray:
            descriptors = features.describe(level.labels, level.grid, level.totals, wanted)
            scores = to_host(classifier.classifier_scores(arrays, descriptors))
            return classifier.probabilities(self.arrays["steps"], scores)

        level, probability = refine_positives(rgb, self.settings, classify, probability_level(self.threshold))
        by_block = paint(level.labels, xp.asarray(probability), Box.of_shape(level.labels.shape))

        probes = probes_in(interior).scaled(UNFAMILIAR_STEP_PX).relative_to(window)
        probed = labels_in(level.labels, level.grid, probes, UNFAMILIAR_STEP_PX)
        descriptors = features.describe(level.labels, level.grid, level.totals, probed.ravel())
        unfamiliar = is_unfamiliar(appearance(descriptors), arrays).reshape(probed.shape)
        return TileResult(labels_in(by_block, level.grid, interior.relative_to(window)), unfamiliar)
