"""The pixel work of RISP, which no fitted value enters."""

from dataclasses import dataclass, replace

import numpy as np

from gpuroi.box import Box
from gpuroi.methods.risp.layout import SURROUNDINGS_TAPS, Layout, layout_for
from gpuroi.ops.arrays import Array, array_module, to_host
from gpuroi.ops.descriptor import Superpixels, describe
from gpuroi.ops.paint import paint
from gpuroi.ops.pool import CELL_STEPS, pool
from gpuroi.ops.slic import grid_superpixels
from gpuroi.ops.texture import CELL_PX, texture
from gpuroi.settings.risp import RispSettings


@dataclass(frozen=True)
class Features:
    """A window's superpixels and texture, on the device of its pixels. Slots index `described`."""

    cell_px: int
    core: Box
    layout: Layout
    labels: Array
    """Over `layout.segmented`."""
    superpixels: Superpixels
    """Over `layout.described`."""
    texture: Array | None
    """Over `layout.pooled`."""

    @property
    def label_grid(self) -> Box:
        return self.layout.segmented.in_cells(self.cell_px)

    @property
    def described_labels(self) -> tuple[slice, slice]:
        return self.layout.described.relative_to(self.label_grid).slices

    @property
    def core_in_labels(self) -> Box:
        return self.core.relative_to(self.layout.segmented)

    @property
    def sampled_in_texture(self) -> Box:
        return self.layout.sampled.relative_to(self.layout.pooled)

    def texture_points(self) -> Array:
        """Each slot's center on the grid of `layout.sampled`, as `interpolate` takes it."""
        xp, cells, sampled = array_module(self.labels), self.layout.described, self.layout.sampled
        steps_per_px = CELL_STEPS // CELL_PX
        step, middle = self.cell_px * steps_per_px, (CELL_STEPS - steps_per_px) // 2
        points = self.superpixels.centers.astype(np.int32)
        points[..., 0] += xp.arange(cells.x0, cells.x1, dtype=np.int32) * step - (
            sampled.x0 * CELL_STEPS + middle
        )
        points[..., 1] += xp.arange(cells.y0, cells.y1, dtype=np.int32)[:, None] * step - (
            sampled.y0 * CELL_STEPS + middle
        )
        return points.reshape(-1, 2)

    def painted(self, values: Array) -> Array:
        """A uint8 value for each slot, spread over the core's pixels."""
        by_label = array_module(values).zeros(self.label_grid.shape, np.uint8)
        by_label[self.described_labels] = values.reshape(self.layout.described.shape)
        return paint(self.labels, by_label.reshape(-1), self.core_in_labels)

    def on_host(self) -> "Features":
        return replace(
            self,
            labels=to_host(self.labels),
            superpixels=Superpixels(*map(to_host, self.superpixels)),
            texture=None if self.texture is None else to_host(self.texture),
        )


def extract(rgb: Array, core: Box, settings: RispSettings, labels: Array | None = None) -> Features:
    """`rgb` holds the core's `Layout.window`. A restained image can reuse its original's `labels`."""
    contiguous, cell = array_module(rgb).ascontiguousarray, settings.cell_px
    layout = layout_for(settings, core, Box.of_shape(rgb.shape))
    segmented = contiguous(rgb[layout.segmented.slices])
    if labels is None:
        labels = grid_superpixels(segmented, cell, settings.compactness, settings.iterations)
    superpixels = describe(
        segmented, labels, cell, layout.described.relative_to(layout.segmented.in_cells(cell))
    )
    histograms = None
    if settings.texture != "none":
        pooled = layout.pooled.relative_to(layout.textured.in_cells(CELL_PX))
        histograms = contiguous(texture(rgb[layout.textured.slices])[pooled.slices])
    return Features(cell, core, layout, labels, superpixels, histograms)


def surroundings(quantized: Array) -> Array:
    """int8 (rows, columns, 24) descriptors, each averaged with those around it."""
    rows, columns, dimensions = quantized.shape
    padded = array_module(quantized).zeros((rows, columns, 32), np.int32)
    padded[..., :dimensions] = quantized
    taps = array_module(quantized).asarray(SURROUNDINGS_TAPS)
    return pool(padded, taps, Box(0, 0, columns, rows))[..., :dimensions].astype(np.int8, order="C")
