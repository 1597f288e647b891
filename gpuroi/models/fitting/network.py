"""A network with one hidden layer of rectified units, fitted by AdamW where its inputs live."""

from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from gpuroi.models.fitting.holdout import logistic
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.transfer import uploaded

_BATCH = 256
_EPOCHS = 3
LEAST_STEPS = 300
_STEPS_TIMES_DECAY = 4000
"""Weight decay forgets the earlier steps, so more would only take longer."""
_WARM_UP_STEPS = 20
_RATE = 2e-3

Rows = Callable[[Array], Array]
"""Gives the standardized float32 inputs at some indices, so that all need never be in memory as floats."""


class Network(NamedTuple):
    """`max(inputs @ weights + biases, 0) @ outputs + offset`."""

    weights: HostArray
    biases: HostArray
    outputs: HostArray
    offset: HostArray

    @classmethod
    def linear(cls, weights: HostArray, bias: float) -> "Network":
        """A linear function, as the difference of two rectified units."""
        signs = np.array([1.0, -1.0])
        return cls(np.outer(weights, signs), bias * signs, signs, np.zeros(1))

    def hidden(self, inputs: Array) -> Array:
        return np.maximum(inputs @ self.weights + self.biases, 0)

    def score(self, inputs: Array) -> HostArray:
        network = Network(*uploaded(inputs, *self))
        return to_host(network.hidden(inputs) @ network.outputs + network.offset)


@cache
def _adamw(xp: ModuleType) -> Callable[..., None]:
    def update(part: Array, gradient: Array, mean: Array, square: Array, rate: float, decay: float) -> None:
        mean += 0.1 * (gradient - mean)
        square += 0.01 * (gradient * gradient - square)
        part -= rate * (decay * part + mean / (xp.sqrt(square) + 1e-8))

    # A GPU's steps take as long as launching them does, and this makes one launch of fourteen.
    return update if xp is np else cast(Callable[..., None], xp.fuse(update))


def fit_network(
    rows: Rows, target: HostArray, chance: HostArray, units: int, decay: float, seed: int
) -> Network:
    """Fit the logit of `target`, from 0 to 1, on samples drawn in proportion to `chance`.

    A `target` with several columns gives as many logits.
    The fit runs where the rows live, with indices from there, and waits for a GPU only at its end.
    """
    rng = np.random.default_rng(seed)
    steps = _EPOCHS * int(np.count_nonzero(chance)) // _BATCH
    steps = max(min(steps, round(_STEPS_TIMES_DECAY / decay)), LEAST_STEPS)
    batches = rng.choice(len(chance), (steps, _BATCH), p=chance / chance.sum())
    width, xp = (like := rows(batches[0])).shape[1], array_module(like)
    start = (
        rng.normal(0, 0.5 / width**0.5, (width, units)),
        np.zeros(units),
        rng.normal(0, units**-0.5, (units, *target.shape[1:])),
        np.zeros((1, *target.shape[1:])),
    )
    floats = (np.array(array, np.float32) for array in (target[batches], *start))
    batches, targets, *parts = uploaded(like, batches, *floats)
    network, update = Network(*parts), _adamw(xp)
    means, squares = ([xp.zeros_like(part) for part in network] for _ in range(2))
    for step in range(steps):
        inputs = rows(batches[step])
        hidden = network.hidden(inputs)
        error = (logistic(hidden @ network.outputs + network.offset) - targets[step]) / _BATCH
        hidden_error = error.reshape(_BATCH, -1) @ network.outputs.reshape(units, -1).T * (hidden > 0)
        last_layer = (error.T @ hidden).T, error.sum(0, keepdims=True)
        gradients = inputs.T @ hidden_error, hidden_error.sum(0), *last_layer
        rate = _RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
        for state in zip(network, gradients, means, squares, strict=True):
            update(*state, np.float32(rate), np.float32(decay))
    return Network(*map(to_host, network))
