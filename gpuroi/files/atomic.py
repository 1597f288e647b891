"""Writing a file so that it appears whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import LiteralString

from gpuroi.errors import OutputError

PARTIAL_PREFIX = ".gpuroi-partial-"


def partial_in(folder: Path, suffix: str = "") -> Path:
    return folder / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{suffix}"


def clear_partials(folder: Path) -> None:
    """Whoever writes in a folder holds its lock, so what the next holder finds there is a dead run's."""
    for partial in folder.glob(f"{PARTIAL_PREFIX}*"):
        shutil.rmtree(partial, ignore_errors=True)
        with suppress(OSError):
            partial.unlink()


def flush(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix, which replaces `path` if the block succeeds.

    It replaces whatever is there. In a user's folder, write through `gpuroi.files.keeping`.
    """
    partial = partial_in(path.parent, path.suffix)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if PARTIAL_PREFIX not in str(path.parent):  # Whoever moves such a folder's files flushes them.
            flush(partial)
        partial.replace(path)
    except OSError as error:
        raise OutputError(f"{path}: cannot write it: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, contents: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(contents.encode() if isinstance(contents, str) else contents)


@contextmanager
def writing_in(folder: Path, elsewhere: LiteralString = "choose another {output=}") -> Iterator[None]:
    """Report a failed write under the folder's name, and not that of some temporary file."""
    try:
        yield
    except (OSError, OutputError) as error:
        cause = error.__cause__ if isinstance(error, OutputError) else error
        if not cause:
            raise
        reason = getattr(cause, "strerror", None) or cause
        way_out = "" if isinstance(cause, PermissionError) else "make room or "
        raise OutputError(f"{folder}: cannot write there ({reason})", way_out + elsewhere) from cause
