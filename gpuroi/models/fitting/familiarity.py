"""Whether a place looks like the training data: its distance to the nearest of a few typical places.

Distances are taken after whitening. Hue hardly varies in training next to brightness, and would count for
nothing otherwise.
"""

import numpy as np

from gpuroi.encoders.base import Arrays, ArrayShapes
from gpuroi.models.fitting.estimators import fit_kmeans
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.dense import PRODUCT_SHIFT, UNIT_GROUP, dense
from gpuroi.ops.outliers import centered, over_limits
from gpuroi.ops.words import nearest_words

PROTOTYPES = 32
_MAIN_AXES = 24
_FITTED_POINTS = 10_000
_STEPS_PER_DEVIATION = 8
_VARIANCE_FLOOR = 2.0
_SHARE_WITHIN = 0.995
_MARGIN = 1.5


def familiarity_shapes(dimensions: int) -> ArrayShapes:
    axes = dimensions + -dimensions % UNIT_GROUP
    return {
        "whitening": ("int16", (axes, dimensions)),
        "whitened_mean": ("int32", (axes,)),
        "prototypes": ("int8", (PROTOTYPES, axes)),
        "familiar_distance": ("int32", (1,)),
    }


def _whitened(points: Array, arrays: Arrays) -> Array:
    return centered(dense(points, arrays["whitening"]), arrays["whitened_mean"])


def fit_familiarity(points: HostArray, seed: int) -> dict[str, HostArray]:
    """The arrays of `familiarity_shapes`, from int8 (N, D) points. 8 divides D."""
    chosen = np.random.default_rng(seed).permutation(len(points))[:_FITTED_POINTS]
    variances, axes = np.linalg.eigh(np.cov(points[chosen].T, bias=True))
    # Lesser axes are known too poorly from few images to be magnified any further.
    variances = np.maximum(variances, variances[-_MAIN_AXES:][0])
    scaled = axes * _STEPS_PER_DEVIATION * 2**PRODUCT_SHIFT / np.sqrt(variances + _VARIANCE_FLOOR)
    whitening = np.pad(np.rint(scaled.T), ((0, -len(axes) % UNIT_GROUP), (0, 0))).astype(np.int16, order="C")
    mean = dense(points[chosen], whitening).mean(0).astype(np.int32)
    arrays = {"whitening": whitening, "whitened_mean": mean}
    whitened = _whitened(points, arrays)
    prototypes = np.rint(fit_kmeans(whitened[chosen], PROTOTYPES, "cpu", seed)).astype(np.int8)
    limit = _MARGIN * np.quantile(nearest_words(whitened, prototypes)[1], _SHARE_WITHIN)
    return arrays | {"prototypes": prototypes, "familiar_distance": np.array([limit], np.int32)}


def is_unfamiliar(points: Array, arrays: Arrays) -> Array:
    _, distances = nearest_words(_whitened(points, arrays), arrays["prototypes"])
    return over_limits(distances[..., None], arrays["familiar_distance"])


def typical_places(arrays: Arrays) -> HostArray:
    """The prototypes as (PROTOTYPES, D) points, as they were before whitening."""
    whitened = arrays["prototypes"] + arrays["whitened_mean"]
    return np.asarray(np.linalg.lstsq(arrays["whitening"] / 2**PRODUCT_SHIFT, whitened.T, rcond=None)[0].T)
