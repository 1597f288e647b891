from dataclasses import dataclass
from pathlib import Path

import pytest
import typer

from gpuroi.cli.options import with_options
from gpuroi.errors import UsageError
from gpuroi.settings.fields import setting


@dataclass(frozen=True)
class Settings:
    size_px: int | None = setting(None, "A size.")
    blocks: tuple[int, ...] = setting((4, 2), "Blocks.")
    names: tuple[str, ...] = setting((), "Names.")
    folders: tuple[Path, ...] = setting((), "Folders.")
    careful: bool = setting(True, "A switch.")


def given(*arguments):
    received = {}
    app = typer.Typer()
    app.command()(with_options(Settings)(lambda **options: received.update(options)))
    app(list(arguments), standalone_mode=False)
    return received


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ([], {}),
        (["--size-px", "0", "--no-careful"], {"size_px": 0, "careful": False}),
        (["--blocks", "180, 10,2", "--blocks", "1"], {"blocks": (180, 10, 2, 1)}),
        (["--names", "_0,_1", "--names", "Tumor, invasive"], {"names": ("_0", "_1", "Tumor, invasive")}),
        (["--folders", "a,b"], {"folders": (Path("a,b"),)}),
    ],
)
def test_a_command_gets_only_what_was_given(arguments, options):
    assert given(*arguments) == options


def test_text_among_numbers_is_a_usage_error():
    with pytest.raises(UsageError, match="--blocks takes numbers"):
        given("--blocks", "4,x")
