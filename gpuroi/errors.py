"""Errors that a user can act on, and messages in their two wordings: for the command line, and for Python.

Each message is one line: the file, the cause and the way out.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from string import Formatter
from typing import Any, LiteralString, Self


class Message(str):
    """Text as the command line shows it and files store it. `in_python` is its wording for Python.

    `str`, `+` and `join` keep both wordings. An f-string keeps only the first.
    """

    in_python: str

    def __new__(cls, text: str, in_python: str | None = None) -> Self:
        message = super().__new__(cls, text)
        message.in_python = in_python or text
        return message

    def __str__(self) -> Self:
        return self

    def __add__(self, other: str) -> "Message":
        return Message("").join([self, other])

    def __radd__(self, other: str) -> "Message":
        return Message("").join([other, self])

    def join(self, parts: Iterable[str]) -> "Message":
        return Message(super().join(parts := list(parts)), super().join(map(in_python, parts)))


def in_python(said: Any) -> Any:
    """A message or an error's, worded for Python. Anything else stays as it is."""
    return getattr(str(said) if isinstance(said, GpuroiError) else said, "in_python", said)


def changed(text: str, change: Callable[[str], str]) -> str:
    """Apply a change to each of a message's wordings."""
    return Message(change(text), change(in_python(text))) if isinstance(text, Message) else change(text)


def _named(blank: str) -> Message:
    if blank.endswith("()"):
        return Message(f"`gpuroi {blank[:-2]}`", f"`gpuroi.{blank[:-2]}`")
    name, _, value = blank.partition("=")
    flag = "-o" if name == "output" else "--" + name.replace("_", "-")
    if value in ("", "True"):
        return Message(flag, blank)
    is_literal = value.isdigit() or value == "%d" or value.startswith("'")
    return Message(f"{flag} {value}", blank if is_literal else f'{name}="{value}"')


def worded(template: str, *values: object) -> Message:
    """A message that names options, as {mpp=}, {tma=True} or {device=cpu}, or commands, as {doctor()}.

    `values` fill in %s and the like afterwards. They may be messages or errors, or a user's own text.
    """
    names = {blank: _named(blank) for _, blank, _, _ in Formatter().parse(template) if blank}
    text = template.format_map(names)
    python = template.format_map({blank: name.in_python for blank, name in names.items()})
    return Message(text % values, python % tuple(map(in_python, values))) if values else Message(text, python)


@contextmanager
def called_from_python(rename: Callable[[str], str] = str) -> Iterator[None]:
    """Word a block's errors and log lines for Python. `rename` gives temporary files the caller's names."""

    def reword(line: logging.LogRecord) -> bool:
        if isinstance(line.args, tuple):
            line.msg, line.args = in_python(line.msg), tuple(map(in_python, line.args))
        if (renamed := rename(text := line.getMessage())) != text:
            line.msg, line.args = renamed, ()
        return True

    logging.getLogger("gpuroi").addFilter(reword)
    try:
        yield
    except GpuroiError as error:
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, GpuroiError):
                cause.args = (rename(str(in_python(cause))),)
            cause = cause.__cause__
        raise
    finally:
        logging.getLogger("gpuroi").removeFilter(reword)


class GpuroiError(Exception):
    """The base of every error that is shown without a traceback."""

    exit_status = 1

    def __init__(self, cause: str, way_out: LiteralString = "") -> None:
        """`way_out` is a template for `worded`, and follows the cause after a semicolon."""
        super().__init__(cause + "; " + worded(way_out) if way_out else cause)


class UsageError(GpuroiError, ValueError):
    """The call was wrong: an option, a model, a set of labels or an output path."""

    exit_status = 2


class UnknownKeywordError(UsageError, TypeError):
    """A function was given a keyword that it does not have."""


class UnknownSlideError(UsageError, KeyError):
    """No result has this name."""

    __str__ = UsageError.__str__


class MissingExtraError(UsageError, ImportError):
    """The call needs one of gpuroi's extras, which is not installed."""


class DeviceError(UsageError):
    """The device that was asked for cannot be used."""


class EncoderError(UsageError):
    """A pretrained network's files or packages are missing or wrong. No slide is at fault."""


class InputError(GpuroiError):
    """One slide, or a file that belongs to it, cannot be used. The rest of a batch goes on."""


class NotASlideError(InputError):
    """The file is not an image of a kind that gpuroi reads."""


class BrokenSlideError(InputError):
    """The file is a slide, but part of it is missing or cannot be decoded."""


class UnfamiliarError(InputError):
    """The slide has another stain than the model's, or is not histology."""


class OutputError(GpuroiError):
    """A result could not be written."""


class WorkerCrashError(InputError):
    """A task ended its worker's process again when it had the cluster to itself. It names no file."""


class ClusterLostError(GpuroiError):
    """The scheduler or every worker has gone, or a worker is unfit. No slide is at fault."""


class GpuFaultError(ClusterLostError):
    """CUDA has failed in this process, perhaps for good."""
