"""`gpuroi review`: a folder's results over their slides, to accept, reject and correct."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuroi.app.review.site import Review
from gpuroi.app.server import Server, print_closing, serving
from gpuroi.errors import GpuroiError, UsageError
from gpuroi.results.folder import ResultFolder, clear_abandoned
from gpuroi.results.overview import write_overview
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import Result, read_results
from gpuroi.results.verdicts import VERDICTS_FILE
from gpuroi.settings.app import ServerOptions
from gpuroi.settings.run import split_options
from gpuroi.slides.finding import find_slides
from gpuroi.slides.parts import name_key

_Slides = Sequence[Path | str] | Path | str
_TABLES_LAG_S = 1.0

_log = logging.getLogger("gpuroi")


def _slide_paths(folder: Path, results: Sequence[Result], slides: _Slides) -> list[Path]:
    given = {name_key(ref.name): ref.path for ref in find_slides(slides, [folder])[0]} if slides else {}
    return [
        given.get(name_key(result.slide)) or Path(ResultFolder(folder, result.slide).last_seen(result))
        for result in results
    ]


@contextmanager
def _keeping_tables(folder: Path) -> Iterator[Callable[[], None]]:
    """Yields a call that has the tables written soon. Many calls in a row cause one writing."""
    is_due, is_ending = threading.Lock(), threading.Event()

    def write() -> None:
        is_ending.wait(_TABLES_LAG_S)
        is_due.release()
        try:
            write_overview(folder)
        except GpuroiError as error:
            _log.warning("%s; the verdicts are saved, and gpuroi report brings the tables up to date", error)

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


@contextmanager
def open_review(folder: Path | str, slides: _Slides = (), **options: Any) -> Iterator[Server]:
    """Serve the page while the block runs. `slides` says where they are now, if they have moved."""
    [settings], folder = split_options(options, ServerOptions), Path(folder)
    clear_abandoned(folder)
    if not (results := read_results(folder)) and (results := read_results(folder / PREDICTIONS_FOLDER)):
        folder /= PREDICTIONS_FOLDER
    if not results:
        raise UsageError(f"{folder}: no results here; give a folder that predict or measure wrote")
    paths = _slide_paths(folder, results, slides)
    with _keeping_tables(folder) as write_tables:
        work = Review(folder, results, paths, write_tables)
        with serving(work.site(), settings) as server:
            try:
                yield server
            finally:  # Also after Ctrl-C.
                print_closing(work.closing())


def review(folder: Path | str, slides: _Slides = (), **options: Any) -> None:
    """Serve the page until it is finished there."""
    with open_review(folder, slides, **options) as server:
        server.wait()
