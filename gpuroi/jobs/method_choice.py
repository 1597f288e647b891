"""From a method's name and a user's options to its settings and its trainer."""

from dataclasses import fields, replace
from importlib import import_module
from typing import Any, cast

from gpuroi.errors import UsageError
from gpuroi.methods.base import Trainer
from gpuroi.settings.fields import option_name


def choose_settings(method: str, preset: str, changes: dict[str, Any]) -> Any:
    settings = import_module(f"gpuroi.settings.{method}").PRESETS[preset]
    if foreign := changes.keys() - {declared.name for declared in fields(settings)}:
        raise UsageError(f"--method {method} has no setting {', '.join(map(option_name, sorted(foreign)))}")
    if "working_mpp" in changes:
        changes = {"keep_coarser_mpp": False, **changes}
    return replace(settings, **changes)


def trainer_for(method: str, settings: Any) -> Trainer[Any]:
    trainer_class = getattr(import_module(f"gpuroi.methods.{method}.training"), f"{method.title()}Trainer")
    return cast(Trainer[Any], trainer_class(settings))
