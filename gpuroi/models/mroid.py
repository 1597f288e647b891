"""MROID: classify coarse superpixels, then refine only the positives and their neighbors.

A move shifts its superpixels' means, so influence has no fixed reach and no halo could make a tile exact.
Fixed, overlapping chunks are therefore part of the method: they depend on the settings and the tissue, never
on the tile size or the workers, and an image in memory is cut the same way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.models.base import (
    UNFAMILIAR_STEP_PX,
    LabelledWindow,
    Model,
    TileResult,
    probability_level,
    probes_in,
)
from gpuroi.models.fitting import holdout
from gpuroi.models.fitting.estimators import Tree, fit_by, forest, linear_svm
from gpuroi.models.fitting.familiarity import familiarity_shapes, fit_familiarity, is_unfamiliar
from gpuroi.models.fitting.sampling import choose_samples
from gpuroi.ops.arrays import Array, Device, HostArray, array_module, to_host
from gpuroi.ops.block_superpixels import settled_levels
from gpuroi.ops.blocks import AREA, BLUE, RED, TWICE_X, TWICE_Y, BlockGrid, labels_in, with_neighbors
from gpuroi.ops.boundary_sweeps import BlockLevel, Energy, first_level, next_level, settle
from gpuroi.ops.classifiers import FEATURE, LEFT, RIGHT, forest_scores, linear_scores
from gpuroi.ops.paint import paint
from gpuroi.ops.patch_features import COLOR_START, FEATURES, SIFT_START, Patches, patch_features
from gpuroi.ops.patch_pooling import Pooling, pool_patches
from gpuroi.ops.restain import Restaining, restain
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.mroid import MroidSettings

CHUNK_PX = 4096

_PATCH_REACH_CELLS = 2
_GLASS = 245
"""A superpixel whose every channel is brighter than this on average is never tumor."""
_TOTAL_COST = 25
"""The SVM's cost times its number of samples. Held-out patients score much the same at ten times this."""

_STAIN_FEATURES = np.r_[30:60, 90:120, COLOR_START:SIFT_START]
"""Stain color, which differs between labs, and its two finest levels of patterns, which JPEG changes."""

_TREES, _DEPTH, _LEAF_SAMPLES = 64, 14, 4
FULL_VOTE = 4096
_FOLDS = 4
_MOST_FOLD_SAMPLES, _MOST_SAMPLES = 10_000, 30_000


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


class Fitted(NamedTuple):
    """A classifier whose decision is `unit * score + bias`; tumor is above 0."""

    arrays: dict[str, HostArray]
    unit: float
    bias: float

    def decisions(self, descriptors: HostArray) -> HostArray:
        return np.asarray(self.unit * classifier_scores(self.arrays, descriptors) + self.bias)


def linear_arrays(weights: HostArray) -> tuple[dict[str, HostArray], float]:
    """The weights as int16, and what one unit of their score is worth."""
    unit = float(np.abs(weights).max()) / np.iinfo(np.int16).max or 1.0
    return {"weights": np.round(weights / unit).astype(np.int16)}, unit


def forest_arrays(trees: Sequence[Tree]) -> dict[str, HostArray]:
    roots = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])])
    nodes = [
        np.where(
            tree.left[:, None] < 0,
            np.outer(np.round(tree.positive_share * FULL_VOTE), [0, 1, 0, 0]) - [0, 0, 1, 1],
            np.column_stack([tree.feature, np.floor(tree.threshold), tree.left + root, tree.right + root]),
        )
        for tree, root in zip(trees, roots, strict=True)
    ]
    return {"nodes": np.concatenate(nodes).astype(np.int32), "roots": roots.astype(np.int32)}


def probability_steps(slope: float, offset: float) -> HostArray:
    """The least integer scores at which `255 * logistic(slope * score + offset)` rounds to 1, 2, ... 255."""
    probability = (np.arange(255) + 0.5) / 255
    steps = np.ceil((np.log(probability / (1 - probability)) - offset) / slope)
    return np.asarray(steps.clip(-(2.0**62), 2.0**62), np.int64)


def fit_classifier(
    descriptors: HostArray, tumor: HostArray, settings: MroidSettings, device: Device, seed: int
) -> Fitted:
    if settings.classifier == "forest":
        trees = fit_by(forest, device, descriptors, tumor, _TREES, _DEPTH, _LEAF_SAMPLES, seed)
        return Fitted(forest_arrays(trees), 1 / (_TREES * FULL_VOTE), -0.5)
    samples = descriptors.astype(np.float32)
    is_stain = np.isin(np.arange(samples.shape[1]) % FEATURES, _STAIN_FEATURES)
    # The added 1 keeps a value that hardly varies from being blown up.
    gain = np.where(is_stain, settings.stain_weight, 1) / (samples.std(axis=0) + 1)
    mean = samples.mean(axis=0)
    samples -= mean
    samples *= gain
    weights, bias = fit_by(linear_svm, device, samples, tumor, _TOTAL_COST / len(samples))
    arrays, unit = linear_arrays(weights * gain)
    return Fitted(arrays, unit, bias - unit * float(arrays["weights"] @ mean.astype(np.float64)))


