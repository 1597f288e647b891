"""report.html: one page over a folder of predictions or scores, which opens from disk."""

import os
from functools import cache
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from gpuroi import __version__
from gpuroi.models.score import held_out_text
from gpuroi.results.report import overlay
from gpuroi.results.report.class_colors import class_colors

REPORT_FILE = "report.html"
SCORES_FILE = "scores.json"
PREDICTIONS_FOLDER = "predictions"

_NOTHING = "\N{EN DASH}"


def _formatted(value: Any, form: str) -> str:
    return _NOTHING if value is None else format(value, form)


def _plain(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {_plain(item)}" for key, item in value.items()) or _NOTHING
    if isinstance(value, list):
        return ", ".join(map(_plain, value)) or _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return _formatted(value, ".4g" if isinstance(value, float) else "")


@cache
def _environment() -> Environment:
    """Kept, since compiling the templates takes longer than filling them in after a verdict."""
    environment = Environment(
        loader=PackageLoader("gpuroi.results.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "number": _formatted,
        "plain": _plain,
        "held_out_text": held_out_text,
        "url": lambda path: quote(os.fsencode(path)),
        "class_colors": class_colors,
        "css_color": lambda color: "#" + bytes(color).hex(),
    }
    return environment


def compile_templates(*templates: str) -> None:
    """Ahead of `render`, which is then quick."""
    for template in templates:
        _environment().get_template(template)


def render(template: str, **facts: Any) -> bytes:
    page = _environment().get_template(template)
    return page.render({"version": __version__, "overlay": overlay} | facts).encode(errors="replace")
