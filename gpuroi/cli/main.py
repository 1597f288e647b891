"""The `gpuroi` command. Its subcommands are those of `api.commands`.

Messages and progress go to standard error: a bar on a terminal, plain lines anywhere else.
"""

import logging
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Annotated, NoReturn

import typer

import gpuroi
from gpuroi.api import commands as api
from gpuroi.cli import commands
from gpuroi.cli.options import as_subcommand
from gpuroi.errors import GpuroiError
from gpuroi.runtime import progress
from gpuroi.runtime.processes import collect_rarely

COMMANDS = [name for name in vars(api) if name in gpuroi.__all__ and not name.startswith("load_")]

_log = logging.getLogger("gpuroi")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpuroi {gpuroi.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Find tumor in histopathology slides and tissue microarrays. For research, not for diagnosis.

    Exit status: 0 all done, 1 some slide failed, 2 the call was wrong.
    """


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    # Without Rich's help formatter, which takes longer to import than all the rest.
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in names:
        command = as_subcommand(getattr(api, name), getattr(commands, name, None))
        app.command(name, short_help=str(command.__doc__).partition("\n")[0])(command)  # Uncut.
    return app


def _stop(number: int, _frame: object) -> NoReturn:
    """Unwind, so that workers end and partial files go. A second signal ends the process at once."""
    signal.signal(number, signal.SIG_DFL)
    raise SystemExit(128 + number)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    collect_rarely()
    first = (sys.argv[1:] if arguments is None else arguments)[:1]
    needed = [name for name in first if name in COMMANDS] or COMMANDS  # Building options takes time.
    handlers = {number: signal.signal(number, _stop) for number in (signal.SIGINT, signal.SIGTERM)}
    with showing_messages():
        try:
            build_app(needed)(args=arguments, prog_name="gpuroi")
        except GpuroiError as error:
            _log.error("%s", error)
            return error.exit_status
        except OSError as error:
            if error.filename is None:
                raise
            _log.error("%s: %s", error.filename, error.strerror)
            return 2 if isinstance(error, PermissionError) else 1
        except MemoryError:
            _log.error("memory ran out; free some, or use fewer --workers or --samples")
            return 1
        except SystemExit as stop:
            status = int(stop.code or 0)
            if status - 128 in handlers:
                _log.info("Stopped by %s.", signal.Signals(status - 128).name)
            return status
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return 0


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # sys.stderr is looked up each time, because a running bar replaces it to keep lines above itself.
        with suppress(OSError):  # A closed pipe or a full log is no reason to end a batch.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


@contextmanager
def _bar(title: str, total: float) -> Iterator[progress.Advance]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        "left",
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=300,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def showing_messages() -> Iterator[None]:
    log, handler = logging.getLogger("gpuroi"), _Lines()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    token = progress.display.set(_bar if sys.stderr.isatty() else progress.plain_lines)
    try:
        yield
    finally:
        progress.display.reset(token)
        log.setLevel(level)
        log.removeHandler(handler)
