"""cuML in a process of its own: cuCIM can crash in a process that has imported it."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

from gpuroi.child_python import ChildPython
from gpuroi.errors import DeviceError, worded

_log = logging.getLogger("gpuroi")
_failure: str | None = None


@cache
def _child() -> ChildPython:
    _log.info("Fitting with cuML.")
    return ChildPython()


def stop() -> None:
    """End the child, if there is one, and so free its GPU memory. The next call tries cuML afresh."""
    global _failure
    _failure = None
    if _child.cache_info().currsize:
        _child().close()
        _child.cache_clear()


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Raises DeviceError where cuML fails, as it does while a worker holds a GPU in exclusive mode."""
    global _failure
    if _failure is None:
        _child().start(function, *arguments)
        try:
            return _child().result()
        except ChildProcessError as error:
            _failure = str(error)
        warning = worded("cuML cannot be used (%s), so scikit-learn fits the model; see {doctor()}", _failure)
        _log.warning("%s", warning)
    raise DeviceError(f"cuML cannot be used ({_failure})")
