"""Starting a Dask cluster on this machine's GPUs or CPUs, or joining one that is running."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from typing import Any

import dask.config
import distributed
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuroi.errors import DeviceError, GpuroiError, UsageError
from gpuroi.files.scratch import ScratchFolder
from gpuroi.ops.device import first_line
from gpuroi.runtime import dask_tasks
from gpuroi.runtime.layout import WorkerLayout
from gpuroi.runtime.processes import WORKER_ENVIRONMENT, caller_left_alone, ctrl_c_held_back, start_method

_PEM = serialization.Encoding.PEM
_PRELOAD = [dask_tasks.__name__]
LOCAL_ARGUMENTS = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    # Even without a dashboard the scheduler serves HTTP, by default on every interface.
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    # A tile's arrays are nothing that Dask can spill, so a worker that paused at a limit would never resume.
    "memory_limit": 0,
    "silence_logs": logging.CRITICAL + 1,
}

# Dask keeps each connection's last 1000 messages, and ours hold a slide's files.
_CLIENT_CONFIG: dict[str, object] = {"distributed.admin.low-level-log-length": 1}
# A slide's outlines can be large, and the warning's advice is nothing that a user could follow.
_CLIENT_CONFIG["distributed.admin.large-graph-warning-threshold"] = "1GB"

_LOCAL_CONFIG = _CLIENT_CONFIG | {
    "distributed.scheduler.allowed-failures": 1,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.admin.tick.interval": "500ms",
    # Dask would close for good a worker that takes over 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "1 day",
    # It only feeds the dashboard, and most of its errors would stop the cluster, even one on the CPU.
    "distributed.diagnostics.nvml": False,
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in WORKER_ENVIRONMENT.items()},
}


def new_security() -> distributed.Security:
    """A cluster's TLS key. `Security.temporary` takes RSA, whose key and handshakes slow every start."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=gpuroi")
    signed = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now)
        .not_valid_after(now + timedelta(days=365))
        .sign(key, hashes.SHA256())
    )
    certificate = signed.public_bytes(_PEM).decode()
    secret = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
    roles = "client", "scheduler", "worker"
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=certificate,
        **{f"tls_{role}_cert": certificate for role in roles},
        **{f"tls_{role}_key": secret for role in roles},
    )


def _dealing_over(gpus: int) -> Any:
    """dask-cuda's cluster, with any number of workers on a GPU, and without what it adds to each.

    Its additions import cuDF, which takes a second and replaces CuPy's memory pool; pin the worker to the
    CPUs beside its GPU, however few; and ask NVML about the GPU, to spill arrays that no task returns.
    """
    dask_cuda = import_module("dask_cuda")

    class SharingCluster(dask_cuda.LocalCUDACluster):  # type: ignore[misc, name-defined]
        def __init__(self, **options: Any) -> None:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES") or range(gpus)
            super().__init__(visible, device_memory_limit=0, data={}, **options)

        def new_worker_spec(self) -> dict[int, Any]:
            number = len(self.worker_spec)
            visible = dask_cuda.utils.cuda_visible_devices(number % gpus, self.cuda_visible_devices)
            own = {"env": {"CUDA_VISIBLE_DEVICES": visible}, "preload": _PRELOAD, "preload_argv": []}
            return {number: self.new_spec | {"options": self.new_spec["options"] | own}}

    return SharingCluster


@contextmanager
def local_cluster(layout: WorkerLayout, device: str = "auto") -> Iterator[Any]:
    """A client of a cluster that nobody else can use."""
    workers, threads, gpus = layout
    with caller_left_alone(), ExitStack() as stack:
        try:
            kind = _dealing_over(gpus) if gpus else distributed.LocalCluster
            # Workers import from their folder. Dask's own lies under a name that anyone could have taken.
            scratch = str(stack.enter_context(ScratchFolder()))
            own = {
                "temporary-directory": scratch,
                "distributed.worker.multiprocessing-method": start_method(),
            }
            stack.enter_context(dask.config.set(_LOCAL_CONFIG | own | {dask_tasks.DEVICE_SETTING: device}))
            # Or Dask would import pandas here, to put it on a list of its own for the fork server.
            distributed.utils._forkserver_preload_set = True
            options = {"n_workers": workers, "threads_per_worker": threads, "preload": _PRELOAD}
            # A scheduler runs any code that it is sent, and every user of the machine can reach its port.
            security = new_security()
            with ctrl_c_held_back():
                cluster = stack.enter_context(kind(security=security, **options, **LOCAL_ARGUMENTS))
                client = distributed.Client(cluster, set_as_default=False, direct_to_workers=True)
                stack.enter_context(client)
        except Exception as error:
            if gpus:
                way_out = "see {doctor()}, or give {workers=1} to use one GPU"
                raise DeviceError(f"dask-cuda did not start ({first_line(error)})", way_out) from error
            raise GpuroiError(
                f"the workers did not start ({first_line(error)})", "try fewer {workers=}"
            ) from error
        yield client


@contextmanager
def running_cluster(scheduler: str) -> Iterator[Any]:
    """Join the scheduler at an address, or the one that a scheduler file names."""
    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    if is_file and not Path(scheduler).is_file():
        raise UsageError(
            f"{scheduler}: no such scheduler file; start `dask scheduler --scheduler-file` first"
        )
    where = {"scheduler_file" if is_file else "address": scheduler}
    try:
        with dask.config.set(_CLIENT_CONFIG):
            client = distributed.Client(**where, set_as_default=False)
    except (OSError, TypeError, ValueError) as error:
        raise UsageError(
            f"{scheduler}: no Dask scheduler answers there ({error})", "check {scheduler=}"
        ) from error
    # Dask would add a traceback to our one line if the scheduler goes away.
    dask_log = logging.getLogger("distributed.client")
    level = dask_log.level
    dask_log.setLevel(logging.CRITICAL)
    try:
        with client:
            yield client
    finally:
        dask_log.setLevel(level)
