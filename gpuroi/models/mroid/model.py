"""A trained MROID model, and its loop over the levels.

A move shifts its superpixels' means, so influence has no fixed reach and no halo could make a tile exact.
Fixed, overlapping chunks are therefore part of the method: they depend on the settings and the tissue, never
on the tile size or the workers, and an image in memory is cut the same way.
"""

from collections.abc import Callable, Mapping

import numpy as np

from gpuroi.box import Box
from gpuroi.models.base import UNFAMILIAR_STEP_PX, Model, TileResult, probability_level, probes_in
from gpuroi.models.fitting.familiarity import familiarity_shapes, is_unfamiliar
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.block_grid import BlockGrid
from gpuroi.ops.block_labels import labels_in, with_neighbors
from gpuroi.ops.block_statistics import AREA, BLUE, RED
from gpuroi.ops.block_superpixels import settled_levels
from gpuroi.ops.boundary_sweeps import BlockLevel, Energy, first_level, next_level, settle
from gpuroi.ops.classifiers import FEATURE, LEFT, RIGHT, forest_scores, linear_scores
from gpuroi.ops.paint import paint
from gpuroi.ops.patch_features import FEATURES, Patches, patch_features
from gpuroi.ops.patch_pooling import Pooling, pool_patches
from gpuroi.settings.mroid import MroidSettings

CHUNK_PX = 4096

_PATCH_REACH_CELLS = 2
_GLASS = 245
"""A superpixel whose every channel is brighter than this on average is never tumor."""


def classifier_scores(arrays: Mapping[str, Array], descriptors: Array) -> Array:
    """int64 scores, where the descriptors and the arrays live."""
    if "weights" in arrays:
        return linear_scores(descriptors, arrays["weights"])
    return forest_scores(descriptors, arrays["nodes"], arrays["roots"])


def check_forest(nodes: HostArray, roots: HostArray, values: int) -> None:
    """Raise ValueError unless every walk stays within the arrays, and ends."""
    if nodes.dtype != np.int32 or roots.dtype != np.int32 or nodes.shape[1:] != (4,) or roots.ndim != 1:
        raise ValueError("the forest's arrays have the wrong type or shape")
    splits = np.flatnonzero(nodes[:, LEFT] >= 0)
    children = nodes[splits][:, [LEFT, RIGHT]]
    if not (
        ((roots >= 0) & (roots < len(nodes))).all()
        and ((nodes[:, FEATURE] >= 0) & (nodes[:, FEATURE] < values)).all()
        and ((children > splits[:, None]) & (children < len(nodes))).all()
    ):
        raise ValueError("the forest's nodes point outside it, or in a circle")


def pooling_of(settings: MroidSettings) -> Pooling:
    patches = Patches(settings.patch_px, settings.patch_step_px)
    reach_px = _PATCH_REACH_CELLS * settings.cell_px
    return Pooling(patches, settings.pooling == "inside", reach_px, settings.context_px)


def _energy(settings: MroidSettings) -> Energy:
    opponent = settings.color_space == "opponent"
    return Energy.of(settings.cell_px, settings.compactness, settings.smoothness, opponent)


class WindowFeatures:
    """A window's patch features, computed once and pooled on every level."""

    def __init__(self, rgb: Array, settings: MroidSettings) -> None:
        self.pooling = pooling_of(settings)
        self.features = patch_features(rgb, self.pooling.patches)

    def describe(self, labels: Array, grid: BlockGrid, totals: Array, wanted: Array) -> Array:
        wanted = array_module(labels).asarray(wanted, np.int32)
        return pool_patches(self.features, labels, grid, totals, wanted, self.pooling)


def refine_all(rgb: Array, settings: MroidSettings) -> BlockLevel:
    """The finest level, with every superpixel refined, as training needs it."""
    cells = BlockGrid.of_cells(rgb.shape, settings.cell_px)
    *_, level = settled_levels(rgb, cells, settings.blocks_px, _energy(settings), settings.sweeps)
    return level


def refine_positives(
    rgb: Array,
    settings: MroidSettings,
    classify: Callable[[BlockLevel, HostArray], HostArray],
    positive_from: int,
) -> tuple[BlockLevel, HostArray]:
    """The last level that was needed, and each superpixel's uint8 probability.

    `classify(level, labels)` gives the probabilities of some superpixels. After each level, those at
    `positive_from` or more go on with their neighbors; the others keep their outline and probability.
    """
    level = first_level(rgb, BlockGrid.of_cells(rgb.shape, settings.cell_px), settings.blocks_px[0])
    probability = np.zeros(level.totals.shape[0], np.uint8)
    going_on = array_module(rgb).full(len(probability), 1, np.uint8)
    for finer_px in (*settings.blocks_px[1:], None):
        settle(level, _energy(settings), settings.sweeps, going_on)
        totals = to_host(level.totals)
        is_glass = totals[:, RED : BLUE + 1].min(axis=1) > _GLASS * totals[:, AREA]
        changed = np.flatnonzero(to_host(going_on).view(bool) & ~is_glass)
        probability[changed] = classify(level, changed)
        probability[is_glass] = 0
        positive = probability >= positive_from
        if finer_px is None or not positive.any():
            break
        going_on = with_neighbors(level.labels, array_module(rgb).asarray(positive.view(np.uint8)))
        level = next_level(rgb, level, finer_px)
    return level, probability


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
            check_forest(self.arrays["nodes"], self.arrays["roots"], values)

    @property
    def chunk_px(self) -> int:
        return round(CHUNK_PX / self.settings.cell_px) * self.settings.cell_px

    def window(self, interior: Box, extent: Box) -> Box:
        return window_around(interior, extent, self.settings)

    def predict_tile(self, rgb: Array, window: Box, interior: Box) -> TileResult:
        xp, arrays, features = array_module(rgb), self.arrays.beside(rgb), WindowFeatures(rgb, self.settings)

        def classify(level: BlockLevel, wanted: HostArray) -> HostArray:
            descriptors = features.describe(level.labels, level.grid, level.totals, wanted)
            scores = to_host(classifier_scores(arrays, descriptors))
            return np.searchsorted(self.arrays["steps"], scores, "right").astype(np.uint8)

        level, probability = refine_positives(rgb, self.settings, classify, probability_level(self.threshold))
        by_block = paint(level.labels, xp.asarray(probability), Box.of_shape(level.labels.shape))

        probes = probes_in(interior).scaled(UNFAMILIAR_STEP_PX).relative_to(window)
        probed = labels_in(level.labels, level.grid, probes, UNFAMILIAR_STEP_PX)
        descriptors = features.describe(level.labels, level.grid, level.totals, probed.ravel())
        unfamiliar = is_unfamiliar(appearance(descriptors), arrays).reshape(probed.shape)
        return TileResult(labels_in(by_block, level.grid, interior.relative_to(window)), unfamiliar)
