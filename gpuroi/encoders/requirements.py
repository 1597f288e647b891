"""What pretrained networks need from outside: the optional PyTorch, and a hub that may never answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TypeVar

from gpuroi.errors import EncoderError

_Answer = TypeVar("_Answer")


def require(purpose: str, *packages: str) -> None:
    """Without importing them, which takes seconds."""
    if missing := [name for name in ("torch", *packages) if not find_spec(name)]:
        raise EncoderError(f"{purpose} needs {' and '.join(missing)}; run pip install 'gpuroi[torch]'")


def answered(question: Callable[[], _Answer], within_s: float) -> _Answer:
    """A socket's time limit starts anew for each of a host's dozen addresses, so a thread does the asking."""
    answer: Future[_Answer] = Future()

    def ask() -> None:
        try:
            answer.set_result(question())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(within_s)
