"""The functions show their keywords to people, editors and type checkers, and none can drift."""

import inspect
import pickle
import pydoc
import subprocess
import sys
import typing
from pathlib import Path

import jedi
import numpy as np
import pytest
import typer.main

import gpuroi
from gpuroi.api.keywords import SETTINGS
from gpuroi.cli.main import COMMANDS, build_app
from gpuroi.errors import UsageError
from gpuroi.settings.fields import option_fields, without_none
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.run import RegionOptions


def parts_of(annotation):
    """The plain types and the literal values in it."""
    inner = typing.get_args(annotation)
    return {part for each in inner for part in parts_of(each)} if inner else {annotation}


def test_the_keywords_types_are_those_of_the_settings():
    offered, declared = set(), set()
    for keywords, classes in SETTINGS.items():
        settings = [setting for each in classes for setting in option_fields(each)]
        assert keywords.__annotations__.keys() <= {setting.name for setting in settings}
        assert not keywords.__required_keys__
        declared |= set(settings)
        for setting in settings:
            if annotation := keywords.__annotations__.get(setting.name):
                offered.add(setting)
                parts, choices = parts_of(annotation), set(setting.metadata["choices"] or ())
                assert {part for part in parts if isinstance(part, str)} == choices, setting.name
                stored = parts_of(without_none(setting.type)) - {...}
                assert choices or {str if kind is Path else kind for kind in stored} <= parts, setting.name
    assert {setting.name for setting in declared - offered} == {"labels"}, "add it to api/keywords.py"


@pytest.mark.parametrize("name", COMMANDS)
def test_an_editor_completes_every_keyword_without_running_gpuroi(name):
    project, python = jedi.Project(Path(gpuroi.__file__).parents[1]), jedi.InterpreterEnvironment()
    script = jedi.Script(f"import gpuroi\ngpuroi.{name}(", project=project, environment=python)
    [shown] = script.get_signatures()
    assert {each.name for each in shown.params} == inspect.signature(getattr(gpuroi, name)).parameters.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_a_function_with_its_options_typed_and_described(name):
    options = typer.main.get_command(build_app()).commands[name].params
    expected = {max(option.opts, key=len).lstrip("-").replace("-", "_") for option in options}
    function = getattr(gpuroi, name)
    parameters = inspect.signature(function).parameters
    assert parameters.keys() == expected - {"json"}
    assert typing.get_type_hints(function).keys() == {*parameters, "return"}
    shown = pydoc.plaintext.document(function)
    assert "**" not in shown
    assert not any(f"--{keyword.replace('_', '-')}" in shown for keyword in parameters)
    assert all(f"\n{keyword}\n    " in function.__doc__ for keyword in parameters)


def test_a_setting_is_a_keyword_with_its_type_default_and_description():
    parameters = inspect.signature(gpuroi.train).parameters
    assert parameters["preset"].annotation == typing.Literal["default", "paper"] | None
    assert (parameters["seed"].kind, parameters["seed"].default) == (inspect.Parameter.KEYWORD_ONLY, 0)
    assert parameters["cell_px"].default is None
    shown = " ".join(gpuroi.train.__doc__.split())
    assert "(risp) How long fine_tune=True trains. From 2 to 100,000. Default: 600." in shown
    assert "From 4 to 64. Default: 16. (mroid) The side of a superpixel's grid cell." in shown


def test_a_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(gpuroi.predict)) is gpuroi.predict


@pytest.mark.parametrize("kind", [TypeError, UsageError])
def test_a_misspelt_keyword_is_refused_with_the_right_one(kind):
    with pytest.raises(kind, match=r"predict\(\) has no keyword min_aera; did you mean min_area\?"):
        gpuroi.predict("slides", "model", "out", min_aera=3)


def test_values_are_taken_as_python_users_give_them(monkeypatch):
    monkeypatch.setenv("HOME", "/home/lab")
    assert RegionOptions(tma=np.True_, tma_map="~/maps") == RegionOptions(
        tma=True, tma_map=Path("/home/lab/maps")
    )
    assert LabelRules(tumor=np.array([2, 3]), ignore={255}) == LabelRules(tumor=("2", "3"), ignore=("255",))
    with pytest.raises(UsageError, match=r"^/home/lab/model: no such model file"):
        gpuroi.load_model("~/model")
    with pytest.raises(UsageError, match="tma must be True or False, not 'no'"):
        gpuroi.predict("slides", "model", "out", tma="no")
    with pytest.raises(UsageError, match="tma_map= must be a path, not list"):
        gpuroi.predict("slides", "model", "out", tma=True, tma_map=[["P1"]])


def test_dir_lists_the_functions_without_importing_them():
    script = "import sys, gpuroi; print(*dir(gpuroi), gpuroi.errors.UsageError.__name__, *sys.modules)"
    shown = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {*COMMANDS, "load_model", "load_results", "slic", "UsageError"} <= set(shown)
    assert not {"numpy", "pandas", "gpuroi.api"} & set(shown)
