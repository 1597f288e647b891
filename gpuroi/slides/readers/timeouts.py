"""The errors of a failed read, and the decoding threads, which give each a time limit and one more try."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from gpuroi.errors import BrokenSlideError, GpuroiError, NotASlideError
from gpuroi.settings import limits

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_RETRY_PAUSE_S = 0.2
_idle_threads: list[SimpleQueue[Any]] = []
os.register_at_fork(after_in_child=_idle_threads.clear)


def broken(path: Path, cause: str) -> BrokenSlideError:
    return BrokenSlideError(f"{path}: {cause}; copy or export the file again")


def unsupported(path: Path, what: str) -> NotASlideError:
    return NotASlideError(f"{path}: {what} is not supported; export it as OME-TIFF")


@contextmanager
def extra_needed(path: Path, extra: str) -> Iterator[None]:
    """Around the import of a reader whose library is optional."""
    try:
        yield
    except ModuleNotFoundError:
        raise NotASlideError(
            f"{path}: reading it needs gpuroi's extra {extra}; run pip install 'gpuroi[{extra}]'"
        ) from None


@contextmanager
def damage_reported(path: Path, what: str) -> Iterator[None]:
    """Decoders raise all kinds of exceptions for a damaged file."""
    try:
        yield
    except (GpuroiError, MemoryError):
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise broken(path, f"{what} ({cause or ' '.join(str(error).split()) or repr(error)})") from error


def _serve(inbox: SimpleQueue[Any]) -> None:
    while True:
        work, done = inbox.get()
        work()
        del work  # It holds a window's pixels.
        _idle_threads.append(inbox)
        done.put(None)


def _idle_thread() -> SimpleQueue[Any]:
    """Its inbox. A read that hangs cannot be interrupted, so it is a daemon and another takes over."""
    try:
        return _idle_threads.pop()
    except IndexError:
        inbox: SimpleQueue[Any] = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="gpuroi-decoder", daemon=True).start()
        return inbox


def read_each(path: Path, read: Callable[[_Item], None], items: Sequence[_Item], threads: int) -> None:
    """Call `read` on every item, on up to `threads` threads."""
    waiting = deque(items)
    errors: list[BaseException] = []

    def work() -> None:
        while not errors:
            try:
                item = waiting.popleft()
            except IndexError:
                return
            try:
                try:
                    read(item)
                except BrokenSlideError:  # a network drive may have dropped out for a moment
                    time.sleep(_RETRY_PAUSE_S)
                    read(item)
            except BaseException as error:
                errors.append(error)

    done: SimpleQueue[None] = SimpleQueue()
    working = min(threads, len(items))
    try:
        for _ in range(working):
            _idle_thread().put((work, done))
        while working:
            left = len(waiting)
            try:
                done.get(timeout=limits.READ_TIMEOUT_S)
                working -= 1
            except Empty:
                if len(waiting) == left:
                    raise BrokenSlideError(
                        f"{path}: a read did not return in {limits.READ_TIMEOUT_S:g} s; check its drive"
                    ) from None
    finally:
        waiting.clear()
    if errors:
        raise errors[0]


def read_one(path: Path, read: Callable[[], _Result]) -> _Result:
    """The result of `read()`, under the time limit."""
    results: list[_Result] = []
    read_each(path, lambda _: results.append(read()), [None], 1)
    return results[0]
