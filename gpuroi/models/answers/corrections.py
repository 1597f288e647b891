"""Adjusting a model by corrections: it gains a hidden unit for each look of tissue that it had wrong.

The model's own weights stay, and a correction's unit is silent on tissue that is not much like it.
Fitting anew would not do: a correction shows only a mistake, so its class would spread to its whole slide.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuroi.labels.classes import UNSAID_CLASS, number_of
from gpuroi.models.answers.space import Space, SquareRows
from gpuroi.models.fitting.network import Network
from gpuroi.models.fitting.taught import with_taught
from gpuroi.models.slic.features import recipe_for
from gpuroi.models.slic.inputs import unfold, with_units
from gpuroi.models.slic.model import HEAD, SlicModel
from gpuroi.ops.arrays import HostArray
from gpuroi.ops.transfer import BroadcastArrays

MOST_UNITS = 192
"""That one set of corrections adds to a head."""

_ROUNDS = 3
_RIDGE = 0.5
"""Of the cohort's mean variance. With less, a unit would listen to what only other cohorts have."""
_SILENT_SHARE = 0.5
"""Of the way from the cohort's mean to a correction. Less spreads it further, and to tissue of any class."""
_MARGIN = 0.5
"""In logits."""
_LEFT_WRONG = 0.2
"""A hand's outline takes in some other tissue, so a unit is not stretched for its last points."""
_OWN_SHARE = 0.2
"""The weight of the corrected slides, since a correction is most like the uncorrected tissue beside it."""
_LEAST_SLIDES = 3
_SHARED_GAIN, _SHARED_SILENT_SHARE, _SHARED_DOUBT = 3, 0.1, 3


class Correction(NamedTuple):
    rows: SquareRows
    """Of points within it."""
    label: str
    """A class; NO_CLASS for none of them, and UNSAID_CLASS for any but the first."""
    slide: str


class _Demand(NamedTuple):
    """That one output of a head be the highest at a correction's points."""

    vectors: HostArray
    """In a `Space`, less the cohort's mean."""
    logits: HostArray
    """Of each output, without the new units."""
    output: int
    slide: str


class _Units:
    """The new units of one head."""

    def __init__(self, precision: HostArray, outputs: int) -> None:
        self._precision, width = precision, len(precision)
        self.network = Network(np.zeros((width, 0)), np.zeros(0), np.zeros((0, outputs)), np.zeros(outputs))

    def _leads(self, demand: _Demand) -> HostArray:
        """How far its output is above the highest of the others."""
        logits = demand.logits + self.network.score(demand.vectors)
        return np.asarray(logits[:, demand.output] - np.delete(logits, demand.output, 1).max(axis=1))

    def _wrong(self, demand: _Demand) -> int:
        return int(np.count_nonzero(self._leads(demand) < 0))

    def _append(self, direction: HostArray, silent: float, gain: float, output: int) -> None:
        weights, biases, outputs, offset = self.network
        self.network = Network(
            np.column_stack([weights, direction]),
            np.append(biases, -silent),
            np.vstack([outputs, gain * ((np.arange(len(offset)) == output) - 0.5)]),
            offset,
        )

    def _add_own(self, demand: _Demand) -> None:
        """A unit along Fisher's discriminant between the cohort and those points that are not yet right."""
        leads = self._leads(demand)
        vectors, leads = demand.vectors[leads < _MARGIN], leads[leads < _MARGIN]
        direction = self._precision @ vectors.mean(axis=0)
        scores = vectors @ direction
        direction /= max(np.quantile(scores, _LEFT_WRONG), scores.mean() / 2, 1e-6)
        heard = np.maximum(vectors @ direction - _SILENT_SHARE, 0.1)
        gain = np.quantile((_MARGIN - leads) / heard, 1 - _LEFT_WRONG)
        self._append(direction, _SILENT_SHARE, gain, demand.output)

    def _add_shared(self, mistakes: Sequence[_Demand], output: int) -> None:
        """A broad unit for the look that mistakes on several slides share, as strong as they agree."""
        by_slide = defaultdict(list)
        for demand in mistakes:
            if demand.output == output:
                by_slide[demand.slide].append(demand.vectors.mean(axis=0))
        if len(by_slide) < _LEAST_SLIDES:
            return
        looks = np.array([np.mean(own, axis=0) for own in by_slide.values()])
        likeness = looks @ self._precision @ looks.T
        if (agreement := likeness[np.triu_indices(len(looks), 1)].mean() / likeness.mean()) > 0:
            direction = self._precision @ looks.mean(axis=0) / (likeness.mean() + _SHARED_DOUBT)
            self._append(direction, _SHARED_SILENT_SHARE, _SHARED_GAIN * agreement, output)

    def meet(self, demands: Sequence[_Demand]) -> int:
        """Add units until the demands are met. Gives the number that stay unmet."""
        allowed = [_LEFT_WRONG * (self._wrong(demand) or len(demand.vectors)) for demand in demands]
        mistakes = [demand for demand in demands if 2 * self._wrong(demand) > len(demand.vectors)]
        for output in range(len(self.network.offset)):
            self._add_shared(mistakes, output)
        for _ in range(_ROUNDS):
            for demand, most in zip(demands, allowed, strict=True):
                if self._wrong(demand) > most and len(self.network.biases) < MOST_UNITS:
                    self._add_own(demand)
        return sum(self._wrong(demand) > most for demand, most in zip(demands, allowed, strict=True))


