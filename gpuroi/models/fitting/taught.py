"""Whether a place resembles the tumor that a model was taught: its distance to prototypes of that tumor.

A place's look is its pooled cells, whitened by how they vary within one image. What varies little there, and
much between tissues, then counts most. Tissue that is no tumor can resemble it, and true tumor may not.
"""

from collections.abc import Callable

import numpy as np

from gpuroi.encoders.base import Arrays, ArrayShapes
from gpuroi.models.fitting.estimators import fit_kmeans, main_axes
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.dense import PRODUCT_SHIFT, dense
from gpuroi.ops.outliers import centered, over_limits
from gpuroi.ops.words import nearest_words

AXES, MEAN = WHITENING = "taught.axes", "taught.mean"
PROTOTYPES, LIMIT = "taught.prototypes", "taught.limit"
DIMENSIONS = 96
FOLDS = 4
UNTAUGHT = 1.0
"""The `strangeness` beyond which a place is unlike the taught tumor."""
EDGE_PX = 48
"""Nearer to an image's edge, the cells describe that edge as much as the tissue."""

_MOST_PROTOTYPES = 256
_POINTS_PER_PROTOTYPE = 4
_FITTED_POINTS = 12_000
_LEAST_HELD_OUT = 32
_STEPS_PER_DEVIATION = 8
_VARIANCE_FLOOR = 0.5
"""Rounding the pooled cells to integers must count for little."""
_SHARE_WITHIN = 0.82
_LEAST_MARGIN = 1.25
"""Where all taught tumor is alike, the slightest change of scanner would otherwise pass the limit."""
_MARGIN_FOR_ONE_PATIENT = 0.4
"""A few patients show only a part of how tumors differ."""


def knows_taught(arrays: Arrays) -> bool:
    return LIMIT in arrays


def taught_shapes(arrays: Arrays, width: int) -> ArrayShapes:
    """What `arrays` must hold, for points of `width` values."""
    count = min(max(arrays[PROTOTYPES].size // DIMENSIONS, 1), _MOST_PROTOTYPES)
    return {
        AXES: ("int16", (DIMENSIONS, width)),
        MEAN: ("int32", (DIMENSIONS,)),
        PROTOTYPES: ("int8", (count, DIMENSIONS)),
        LIMIT: ("int32", (1,)),
    }


def some_of(count: int, seed: int) -> HostArray:
    """As many of `count` points as a fit needs."""
    return np.random.default_rng(seed).permutation(count)[:_FITTED_POINTS]


def fit_whitening(points: HostArray, image: HostArray, seed: int) -> dict[str, HostArray]:
    """The arrays of WHITENING, from int8 (N, width) points and a number for each one's `image`."""
    chosen = some_of(len(points), seed)
    points, image = points[chosen], image[chosen]
    within = points.astype(np.float32)
    for number in np.unique(image):
        within[image == number] -= within[image == number].mean(axis=0)
    axes, spread = main_axes(within, DIMENSIONS)
    scaled = axes * _STEPS_PER_DEVIATION * 2**PRODUCT_SHIFT / np.sqrt(spread**2 + _VARIANCE_FLOOR)
    whitening = np.zeros((DIMENSIONS, points.shape[1]), np.int16)
    whitening[: len(spread)] = np.rint(scaled.T)
    return {AXES: whitening, MEAN: dense(points, whitening).mean(axis=0).astype(np.int32)}


def looks_of(points: Array, arrays: Arrays) -> Array:
    """int8 (..., DIMENSIONS), from contiguous int8 (..., width) points."""
    return centered(dense(points, arrays[AXES]), arrays[MEAN])


def _prototypes(looks: HostArray, most: int, seed: int) -> HostArray:
    count = min(most, -(-len(looks) // _POINTS_PER_PROTOTYPE))
    return np.rint(fit_kmeans(looks, count, "cpu", seed)).astype(np.int8)


def fit_taught(
    looks: HostArray,
    fold: HostArray,
    is_scored: HostArray,
    patients: int,
    seed: int,
    looks_without: Callable[[int], HostArray] | None = None,
) -> dict[str, HostArray]:
    """PROTOTYPES and LIMIT from the (N, DIMENSIONS) looks of true tumor. Nothing, where those are too few.

    Each of up to FOLDS folds gets prototypes of its own. The limit is the distance to those of the other
    folds that most of the scored looks keep within. If the whitening was fitted to this very tumor,
    `looks_without` gives the looks under one that has not seen a fold: from little tumor they lie far wider.
    """
    chosen = some_of(len(looks), seed)
    looks, fold, is_scored = looks[chosen], fold[chosen], is_scored[chosen]
    numbers = np.unique(fold).tolist()
    if len(numbers) < 2 or is_scored.sum() < _LEAST_HELD_OUT:
        return {}

    def prototypes_of(own: HostArray, number: int) -> HostArray:
        return _prototypes(own[fold == number], _MOST_PROTOTYPES // len(numbers), seed)

    by_fold, distances = {number: prototypes_of(looks, number) for number in numbers}, np.empty(len(looks))
    for held in numbers:
        own = looks_without(held)[chosen] if looks_without else looks
        others = [prototypes_of(own, at) if looks_without else by_fold[at] for at in numbers if at != held]
        distances[fold == held] = nearest_words(own[fold == held], np.concatenate(others))[1]
    usual, far = np.quantile(distances[is_scored], (0.5, _SHARE_WITHIN))
    limit = max(1, far, _LEAST_MARGIN * usual) * (1 + _MARGIN_FOR_ONE_PATIENT / patients)
    return {PROTOTYPES: np.concatenate(list(by_fold.values())), LIMIT: np.array([limit], np.int32)}


def with_taught(arrays: Arrays, looks: HostArray, seed: int) -> dict[str, HostArray]:
    """PROTOTYPES and LIMIT, once the tumor of these `looks` has been taught too.

    The limit stays, since a few answers could only make it less certain.
    """
    prototypes = arrays[PROTOTYPES]
    if len(looks) and (strangeness(looks, arrays) > UNTAUGHT).any():
        added = _prototypes(looks[some_of(len(looks), seed)], _MOST_PROTOTYPES // 2, seed)
        prototypes = np.concatenate([prototypes, added])
    return {PROTOTYPES: _thinned(prototypes), LIMIT: arrays[LIMIT]}


def _thinned(prototypes: HostArray) -> HostArray:
    """No more than `nearest_words` takes. Those that are most like another go, so no kind is forgotten."""
    from scipy.spatial.distance import cdist

    apart, stays = cdist(prototypes, prototypes), np.ones(len(prototypes), bool)
    np.fill_diagonal(apart, np.inf)
    for _ in range(len(prototypes) - _MOST_PROTOTYPES):
        gone = apart.min(axis=1).argmin()
        apart[gone], apart[:, gone], stays[gone] = np.inf, np.inf, False
    return prototypes[stays]


def is_untaught(looks: Array, arrays: Arrays) -> Array:
    _, distances = nearest_words(looks, arrays[PROTOTYPES])
    return over_limits(distances[..., None], arrays[LIMIT])


def strangeness(looks: HostArray, arrays: Arrays) -> HostArray:
    """For each look, its squared distance to the taught tumor, as a multiple of the limit."""
    return np.asarray(nearest_words(np.ascontiguousarray(looks), arrays[PROTOTYPES])[1] / arrays[LIMIT][0])
