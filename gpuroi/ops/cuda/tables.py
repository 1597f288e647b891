"""Constant tables, uploaded once to each GPU."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import ModuleType

from gpuroi.ops.arrays import Array, HostArray


def device_table(make: Callable[..., HostArray], *arguments: int) -> Array:
    """`make(*arguments)` on the current GPU."""
    cupy = import_module("cupy")
    return _uploaded(cupy, cupy.cuda.Device().id, make, arguments)


@cache
def _uploaded(
    cupy: ModuleType, device: int, make: Callable[..., HostArray], arguments: tuple[int, ...]
) -> Array:
    # Other streams will read it without waiting for this one.
    return cupy.asarray(make(*arguments), blocking=True)
