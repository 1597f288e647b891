"""Where an array lives. NumPy arrays are on the host, CuPy arrays on the device."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

HostArray: TypeAlias = NDArray[Any]
Device: TypeAlias = Literal["cpu", "cuda"]


def on_device(array: Array) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(array, cupy.ndarray)


def array_module(array: Array) -> ModuleType:
    return sys.modules["cupy"] if on_device(array) else np


def module_for(device: Device) -> ModuleType:
    return import_module("cupy") if device == "cuda" else np


def twin(operation: str) -> Any:
    """The module of `operation`'s Numba twin. It is imported late, as Numba is slow to load."""
    return import_module(f"gpuroi.ops.cpu.{operation}")


def to_host(array: Array) -> HostArray:
    return np.asarray(array.get() if on_device(array) else array)


def to_device(array: HostArray, device: Device) -> Array:
    return module_for(device).asarray(array, order="C")
