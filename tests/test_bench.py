"""The benchmarks keep up with the package, and the GPU check's runner loses nothing."""

import pkgutil
import sys
import time
from importlib import import_module

import pytest

import bench
from bench import gpu_check
from bench.__main__ import benchmarks
from bench.common import print_table
from bench.record import recorded

OPTIONAL_PEERS = {"fast_slic", "mahotas", "skimage"}


@pytest.mark.parametrize("name", [module.name for module in pkgutil.walk_packages(bench.__path__, "bench.")])
def test_every_module_imports(name):
    try:
        module = import_module(name)
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] not in OPTIONAL_PEERS:
            raise
        pytest.skip(f"{error.name} is not installed")
    assert module.__doc__


def test_the_list_of_benchmarks_holds_no_commands():
    assert "gpu_check" in benchmarks()
    assert not [name for name, about in benchmarks().items() if "python" in about.splitlines()[0]]


def test_a_printed_table_replaces_only_the_one_under_its_title(capsys):
    print_table("New (2 × 2)", ("a", "b"), [(1, "\\2")])
    print_table("Not in the page", ("c",), [(3,)])
    page = "<!-- Old -->\n\n| x |\n\n<!-- New (2 × 2) -->\n\n| y |\n| z |\n\nText\n"
    expected = page.replace("| y |\n| z |\n", "| a | b |\n| --- | --- |\n| 1 | \\2 |\n")
    assert recorded(page, capsys.readouterr().out) == expected


@pytest.fixture
def check(tmp_path):
    return gpu_check.Check(tmp_path, tmp_path, emulated=False)


def test_a_part_that_hangs_is_ended_and_its_output_kept(check, tmp_path):
    ended = check.run("slow", ["sh", "-c", "echo first; printf half; sleep 60 & wait"], until=1)
    assert time.monotonic() - check.started < 30
    assert ended.outcome() == (gpu_check.FAILED, "not finished in time")
    assert (tmp_path / "gpu_check.log").read_text() == "[slow] first\n[slow] half\n"


@pytest.mark.parametrize(
    ("said", "state"),
    [("Error: Device not supported.", gpu_check.NOT_RUN), ("Invalid __global__ read", gpu_check.FAILED)],
)
def test_a_sanitizer_that_refuses_the_gpu_is_no_failure(check, tmp_path, monkeypatch, said, state):
    (program := tmp_path / "compute-sanitizer").write_text(
        f'#!/bin/sh\necho "$@"; echo "===== {said}"; exit 1'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert check.sanitizer("memcheck")[0] == state
    assert (
        f"--report-api-errors no --error-exitcode 1 {sys.executable}"
        in (tmp_path / "gpu_check.log").read_text()
    )


def test_only_the_tests_that_lack_a_package_are_not_run(check, tmp_path):
    head = "import pytest\npytestmark = pytest.mark.gpu\n"
    (lacking := tmp_path / "test_lacking.py").write_text(head + "import absent_at_once")
    tests = "def test_late(): import absent_later\ndef test_good(): pass\ndef test_old(): import gpuroi.gone"
    (mixed := tmp_path / "test_mixed.py").write_text(head + tests)
    state, detail = check.tests("tests", [lacking, mixed])
    assert state == gpu_check.FAILED
    assert "1 failed, 1 passed, 2 skipped" in detail
    assert "it needs absent_at_once" in detail
    assert "it needs absent_later" in detail
