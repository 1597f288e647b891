"""What pretrained networks need from outside: the optional PyTorch, and a hub that may never answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TypeVar

from gpuroi.errors import EncoderError
from gpuroi.ops.device import first_line

HUB_TIMEOUT_S = 15.0

_Answer = TypeVar("_Answer")


def require(purpose: str, *packages: str) -> None:
    """Raise unless PyTorch and these packages are installed. It imports none, as that takes seconds."""
    if missing := [name for name in ("torch", *packages) if not find_spec(name)]:
        raise EncoderError(purpose + f" needs {' and '.join(missing)}; run pip install 'gpuroi[torch]'")


def ask_hub(question: Callable[[], _Answer]) -> _Answer:
    """The answer, or TimeoutError. A socket's own limit starts anew for each of a host's dozen addresses."""
    answer: Future[_Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(HUB_TIMEOUT_S)


def download_failure(error: Exception) -> str:
    """Why a download failed, in one line."""
    is_silent = isinstance(getattr(error, "reason", error), TimeoutError)
    return f"no answer for {HUB_TIMEOUT_S:g} s" if is_silent else first_line(error)
