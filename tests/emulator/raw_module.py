"""A stand-in for cupy.RawModule that checks what a GPU would let pass, or fail on much later."""

import ctypes
import itertools
import math
import operator
import threading
from functools import cached_property

import numpy as np

from tests.emulator.build import kernel_library, runtime
from tests.emulator.device_array import ndarray, traffic

_MAX_GRID = (2**31 - 1, 65535, 65535)
_MAX_BLOCK = (1024, 1024, 64)
_PYTHON_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64}
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel or its launch is wrong."""


class _Parameter(ctypes.Structure):
    _fields_ = (("is_pointer", ctypes.c_int), ("kind", ctypes.c_int), ("bytes", ctypes.c_int))

    @property
    def dtype(self):
        return np.dtype(f"{chr(self.kind)}{self.bytes}")

    def packed(self, argument):
        """The bytes that CuPy would pass, if they are what the kernel expects."""
        if self.is_pointer:
            return self._address(argument).to_bytes(8, "little")
        if type(argument) in _PYTHON_SCALARS:
            argument = _PYTHON_SCALARS[type(argument)](argument)
        if not isinstance(argument, np.generic | np.ndarray) or argument.size != 1:
            raise TypeError(f"must be a scalar of type {self.dtype}")
        is_struct = self.dtype.kind == argument.dtype.kind == "V" and argument.nbytes == self.bytes
        if argument.dtype != self.dtype and not is_struct:
            raise TypeError(f"must be {self.dtype}, not {argument.dtype}")
        return argument.tobytes()

    def _address(self, argument):
        if type(argument) is int and argument == 0:
            return 0
        if not isinstance(argument, ndarray):
            raise TypeError(f"must be a device array, not {type(argument).__name__}")
        if not argument.flags.c_contiguous:
            raise TypeError("is not contiguous")
        flags_as_bytes = {argument.dtype.name, self.dtype.name} == {"bool", "uint8"}
        if self.dtype.kind != "V" and argument.dtype != self.dtype and not flags_as_bytes:
            raise TypeError(f"must be an array of {self.dtype}, not {argument.dtype}")
        return argument.data.ptr if argument.size else 0


class RawModule:
    def __init__(self, *, code, options=()):
        self._code = code
        self._defines = tuple(option for option in options if option.startswith("-D"))

    @cached_property
    def _library(self):
        with _one_launch_at_a_time:
            return kernel_library(self._code, self._defines)

    def get_function(self, name):
        if not hasattr(self._library, name):
            raise KernelFault(f'there is no extern "C" kernel named {name}')
        return _Kernel(self._library, name)


class _Kernel:
    def __init__(self, library, name):
        self._library, self._name = library, name
        signature = library[f"emulator_signature_{name}"]
        signature.restype = ctypes.POINTER(_Parameter)
        self._parameters = list(itertools.takewhile(lambda parameter: parameter.kind, signature()))

    def __call__(self, grid, block, arguments):
        grid, block = self._extent("grid", grid, _MAX_GRID), self._extent("block", block, _MAX_BLOCK)
        max_threads = self._library[f"emulator_max_threads_{self._name}"]()
        if math.prod(block) > max_threads:
            self._fault(f"a block of {math.prod(block)} threads is over the limit of {max_threads}")
        if len(arguments) != len(self._parameters):
            self._fault(f"takes {len(self._parameters)} arguments, not {len(arguments)}")
        buffers = []
        for number, (parameter, argument) in enumerate(zip(self._parameters, arguments, strict=True), 1):
            try:
                buffers.append(ctypes.create_string_buffer(parameter.packed(argument), parameter.bytes + 32))
            except TypeError as error:
                self._fault(f"argument {number} {error}")
        if message := self._run(grid, block, buffers):
            self._fault(message.decode())
        for number, argument in enumerate(arguments, 1):
            if isinstance(argument, ndarray) and not argument.allocation.is_intact():
                self._fault(f"overrun: wrote just outside argument {number}")

    def _fault(self, message):
        raise KernelFault(f"{self._name}: {message}")

    def _extent(self, what, sizes, limits):
        padded = (*map(operator.index, sizes), 1, 1)[:3]
        if not 1 <= len(sizes) <= 3 or not all(1 <= n <= top for n, top in zip(padded, limits, strict=True)):
            self._fault(f"the {what} {sizes} is outside the limit of {limits}")
        return padded

    def _run(self, grid, block, buffers):
        launch, find_shared = runtime().emulator_launch, self._library.emulator_shared
        launch.restype, find_shared.restype = ctypes.c_char_p, ctypes.c_void_p
        shared_bytes = ctypes.c_size_t()
        shared = ctypes.c_void_p(find_shared(ctypes.byref(shared_bytes)))
        with _one_launch_at_a_time:
            traffic["launches"] += 1
            return launch(
                self._library[f"emulator_entry_{self._name}"],
                (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers)),
                (ctypes.c_uint * 3)(*grid),
                (ctypes.c_uint * 3)(*block),
                shared,
                shared_bytes,
                ctypes.c_uint64(traffic["launches"]),
            )
