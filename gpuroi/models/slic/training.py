"""Fitting a model on SLIC superpixels."""

import logging
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gpuroi.box import Box
from gpuroi.encoders.backbone import load_backbone
from gpuroi.encoders.transformer.encoder import pinned
from gpuroi.errors import worded
from gpuroi.models.base import LabelledWindow
from gpuroi.models.fitting import holdout, taught
from gpuroi.models.fitting.estimators import fit_by, linear_svm, where_possible
from gpuroi.models.fitting.holdout import Apart, unbiased_threshold
from gpuroi.models.fitting.network import Network, fit_network
from gpuroi.models.slic import appearance
from gpuroi.models.slic.features import layout_for, recipe_for
from gpuroi.models.slic.inputs import Inputs, fold
from gpuroi.models.slic.model import HEAD, SlicModel
from gpuroi.models.slic.observation import SlicObservation, observe
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.ops.cpu.threads import thread_count
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.classes import ONLY_TUMOR, TUMOR_CLASS
from gpuroi.settings.slic import SlicSettings

_LEAST_IHC_SHARE = 0.25
_FOLDS = 4
_COSTS = (1e-5, 1e-4, 1e-3, 1e-2)
_SVM_SAMPLES = 20_000
_SCORED_AT_ONCE = 2048
_DECAY_FOR_ONE_GROUP = 32.0
_LEAST_DECAY = 4.0
LEAST_SUPERPIXELS = 20
_MOST_BOOST = 10
"""Classes are drawn equally often, but only up to this factor, or a rare one would be seen everywhere."""
_log = logging.getLogger("gpuroi")


@dataclass(frozen=True)
class SlicTrainer:
    settings: SlicSettings
    backbone: BroadcastArrays = field(default_factory=BroadcastArrays)
    classes: tuple[str, ...] = ONLY_TUMOR
    encoder_folder: Path | None = None

    @classmethod
    def loaded(
        cls, settings: SlicSettings, backbone_file: Path | None = None, encoder_folder: Path | None = None
    ) -> "SlicTrainer":
        """With the networks that `settings` ask for, and settings that name the ones it got."""
        if settings.encoder:
            settings, encoder_folder = pinned(settings, encoder_folder)
        backbone = load_backbone(settings.backbone, backbone_file)
        settings = replace(settings, backbone="resnet18" if backbone else "none")
        return cls(settings, BroadcastArrays(backbone), encoder_folder=encoder_folder)

    def suited_to(self, ihc_share: float) -> "SlicTrainer":
        if self.settings.dab != "auto":
            return self
        fading = ihc_share >= _LEAST_IHC_SHARE
        if fading:
            _log.info(
                worded(
                    "The slides look like IHC, so brown is faded to blue for finding the tumor; it is still "
                    "scored. {dab=keep} lets the model see it."
                )
            )
        return replace(self, settings=replace(self.settings, dab="fade" if fading else "keep"))

    def window(self, interior: Box, extent: Box) -> Box:
        return layout_for(self.settings, interior, extent).window

    def observe(self, window: LabelledWindow, samples: int, replayable: bool) -> SlicObservation:
        recipe_for(self.settings).load(self.encoder_folder)
        return observe(window, self.settings, self.backbone, samples, replayable)

    def fit(
        self,
        observations: Sequence[SlicObservation],
        groups: Sequence[str],
        mpp: float | None,
        device: Device,
        seed: int,
        apart: Apart | None = None,
    ) -> SlicModel:
        inputs = Inputs(observations, self.settings, device, seed)
        # A patient's further windows add variety, though less than further patients would.
        group_count = math.sqrt(len(set(groups)) * len(groups))
        decay = max(_DECAY_FOR_ONE_GROUP / math.sqrt(group_count), _LEAST_DECAY)
        tumor = inputs.samples.tumor_share >= 0.5
        folds = holdout.split_folds(groups, inputs.window, inputs.position_px, tumor, _FOLDS, seed)
        if apart:
            folds = apart.windows.among(inputs.window)
            for half in range(len(apart.observations)):
                holdout.require_both_classes(tumor[folds.of_sample != half])
        has_tumor = self.classes[0] == TUMOR_CLASS
        own_tumor = _taught_tumor(inputs, folds, len(set(groups)), seed) if has_tumor else {}

        def fit_on(device: Device) -> SlicModel:
            fitter = Fitter(inputs, decay, device, seed, apart)
            network, threshold, training = fitter.calibrated(folds)
            further, head = fitter.further_head(self.classes[1:], training)
            arrays = BroadcastArrays(self.backbone | inputs.arrays | fold(network, inputs) | head | own_tumor)
            about = mpp, threshold, training, (self.classes[0], *further)
            return SlicModel(self.settings, arrays, *about, encoder_folder=self.encoder_folder)

        return where_possible(fit_on, device) if self.settings.hidden_units else fit_on(device)

    def replay(self, model: SlicModel, observation: SlicObservation) -> list[HostArray]:
        assert observation.features is not None
        return model.planes_of(replace(observation.features, on_nodes=True))


