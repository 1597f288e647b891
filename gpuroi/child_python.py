"""Calling functions in another Python process, whose imports and crashes cannot harm this one.

It is a plain child rather than a `multiprocessing` one, which would run a user's script again.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any


class ChildPython(Popen[bytes]):
    def __init__(self) -> None:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-Pm", __name__]
        super().__init__(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment)

    def start(self, function: Callable[..., Any], *arguments: Any) -> None:
        assert self.stdin
        with suppress(OSError):  # `result` says that it has died.
            pickle.dump((function, arguments), self.stdin)
            self.stdin.flush()

    def result(self) -> Any:
        """Wait for the call that was started. ChildProcessError says in one line why it failed."""
        assert self.stdout
        try:
            result, failure = pickle.load(self.stdout)
        except (EOFError, pickle.UnpicklingError):
            failure = f"it crashed its process, with status {self.wait()}"
        if failure:
            raise ChildProcessError(failure)
        return result

    def close(self) -> None:
        self.kill()
        self.communicate()


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some packages log to standard output.
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply: tuple[Any, str] = function(*arguments), ""
        except Exception as error:
            reply = None, f"{type(error).__name__}: {error}".splitlines()[0]
        pickle.dump(reply, replies)
        replies.flush()
