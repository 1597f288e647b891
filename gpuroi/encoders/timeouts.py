"""Asking a hub that may never answer."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Answer = TypeVar("_Answer")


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
