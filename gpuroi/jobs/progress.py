"""How far a job has come. The command line may swap the plain lines for a bar."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from time import monotonic

Advance = Callable[[float], None]
"""Called, from any thread, with the amount of work just finished."""

Display = Callable[[str, float], AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LINES = 10
_LEAST_SHARE_TO_ESTIMATE = 0.02
"""Before this, the time so far is mostly that of starting up."""
_log = logging.getLogger("gpuroi")


@contextmanager
def plain_lines(title: str, total: float) -> Iterator[Advance]:
    started = last_line = monotonic()
    done = 0.0
    lock = threading.Lock()

    def advance(amount: float) -> None:
        nonlocal done, last_line
        with lock:
            done += amount
            now = monotonic()
            if now - last_line >= _SECONDS_BETWEEN_LINES and 0 < done < total:
                last_line = now
                left = timedelta(seconds=round((now - started) * (total - done) / done))
                estimate = f", about {left} left" if done >= _LEAST_SHARE_TO_ESTIMATE * total else ""
                _log.info("%s: %d%%%s", title, 100 * done / total, estimate)

    yield advance


display: ContextVar[Display] = ContextVar("display", default=plain_lines)


def track(title: str, total: float) -> AbstractContextManager[Advance]:
    """Show the progress of `total` units of work: `with track("Reading", 9) as advance: advance(1)`."""
    return display.get()(title, total)