def _taught_tumor(inputs: Inputs, folds: holdout.Folds, patients: int, seed: int) -> dict[str, HostArray]:
    """The arrays by which a model knows its tumor, as that was labelled and before any restaining."""
    is_tumor = inputs.original & (inputs.samples.tumor_share >= 0.5)
    chosen = np.flatnonzero(is_tumor & (inputs.to_edge_px >= taught.EDGE_PX))
    if not inputs.recipe.on_cells or not len(chosen):
        return {}
    chosen = chosen[taught.some_of(len(chosen), seed)]
    points = appearance.of_texture(inputs.texture[chosen], inputs.recipe)
    window, fold = inputs.window[chosen], folds.of_sample[chosen]

    def looks_without(held: int) -> HostArray:
        others = fold != held
        return np.asarray(taught.looks_of(points, taught.fit_whitening(points[others], window[others], seed)))

    looks = taught.looks_of(points, whitening := taught.fit_whitening(points, window, seed))
    # Between patients the limit is wide anyway. Within one, the whitening's own error is most of it.
    apart = looks_without if patients == 1 else None
    fitted = taught.fit_taught(looks, fold, np.ones(len(chosen), bool), patients, seed, apart)
    return whitening | fitted if fitted else {}


class Fitter:
    """Fits the SVM, given a cost, or else the network, on as much tumor as non-tumor."""

    def __init__(self, inputs: Inputs, decay: float, device: Device, seed: int, apart: Apart | None) -> None:
        self.inputs, self.decay, self.device, self.seed, self.apart = inputs, decay, device, seed, apart
        self.placed = inputs.on(device) if inputs.settings.hidden_units else inputs
        """The SVM's rows stay on the host, since cuML has a process of its own."""
        self.tumor = inputs.samples.tumor_share >= 0.5

    def _network(self, target: HostArray, chance: HostArray) -> Network:
        rows, units = self.placed.rows_to_fit(self.seed), self.inputs.settings.hidden_units
        return fit_network(rows, target, chance, units, self.decay, self.seed)

    def fit(self, among: HostArray, cost: float | None) -> Network:
        inputs = self.inputs
        chance = inputs.samples.emphasis * among
        chance /= np.bincount(self.tumor, chance)[self.tumor.astype(int)]
        if cost is None:
            return self._network(inputs.samples.tumor_share, chance)
        # Systematic draws: each sample comes up within one of the count that it is due.
        count = 2 * min(_SVM_SAMPLES // 2, int(np.count_nonzero(among)))
        order = np.argsort(self.tumor, kind="stable")
        drawn = order[np.searchsorted(np.cumsum(chance[order]), (np.arange(count) + 0.5) * 2 / count)]
        return Network.linear(*fit_by(linear_svm, self.device, inputs.rows(drawn), self.tumor[drawn], cost))

    def held_out_scores(self, folds: holdout.Folds, scored: HostArray, cost: float | None) -> HostArray:
        score = np.empty(len(self.tumor))

        def score_fold(held: int) -> None:
            fitter = self
            if self.apart:  # The same samples, with features that owe nothing to this fold's labels.
                inputs = Inputs(self.apart.observations[held], self.inputs.settings, self.device, self.seed)
                fitter = Fitter(inputs, self.decay, self.device, self.seed, None)
            network = fitter.fit((folds.of_sample != held) | (held < 0), cost)
            indices = scored[folds.of_sample[scored] == held]
            for start in range(0, len(indices), _SCORED_AT_ONCE):
                part = indices[start : start + _SCORED_AT_ONCE]
                score[part] = network.score(fitter.placed.rows(part))

        # The network's products are too small to share among threads, so each fold gets one instead.
        threads = thread_count() if cost is None and not self.apart and self.device == "cpu" else 1
        with threadpool_limits(1 if threads > 1 else None), ThreadPoolExecutor(threads) as pool:
            list(pool.map(score_fold, np.unique(folds.of_sample)))
        return np.asarray(score[scored])

    def calibrated(self, folds: holdout.Folds) -> tuple[Network, float, dict[str, Any]]:
        """The classifier of all samples, its threshold, and a summary with its held-out scores."""
        # The held-out figures are about real images, so restained copies are only ever fitted on.
        scored, settings = np.flatnonzero(self.inputs.original), self.inputs.settings
        tumor, weight = self.tumor[scored], self.inputs.samples.weight[scored]

        def held_out(cost: float | None) -> tuple[float, tuple[float, float], HostArray, float | None]:
            score = self.held_out_scores(folds, scored, cost)
            slope, offset = holdout.calibrate(score, tumor, weight)
            logit = slope * score + offset
            return float(weight @ (np.logaddexp(0, logit) - tumor * logit)), (slope, offset), logit, cost

        searching = not settings.hidden_units and settings.cost is None
        trials = map(held_out, _COSTS if searching else (settings.cost,))
        _, (slope, offset), logit, cost = min(trials, key=lambda trial: trial[0])
        network = self.fit(np.ones(len(self.tumor), bool), cost)
        network = network._replace(outputs=slope * network.outputs, offset=slope * network.offset + offset)

        probability = holdout.logistic(logit)
        if settings.hidden_units:
            threshold = unbiased_threshold(logit, slope, offset, tumor, weight, len(np.unique(folds.unit)))
        else:
            threshold = holdout.best_threshold(probability, tumor, weight)
        scores = holdout.held_out_scores(probability, tumor, weight, threshold, folds.among(scored))
        return network, threshold, {"samples": len(self.tumor), "cost": cost, "held_out": scores}

    def further_head(self, names: Sequence[str], summary: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """Those further classes that can be learned, and their head. `summary` is told of the others."""
        inputs = self.inputs
        # For each sample, the share of each further class, and then that of none.
        shares = (inputs.class_shares[:, 1 : len(names) + 2] / 255).astype(np.float32)
        counts = zip(names, (shares[inputs.original] >= 0.5).sum(axis=0).tolist(), strict=False)
        if scarce := {name: count for name, count in counts if count < LEAST_SUPERPIXELS}:
            summary["scarce_classes"] = scarce
        if not (learned := [name for name in names if name not in scarce]):
            return [], {}

        is_learned = np.array([name in learned for name in names] + [False])
        shares = np.column_stack([shares[:, is_learned], shares[:, ~is_learned].sum(axis=1)])
        if (shares[inputs.original, -1] >= 0.5).sum() < LEAST_SUPERPIXELS:
            shares, summary["divides_all_tissue"] = shares[:, :-1], True
        if shares.shape[1] == 1:
            return learned, {}

        said = shares.sum(axis=1)
        target, chance = shares / np.maximum(said, 1e-6)[:, None], inputs.samples.emphasis * (said >= 0.5)
        totals = chance @ target
        chance *= target @ (1 / np.maximum(totals, totals.max() / _MOST_BOOST))
        head = fold(self._network(target, chance), inputs)
        return learned, {HEAD + name: array for name, array in head.items()}
