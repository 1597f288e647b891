"""From finished results back to the calls that made them, so that another model can predict the same."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from gpuroi.errors import UsageError
from gpuroi.jobs.predict.command import SETTINGS, request_for, run_request
from gpuroi.jobs.predict.identity import contents_of
from gpuroi.models.base import Model
from gpuroi.results.folder import ResultFolder
from gpuroi.results.result import FAILED, Result
from gpuroi.slides.finding import SlideRef, find_slides


class Call(NamedTuple):
    slides: list[SlideRef]
    options: dict[str, Any]
    """Keywords of `predict`."""


def _input_file(stored: str, result: Result, folder: Path) -> Path:
    """Earlier releases stored the path as it was typed, in a working folder that is no longer known."""
    bases = Path.cwd(), *folder.parents, *Path(result.path).parents
    if found := next(filter(Path.exists, (base / stored for base in bases)), None):
        return found
    raise UsageError(
        f"{stored}: {result.slide} was measured with it, and it is not there; "
        "put it back, or predict again with its new place"
    )


def _options(result: Result, folder: Path) -> dict[str, Any]:
    known = {declared.name for settings in SETTINGS for declared in fields(settings)}
    options = {name: value for name, value in result.settings.items() if name in known}
    if result.model and options["threshold"] == result.model["threshold"]:
        del options["threshold"]
    if result.mpp_source == "option":
        options["mpp"] = result.mpp
    for name in filter(options.get, ("regions", "tma_map")):
        options[name] = _input_file(options[name], result, folder)
    return options


def earlier_calls(folder: Path, results: Iterable[Result], slides: Sequence[Path | str] = ()) -> list[Call]:
    """The calls of `predict` that give those of `results` that a model has finished.

    `slides` says where the slides are now, if they have moved or have other names.
    """
    folder = folder.absolute()
    given = [(ref, contents_of(ref.path)) for ref in find_slides(slides, [folder])[0]] if slides else []
    calls: dict[str, Call] = {}
    for result in (result for result in results if result.model and result.status != FAILED):
        same = [ref for ref, contents in given if contents == result.contents]
        last = SlideRef(Path(ResultFolder(folder, result.slide).last_seen(result)), result.slide)
        ref = min(same, key=lambda ref: ref.name != result.slide, default=last)
        listed_mpp = result.mpp if result.mpp_source == "list" else None
        options = _options(result, folder)
        has_own_file = any(isinstance(value, Path) and value.is_file() for value in options.values())
        key = json.dumps([options, has_own_file and ref.name], default=str, sort_keys=True)
        calls.setdefault(key, Call([], options)).slides.append(
            SlideRef(ref.path, ref.name, listed_mpp, patient=result.patient, marker=result.marker)
        )
    return list(calls.values())


def predict_again(calls: Iterable[Call], model: Model, folder: Path, **run: Any) -> list[dict[str, Any]]:
    """`run` has the options that shape no result, such as `device` and `workers`."""
    results = []
    for slides, options in calls:
        results += run_request(request_for(model, run | options), slides, folder)
    return results
