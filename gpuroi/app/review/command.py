"""`gpuroi review`: a folder's results over their slides, to accept, reject and correct."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gpuroi.app.review.background import keeping_tables
from gpuroi.app.review.site import Review
from gpuroi.app.server import Server, print_closing, serving
from gpuroi.errors import UsageError
from gpuroi.results.folder import clear_abandoned
from gpuroi.results.report.page import PREDICTIONS_FOLDER
from gpuroi.results.result import read_results
from gpuroi.settings.run import ServerOptions, split_options

_Slides = Sequence[Path | str] | Path | str


@contextmanager
def open_review(folder: Path | str, slides: _Slides = (), **options: Any) -> Iterator[Server]:
    """Serve the page while the block runs. `slides` says where they are now, if they have moved."""
    [settings], folder = split_options(options, ServerOptions), Path(folder)
    clear_abandoned(folder)
    found = next((each for each in (folder, folder / PREDICTIONS_FOLDER) if read_results(each)), None)
    if not found:
        raise UsageError(f"{folder}: no results here; give a folder that predict or measure wrote")
    moved = [Path(slides)] if isinstance(slides, Path | str) else list(map(Path, slides))
    with keeping_tables(found) as write_tables:
        work = Review(found, moved, write_tables)
        with serving(work.site(), settings) as server:
            try:
                yield server
            finally:  # Also after Ctrl-C.
                work.refitting.wait()
                print_closing(work.closing)
