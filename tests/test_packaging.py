"""What users install holds the kernels and works away from the checkout."""

import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

CHECKOUT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a git repository, so that what .gitignore hides is left out."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("gpuroi", "kernels"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for arguments in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "Copy")):
        run(*git, *arguments)
    return folder


def install(requirement, folder):
    """Install into a new environment that borrows this one's dependencies, but not its gpuroi."""
    venv.create(folder, clear=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(
        *pip,
        "install",
        "--no-deps",
        "--no-compile",
        "--ignore-installed",
        "--no-build-isolation",
        requirement,
    )
    # With the same path and date, the second install finds what Numba compiled for the first.
    for path in packages.rglob("*.py"):
        os.utime(path, (0, 0))
    return packages


def test_an_install_from_a_wheel_or_git_holds_the_kernels_and_runs_the_demo(repository, tmp_path_factory):
    """One test, because two would go to two of pytest's workers, and each would compile everything."""
    built = tmp_path_factory.mktemp("built")
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", built, cwd=repository)
    [wheel] = built.glob("*.whl")
    for requirement in (f"git+{repository.as_uri()}", wheel):
        check_install(requirement, repository, tmp_path_factory.mktemp("outside"))
    check_types(repository.with_name("installed") / "bin/python", tmp_path_factory.mktemp("script"))


USERS_SCRIPT = """import gpuroi
model = gpuroi.train("slides", tumor=[1, 2], method="mroid", blocks_px=[8, 2], workers=None)
gpuroi.predict("study", model, "out", min_area=500, export=["asap"], tma_map="maps").folder.exists()
gpuroi.predict("study", model, "out", min_aera=500)
gpuroi.predict("study", model, "out", device="gpu")
gpuroi.measure("study", "out", threshold=0.5)
gpuroi.train("slides", samples="many")
model.no_such_attribute
"""
# Reading the rest of the package, and all that it imports, would take much longer.
MYPY_SETTINGS = """[mypy]
follow_imports = skip
[mypy-gpuroi,gpuroi.api.*,gpuroi.models.base]
follow_imports = silent
"""


def check_types(python, folder):
    """A type checker passes the script's first three lines, and refuses each of the others."""
    (folder / "script.py").write_text(USERS_SCRIPT)
    (folder / "mypy.ini").write_text(MYPY_SETTINGS)
    command = (sys.executable, "-I", "-m", "mypy", "--python-executable", python, "script.py")
    done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
    assert set(re.findall(r"script.py:(\d+): error", done.stdout)) == set("45678"), done.stdout + done.stderr


def check_install(requirement, repository, tmp_path):
    packages = install(requirement, environment := repository.with_name("installed"))

    outside = {"cwd": tmp_path, "env": {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}}
    outside["env"]["NUMBA_CACHE_DIR"] = str(repository.with_name("compiled"))
    script = "from gpuroi.ops.cuda.launch import KERNEL_FOLDER; print(KERNEL_FOLDER)"
    kernels = Path(run(environment / "bin/python", "-c", script, **outside).strip())
    assert kernels == packages / "gpuroi/kernels"
    assert {path.name for path in kernels.iterdir()} == {path.name for path in CHECKOUT.glob("kernels/*")}

    run(environment / "bin/gpuroi", "demo", "-o", "demo", **outside)
    assert list(tmp_path.glob("demo/**/overlay.jpg"))
