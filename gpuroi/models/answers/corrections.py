"""Adjusting a model by corrections: it gains a hidden unit for each look of tissue that it had wrong.

The model's own weights stay, and a new unit is silent on all tissue that is not much like its correction.
Fitting anew would not do: a correction shows only a mistake, so its class would spread to its whole slide.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuroi.labels.classes import UNSAID_CLASS, number_of
from gpuroi.models.answers.space import Space, SquareRows
from gpuroi.models.fitting.network import Network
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


class Correction(NamedTuple):
    rows: SquareRows
    """Of points within it."""
    label: str
    """A class; NO_CLASS for none of them, and UNSAID_CLASS for any but the first."""


class _Points(NamedTuple):
    vectors: HostArray
    """In a `Space`."""
    logits: HostArray
    """Of each of a head's outputs, without the new units."""


class _Units:
    """The new units of one head."""

    def __init__(self, sample: HostArray, outputs: int) -> None:
        self._center, width = sample.mean(axis=0), sample.shape[1]
        covariance = np.atleast_2d(np.cov(sample.T, bias=True))
        ridge = _RIDGE * covariance.trace() / width + 1e-6
        self._precision = np.linalg.inv(covariance + ridge * np.eye(width))
        self.network = Network(np.zeros((width, 0)), np.zeros(0), np.zeros((0, outputs)), np.zeros(outputs))

    def _leads(self, points: _Points, output: int) -> HostArray:
        """How far `output` is above the highest of the others."""
        logits = points.logits + self.network.score(points.vectors)
        return np.asarray(logits[:, output] - np.delete(logits, output, 1).max(axis=1))

    def _wrong(self, points: _Points, output: int) -> int:
        return int(np.count_nonzero(self._leads(points, output) < 0))

    def _add(self, points: _Points, output: int) -> None:
        """A unit along Fisher's discriminant between the cohort and those points that are not yet right."""
        leads, (weights, biases, outputs, offset) = self._leads(points, output), self.network
        vectors, leads = points.vectors[leads < _MARGIN] - self._center, leads[leads < _MARGIN]
        direction = self._precision @ vectors.mean(axis=0)
        scores = vectors @ direction
        direction /= max(np.quantile(scores, _LEFT_WRONG), scores.mean() / 2, 1e-6)
        heard = np.maximum(vectors @ direction - _SILENT_SHARE, 0.1)
        gain = np.quantile((_MARGIN - leads) / heard, 1 - _LEFT_WRONG)
        self.network = Network(
            np.column_stack([weights, direction]),
            np.append(biases, -self._center @ direction - _SILENT_SHARE),
            np.vstack([outputs, gain * ((np.arange(len(offset)) == output) - 0.5)]),
            offset,
        )

    def meet(self, demands: Sequence[tuple[_Points, int]]) -> int:
        """Make each demand's output the highest at its points. Gives the number that stay unmet."""
        allowed = [_LEFT_WRONG * (self._wrong(*demand) or len(demand[0].vectors)) for demand in demands]
        for _ in range(_ROUNDS):
            for demand, most in zip(demands, allowed, strict=True):
                if self._wrong(*demand) > most and len(self.network.biases) < MOST_UNITS:
                    self._add(*demand)
        return sum(self._wrong(*demand) > most for demand, most in zip(demands, allowed, strict=True))


def corrected(model: SlicModel, corrections: Sequence[Correction], sample: SquareRows) -> SlicModel:
    """`model` with the corrections' classes at their points. `sample` stands for their cohort."""
    space = Space.of_looks(sample, recipe_for(model.settings), model.arrays)
    cohort, arrays, unmet = np.concatenate(list(space.place(sample))), dict(model.arrays), 0
    cut = np.log(model.threshold / (1 - model.threshold))

    def points(rows: SquareRows, network: Network) -> _Points:
        vectors, logits = space.place(rows)[:, 0], network.score(space.raw(rows)[:, 0].astype(np.float32))
        # The threshold stands in for the first head's second output.
        return _Points(vectors, logits if logits.shape[1] > 1 else np.insert(logits, 1, cut, axis=1))

    for head in ("", HEAD) if HEAD + "offset" in arrays else ("",):
        network, demands = unfold(arrays, space.recipe, head), []
        for rows, label in corrections:
            place = number_of(label, model.classes)
            if not head:
                demands.append((points(rows, network), min(place, 1)))
            elif label != UNSAID_CLASS and 0 < place <= len(network.offset):
                demands.append((points(rows, network), place - 1))
        units = _Units(cohort, max(2, len(network.offset)))
        unmet += units.meet(demands)
        if len((added := units.network).biases):
            if not head:
                added = added._replace(outputs=added.outputs @ np.array([[1], [-1]]), offset=np.zeros(1))
            arrays |= with_units(arrays, space.head_of(added), head)
    counts = {"corrections": len(corrections), "unlearned_corrections": unmet}
    return replace(model, arrays=BroadcastArrays(arrays), training=model.training | counts)
