"""Applying a coarse mask to pixels, without ever making it at their size."""

from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel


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
        part = self.grades[:, (x0 := left.min()) : right.max()]
        in_rows = [part[y0:y1].max(axis=0, initial=0) >= least for y0, y1 in zip(top, bottom, strict=True)]
        counts = np.pad(np.cumsum(in_rows, axis=1), ((0, 0), (1, 0)))
        return np.asarray((counts[:, right - x0] > counts[:, left - x0]) & np.outer(*is_inside))


def fill_below(pixels: Array, mask: CoarseMask, least: int, value: int) -> None:
    """Set the contiguous uint8 (H, W) or (H, W, channels) to `value` wherever the grade is under `least`."""
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if on_device(pixels):
        arguments = *mask, mask.grades.shape[1], *pixels.shape, least, value, pixels
        launch("masking", "fill_below", *thread_per_pixel(pixels.shape, (64, 4)), *arguments)
    else:
        spans = mask.columns.searchsorted(range(mask.grades.shape[1] + 1)) * pixels.shape[2]
        lines = pixels.reshape(len(pixels), -1)
        twin("masking").fill_below(mask.rows, spans, mask.grades < least, value, lines)
