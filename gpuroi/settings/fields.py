"""Declaring a setting once, with its help text and the values that it may take."""

from dataclasses import field, fields
from typing import Any, TypeVar

from gpuroi.errors import UsageError

_Value = TypeVar("_Value")


def setting(
    default: _Value,
    help: str,
    *,
    between: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
) -> _Value:
    return field(default=default, metadata={"help": help, "between": between, "choices": choices})


def option_name(setting_name: str) -> str:
    return "--" + setting_name.replace("_", "-")


def check_fields(settings: Any) -> None:
    """Raise UsageError for the first setting that is outside its declared values."""
    for declared in fields(settings):
        given = getattr(settings, declared.name)
        between, choices = declared.metadata.get("between"), declared.metadata.get("choices")
        option = option_name(declared.name)
        for value in given if isinstance(given, tuple) else () if given is None else (given,):
            if choices and value not in choices:
                raise UsageError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
            if between and not between[0] <= value <= between[1]:
                raise UsageError(f"{option} must be from {between[0]:g} to {between[1]:g}, not {value}")
