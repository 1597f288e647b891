"""Trying a kernel against a plainer way to the same result, once on each GPU, before it is trusted."""

import logging
import threading
from collections.abc import Callable
from types import ModuleType

import numpy as np

from gpuroi.ops.arrays import Array, array_module
from gpuroi.ops.device import gpu_label
from gpuroi.ops.transfer import downloaded

Trial = Callable[[Array, bool], Array]
"""Gives one result on an array's GPU: by the kernel on trial if it is passed True, or else the plain way."""

TENSOR_CORE_CAPABILITY = 80
"""The oldest that has int8 tensor cores."""

verdicts: dict[tuple[Trial, ModuleType, int], bool] = {}
_trying = threading.Lock()
_log = logging.getLogger("gpuroi")


def passes(trial: Trial, like: Array, warning: str, oldest_capability: int = 0) -> bool:
    """Whether the GPU is new enough, and both ways agree on it. `warning` has a %s for the GPU."""
    cupy = array_module(like)
    gpu = cupy.cuda.Device()
    with _trying:
        if (key := (trial, cupy, gpu.id)) not in verdicts:
            verdicts[key] = int(gpu.compute_capability) >= oldest_capability and _agree(trial, like, warning)
        return verdicts[key]


def has_tensor_cores(trial: Trial, like: Array) -> bool:
    """Whether the GPU has int8 tensor cores that give the plain product's result."""
    warning = "The tensor cores of %s gave a wrong product, so slower kernels are used."
    return passes(trial, like, warning, TENSOR_CORE_CAPABILITY)


def _agree(trial: Trial, like: Array, warning: str) -> bool:
    fast, plain = downloaded(trial(like, True), trial(like, False))
    if not (same := np.array_equal(fast, plain)):
        _log.warning(warning, gpu_label())
    return same
