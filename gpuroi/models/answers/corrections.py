"""Adjusting a model by corrections: it gains a hidden unit for each look of tissue that it had wrong.

The model's own weights stay, and a new unit is silent on all tissue that is not much like its correction.
Fitting anew would not do: a correction shows only a mistake, so its class would spread to its whole slide.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuroi.labels.classes import UNSAID_CLASS, number_of
from gpuroi.models.answers.rows import SquareRows
from gpuroi.models.answers.space import Space
from gpuroi.models.fitting.network import Network
from gpuroi.models.slic.folding import unfold, with_units
from gpuroi.models.slic.further_classes import HEAD
from gpuroi.models.slic.model import SlicModel
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays

MOST_UNITS = 192
"""That one round of corrections adds to a head."""

_UNITS_PER_CORRECTION = 3
_RIDGE = 0.5
"""Of the cohort's mean variance. With less, a unit would listen to what only other cohorts have."""
_SILENT_SHARE = 0.55
"""Of the way from the cohort's mean to a correction. Less spreads it further, and to tissue of any class."""
_MARGIN = 0.5
"""In logits."""
_LEFT_WRONG = 0.2
"""A hand's outline takes in some other tissue, so a unit is not stretched for its last points."""


class Correction(NamedTuple):
    rows: SquareRows
    """Of points within it."""
    label: str
    """A class; NO_CLASS for none of them, and UNSAID_CLASS for any but the first."""


class _Demand(NamedTuple):
    """Points at which one of a head's outputs has to be the highest."""

    vectors: HostArray
    logits: HostArray
    output: int

    def leads(self, added: Network) -> HostArray:
        logits = self.logits + added.score(self.vectors)
        return np.asarray(logits[:, self.output] - np.delete(logits, self.output, 1).max(axis=1))


def _with_unit(added: Network, demand: _Demand, center: HostArray, precision: HostArray) -> Network:
    """One more, along Fisher's discriminant between the cohort and the points that are still wrong."""
    leads = demand.leads(added)
    vectors, leads = demand.vectors[leads < _MARGIN] - center, leads[leads < _MARGIN]
    direction = precision @ vectors.mean(axis=0)
    scores = vectors @ direction
    direction /= max(np.quantile(scores, _LEFT_WRONG), scores.mean() / 2, 1e-6)
    heard = np.maximum(vectors @ direction - _SILENT_SHARE, 0.1)
    gain = np.quantile((_MARGIN - leads) / heard, 1 - _LEFT_WRONG)
    outputs = gain * ((np.arange(demand.logits.shape[1]) == demand.output) - 0.5)
    return added._replace(
        weights=np.column_stack([added.weights, direction]),
        biases=np.append(added.biases, -center @ direction - _SILENT_SHARE),
        outputs=np.vstack([added.outputs, outputs]),
    )


def _fitted_units(demands: Sequence[_Demand], sample: HostArray) -> tuple[Network, int]:
    """Units that meet the demands, and how many of those they leave unmet."""
    width, outputs = sample.shape[1], demands[0].logits.shape[1]
    center, covariance = sample.mean(axis=0), np.atleast_2d(np.cov(sample.T, bias=True))
    precision = np.linalg.inv(covariance + (_RIDGE * covariance.trace() / width + 1e-6) * np.eye(width))
    added = Network(np.zeros((width, 0)), np.zeros(0), np.zeros((0, outputs)), np.zeros(outputs))

    def wrong(demand: _Demand) -> int:
        return int(np.count_nonzero(demand.leads(added) < 0))

    allowed = [_LEFT_WRONG * (wrong(demand) or len(demand.vectors)) for demand in demands]
    for _ in range(_UNITS_PER_CORRECTION):
        for demand, most in zip(demands, allowed, strict=True):
            if wrong(demand) > most and len(added.biases) < MOST_UNITS:
                added = _with_unit(added, demand, center, precision)
    return added, sum(wrong(demand) > most for demand, most in zip(demands, allowed, strict=True))


def corrected(
    model: SlicModel, corrections: Sequence[Correction], space: Space, sample: HostArray
) -> SlicModel:
    """`model` with the corrections' classes at their points. `sample` has a cohort's vectors in `space`."""
    space, arrays, unmet = space.rescaled(model.arrays), dict(model.arrays), 0
    cut = np.log(model.threshold / (1 - model.threshold))
    for head in ("", HEAD) if HEAD + "offset" in arrays else ("",):
        network, demands = unfold(arrays, space.recipe, head), []
        for rows, label in corrections:
            raw, place = space.raw(rows)[:, 0], number_of(label, model.classes)
            vectors, logits = space.place(rows)[:, 0], network.score(raw.astype(np.float32))
            if not head:  # The threshold stands in for a second output.
                demands.append(_Demand(vectors, np.insert(logits, 1, cut, axis=1), min(place, 1)))
            elif label != UNSAID_CLASS and 0 < place <= logits.shape[1]:
                demands.append(_Demand(vectors, logits, place - 1))
        if not demands:
            continue
        added, left = _fitted_units(demands, sample.reshape(-1, sample.shape[-1]))
        unmet += left
        if not head:
            added = added._replace(outputs=added.outputs @ [[1], [-1]], offset=np.zeros(1))
        if len(added.biases):
            arrays |= with_units(arrays, space.head_of(added), head)
    counts = {"corrections": len(corrections), "unlearned_corrections": unmet}
    return replace(model, arrays=BroadcastArrays(arrays), training=model.training | counts)
