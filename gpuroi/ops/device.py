"""Choosing between the GPU and the CPU."""

import os
import socket
from importlib import import_module

from gpuroi.errors import DeviceError, UsageError, worded
from gpuroi.ops.arrays import Device

OLDEST_FOR_CUDA_13 = (7, 5)


def first_line(error: BaseException) -> str:
    """The gist of a CUDA library's error, whose text may be a banner of many lines."""
    lines = (line.strip() for line in str(error).splitlines())
    return next((line for line in lines if any(map(str.isalpha, line))), type(error).__name__)


def gpu_label() -> str:
    """Names this process's GPU without asking CUDA, which may have failed. dask-cuda lists it first."""
    return f"GPU {os.environ.get('CUDA_VISIBLE_DEVICES', '0').partition(',')[0]} of {socket.gethostname()}"


def _gpu_name() -> str:
    """The current GPU's name, once it has compiled and run a kernel."""
    try:
        cupy = import_module("cupy")
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            raise DeviceError("CuPy is not installed") from error
        raise DeviceError(f"CuPy does not load ({first_line(error)})") from error
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            raise RuntimeError("no GPU is visible")
        gpu = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    except Exception as error:
        raise DeviceError(f"CuPy finds no usable GPU or driver ({first_line(error)})") from error
    name: str = gpu["name"].decode()
    if (gpu["major"], gpu["minor"]) < OLDEST_FOR_CUDA_13 and cupy.cuda.runtime.runtimeGetVersion() >= 13_000:
        raise DeviceError(f"CUDA 13 cannot compile for a {name}, which needs gpuroi's extra cu12 instead")
    try:
        # CuPy compiles this, so a missing NVRTC or header shows here and not in the middle of a slide.
        cupy.arange(2).get()
    except Exception as error:
        raise DeviceError(f"CuPy cannot run a kernel ({first_line(error)})") from error
    return name


def choose_device(requested: str = "auto") -> tuple[Device, str]:
    """The device for this process, and why: the GPU's name, or what stands in its way.

    This starts CUDA, so call it in the process that does the work.
    """
    if requested not in ("auto", "cpu", "cuda"):
        raise UsageError(worded("{device=} must be one of auto, cpu, cuda, not %r", requested))
    if requested == "cpu":
        return "cpu", "as asked"
    try:
        return "cuda", _gpu_name()
    except DeviceError as error:
        if requested == "auto":
            return "cpu", str(error)
        raise DeviceError(worded("{device=cuda}: %s; run {doctor()}, or use {device=cpu}", error)) from error
