"""Which parts of the GPU stack work here. Each is tried in its own process, as a broken one may crash it."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, NamedTuple

import numpy as np

from gpuroi.child_python import ChildPython
from gpuroi.errors import DeviceError, worded
from gpuroi.files.scratch import ScratchFolder
from gpuroi.ops.device import OLDEST_FOR_CUDA_13, choose_device, first_line
from gpuroi.settings.run import METHODS

_TIMEOUT_SECONDS = 600


class Finding(NamedTuple):
    part: str
    state: Literal["works", "missing", "fails", "not run"]
    detail: str

    def __str__(self) -> str:
        return f"{self.part:<10} {self.state:<8} {self.detail}"


def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None


def driver_version() -> tuple[int, int] | None:
    """The newest CUDA that the installed driver supports."""
    version = ctypes.c_int()
    if driver := _driver():
        driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def compute_capability() -> tuple[int, int]:
    """Of the first GPU."""
    major, minor = map(ctypes.c_int, OLDEST_FOR_CUDA_13)
    if (driver := _driver()) and not driver.cuInit(0):
        driver.cuDeviceComputeCapability(ctypes.byref(major), ctypes.byref(minor), 0)
    return major.value, minor.value


def _try_cupy() -> str:
    device, reason = choose_device("auto")
    if device != "cuda":
        raise DeviceError(reason)
    cupy = import_module("cupy")
    return f"{cupy.__version__}, on {cupy.cuda.runtime.getDeviceCount()} × {reason}"


def _try_cucim() -> str:
    import tifffile

    cucim = import_module("cucim")
    rgb = np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8)
    with ScratchFolder() as folder:
        path = folder / "tile.tif"
        tifffile.imwrite(path, rgb, tile=(256, 256), compression="deflate", metadata=None)
        if not np.array_equal(cucim.CuImage(str(path)).read_region((0, 0), (256, 256)), rgb):
            raise DeviceError("it read a test image wrongly")
    return f"{cucim.__version__}, read a test image"


def _try_cuml() -> str:
    from gpuroi.models.fitting import estimators

    estimators.call_cuml(estimators.kmeans, "cuda", np.eye(4, dtype=np.float32), 2, 0)
    return "fitted a test codebook"


def _try_dask_cuda() -> str:
    from gpuroi.runtime.cluster import local_cluster
    from gpuroi.runtime.layout import WorkerLayout

    dask_cuda, gpus = import_module("dask_cuda"), import_module("cupy").cuda.runtime.getDeviceCount()
    with local_cluster(WorkerLayout(gpus, 1, gpus)) as client:
        return f"{dask_cuda.__version__}, started {len(client.nthreads())} worker(s)"


def _try_kernels() -> str:
    from gpuroi.jobs.doctor.self_check import disagreements, synthetic_model

    if wrong := disagreements(map(synthetic_model, METHODS)):
        raise DeviceError(f"the GPU and the CPU disagree on {', '.join(wrong)}")
    return "superpixels and both methods agree with the CPU"


class _Part(NamedTuple):
    module: str
    attempt: Callable[[], str]
    needs_gpu: bool
    without_it: str


_PARTS = {
    "CuPy": _Part("cupy", _try_cupy, False, "the kernels run on the CPU"),
    "cuCIM": _Part("cucim", _try_cucim, False, worded("{reader=cucim} cannot be used")),
    "cuML": _Part("cuml", _try_cuml, True, "scikit-learn fits the models"),
    "dask-cuda": _Part("dask_cuda", _try_dask_cuda, True, "only one GPU is used"),
    "kernels": _Part("gpuroi", _try_kernels, True, worded("use {device=cpu}")),
}


def attempt(part: str) -> Finding:
    """Try one part in this process."""
    try:
        return Finding(part, "works", _PARTS[part].attempt())
    except Exception as error:
        return Finding(part, "fails", first_line(error.__cause__ or error))


def _attempt_apart(part: str) -> Finding:
    with ThreadPoolExecutor(1) as waiting, closing(ChildPython()) as child:
        child.start(attempt, part)
        try:
            return Finding(*waiting.submit(child.result).result(_TIMEOUT_SECONDS))
        except TimeoutError:
            return Finding(part, "fails", f"no answer in {_TIMEOUT_SECONDS} s")
        except ChildProcessError as error:
            return Finding(part, "fails", str(error))


def examine() -> Iterator[Finding]:
    if version := driver_version():
        detail = f"supports CUDA {version[0]}.{version[1]}; gpuroi needs 12 or later"
        yield Finding("driver", "works" if version[0] >= 12 else "fails", detail)
    else:
        yield Finding("driver", "missing", "no NVIDIA driver was found")
    gpu_works = False
    for name, part in _PARTS.items():
        if not find_spec(part.module):
            finding = Finding(name, "missing", "not installed")
        elif part.needs_gpu and not gpu_works:
            finding = Finding(name, "not run", "needs a GPU that CuPy can use")
        else:
            finding = _attempt_apart(name)
        if name == "CuPy":
            gpu_works = finding.state == "works"
        if finding.state in ("missing", "fails"):
            finding = finding._replace(detail=worded("%s; %s", finding.detail, part.without_it))
        yield finding


def remedies(findings: list[Finding]) -> list[str]:
    """What to install, in order."""
    states = {finding.part: finding.state for finding in findings}
    has_driver = states.pop("driver") == "works"
    steps = [] if has_driver else ["To use a GPU, install an NVIDIA driver for CUDA 12 or later."]
    if "missing" in states.values() or (has_driver and "fails" in states.values()):
        is_old = (driver_version() or (13, 0))[0] == 12 or compute_capability() < OLDEST_FOR_CUDA_13
        extra = "cu12" if has_driver and is_old else "cu13"
        steps.append(f"Install the GPU packages with: pip install 'gpuroi[{extra}]'")
    return steps
