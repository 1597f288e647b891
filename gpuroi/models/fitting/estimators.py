"""The estimators of cuML ("cuda") and scikit-learn ("cpu"), and their results as plain arrays."""

import logging
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from gpuroi.child_python import ChildPython
from gpuroi.errors import DeviceError, worded
from gpuroi.ops.arrays import Device, HostArray
from gpuroi.ops.device import choose_device, first_line

LEAST_SAMPLES_FOR_CUML = 5000
"""Starting cuML takes some ten seconds, in which scikit-learn has long fitted fewer."""
_LEAST_SPREAD = 1e-6

_Result = TypeVar("_Result")
_log = logging.getLogger("gpuroi")
_failure: str | None = None


@cache
def _child() -> ChildPython:
    """cuML has a process of its own: cuCIM can crash in one that has imported it."""
    _log.info("Fitting with cuML.")
    return ChildPython()


def stop_cuml() -> None:
    """End the child, if there is one, and so free its GPU memory. The next call tries cuML afresh."""
    global _failure
    _failure = None
    if _child.cache_info().currsize:
        _child().close()
        _child.cache_clear()


def call_cuml(function: Callable[..., Any], *arguments: Any) -> Any:
    """Raises DeviceError where cuML fails, as it does while a worker holds a GPU in exclusive mode."""
    global _failure
    if _failure is None:
        _child().start(function, *arguments)
        try:
            return _child().result()
        except ChildProcessError as error:
            _failure = str(error)
        warning = worded("cuML cannot be used (%s), so scikit-learn fits the model; see {doctor()}", _failure)
        _log.warning("%s", warning)
    raise DeviceError(f"cuML cannot be used ({_failure})")


class Tree(NamedTuple):
    """A node sends a sample left if `sample[feature] <= threshold`. Leaves have children of -1."""

    left: HostArray
    right: HostArray
    feature: HostArray
    threshold: HostArray
    positive_share: HostArray


def kmeans_estimator(device: Device, clusters: int, seed: int) -> Any:
    library = import_module("cuml.cluster" if device == "cuda" else "sklearn.cluster")
    return library.KMeans(n_clusters=clusters, n_init=1, max_iter=30, random_state=seed)


def svm_estimator(device: Device, cost: float) -> Any:
    if device == "cuda":
        return import_module("cuml.svm").LinearSVC(C=cost)
    return import_module("sklearn.svm").LinearSVC(C=cost, dual=False, tol=1e-2)


def forest_estimator(device: Device, trees: int, depth: int, leaf_samples: int, seed: int) -> Any:
    library = import_module("cuml.ensemble" if device == "cuda" else "sklearn.ensemble")
    return library.RandomForestClassifier(
        n_estimators=trees, max_depth=depth, min_samples_leaf=leaf_samples, random_state=seed
    )


def kmeans(device: Device, points: HostArray, clusters: int, seed: int) -> HostArray:
    from threadpoolctl import threadpool_limits

    estimator = kmeans_estimator(device, clusters, seed)
    # With threads, scikit-learn adds its float sums in an order that changes from run to run.
    with warnings.catch_warnings(), threadpool_limits(1, "openmp"):
        warnings.filterwarnings("ignore", "Number of distinct clusters")
        return np.asarray(estimator.fit(points).cluster_centers_)


def linear_svm(device: Device, samples: HostArray, tumor: HostArray, cost: float) -> tuple[HostArray, float]:
    """The weights and the bias of a squared-hinge SVM."""
    fitted = svm_estimator(device, cost).fit(samples, tumor.astype(np.int32))
    return np.asarray(fitted.coef_, np.float64).ravel(), float(np.ravel(fitted.intercept_)[0])


def forest(device: Device, samples: HostArray, tumor: HostArray, *arguments: int) -> list[Tree]:
    """`arguments` are those of `forest_estimator`."""
    fitted = forest_estimator(device, *arguments).fit(samples, tumor.astype(np.int32))
    trees = (each.tree_ for each in (fitted.as_sklearn() if device == "cuda" else fitted).estimators_)
    return [
        Tree(
            tree.children_left.astype(np.int32),
            tree.children_right.astype(np.int32),
            np.maximum(tree.feature, 0).astype(np.int32),
            tree.threshold.copy(),
            tree.value[:, 0, 1] / np.maximum(tree.value[:, 0].sum(axis=1), 1e-12),
        )
        for tree in trees
    ]


def where_possible(fit: Callable[[Device], _Result], device: Device) -> _Result:
    """`fit(device)`, or on the CPU where only the workers have a GPU, or it is taken, or too small."""
    if device == "cuda":
        try:
            return fit(choose_device(device)[0])
        # CUDA's and cuBLAS's errors are RuntimeErrors, and CuPy imports cuBLAS at its first product.
        except (DeviceError, MemoryError, RuntimeError, ImportError) as error:
            cause = first_line(error.__cause__ or error)
            _log.info("Fitting on the CPU, as this process cannot use a GPU (%s).", cause)
    return fit("cpu")


def fit_by(function: Callable[..., _Result], device: Device, samples: HostArray, *arguments: Any) -> _Result:
    """Call `kmeans`, `linear_svm` or `forest`, with cuML where that pays and works."""
    arguments = np.ascontiguousarray(samples, np.float32), *arguments
    if device == "cuda" and len(samples) >= LEAST_SAMPLES_FOR_CUML and find_spec("cuml"):
        with suppress(DeviceError):
            return cast(_Result, call_cuml(function, "cuda", *arguments))
    return function("cpu", *arguments)


def fit_kmeans(points: HostArray, clusters: int, device: Device, seed: int) -> HostArray:
    """(clusters, dimensions) centers. With too few points, the centers repeat."""
    centers = fit_by(kmeans, device, points, min(clusters, len(points)), seed)
    return np.resize(centers, (clusters, points.shape[1]))


def main_axes(points: HostArray, count: int) -> tuple[HostArray, HostArray]:
    """Of centered points: the axes as columns, and the spread along each."""
    from sklearn.utils.extmath import randomized_svd

    _, values, axes = randomized_svd(points, min(count, *points.shape), n_iter=2, random_state=0)
    return axes.T, values / np.sqrt(len(points)) + _LEAST_SPREAD
