"""Training MROID: fully refined superpixels, a classifier, and a threshold from held-out groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.models.base import LabelledWindow
from gpuroi.models.fitting import holdout
from gpuroi.models.fitting.estimators import Tree, fit_forest, fit_linear_svm
from gpuroi.models.fitting.familiarity import fit_familiarity
from gpuroi.models.fitting.sampling import choose_samples
from gpuroi.models.mroid.model import (
    MroidModel,
    WindowFeatures,
    appearance,
    classifier_scores,
    refine_all,
    window_around,
)
from gpuroi.ops.arrays import Array, Device, HostArray, to_host
from gpuroi.ops.block_labels import labels_in
from gpuroi.ops.block_statistics import AREA, TWICE_X, TWICE_Y
from gpuroi.ops.patch_features import COLOR_START, FEATURES, SIFT_START
from gpuroi.ops.restain import Restaining, restain
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.mroid import MroidSettings

_TOTAL_COST = 25
"""The SVM's cost times its number of samples. Held-out patients score much the same at ten times this."""

_STAIN_FEATURES = np.r_[30:60, 90:120, COLOR_START:SIFT_START]
"""Stain color, which differs between labs, and its two finest levels of patterns, which JPEG changes."""

_TREES, _DEPTH, _LEAF_SAMPLES = 64, 14, 4
FULL_VOTE = 4096
_FOLDS = 4
_MOST_FOLD_SAMPLES, _MOST_SAMPLES = 10_000, 30_000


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
        trees = fit_forest(descriptors, tumor, _TREES, _DEPTH, _LEAF_SAMPLES, device, seed)
        return Fitted(forest_arrays(trees), 1 / (_TREES * FULL_VOTE), -0.5)
    samples = descriptors.astype(np.float32)
    is_stain = np.isin(np.arange(samples.shape[1]) % FEATURES, _STAIN_FEATURES)
    # The added 1 keeps a value that hardly varies from being blown up.
    gain = np.where(is_stain, settings.stain_weight, 1) / (samples.std(axis=0) + 1)
    mean = samples.mean(axis=0)
    samples -= mean
    samples *= gain
    weights, bias = fit_linear_svm(samples, tumor, _TOTAL_COST / len(samples), device)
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
        summary = {
            "samples": len(tumor),
            "held_out": holdout.held_out_scores(probability[sample], *pixels, threshold, folds.among(sample)),
        }
        return MroidModel(self.settings, BroadcastArrays(arrays), mpp, threshold, summary)

    def replay(self, model: MroidModel, observation: MroidObservation) -> HostArray:
        assert observation.rgb is not None, "the observation is not replayable"
        return np.asarray(model.predict_working(observation.rgb)[observation.interior.slices])
