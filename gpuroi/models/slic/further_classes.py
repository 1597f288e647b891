"""The classes after the first. A head of their own shares out what the first class leaves.

So they change nothing about the tumor, and a model without them pays nothing.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from gpuroi.encoders.base import ArrayShapes
from gpuroi.models.base import LabelledWindow
from gpuroi.models.slic.features import Features
from gpuroi.models.slic.head import class_probabilities, head_shapes
from gpuroi.models.slic.recipe import SlicRecipe
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.transfer import BroadcastArrays
from gpuroi.settings.classes import MOST_CLASSES

HEAD = "further."
"""Its arrays' names start so. It has an output for each class, and one more if any tissue was of none."""


class ClassShares(NamedTuple):
    numbers: HostArray
    """The classes that occur in a window, as `LabelledWindow.classes` numbers them."""
    shares: HostArray
    """uint8 (slots, numbers): the share that each has of a superpixel's labelled pixels."""

    @classmethod
    def of(cls, window: LabelledWindow, features: Features) -> "ClassShares | None":
        if window.classes is None:
            return None
        known, grid, width = window.truth <= 1, features.label_grid, MOST_CLASSES + 2
        labels = to_host(features.labels)[features.interior_in_labels.slices][known]
        # The last column is for non-tumor that may be of any class.
        columns = np.minimum(window.classes[known], width - 1)
        counts = np.bincount(labels * width + columns, minlength=grid.area * width)
        counts = counts.reshape(*grid.shape, width)[features.described_labels].reshape(-1, width)
        numbers = np.flatnonzero(counts[:, :-1].any(axis=0))
        shares = 255 * counts[:, numbers] / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        return cls(numbers, np.rint(shares).astype(np.uint8))


def further_shapes(recipe: SlicRecipe, arrays: BroadcastArrays, classes: int) -> ArrayShapes:
    """A second class that takes all that is left needs no head."""
    if not 1 <= classes <= MOST_CLASSES:
        raise ValueError(f"it has {classes} classes")
    if classes == 1 or (classes == 2 and HEAD + "offset" not in arrays):
        return {}
    outputs = classes if arrays[HEAD + "offset"].size == classes else classes - 1
    shapes = head_shapes(recipe, arrays[HEAD + "biases"], outputs)
    return {HEAD + name: shape for name, shape in shapes.items()}


def further_probabilities(
    recipe: SlicRecipe, arrays: BroadcastArrays, features: Features, first: Array, classes: int
) -> list[Array]:
    """uint8 planes like `first`. Running sums are rounded, so that they never add up to more than 255."""
    if classes == 1:
        return []
    if HEAD + "offset" not in arrays:
        return [np.uint8(255) - first]
    odds = (each.astype(np.int32) * 8 + 1 for each in class_probabilities(recipe, arrays, features, HEAD))
    sums, left = list(accumulate(odds)), (np.uint8(255) - first).astype(np.uint16)
    planes, before = [], 0
    for running in sums[: classes - 1]:
        share = features.painted(((running * 255 + sums[-1] // 2) // sums[-1]).astype(np.uint8))
        # Following the edges can overshoot, and take a running sum under the one before.
        so_far = array_module(first).maximum(((left * share + 127) // 255).astype(np.uint8), before)
        planes.append(so_far - before)
        before = so_far
    return planes
