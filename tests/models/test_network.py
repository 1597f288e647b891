import sys

import numpy as np
import pytest

from gpuroi.models.fitting import network
from gpuroi.models.fitting.estimators import where_possible
from gpuroi.models.fitting.network import fit_network

STEPS = 40


@pytest.fixture(autouse=True)
def _briefly(monkeypatch):
    monkeypatch.setattr(network, "LEAST_STEPS", STEPS)


def fitted(xp, outputs=()):
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((500, 12), np.float32)
    target, placed = inputs @ rng.standard_normal((12, *outputs)) > 0, xp.asarray(inputs)
    return fit_network(placed.__getitem__, target, np.ones(500), 16, 1.0, 0), placed


@pytest.mark.parametrize("outputs", [(), (3,)])
def test_a_gpu_fits_the_cpu_s_network_but_for_rounding(cupy, outputs):
    (expected, inputs), (found, placed) = fitted(np, outputs), fitted(cupy, outputs)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    np.testing.assert_allclose(found.score(placed), expected.score(inputs), atol=1e-2)


def test_no_step_copies_or_waits(emulated_cupy):
    network, _ = fitted(emulated_cupy)
    assert emulated_cupy.traffic["uploads"] == 2
    assert emulated_cupy.traffic["downloads"] == len(network)


@pytest.mark.parametrize("error", [MemoryError, RuntimeError, ImportError])
def test_the_cpu_takes_over_a_fit_that_the_gpu_cannot_finish(emulated_cupy, caplog, error):
    def fit(device):
        if device == "cuda":
            raise error("the cause")
        return device

    caplog.set_level("INFO", "gpuroi")
    assert (where_possible(str, "cuda"), where_possible(fit, "cuda")) == ("cuda", "cpu")
    assert "the cause" in caplog.text


def test_a_client_needs_no_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert where_possible(str, "cuda") == "cpu"
