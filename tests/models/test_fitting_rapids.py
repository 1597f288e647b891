"""Against the real cuML. Only child processes import it, since cuCIM crashes once it is loaded."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from gpuroi.models.fitting import estimators

pytestmark = pytest.mark.skipif(find_spec("cuml") is None, reason="cuML is not installed")


def test_cuml_takes_our_arguments():
    script = """
from gpuroi.models.fitting import estimators
assert estimators.kmeans_estimator("cuda", 7, 1).n_clusters == 7
assert estimators.svm_estimator("cuda", 0.5).C == 0.5
assert estimators.forest_estimator("cuda", 3, 4, 5, 6).as_sklearn
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_without_a_visible_gpu_fitting_falls_back(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    estimators.stop_cuml()
    points = np.random.default_rng(0).normal(size=(estimators.LEAST_SAMPLES_FOR_CUML, 2))
    assert estimators.fit_kmeans(points, 3, "cuda", 0).shape == (3, 2)
    assert "so scikit-learn fits the model" in caplog.text
    estimators.stop_cuml()


@pytest.mark.gpu
def test_cuml_fits_what_scikit_learn_does(caplog):
    samples = np.random.default_rng(0).normal(size=(6000, 6))
    tumor = samples[:, 0] + samples[:, 1] > 0.5
    weights, bias = estimators.fit_by(estimators.linear_svm, "cuda", samples, tumor, 0.01)
    np.testing.assert_allclose(weights, estimators.linear_svm("cpu", samples, tumor, 0.01)[0], atol=0.1)
    assert ((samples @ weights + bias > 0) == tumor).mean() > 0.97
    assert estimators.fit_kmeans(samples, 5, "cuda", 0).shape == (5, 6)
    trees = estimators.fit_by(estimators.forest, "cuda", samples, tumor, 20, 4, 5, 0)
    assert {tree.feature[0] for tree in trees} >= {0, 1}
    assert "cannot be used" not in caplog.text
