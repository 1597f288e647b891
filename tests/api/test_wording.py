"""From Python, messages name keywords. The user's own text stays as it is."""

import ast
import logging
import pickle
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import typer.main
from PIL import Image

import gpuroi
from gpuroi import errors
from gpuroi.cli.main import build_app, main
from gpuroi.errors import UsageError, called_from_python, in_python, worded
from tests.jobs.predicting import blotched, darkness_model, result_in

PACKAGE = Path(gpuroi.__file__).parent
KINDS = ast.Constant, ast.Expr, ast.ExceptHandler, ast.FormattedValue


@pytest.mark.parametrize(
    ("template", "shell", "python"),
    [
        ("{tma_map=} needs {tma=True}", "--tma-map needs --tma", "tma_map= needs tma=True"),
        ("{doctor()} or {workers=1}", "`gpuroi doctor` or --workers 1", "`gpuroi.doctor` or workers=1"),
        ("{output=}, {unlabeled=ignore}", "-o, --unlabeled ignore", 'output=, unlabeled="ignore"'),
        ("{tumor='(none)'}", "--tumor '(none)'", "tumor='(none)'"),
    ],
)
def test_a_message_has_both_wordings_also_in_another_process(template, shell, python):
    error = pickle.loads(pickle.dumps(UsageError("{a} --tma 5%", template)))
    assert (str(error), in_python(error)) == (f"{{a}} --tma 5%; {shell}", f"{{a}} --tma 5%; {python}")


@cache
def nodes():
    """Those of these kinds in all the package's code, each with its file."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        name, tree = path.relative_to(PACKAGE).as_posix(), ast.parse(path.read_text("utf-8"))
        found += [(name, node) for node in ast.walk(tree) if isinstance(node, KINDS)]
    return found


def texts():
    """Every string but the docstrings."""
    docstrings = {node.value for _, node in nodes() if isinstance(node, ast.Expr)}
    constants = ((path, node) for path, node in nodes() if isinstance(node, ast.Constant))
    return [(path, str(node.value)) for path, node in constants if node not in docstrings]


@cache
def subcommands():
    return typer.main.get_command(build_app()).commands


def test_no_message_spells_an_option_or_a_command():
    flags = {flag for command in subcommands().values() for option in command.params for flag in option.opts}
    options = "|".join(flag for flag in flags if flag.startswith("-"))
    spelled = re.compile(rf"(?<![\w-])({options})(?![\w-])|`gpuroi \w")
    # A line to paste into the shell is whole, or is a list of its words.
    for_the_shell = re.compile(r"\s*\$ gpuroi |\S+$")
    found = [(path, text) for path, text in texts() if spelled.search(text) and not for_the_shell.match(text)]
    assert [(path, text) for path, text in found if not path.startswith("cli/")] == []


def test_every_blank_names_a_real_option_choice_or_command():
    options = {}
    for option in (option for command in subcommands().values() for option in command.params):
        choices = option.metavar.removesuffix(",...").split("|") if "|" in (option.metavar or "") else []
        options.setdefault(option.name, set()).update(choices)
    blanks = {blank for _, text in texts() for blank in re.findall(r"\{(\w+)(\(\)|=[^}]*)\}", text)}
    assert len(blanks) > 50
    for name, rest in blanks:
        assert name in (subcommands() if rest == "()" else options), name
        if rest[1:] not in (")", "", "%s") and options[name]:
            assert rest[1:] in options[name], name + rest


def test_no_message_loses_its_python_wording_in_an_f_string():
    ours = {name for name in vars(errors) if name.endswith("Error")}
    lost = [
        f"{path}:{part.lineno}"
        for path, handler in nodes()
        if isinstance(handler, ast.ExceptHandler) and handler.name and not path.startswith("app/")
        if ours & set(re.findall(r"\w+", ast.unparse(handler.type)))
        for part in ast.walk(handler)
        if isinstance(part, ast.FormattedValue) and ast.unparse(part.value) == handler.name
    ]
    lost += [
        f"{path}:{node.lineno}"
        for path, node in nodes()
        if isinstance(node, ast.FormattedValue) and not path.startswith("cli/")
        if re.search(r"\b(worded|option_name)\b", ast.unparse(node.value))
    ]
    assert lost == []


def test_names_and_paths_that_look_like_flags_stay(caplog):
    with pytest.raises(UsageError) as raised, called_from_python():
        logging.getLogger("gpuroi").warning(worded("Skipped %s, as {tma=True} says"), "b --mpp 2")
        raise UsageError("cannot make new/a --seed 1", "choose another {output=}")
    assert str(raised.value) == "cannot make new/a --seed 1; choose another output="
    assert caplog.messages == ["Skipped b --mpp 2, as tma=True says"]


def test_errors_and_log_lines_name_keywords_in_python_and_flags_in_the_shell(tmp_path, caplog, capsys):
    (folder := tmp_path / "run --mpp 2").mkdir()
    Image.fromarray(blotched(64, 64)).save(slide := folder / "a --tma b.png")
    [result] = gpuroi.predict(folder, darkness_model(), tmp_path / "out", device="cpu")
    cause = f"{slide}: no pixel size, and the model works at 0.778 µm/px; give it with "
    assert result["error"] == gpuroi.load_results(tmp_path / "out")[0]["error"] == cause + "mpp="
    assert gpuroi.load_results(tmp_path / "out").slides()["error"][0].endswith("give it with mpp=")
    assert cause + "mpp=" in caplog.messages
    assert result_in(tmp_path / "out" / slide.stem)["error"] == cause + "--mpp"

    with pytest.raises(UsageError, match=r"give it with mpp=$"):
        darkness_model().predict(np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(UsageError, match=r"^windows_per_slide= must be from 2"):
        gpuroi.train(folder, windows_per_slide=1)
    assert main(["train", str(folder), "-o", "model", "--windows-per-slide", "1"]) == 2
    assert "--windows-per-slide must be from 2" in capsys.readouterr().err
