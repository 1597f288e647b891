"""What goes on beside the review page: writing the tables, and refitting."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gpuroi.errors import GpuroiError, worded
from gpuroi.results.overview import write_overview
from gpuroi.results.verdicts import VERDICTS_FILE

_TABLES_LAG_S = 1.0

_log = logging.getLogger("gpuroi")


@contextmanager
def keeping_tables(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields a call that has the tables written soon. Many calls in a row cause one writing."""
    is_due, is_ending = threading.Lock(), threading.Event()

    def write() -> None:
        is_ending.wait(_TABLES_LAG_S)
        is_due.release()
        try:
            write_overview(folder)
        except GpuroiError as error:
            _log.warning(worded("%s; the verdicts are saved, and {report()} updates the tables", error))

    def ask() -> None:
        if is_due.acquire(blocking=False):
            writer.submit(write)

    with ThreadPoolExecutor(1) as writer:
        try:
            if (folder / VERDICTS_FILE).exists():  # An earlier review may have been killed.
                ask()
            yield ask
        finally:
            is_ending.set()


class RefitState(NamedTuple):
    message: str = ""
    is_running: bool = False
    has_failed: bool = False


class Refitting:
    """Runs `gpuroi refit` on a thread, one at a time."""

    def __init__(self, folder: Path, slides: Sequence[Path]) -> None:
        self.state = RefitState()
        self._folder, self._slides = folder, slides
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        if not self.state.is_running:
            self.state = RefitState("Refitting. Each slide's new result shows when it is ready.", True)
            self._thread = threading.Thread(target=self._run, name="gpuroi-refit", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        try:
            from gpuroi.jobs.refit import refit  # Its imports would slow the page's start.

            refit(self._folder, slides=self._slides)
            self.state = RefitState("These are the refitted model's results. The earlier model is kept.")
        except Exception as error:
            _log.error("%s", error, exc_info=not isinstance(error, GpuroiError | OSError))
            self.state = RefitState(f"The refit failed: {error}", has_failed=True)

    def wait(self) -> None:
        if self._thread and self.state.is_running:
            _log.info(worded("Waiting for the refit to end. If you stop it, run {refit()} later."))
            self._thread.join()
