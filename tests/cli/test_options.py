from pathlib import Path

import pytest
import typer

from gpuroi.api import commands
from gpuroi.cli.options import as_subcommand
from gpuroi.errors import UsageError


def given(function, *arguments):
    received = {}
    app = typer.Typer()
    app.command()(as_subcommand(function, lambda **options: received.update(options)))
    app(list(arguments), standalone_mode=False)
    return received


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        (["--seed", "0", "--no-fine-tune"], {"seed": 0, "fine_tune": False}),
        (["--blocks-px", "180, 10,2", "--blocks-px", "1"], {"blocks_px": (180, 10, 2, 1)}),
        (["--tumor", "_0,_1", "--tumor", "Tumor, invasive"], {"tumor": ("_0", "_1", "Tumor, invasive")}),
        (["--labels", "a,b", "--groups", "c"], {"labels": (Path("a,b"),), "groups": Path("c")}),
    ],
)
def test_a_command_gets_only_what_was_given(arguments, options):
    always = {"images": [Path("a"), Path("b")], "output": Path("m")}
    assert given(commands.train, "a", "b", "-o", "m", *arguments) == always | options


def test_text_among_numbers_is_a_usage_error():
    with pytest.raises(UsageError, match="--blocks-px takes numbers"):
        given(commands.train, "a", "-o", "m", "--blocks-px", "4,x")


@pytest.mark.parametrize("function", [commands.suggest, commands.label])
def test_a_project_needs_its_folder_but_no_slides(function):
    assert given(function, "-o", "project") == {"output": Path("project")}
    with pytest.raises(Exception, match=r"Missing .*output"):
        given(function, "slides")