def _precision(cohort: HostArray, own: HostArray) -> HostArray:
    """The inverse covariance of the tissue that corrections must be told from."""
    covariance = (1 - _OWN_SHARE) * cohort.T @ cohort / len(cohort) + _OWN_SHARE * own.T @ own / len(own)
    ridge = _RIDGE * covariance.trace() / len(covariance) + 1e-6
    return np.linalg.inv(covariance + ridge * np.eye(len(covariance)))


def corrected(
    model: SlicModel, corrections: Sequence[Correction], cohort: SquareRows, own: SquareRows
) -> SlicModel:
    """`model` with the corrections' classes at their points. `own` is a sample of the corrected slides."""
    space = Space.of_looks(cohort, recipe_for(model.settings), model.arrays)
    precision = _precision(*(np.concatenate(space.place(rows), dtype=float) for rows in (cohort, own)))
    arrays, unmet = dict(model.arrays), 0

    def demand(correction: Correction, network: Network, output: int) -> _Demand:
        logits = network.score(space.raw(correction.rows)[:, 0].astype(np.float32))
        if logits.shape[1] == 1:  # The threshold stands in for the first head's second output.
            logits = np.insert(logits, 1, np.log(model.threshold / (1 - model.threshold)), axis=1)
        return _Demand(space.place(correction.rows)[:, 0], logits, output, correction.slide)

    for head in ("", HEAD) if HEAD + "offset" in arrays else ("",):
        network, demands = unfold(arrays, space.recipe, head), []
        for correction in corrections:
            place = number_of(correction.label, model.classes)
            if not head:
                demands.append(demand(correction, network, min(place, 1)))
            elif correction.label != UNSAID_CLASS and 0 < place <= len(network.offset):
                demands.append(demand(correction, network, place - 1))
        units = _Units(precision, max(2, len(network.offset)))
        unmet += units.meet(demands)
        if len((added := units.network).biases):
            if not head:
                added = added._replace(outputs=added.outputs @ np.array([[1], [-1]]), offset=np.zeros(1))
            arrays |= with_units(arrays, space.head_of(added), head)
    tumor = [correction.rows for correction in corrections if number_of(correction.label, model.classes) == 0]
    if tumor and model.knows_taught_tumor:
        arrays |= with_taught(arrays, space.looks(SquareRows.joined(tumor))[:, 0], 0)
    counts = {"corrections": len(corrections), "unlearned_corrections": unmet}
    return replace(model, arrays=BroadcastArrays(arrays), training=model.training | counts)
