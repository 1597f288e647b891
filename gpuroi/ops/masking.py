"""Applying a coarse mask to pixels, without ever making it at their size."""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, twin


class CoarseMask(NamedTuple):
    """Pixel (y, x) has the uint8 `grades[rows[y], columns[x]]`. The int32 indices never decrease."""

    grades: Array
    rows: Array
    columns: Array

    def part(self, box: Box) -> "CoarseMask":
        return CoarseMask(self.grades, self.rows[box.y0 : box.y1], self.columns[box.x0 : box.x1])

    def reaching(self, least: int, rows: HostArray, columns: HostArray) -> HostArray:
        """For spans (start, stop) of rows and of columns: is there a grade of `least` where they cross?"""
        edges, is_inside = [], []
        for spans, indices in ((rows, self.rows), (columns, self.columns)):
            start, stop = spans.T.clip(0, len(indices))
            edges.append((indices[np.minimum(start, len(indices) - 1)], indices[np.maximum(stop - 1, 0)] + 1))
            is_inside.append(start < stop)
        (top, bottom), (left, right) = edges
        y0, x0 = top.min(), left.min()
        counts = cv2.integral((self.grades[y0 : bottom.max(), x0 : right.max()] >= least).view(np.uint8))
        in_rows = counts[bottom - y0] - counts[top - y0]
        return np.asarray((in_rows[:, right - x0] > in_rows[:, left - x0]) & np.outer(*is_inside))


def fill_below(pixels: Array, mask: CoarseMask, least: int, value: int) -> None:
    """Set the contiguous uint8 (H, W) or (H, W, channels) to `value` wherever the grade is under `least`."""
    twin("masking", pixels).fill_below(pixels.reshape(*pixels.shape[:2], -1), mask, least, value)
