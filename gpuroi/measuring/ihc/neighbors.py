"""Sums and means over each cell's neighbors."""

import cv2
import numpy as np

from gpuroi.ops.arrays import HostArray

NEIGHBORS_PX = 128
"""The neighbors are in the cell's own square, and so far beyond it: usually 160 µm across."""

_SQUARE_PX = 64
_WINDOW = (2 * NEIGHBORS_PX // _SQUARE_PX + 1,) * 2
_FIXED_POINT = 1024


class Neighbors:
    """A cell is among its own. The squares are anchored to the slide's origin."""

    def __init__(self, cells: HostArray) -> None:
        rows, columns = cells["y"] // _SQUARE_PX, cells["x"] // _SQUARE_PX
        if len(cells):
            rows, columns = rows - rows.min(), columns - columns.min()
        self._shape = int(rows.max(initial=0)) + 1, int(columns.max(initial=0)) + 1
        self._squares = (rows * self._shape[1] + columns).astype(np.intp)

    def sum(self, values: HostArray) -> HostArray:
        sums = np.bincount(self._squares, values, self._shape[0] * self._shape[1]).reshape(self._shape)
        whole = np.rint(_FIXED_POINT * sums.astype(float))  # These add up exactly, in whatever order.
        totals = cv2.boxFilter(whole, -1, _WINDOW, normalize=False, borderType=cv2.BORDER_CONSTANT)
        return np.asarray((totals / _FIXED_POINT).take(self._squares))

    def mean(
        self, values: HostArray, weights: HostArray, prior: float = 0, prior_weight: float = 0.01
    ) -> HostArray:
        """Where there is little weight, it tends to `prior`."""
        total = self.sum(values * weights) + prior * prior_weight
        return np.asarray(total / (self.sum(weights) + prior_weight))

    def share(self, is_so: HostArray) -> HostArray:
        return self.mean(is_so, np.ones(len(is_so)))
