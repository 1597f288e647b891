"""Whether a place looks like the training data: its distance to the nearest of a few typical places."""

import numpy as np

from gpuroi.methods.fitting.backend import fit_kmeans
from gpuroi.ops.arrays import Array, Device, HostArray, array_module
from gpuroi.ops.words import nearest_words

PROTOTYPES = 32
_FITTED_POINTS = 10_000
_SHARE_WITHIN = 0.995
_MARGIN = 1.5


def fit_familiarity(points: HostArray, device: Device, seed: int) -> dict[str, HostArray]:
    """The model's arrays `prototypes` and `familiar_distance`, from int8 (N, D) points. 4 divides D."""
    chosen = np.random.default_rng(seed).permutation(len(points))[:_FITTED_POINTS]
    prototypes = np.rint(fit_kmeans(points[chosen], PROTOTYPES, device, seed)).astype(np.int8)
    limit = _MARGIN * np.quantile(nearest_words(points, prototypes)[1], _SHARE_WITHIN)
    return {"prototypes": prototypes, "familiar_distance": np.array([limit], np.int32)}


def familiarity_shapes(dimensions: int) -> dict[str, tuple[str, tuple[int, ...]]]:
    return {"prototypes": ("int8", (PROTOTYPES, dimensions)), "familiar_distance": ("int32", (1,))}


def is_unfamiliar(points: Array, arrays: dict[str, HostArray]) -> Array:
    distances = nearest_words(points, array_module(points).asarray(arrays["prototypes"]))[1]
    return distances > int(arrays["familiar_distance"][0])
