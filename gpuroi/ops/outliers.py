"""The small steps of telling whether points lie outside what a model has seen.

They take a few thousand points, too few to repay compiling a twin.
"""

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device
from gpuroi.ops.cuda.launch import launch, thread_per_item


def centered(values: Array, mean: Array) -> Array:
    """`values - mean` of contiguous int32 (..., D), clipped to int8 from -127."""
    if on_device(values):
        return _launch("centered", values.shape, np.int8, values, mean)
    return (values - mean).clip(-127, 127).astype(np.int8, order="C")


def over_limits(values: Array, limits: Array, already: Array | None = None) -> Array:
    """Whether any of a point's contiguous int32 (..., D) values is over its limit, or `already` says so."""
    if on_device(values):
        return _launch("over_limits", values.shape[:-1], bool, values, limits, already)
    over = (values > limits).any(axis=-1)
    return over if already is None else over | already


def _launch(kernel: str, shape: tuple[int, ...], dtype: type, values: Array, *more: Array) -> Array:
    out = array_module(values).empty(shape, dtype)
    launch("outliers", kernel, *thread_per_item(out.size), values, *more, out.size, values.shape[-1], out)
    return out
