"""What is kept of a square: the classifier's inputs for a few of its superpixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import correlate1d

from gpuroi.models.slic.features import SURROUNDINGS_CELLS, Features, SlicRecipe, pooled_texture
from gpuroi.ops.arrays import HostArray, to_host
from gpuroi.ops.pool import gaussian_taps

POINTS = 4
"""A square is known by the superpixels at the middles of its quarters."""


class SquareRows(NamedTuple):
    """Each array starts with the axes (squares, POINTS)."""

    descriptor: HostArray
    texture: HostArray
    """What `pooled_texture` gives."""
    around: HostArray
    """The descriptor's mean over the surroundings, by which familiarity is judged."""
    prior: HostArray
    """uint8: the probability of each class of the model that the project started from."""

    def take(self, squares: HostArray | slice) -> "SquareRows":
        return SquareRows(*(array[squares] for array in self))

    @classmethod
    def joined(cls, parts: Sequence["SquareRows"]) -> "SquareRows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def points_of(boxes: HostArray) -> tuple[HostArray, HostArray]:
    """The rows and the columns of the points in (squares, 4) boxes."""
    x0, y0, x1, y1 = boxes.T[..., None]
    return y0 + (y1 - y0) * np.array([1, 1, 3, 3]) // 4, x0 + (x1 - x0) * np.array([1, 3, 1, 3]) // 4


def slots_at(features: Features, rows: HostArray, columns: HostArray) -> HostArray:
    """The superpixels at these pixels of the window."""
    segmented, grid = features.layout.segmented, features.label_grid
    labels = to_host(features.labels)[rows - segmented.y0, columns - segmented.x0]
    described = features.layout.described.relative_to(grid)
    row, column = np.divmod(labels, grid.width)
    return np.asarray((row - described.y0) * described.width + column - described.x0)


def rows_of(features: Features, recipe: SlicRecipe, slots: HostArray, prior: HostArray) -> SquareRows:
    descriptor = around = to_host(features.superpixels.descriptor)
    for axis in (0, 1):
        around = correlate1d(around, gaussian_taps(SURROUNDINGS_CELLS) / 256, axis)
    texture = pooled_texture(features, recipe, slots.ravel()).reshape(*slots.shape, -1)
    descriptor, around = (values.reshape(-1, values.shape[2])[slots] for values in (descriptor, around))
    return SquareRows(descriptor, texture, around, prior)
