"""Moving arrays between the host and a GPU: few copies, through pinned memory, and one wait."""

import math
import threading
import uuid
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from gpuroi.ops.arrays import Array, Device, HostArray, array_module, on_device
from gpuroi.ops.pinned import pinned_bytes

_ALIGNMENT = 16
_uploading = threading.Lock()


def staging(shape: tuple[int, ...], device: Device, dtype: Any = np.uint8) -> HostArray:
    """An empty host array that the device copies from, or into, with no copy in between."""
    if device == "cpu":
        return np.empty(shape, dtype)
    memory: HostArray = pinned_bytes(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype)
    return memory.reshape(shape)


def uploaded(like: Array, *arrays: HostArray, blocking: bool = False) -> list[Array]:
    """The arrays where `like` lives, in one copy."""
    if not on_device(like):
        return list(arrays)
    starts = np.cumsum([0, *(array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays)]).tolist()

    def parts(packed: Array) -> list[Array]:
        places = zip(starts, arrays, strict=False)
        return [packed[at : at + a.nbytes].view(a.dtype).reshape(a.shape) for at, a in places]

    packed = staging((starts[-1],), "cuda")
    for part, array in zip(parts(packed), arrays, strict=True):
        part[...] = array
    return parts(array_module(like).asarray(packed, blocking=blocking))


def downloaded(*arrays: Array) -> list[HostArray]:
    """The arrays on the host, after one wait."""
    if not on_device(arrays[0]):
        return list(arrays)
    copies = [a.get(out=staging(a.shape, "cuda", a.dtype), blocking=False) for a in arrays]
    # Waiting for the stream would spin, on a CPU that decodes.
    done = array_module(arrays[0]).cuda.Event(block=True, disable_timing=True)
    done.record()
    done.synchronize()
    return copies


class BroadcastArrays(dict[str, HostArray]):
    """Named arrays that no longer change. They are sent to each worker once, and go up to each GPU once."""

    def __init__(self, arrays: Mapping[str, HostArray] | None = None) -> None:
        super().__init__(arrays or {})
        self.key = uuid.uuid4().hex
        self._copies: dict[tuple[ModuleType, int], dict[str, Array]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return BroadcastArrays, (dict(self),)

    def beside(self, like: Array) -> Mapping[str, Array]:
        """These arrays where `like` lives."""
        if not on_device(like) or not self:
            return self
        cupy = array_module(like)
        with _uploading:
            if (gpu := (cupy, cupy.cuda.Device().id)) not in self._copies:
                # Other streams will read them without waiting for this one.
                copies = uploaded(like, *self.values(), blocking=True)
                self._copies[gpu] = dict(zip(self, copies, strict=True))
        return self._copies[gpu]


@cache
def _table(make: Callable[..., HostArray], arguments: tuple[Any, ...]) -> BroadcastArrays:
    return BroadcastArrays({"table": make(*arguments)})


def table(like: Array, make: Callable[..., HostArray], *arguments: Any) -> Array:
    """The constant `make(*arguments)`, where `like` lives."""
    return _table(make, arguments).beside(like)["table"]
