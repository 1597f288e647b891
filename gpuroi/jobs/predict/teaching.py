"""The end of a run that found untaught tumor: which slides have it, and the command that teaches it."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from gpuroi.errors import Message
from gpuroi.jobs.predict.request import Request
from gpuroi.results.folder import kept_model
from gpuroi.results.result import Result
from gpuroi.results.untaught import is_flagged_as_untaught
from gpuroi.slides.finding import SlideRef

_MOST_NAMED = 5
_log = logging.getLogger("gpuroi")


def _shortened(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _label_command(request: Request, refs: Sequence[SlideRef], folder: Path) -> Message:
    """For all of the run's slides, since a model from answers is made for the slides that it is shown."""
    assert request.model
    slides = list(dict.fromkeys(_shortened(ref.source or ref.path) for ref in refs))
    project = _shortened(folder.parent / f"{folder.name}-answers-{request.model.hash[:6]}")
    options: dict[str, str | float] = {"model": _shortened(kept_model(folder, request.model.hash))}
    options["results"] = _shortened(folder)
    if request.run.mpp:
        options["mpp"] = request.run.mpp
    if request.decoder:
        options["reader"] = request.decoder
    if request.model.encoder_folder:
        options["encoder_folder"] = _shortened(request.model.encoder_folder)
    words = ["gpuroi", "label", *slides, "-o", project]
    for name, value in options.items():
        words += ["--" + name.replace("_", "-"), str(value)]
    keywords = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return Message(shlex.join(words), f"gpuroi.label({slides!r}, {project!r}, {keywords})")


def _area_mm2(result: Result) -> float:
    return result.measured.get("untaught_tumor_area_mm2") or 0


def _named(result: Result) -> str:
    return f"{result.slide} ({_area_mm2(result):,.2f} mm²)" if result.mpp else result.slide


def warn_of_untaught_tumor(
    request: Request, refs: Sequence[SlideRef], results: Sequence[Result], folder: Path
) -> None:
    flagged = sorted(filter(is_flagged_as_untaught, results), key=_area_mm2, reverse=True)
    if not flagged or not request.model:
        return
    names = ", ".join(map(_named, flagged[:_MOST_NAMED])) + (", …" if flagged[_MOST_NAMED:] else "")
    _log.warning(
        "on %d of %d slide(s), some of what is called tumor is unlike the tumor that the model was taught, "
        "and may not be tumor: %s. To teach it, run:\n%s",
        len(flagged),
        len(results),
        names,
        _label_command(request, refs, folder),
    )
