"""Imports run only downward, and the code that a bare CUDA image needs imports little."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import gpuroi

PACKAGE = Path(gpuroi.__file__).parent
LAYERS = (
    *("cli", "api", "app", "jobs", "results", "measuring", "runtime", "models", "encoders", "labels"),
    *("tissue", "slides", "geometry", "files", "ops", "settings", "child_python", "box", "errors"),
)
BARE = {"gpuroi", "numpy", "numba", "llvmlite", "cupy", "safetensors", *sys.stdlib_module_names}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_loaded_by(script):
    script += "\nimport sys; print('', *{name.partition('.')[0] for name in sys.modules})"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_imports_run_downward():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {name}"
        for path in PACKAGE.rglob("*.py")
        if not (layer := Path(path.relative_to(PACKAGE).parts[0]).stem).startswith("__")
        for name in imports_of(path)
        if name.startswith("gpuroi.") and name.split(".")[1] in LAYERS[: LAYERS.index(layer)]
    ]
    assert upward == []


def test_ops_import_only_array_libraries():
    imported = {name.partition(".")[0] for path in PACKAGE.glob("ops/**/*.py") for name in imports_of(path)}
    assert imported - BARE == set()


def test_prediction_imports_only_array_libraries():
    # Numba looks for optional packages by itself.
    loaded = modules_loaded_by("import gpuroi.models.slic.model, gpuroi.models.mroid")
    assert loaded - modules_loaded_by("import numba.extending, numba.np.arraymath") - BARE == set()


def test_help_imports_no_array_library():
    loaded = modules_loaded_by("from gpuroi.cli.main import main; main(['--help'])")
    assert not loaded & {"numpy", "numba", "cupy", "safetensors"}


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    del paths["gpuroi"]  # It names the public functions, and loads each on first use.
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)} - {module}
        for module, path in paths.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= paths.keys()


def test_no_two_jobs_import_each_other():
    graph = defaultdict(set)
    for path in PACKAGE.glob("jobs/**/*.py"):
        job = Path(path.relative_to(PACKAGE).parts[1]).stem
        graph[job] |= {name.split(".")[2] for name in imports_of(path) if name.startswith("gpuroi.jobs.")}
        graph[job].discard(job)
    assert {"train", "suggest"} <= set(TopologicalSorter(graph).static_order())