class MroidSamples(NamedTuple):
    views: HostArray
    """(n, 1 + restainings, values): each one's descriptor, and those from restained copies of its window."""
    centers_px: HostArray
    areas_px: HostArray
    """(n, 2): the non-tumor and the tumor area that each sample stands for."""
    draws: HostArray
    """How often each is offered to the classifier: more than once for a small outline."""


class MroidObservation(NamedTuple):
    samples: MroidSamples
    interior: Box
    rgb: HostArray | None
    """What is refined depends on the model, so a replay needs the window's pixels."""


def is_positive(areas_px: HostArray, settings: MroidSettings) -> HostArray:
    return np.asarray(areas_px[:, 1] > (0 if settings.positive == "any" else areas_px[:, 0]))


@dataclass(frozen=True)
class MroidTrainer:
    settings: MroidSettings

    def suited_to(self, ihc_share: float) -> "MroidTrainer":
        return self

    def window(self, interior: Box, extent: Box) -> Box:
        return window_around(interior, extent, self.settings)

    def observe(self, window: LabelledWindow, samples: int, replayable: bool) -> MroidObservation:
        rgb, level = window.rgb, refine_all(window.rgb, self.settings)
        labels, totals = labels_in(level.labels, level.grid, window.interior), to_host(level.totals)
        tallies = window.tallies(labels, Box.of_shape(labels.shape), len(totals))
        rng = np.random.default_rng(window.seed)
        wanted, share, weight, emphasis = choose_samples(tallies, totals[:, AREA], samples, rng)

        def view(pixels: Array) -> HostArray:
            features = WindowFeatures(pixels, self.settings)
            return to_host(features.describe(level.labels, level.grid, level.totals, wanted))

        restained = (restain(rgb, Restaining.drawn(rng)) for _ in range(self.settings.restainings))
        found = MroidSamples(
            np.stack([view(rgb), *map(view, restained)], axis=1),
            totals[wanted][:, [TWICE_X, TWICE_Y]] // (2 * totals[wanted, AREA, None]),
            np.column_stack([1 - share, share]) * (window.weight * weight[:, None]),
            np.maximum(np.round(emphasis), 1).astype(int),
        )
        return MroidObservation(found, window.interior, to_host(rgb) if replayable else None)

    def fit(
        self,
        observations: Sequence[MroidObservation],
        groups: Sequence[str],
        mpp: float | None,
        device: Device,
        seed: int,
    ) -> MroidModel:
        parts = [observation.samples for observation in observations]
        window = np.repeat(np.arange(len(parts)), [len(part.views) for part in parts])
        views, centers_px, areas_px, draws = map(np.concatenate, zip(*parts, strict=True))
        del parts
        descriptors = np.ascontiguousarray(views[:, 0])
        tumor = is_positive(areas_px, self.settings)
        folds = holdout.split_folds(groups, window, centers_px, tumor, _FOLDS, seed)
        rng = np.random.default_rng(seed)

        def fit_to(among: HostArray, limit: int) -> Fitted:
            chosen = holdout.balanced(tumor, np.repeat(np.arange(len(tumor)), draws * among), limit, rng)
            seen = views[chosen, rng.integers(views.shape[1], size=len(chosen))]
            return fit_classifier(seen, tumor[chosen], self.settings, device, seed)

        fitted = fit_to(np.ones(len(tumor), bool), _MOST_SAMPLES)
        decisions = fitted.decisions(descriptors)
        for fold in range(folds.of_sample.max() + 1):
            held_out = folds.of_sample == fold
            decisions[held_out] = fit_to(~held_out, _MOST_FOLD_SAMPLES).decisions(descriptors[held_out])

        # Each sample counts as its non-tumor and its tumor pixels, so that all below is about pixels.
        sample, kind = np.nonzero(areas_px)
        pixels = kind == 1, areas_px[sample, kind]
        slope, offset = holdout.calibrate(decisions[sample], *pixels)
        probability = holdout.logistic(slope * decisions + offset)
        threshold = holdout.best_threshold(probability[sample], *pixels)
        arrays = fitted.arrays | {
            "steps": probability_steps(slope * fitted.unit, slope * fitted.bias + offset),
            **fit_familiarity(appearance(descriptors), seed),
        }
        scores = holdout.held_out_scores(probability[sample], *pixels, threshold, folds.among(sample))
        summary = {"samples": len(tumor), "held_out": scores}
        return MroidModel(self.settings, BroadcastArrays(arrays), mpp, threshold, summary)

    def replay(self, model: MroidModel, observation: MroidObservation) -> list[HostArray]:
        assert observation.rgb is not None, "the observation is not replayable"
        return [model.predict_working(observation.rgb)[observation.interior.slices]]
