"""Tumor localization in histopathology slides and tissue microarrays, by superpixels.

Each command is a function of the same name, and `help(gpuroi.predict)` lists its keywords.

>>> model = gpuroi.train("slides", labels="outlines")  # doctest: +SKIP
>>> results = gpuroi.predict("study", model, "results")  # doctest: +SKIP
>>> results.slides()  # doctest: +SKIP
"""

# ruff: noqa: F403, F405
import importlib as _importlib
import typing as _typing

from gpuroi import errors as errors

__version__ = "0.4.0"
__all__ = [
    "Agreement",
    "Findings",
    "FoundCores",
    "Model",
    "Results",
    "Scores",
    "Suggestion",
    "agree",
    "block_superpixels",
    "check",
    "crossval",
    "dearray",
    "demo",
    "doctor",
    "evaluate",
    "inspect",
    "label",
    "load_model",
    "load_results",
    "measure",
    "predict",
    "refit",
    "report",
    "review",
    "slic",
    "suggest",
    "train",
]

# Imported on first use, so that `gpuroi --help` loads neither NumPy nor Numba. The rest are in api.commands.
_HOMES = {
    "Agreement": "jobs.agree.showing",
    "Findings": "api.results",
    "FoundCores": "api.results",
    "Model": "models.base",
    "Results": "api.results",
    "Scores": "api.results",
    "Suggestion": "jobs.suggest.project",
    "block_superpixels": "ops.block_superpixels",
    "slic": "ops.slic",
}

if _typing.TYPE_CHECKING:
    from gpuroi.api.commands import *
    from gpuroi.api.results import Findings, FoundCores, Results, Scores
    from gpuroi.jobs.agree.showing import Agreement
    from gpuroi.jobs.suggest.project import Suggestion
    from gpuroi.models.base import Model
    from gpuroi.ops.block_superpixels import block_superpixels
    from gpuroi.ops.slic import slic
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'gpuroi' has no attribute {name!r}")
        member = getattr(_importlib.import_module(f"gpuroi.{_HOMES.get(name, 'api.commands')}"), name)
        if name not in _HOMES:
            member = _importlib.import_module("gpuroi.api.keywords").made_public(member)
        return globals().setdefault(name, member)

    def __dir__() -> list[str]:
        return [*__all__, "errors", *(name for name in globals() if name.startswith("__"))]
