"""The benchmarks keep up with the package, and the GPU check's runner loses nothing."""

import pkgutil
import sys
import tarfile
import time
from importlib import import_module

import pytest

import bench
from bench import gpu_check
from bench.__main__ import benchmarks
from bench.common import print_table
from bench.gpu import missing, pack, parts, whole_slides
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
    ended = check.run("slow", ["sh", "-c", "echo first; printf half; sleep 60 & wait"], budget=1)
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


def test_every_part_of_the_check_exists_and_its_budgets_leave_time_for_the_tests():
    warming = [name for _, names in gpu_check.WARMING for name in names]
    assert {*warming, *gpu_check.TIMED, *gpu_check.SIDE_BY_SIDE} == parts.PARTS.keys()
    budgets = sum(budget for budget, _ in gpu_check.WARMING) + sum(gpu_check.TIMED.values())
    assert budgets <= gpu_check.ALL_SECONDS - 100


def test_the_parts_get_the_packs_packages_and_data_and_the_tests_only_its_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(missing, "PACK", tmp_path)
    monkeypatch.delenv("GPUROI_DATA", raising=False)
    (tmp_path / "data").mkdir()
    (tmp_path / "carried.py").write_text("import os; print(os.environ.get('GPUROI_DATA'))")
    with tarfile.open(missing.packages_file("{}.{}".format(*sys.version_info)), "w:xz") as archive:
        archive.add(tmp_path / "carried.py", "carried.py")
    (check := gpu_check.Check(tmp_path, tmp_path, emulated=False)).use_the_pack()
    said = [check.run(name, [sys.executable, "-m", "carried"]).lines for name in ("streams", "tests 1")]
    assert said == [[str(tmp_path / "data")], ["None"]]


def test_the_pack_keeps_the_libraries_that_its_codecs_link_to(tmp_path):
    kept = {"imagecodecs/_zstd.abi3.so": "liba-1.so", "imagecodecs.libs/liba-1.so": "libb-2.so"}
    kept |= {"imagecodecs.libs/libb-2.so": "", "dask/base.py": ""}
    dropped = {
        "imagecodecs/_avif.abi3.so": "libc-3.so",
        "imagecodecs.libs/libc-3.so": "",
        "dask/tests/a.py": "",
    }
    for name, text in (kept | dropped).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    pack.drop_unused(tmp_path)
    assert {file.relative_to(tmp_path).as_posix() for file in tmp_path.rglob("*") if file.is_file()} == {
        *kept
    }


@pytest.mark.parametrize("pace", [0.5, 4, 12])
def test_the_batch_is_sized_to_last_long_enough(pace):
    slides = whole_slides.batch_size(12, 3 + 12 / pace, 3)
    assert whole_slides.LEAST_SECONDS < 3 + slides / pace < 1.5 * whole_slides.LEAST_SECONDS
