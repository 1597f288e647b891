"""The plugin of `make quick`. It goes by what a test asks for and does, so no test needs a mark.

It runs the first case of each test that stays in one process and needs no data, browser, GPU or PyTorch.
"""

import sys
import threading

import pytest

SLOW_FIXTURES = {"browser", "cupy", "data", "emulated_cupy"}
SLOW_FILES = (
    *("test_kernels.py", "test_emulator.py", "test_*rapids.py"),  # They compile kernels.
    *("test_transformer*.py", "test_fine_tuning.py"),  # They import PyTorch.
    *("test_corrections.py", "test_training_cache.py", "test_asking.py", "test_untaught.py"),  # Many models.
    *("test_reruns.py", "test_seams.py"),  # Many predictions.
    *("test_damage.py", "test_docs.py", "test_studies.py", "test_packaging.py"),
)


def pytest_ignore_collect(collection_path):
    return any(map(collection_path.match, SLOW_FILES)) or None


def pytest_collection_modifyitems(config, items):
    first_cases = {}
    for item in items:
        if SLOW_FIXTURES.isdisjoint(item.fixturenames) and not item.get_closest_marker("gpu"):
            first_cases.setdefault(item.function, item)
    config.hook.pytest_deselected(items=list(set(items) - set(first_cases.values())))
    items[:] = first_cases.values()


def skip(*_, **__):
    pytest.skip("it starts processes")


def skip_at_a_child_python(event, arguments):
    is_child = event == "subprocess.Popen" and arguments[0] == sys.executable
    if is_child and threading.current_thread() is threading.main_thread():
        skip()


@pytest.fixture(scope="session", autouse=True)
def in_one_process():
    sys.addaudithook(skip_at_a_child_python)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("distributed.LocalCluster.__init__", skip)
        monkeypatch.setattr("gpuroi.runtime.workers.fork_server", skip)
        yield
