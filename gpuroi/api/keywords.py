"""Making a function public: every keyword in its signature and its help, and messages worded for Python."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, get_args, get_type_hints

from gpuroi.api.keyword_types import SETTINGS, AnyPath
from gpuroi.errors import UnknownKeywordError, called_from_python, in_python
from gpuroi.settings import mroid, slic
from gpuroi.settings.fields import option_fields, plain_path, several

_DOC_WIDTH = 96
_METHODS: dict[type[Any], str] = {slic.SlicSettings: "risp", mroid.MroidSettings: "mroid"}
_PRESETS = {"risp": slic.PRESETS["default"], "mroid": mroid.PRESETS["default"]}


def paths(name: str, given: AnyPath | Iterable[AnyPath] | None) -> list[Path]:
    return [] if given is None else [plain_path(name, path) for path in several(given)]


def _keyword_types(function: Callable[..., Any]) -> Any:
    """The TypedDict of the function's `**options`."""
    return get_args(function.__annotations__["options"])[0]


def settings_of(function: Callable[..., Any]) -> Iterator[tuple[Field[Any], str | None]]:
    """The settings that a function takes, each with the method that it belongs to. Both may declare one."""
    if "options" in function.__annotations__:
        names = function.__annotations__ | _keyword_types(function).__annotations__
        for settings in SETTINGS[_keyword_types(function)]:
            for declared in option_fields(settings):
                if declared.name in names:
                    yield declared, _METHODS.get(settings)


def _description(declared: Field[Any], method: str | None) -> str:
    text: str = in_python(declared.metadata["help"])
    if between := declared.metadata["between"]:
        text += " From {:,.15g} to {:,.15g}.".format(*between)
    default = declared.default
    if method:
        text, default = f"({method}) {text}", getattr(_PRESETS[method], declared.name)
    return text if default in (None, ()) or "Default:" in text else f"{text} Default: {default!r}."


def _docstring(written: str, descriptions: Mapping[str, list[str]]) -> str:
    """The parameters go before the first heading."""
    head, rule, rest = inspect.cleandoc(written).partition("\n\nReturns\n")
    lines = [head, "", "Parameters", "----------"] if descriptions else [head]
    for name, texts in descriptions.items():
        lines += [name, *(textwrap.indent(textwrap.fill(text, _DOC_WIDTH), "    ") for text in texts)]
    return "\n".join(lines) + rule + rest


def made_public(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of `api.commands` as `import gpuroi` gives it."""
    from numpy import ndarray

    hints = get_type_hints(function, localns={"ndarray": ndarray}, include_extras=True)
    own = inspect.signature(function).parameters
    parameters, descriptions = {}, {}
    for name, parameter in own.items():
        if parameter.kind != parameter.VAR_KEYWORD:
            kind, *texts = get_args(hints[name])
            parameters[name], descriptions[name] = parameter.replace(annotation=kind), [" ".join(texts)]
    for declared, method in settings_of(function):
        if (name := declared.name) not in own:
            default = None if method else declared.default
            keyword = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            parameters[name] = keyword.replace(annotation=_keyword_types(function).__annotations__[name])
            descriptions.setdefault(name, []).append(_description(declared, method))

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in sorted(keywords.keys() - parameters.keys()):
            alike = "".join(f"; did you mean {near}?" for near in get_close_matches(name, parameters, 1))
            raise UnknownKeywordError(f"{function.__name__}() has no keyword {name}{alike}")
        with called_from_python():
            return function(*arguments, **keywords)

    signature = inspect.Signature(list(parameters.values()), return_annotation=hints["return"])
    vars(checked).update(__signature__=signature)
    checked.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    checked.__annotations__["return"] = hints["return"]
    checked.__doc__ = function.__doc__ and _docstring(function.__doc__, descriptions)
    checked.__module__ = "gpuroi"  # Where pickle looks for it.
    return checked
