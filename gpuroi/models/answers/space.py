"""A few dozen directions in which a cohort's tissue varies. Distances there say which places are alike.

The map is linear, so a network that is fitted in this space folds into the head of an ordinary model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.ndimage import correlate1d

from gpuroi.encoders.base import Arrays
from gpuroi.encoders.builtin import quantized
from gpuroi.models.fitting import taught
from gpuroi.models.fitting.estimators import main_axes
from gpuroi.models.fitting.familiarity import fit_familiarity
from gpuroi.models.fitting.network import Network
from gpuroi.models.slic import appearance, magnification
from gpuroi.models.slic.features import SURROUNDINGS_CELLS, Features, SlicRecipe, pooled_texture
from gpuroi.models.slic.inputs import descriptor_scaling, fold
from gpuroi.ops.arrays import HostArray, to_host
from gpuroi.ops.pool import gaussian_taps
from gpuroi.ops.words import STEPS_PER_DEVIATION

POINTS = 4
"""A square is known by the superpixels at the middles of its quarters."""
DIMENSIONS = 96
_CELL_DIMENSIONS = 64
_WHITENING = 0.25
"""Lesser directions are magnified, but only this far towards equal: they are also noisier."""
_OWN_CELL, _NEAREST_WINDOW, _WIDER_WINDOW = 0.5, 1.0, 0.85
_DESCRIPTOR = 0.42
_DRIFT_DAMPING = 200
_LEAST_SPREAD = 0.1


class SquareRows(NamedTuple):
    """What is kept of squares: a few superpixels' inputs. Each array starts with (squares, POINTS)."""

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


def _raw(rows: SquareRows, arrays: Arrays) -> HostArray:
    return np.concatenate([quantized(rows.descriptor, arrays), rows.texture], axis=2, dtype=np.int16)


def _centered(sample: SquareRows, arrays: Arrays) -> tuple[HostArray, HostArray]:
    """Each square's mean inputs less those of all squares, and the latter."""
    centered = _raw(sample, arrays).mean(axis=1, dtype=np.float32)
    centered -= (mean := centered.mean(axis=0, dtype=np.float64).astype(np.float32))
    return centered, mean


def _fitted_axes(centered: HostArray, recipe: SlicRecipe, wider: float = _WIDER_WINDOW) -> HostArray:
    """Every window takes the main axes of the nearest one. Those of all together are then reduced again."""
    described, windows = recipe.descriptor.width, len(recipe.windows)
    cells = centered[:, described:].reshape(len(centered), windows, -1)[:, min(1, windows - 1)]
    scale = 1 / (cells.std(axis=0) + 1)
    axes, spread = main_axes(cells * scale, _CELL_DIMENSIONS)
    damped = (spread + spread[0] / 100) ** -_WHITENING
    axes = axes * scale[:, None] * damped / np.linalg.norm(damped * spread)
    shares = [_OWN_CELL, _NEAREST_WINDOW, *[wider] * windows][:windows]
    own = np.eye(described) * _DESCRIPTOR / (STEPS_PER_DEVIATION * np.sqrt(described))
    first = block_diag(own, *(share * axes for share in shares)).astype(np.float32)
    second, spread = main_axes(centered @ first, DIMENSIONS)
    return np.asarray(first @ second / max(float(np.linalg.norm(spread)), _LEAST_SPREAD), np.float32)


def _damping(drifts: HostArray) -> HostArray:
    """Of the directions in which saving moves a square, which would else move areas by a tenth."""
    variances, directions = np.linalg.eigh(drifts.T @ drifts / len(drifts))
    return np.asarray(directions / np.sqrt(1 + _DRIFT_DAMPING * variances.clip(0)) @ directions.T)


class Space:
    """A square's mean lies at a distance of about 1 from the origin."""

    def __init__(
        self, recipe: SlicRecipe, mean: HostArray, axes: HostArray, arrays: dict[str, HostArray]
    ) -> None:
        """`arrays` are those of a model that owe nothing to labels."""
        self.recipe, self.mean, self.axes, self.arrays = recipe, mean, axes, arrays
        # These two let `fold` take it for a trainer's inputs.
        self.context_columns = slice(recipe.descriptor.width, recipe.descriptor.width)
        self.scale = np.ones_like(mean)

    @classmethod
    def fitted(
        cls,
        sample: SquareRows,
        recipe: SlicRecipe,
        shifts: HostArray | None,
        copies: Sequence[tuple[SquareRows, SquareRows]],
    ) -> "Space":
        """`shifts` is the mean of `magnification.shifts`. `copies` are squares before and after saving."""
        arrays = descriptor_scaling(sample.descriptor)
        centered, mean = _centered(sample, arrays)
        axes = _fitted_axes(centered, recipe)
        if copies:
            drifts = [
                (_raw(after, arrays) - _raw(before, arrays)).mean(axis=1, dtype=np.float32)
                for before, after in copies
            ]
            axes = axes @ _damping(np.vstack(drifts) @ axes)
        axes /= max(np.sqrt(np.square(centered @ axes).sum(axis=1).mean()), _LEAST_SPREAD)
        arrays |= fit_familiarity(quantized(sample.around, arrays).reshape(-1, recipe.descriptor.width), 0)
        if shifts is not None:
            every, originals = np.arange(len(centered)), np.ones(len(centered), bool)
            arrays |= magnification.fit(sample.texture[:, 0], every, originals, shifts, recipe)
        return cls(recipe, mean, axes, arrays)

    @classmethod
    def of_looks(cls, sample: SquareRows, recipe: SlicRecipe, arrays: Arrays) -> "Space":
        """For a model with these `arrays`. The wider windows are left out: they tell a place."""
        centered, mean = _centered(sample, arrays)
        return cls(recipe, mean, _fitted_axes(centered, recipe, wider=0), dict(arrays))

    def raw(self, rows: SquareRows) -> HostArray:
        """A head's integer inputs."""
        return _raw(rows, self.arrays)

    def place(self, rows: SquareRows) -> HostArray:
        """float32 (squares, POINTS, dimensions)."""
        raw = self.raw(rows)
        placed = (raw.reshape(-1, raw.shape[2]) - self.mean) @ self.axes
        return np.asarray(placed.reshape(*raw.shape[:2], self.axes.shape[1]))

    def looks(self, rows: SquareRows) -> HostArray:
        """int8 (squares, POINTS, dimensions), by which points are compared with the taught tumor."""
        return np.asarray(taught.looks_of(appearance.of_texture(rows.texture, self.recipe), self.arrays))

    def head_of(self, network: Network) -> dict[str, HostArray]:
        """The arrays of a head that gives what `network` gives in this space."""
        return fold(network._replace(weights=self.axes @ network.weights), self)  # type: ignore[arg-type]
