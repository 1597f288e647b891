import errno
import io
import logging
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

from gpuroi.cli.main import COMMANDS, main, showing_messages
from gpuroi.runtime import progress
from gpuroi.runtime.pool import in_this_process
from tests.jobs.predicting import command_line, slide_at, summary_of


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"Usage: gpuroi {command}" in capsys.readouterr().out


def test_a_wrong_call_is_one_line_and_status_2(tmp_path, capsys):
    slide = str(slide_at(tmp_path / "a.tif"))
    assert main(["predict", slide, "--model", slide, "-o", str(tmp_path / "out")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {slide}: damaged model file")
    assert main(["predict", slide, "--no-such-option"]) == 2
    assert not (tmp_path / "out").exists()


def test_a_file_that_is_no_image_is_one_error_line_and_status_1(tmp_path, capsys):
    (tmp_path / "a.png").write_text("not an image")
    assert command_line([tmp_path / "a.png", "--model", "any", "-o", tmp_path / "out"]) == 1
    [error] = [line for line in capsys.readouterr().err.splitlines() if line.startswith("error")]
    assert error.startswith(f"error: {tmp_path / 'a.png'}: ")


def test_progress_is_plain_lines_whose_time_left_leaves_out_the_start(monkeypatch, capsys):
    clock = iter([0, 600, 630, 631])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    with showing_messages(), progress.track("Predicting", 8) as advance:
        for _ in range(3):
            advance(1)
    assert capsys.readouterr().err == "Predicting: 12%\nPredicting: 25%, about 0:03:00 left\n"


def test_a_closed_log_does_not_end_a_run(tmp_path, monkeypatch):
    slide = slide_at(tmp_path / "a.tif")
    monkeypatch.setattr(sys, "stderr", mock.Mock(**{"write.side_effect": BrokenPipeError, "isatty": bool}))
    assert command_line([slide, "--model", "any", "-o", tmp_path / "out"]) == 0


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (PermissionError(errno.EACCES, "Permission denied", "a.tif"), 2, "a.tif: Permission denied"),
        (MemoryError(), 1, "memory ran out"),
    ],
)
def test_what_the_system_refuses_is_one_line(monkeypatch, capsys, error, status, line):
    monkeypatch.setattr("gpuroi.jobs.inspect.inspect_file", mock.Mock(side_effect=error))
    assert main(["inspect", "a.tif"]) == status
    assert capsys.readouterr().err.startswith(f"error: {line}")


def test_slides_that_may_not_be_read_fail_alone(tmp_path, monkeypatch):
    def unless_closed(real):
        def call(path, *arguments, **options):
            if "closed" in str(path):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return real(path, *arguments, **options)

        return call

    slide = slide_at(tmp_path / "a.tif")
    (tmp_path / "list.csv").write_text("path\nclosed/b.tif\n")
    monkeypatch.setattr(os, "stat", unless_closed(os.stat))
    monkeypatch.setattr(os, "access", lambda path, mode: path != str(slide) and Path(path).exists())
    monkeypatch.setattr("gpuroi.jobs.predict.command.open_workers", lambda *_, **__: in_this_process("cpu"))
    assert command_line([slide, tmp_path / "list.csv", "--model", "any", "-o", tmp_path / "out"]) == 1
    assert [row["status"] for row in summary_of(tmp_path / "out").values()] == ["ok", "failed"]


def test_report_drops_a_deleted_result_from_the_summary_and_keeps_a_users_page(tmp_path):
    out = tmp_path / "out"
    for seed, name in enumerate("ab"):
        command_line([slide_at(tmp_path / f"{name}.tif", seed), "--model", "any", "-o", out])
    shutil.rmtree(out / "a")
    (out / "report.html").write_text("mine")
    assert main(["report", str(out)]) == 0
    assert list(summary_of(out)) == ["b"]
    assert (out / "report.kept-1.html").read_text() == "mine"


def test_a_terminal_gets_a_bar_and_names_stay_text(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with showing_messages(), progress.track("Predicting", 4) as advance:
        advance(1)
        logging.getLogger("gpuroi").info("[red]a[/b]: done")
    assert all(text in terminal.getvalue() for text in ("25%", "left", "[red]a[/b]: done"))
