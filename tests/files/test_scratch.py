import errno
import os
import subprocess
import sys
import tempfile

import pytest

from gpuroi.files.scratch import ScratchFolder, clear_dead_scratch

HOLDERS = {
    "arrays": "import numpy as np; from gpuroi.api.arrays import as_files\n"
    "(held := as_files(np.zeros((8, 8, 3), 'u1'), np.zeros((8, 8), 'u1'), None, None)).__enter__()",
    "tiles": "from gpuroi.files.scratch import SpilledResult; held = SpilledResult({'a.tif': b'a'})",
}


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def holding(kind):
    command = [sys.executable, "-c", f"{HOLDERS[kind]}\nprint(flush=True); input()"]
    run = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    run.stdout.readline()
    return run


@pytest.mark.parametrize("kind", HOLDERS)
def test_the_next_run_clears_a_killed_ones_files_and_leaves_a_live_ones(temporary, kind):
    with holding(kind) as run:
        clear_dead_scratch()
        assert list(temporary.rglob("*.tif"))
        run.kill()
    with ScratchFolder() as own:
        clear_dead_scratch()
        assert own.is_dir() and list(temporary.iterdir()) == [own.parent]
    assert not list(temporary.iterdir())


@pytest.mark.skipif(os.name == "nt", reason="each user has a temporary folder there")
def test_only_this_users_scratch_folders_are_cleared(temporary, monkeypatch):
    with holding("tiles") as run:
        run.kill()
    (temporary / "gpuroi-results/files").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getuid", lambda: temporary.stat().st_uid + 1)
        clear_dead_scratch()
    assert list(temporary.rglob("*.tif"))
    clear_dead_scratch()
    assert [path.name for path in temporary.iterdir()] == ["gpuroi-results"]


@pytest.mark.skipif(os.name == "nt", reason="it has no flock")
@pytest.mark.parametrize("owner_has_flock", [False, True])
def test_a_live_folder_stays_when_only_one_of_two_runs_has_flock(temporary, monkeypatch, owner_has_flock):
    import fcntl

    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    owners, others = (fcntl.flock, refuse) if owner_has_flock else (refuse, fcntl.flock)
    monkeypatch.setattr(fcntl, "flock", owners)
    with ScratchFolder() as own:
        monkeypatch.setattr(fcntl, "flock", others)
        clear_dead_scratch()
        monkeypatch.setattr(fcntl, "flock", owners)
        assert own.is_dir()
