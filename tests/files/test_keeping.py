import errno
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gpuroi.errors import OutputError
from gpuroi.files.keeping import replacing_in
from tests.faults import Killed, failing_from


def write(folder, text):
    with replacing_in(folder) as replacement:
        replacement.staged.mkdir()
        for name in ("a.csv", "b.csv"):
            (replacement.staged / name).write_text(text)


def visible(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize(
    ("owner", "step", "error"),
    [(Path, "replace", Killed), (Path, "rename", Killed), (os, "fsync", OSError(errno.ENOSPC, "No space"))],
)
def test_a_fault_at_any_step_loses_no_edit_and_keeps_no_copy(tmp_path, monkeypatch, owner, step, error):
    for call in itertools.count():
        write(folder := tmp_path / str(call), "first")
        (folder / "b.csv").write_text("edited")
        try:
            with monkeypatch.context() as patch:
                patch.setattr(owner, step, failing_from(call, getattr(owner, step), error))
                write(folder, "second")
            break
        except (Killed, OutputError):
            write(folder, "third")
        assert visible(folder) == {"a.csv": "third", "b.csv": "third", "b.kept-1.csv": "edited"}
    assert call


def test_runs_that_share_a_folder_keep_no_copies(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda number: write(tmp_path, str(number)), range(12)))
    assert visible(tmp_path).keys() == {"a.csv", "b.csv"}


@pytest.mark.parametrize("checksums", ["", "[]", '{"a.csv": 1}', '{"a.csv": [null]}'])
def test_damaged_checksums_vouch_for_nothing(tmp_path, checksums):
    write(tmp_path, "first")
    (tmp_path / ".gpuroi-written").write_text(checksums)
    write(tmp_path, "second")
    assert visible(tmp_path)["a.kept-1.csv"] == "first"
