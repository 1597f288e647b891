"""The two layers of an integer network: a matrix product, and the readout into a probability."""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, twin

UNIT_GROUP = 16
"""Units come in multiples of this."""

PRODUCT_SHIFT = 6
MAX_PRODUCT = 2**28
"""No product may pass this, so that it can still be pooled in 32 bits."""

LOGIT_SHIFT = 22
LOGIT_STEPS = 512
LOGIT_RANGE = 8
"""The readout's table has LOGIT_STEPS entries for each unit of logit from -LOGIT_RANGE to LOGIT_RANGE."""


def dense(values: Array, weights: Array) -> Array:
    """`values @ weights.T >> PRODUCT_SHIFT` as int32, for int8 (..., D) and int16 (units, D). 8 divides D."""
    units = array_module(values).empty((*values.shape[:-1], len(weights)), np.int32)
    twin("dense", values).dense(
        values.reshape(-1, values.shape[-1]), weights, units.reshape(-1, len(weights))
    )
    return units


def readout(units: Array, biases: Array, weights: Array, offset: int, table: Array) -> Array:
    """uint8 probabilities of int32 (N, units): `table` at `max(units + biases, 0) @ weights + offset`."""
    probability = array_module(units).empty(len(units), np.uint8)
    twin("dense", units).readout(units, biases, weights, offset, table, probability)
    return probability
