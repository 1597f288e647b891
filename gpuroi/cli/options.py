"""A subcommand's arguments and options, from its declaration in `api.commands`."""

import re
from collections.abc import Callable
from dataclasses import Field
from inspect import Parameter, Signature, getdoc, signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from gpuroi.api.keywords import settings_of
from gpuroi.errors import UsageError
from gpuroi.settings.fields import option_name, several, without_none

Command = Callable[..., Any]


def _named_parameters(function: Command) -> list[Parameter]:
    return [each for each in signature(function).parameters.values() if each.kind != each.VAR_KEYWORD]


def _parameter(name: str, annotation: Any, default: Any) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _from_python(declared: Parameter, is_first: bool) -> Parameter:
    """The first parameter and a table are arguments, and the others options. Most are paths."""
    name, default = declared.name, declared.default
    kind, text, *_ = get_args(declared.annotation)
    if kind not in (int, str, float | None):
        kind = list[Path] if name in ("slides", "images") else Path
    if name == "output":  # Python can leave it out, or has it behind a default.
        option = typer.Option("--output", "-o", help=text)
        return _parameter(name, Annotated[kind, option], default or Parameter.empty)
    # One slide that may not be read fails alone, so Typer must not refuse the whole call.
    shown = (typer.Argument if is_first or name == "table" else typer.Option)(
        help=text, readable=kind is Path
    )
    return _parameter(name, Annotated[kind, shown], default or None)


def _is_tuple(declared: Field[Any]) -> bool:
    return get_origin(without_none(declared.type)) is tuple


def _from_setting(declared: Field[Any], show_default: bool) -> Parameter:
    name, kind, text = option_name(declared.name), without_none(declared.type), declared.metadata["help"]
    choices = declared.metadata["choices"]
    metavar = "|".join(choices) if choices else None
    if _is_tuple(declared):
        kind, metavar = list[str], "PATH" if get_args(kind)[0] is Path else f"{metavar or 'VALUE'},..."
    if kind is bool and (declared.default or not show_default):
        name = f"{name}/--no-{name[2:]}"
    if show_default and kind is not bool and declared.default not in (None, ()):
        default = ",".join(map(str, several(declared.default)))
        text = f"{text} Default: {default}."
    option = typer.Option(name, help=text, metavar=metavar, show_default=False)
    return _parameter(declared.name, Annotated[kind | None, option], None)


def _parsed(declared: Field[Any], value: Any) -> Any:
    if not _is_tuple(declared):
        return value
    kind = get_args(without_none(declared.type))[0]
    if kind is Path:
        return tuple(map(Path, value))
    # A comma and a space may be part of a name, like "Tumor, invasive".
    comma = ",(?! )" if kind is str and not declared.metadata["choices"] else ","
    try:
        return tuple(kind(part.strip()) for text in value for part in re.split(comma, text) if part.strip())
    except ValueError:
        raise UsageError(f"{option_name(declared.name)} takes numbers separated by commas") from None


def as_subcommand(function: Command, run: Command | None = None) -> Command:
    """A command for Typer, with the parameters, the settings and the summary of a Python function.

    It calls `run`, or else the function, with what the user gave. `run` may add parameters and a docstring.
    """
    own = enumerate(_named_parameters(function))
    parameters = {declared.name: _from_python(declared, place == 0) for place, declared in own}
    settings: dict[str, Field[Any]] = {}
    for declared, method in settings_of(function):
        if settings.setdefault(declared.name, declared) is declared:
            parameters[declared.name] = _from_setting(declared, show_default=not method)
    parameters |= {each.name: each for each in (_named_parameters(run) if run else ())}

    def subcommand(**arguments: Any) -> None:
        given = {name: value for name, value in arguments.items() if value not in (None, [])}
        given |= {name: _parsed(settings[name], given[name]) for name in given.keys() & settings.keys()}
        (run or function)(**given)

    vars(subcommand).update(__signature__=Signature(list(parameters.values())))
    subcommand.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    summary = (getdoc(function) or "").partition("\n\n")[0]
    subcommand.__doc__ = f"{summary}\n\n{(run and getdoc(run)) or ''}"
    return subcommand
