"""`gpuroi label`: answering squares in the browser, while the model is refitted."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from gpuroi.app.label.site import LabelPage, closing_of
from gpuroi.app.server import Server, print_closing, serving
from gpuroi.jobs.suggest.command import open_labelling
from gpuroi.models.base import Model
from gpuroi.settings.run import ServerOptions, split_options

_Slides = Sequence[Path | str] | Path | str
_Model = Model | Path | str | None


@contextmanager
def open_label(slides: _Slides, output: Path | str, model: _Model = None, **options: Any) -> Iterator[Server]:
    """Serve the page while the block runs. `options` are those of the server and of `open_labelling`."""
    own = {each.name: options.pop(each.name, None) for each in fields(ServerOptions)}
    [settings], work = split_options(own, ServerOptions), None
    try:
        with (
            open_labelling(slides, output, model, **options) as running,
            serving(LabelPage(running).site(), settings) as server,
        ):
            work = running
            yield server
    finally:
        if work:  # Also after Ctrl-C. By now the model has learned the last answer.
            print_closing(partial(closing_of, work))
