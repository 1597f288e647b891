"""cuML in a process of its own: cuCIM can crash in a process that has imported it.

This is a plain child rather than a `multiprocessing` one, which would run a user's script again.
"""

import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from gpuroi.errors import DeviceError, worded

_log = logging.getLogger("gpuroi")
_failure: str | None = None


@cache
def _child() -> "subprocess.Popen[bytes]":
    _log.info("Fitting with cuML.")
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen([sys.executable, "-Pm", __name__], env=environment, **pipes)


def stop() -> None:
    """End the child, if there is one, and so free its GPU memory. The next call tries cuML afresh."""
    global _failure
    _failure = None
    if _child.cache_info().currsize:
        _child().kill()
        _child().communicate()
        _child.cache_clear()


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """Raises DeviceError where cuML fails, as it does while a worker holds a GPU in exclusive mode."""
    global _failure
    if _failure is None:
        child = _child()
        assert child.stdin and child.stdout
        try:
            pickle.dump((function, arguments), child.stdin)
            child.stdin.flush()
            result, _failure = pickle.load(child.stdout)
        except (EOFError, OSError):
            _failure = "its process died"
        if _failure is None:
            return result
        _log.warning(
            worded("cuML cannot be used (%s), so scikit-learn fits the model; see {doctor()}"), _failure
        )
    raise DeviceError(f"cuML cannot be used ({_failure})")


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # cuML logs to standard output
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = function(*arguments), None
        except Exception as error:
            reply = None, f"{type(error).__name__}: {error}".splitlines()[0]  # type: ignore[assignment]
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
