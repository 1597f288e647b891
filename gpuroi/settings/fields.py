"""Declaring a setting once, with its help text and the values that it may take."""

import os
from collections.abc import Iterable
from dataclasses import Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, get_args, get_origin

from gpuroi.errors import UsageError, worded

AnyPath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = AnyPath | Iterable[AnyPath]
_Value = TypeVar("_Value")


def setting(
    default: _Value,
    help: str,
    *,
    between: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
) -> _Value:
    return field(default=default, metadata={"help": help, "between": between, "choices": choices})


def option_fields(settings: Any) -> list[Field[Any]]:
    return [declared for declared in fields(settings) if declared.metadata]


def option_name(setting_name: str) -> str:
    return worded("{" + setting_name + "=}")


def without_none(annotation: Any) -> Any:
    if isinstance(annotation, UnionType):
        return next(kind for kind in get_args(annotation) if kind is not NoneType)
    return annotation


def plain_path(name: str, given: Any) -> Path:
    """With `~` for the home folder, since no shell stands between Python's callers and gpuroi."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(worded("%s must be a path, not %s", name, type(given).__name__))
    return Path(os.path.expanduser(given))  # noqa: PTH111, which leaves a name like ~a.svs alone


def several(given: Any) -> tuple[Any, ...]:
    """From one value, or from a list, an array or the like."""
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _checked(declared: Field[Any], value: Any) -> Any:
    between, choices = declared.metadata.get("between"), declared.metadata.get("choices")
    option = option_name(declared.name)
    if declared.type is bool:
        if value not in (False, True):
            raise UsageError(f"{declared.name} must be True or False, not {value!r}")
        return bool(value)
    if Path in get_args(declared.type):
        return plain_path(option, value)
    if choices and value not in choices:
        raise UsageError(worded("%s must be one of %s, not %r", option, ", ".join(choices), value))
    if not between:
        return value
    is_whole = int in (declared.type, *get_args(declared.type))
    if not isinstance(value, Integral if is_whole else Real):
        kind = "whole number" if is_whole else "number"
        raise UsageError(worded("%s must be a %s, not %r", option, kind, value))
    if not between[0] <= value <= between[1]:
        raise UsageError(worded("%s must be from %g to %g, not %s", option, *between, value))
    return int(value) if isinstance(value, Integral) else float(value)


@dataclass(frozen=True)
class Settings:
    """Raises UsageError for the first setting that is outside its declared values.

    What Python callers give is made plain: NumPy's numbers, paths, and a list or one value for a tuple.
    """

    def __post_init__(self) -> None:
        for declared in fields(self):
            if (given := getattr(self, declared.name)) is None:
                continue
            if get_origin(declared.type) is tuple:
                plain = tuple(_checked(declared, value) for value in several(given))
            else:
                plain = _checked(declared, given)
            object.__setattr__(self, declared.name, plain)
