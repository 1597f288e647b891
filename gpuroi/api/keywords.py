"""Making a function public: every keyword in its signature and its help, and messages worded for Python."""

import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import Field
from difflib import get_close_matches
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_type_hints

from gpuroi.api.keyword_types import SETTINGS, AnyPath
from gpuroi.errors import UnknownKeywordError
from gpuroi.settings import mroid, slic
from gpuroi.settings.fields import option_fields, plain_path
from gpuroi.settings.wording import called_from_python, with_keywords

_DOC_WIDTH = 100
_METHODS: dict[type[Any], str] = {slic.SlicSettings: "risp", mroid.MroidSettings: "mroid"}
_PRESETS = {"risp": slic.PRESETS["default"], "mroid": mroid.PRESETS["default"]}


class Setting(NamedTuple):
    declared: Field[Any]
    method: str | None
    """The method that it belongs to, if any. Its default is then the preset's."""


def paths(name: str, given: AnyPath | Iterable[AnyPath] | None) -> list[Path]:
    if given is None:
        return []
    is_one = isinstance(given, str | os.PathLike) or not isinstance(given, Iterable)
    return [plain_path(name, path) for path in ([given] if is_one else given)]  # type: ignore[union-attr]


def _keyword_types(function: Callable[..., Any]) -> Any:
    """The TypedDict of the function's `**options`."""
    return get_args(function.__annotations__["options"])[0]


def settings_of(function: Callable[..., Any]) -> Iterator[Setting]:
    """The settings that a function takes, by name or in its `**options`. Both methods may declare one."""
    if "options" in function.__annotations__:
        names = function.__annotations__ | _keyword_types(function).__annotations__
        for settings in SETTINGS[_keyword_types(function)]:
            for declared in option_fields(settings):
                if declared.name in names:
                    yield Setting(declared, _METHODS.get(settings))


def _description(declared: Field[Any], method: str | None) -> str:
    text = with_keywords(declared.metadata["help"])
    if between := declared.metadata["between"]:
        text += " From {:,.15g} to {:,.15g}.".format(*between)
    default = declared.default
    if method:
        text, default = f"({method}) {text}", getattr(_PRESETS[method], declared.name)
    return text if default in (None, ()) or "Default:" in text else f"{text} Default: {default!r}."


def _entries(descriptions: Mapping[str, list[str]]) -> Iterator[str]:
    for name, texts in descriptions.items():
        yield name
        for text in texts:
            yield textwrap.fill(text, _DOC_WIDTH, initial_indent="    ", subsequent_indent="    ")


def _docstring(written: str, descriptions: Mapping[str, list[str]]) -> str:
    """The parameters go before the first heading."""
    head, rule, rest = inspect.cleandoc(written).partition("\n\nReturns\n")
    listed = "\n".join(["\n\nParameters", "----------", *_entries(descriptions)]) if descriptions else ""
    return head + listed + rule + rest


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
        with called_from_python([arguments, list(keywords.values())]):
            return function(*arguments, **keywords)

    signature = inspect.Signature(list(parameters.values()), return_annotation=hints["return"])
    vars(checked).update(__signature__=signature)
    checked.__annotations__ = {name: each.annotation for name, each in parameters.items()}
    checked.__annotations__["return"] = hints["return"]
    checked.__doc__ = function.__doc__ and _docstring(function.__doc__, descriptions)
    checked.__module__ = "gpuroi"  # Where pickle looks for it.
    return checked
