"""The pixel work of a model on SLIC superpixels, which no fitted value enters."""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import Place
from gpuroi.models.slic.layout import SURROUNDINGS_CELLS, Layout, layout_for
from gpuroi.models.slic.recipe import recipe_for
from gpuroi.ops.arrays import Array, array_module, to_host
from gpuroi.ops.copies import contiguous, copy_into, joined
from gpuroi.ops.descriptor import Superpixels, describe
from gpuroi.ops.fade_dab import fade_dab
from gpuroi.ops.follow_edges import follow_edges, shades_of
from gpuroi.ops.paint import paint
from gpuroi.ops.pool import CELL_STEPS, gaussian_taps, grid_points, pool_at
from gpuroi.ops.slic import grid_superpixels
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import BroadcastArrays, table
from gpuroi.settings.slic import SlicSettings


@dataclass(frozen=True)
class Features:
    """A window's superpixels and encoded cells, on the device of its pixels. Slots index `described`."""

    cell_px: int
    interior: Box
    layout: Layout
    labels: Array
    """Over `layout.segmented`."""
    superpixels: Superpixels
    """Over `layout.described`."""
    cells: Array | None
    """Over `layout.pooled`: each cell encoder's values in turn."""
    shades: Array | None = None
    """Over `layout.painted`, where outlines follow the tissue."""
    on_nodes: bool = False
    """Whether `painted` then gives only the nodes, and not the pixels between them."""

    @property
    def label_grid(self) -> Box:
        return self.layout.segmented.in_cells(self.cell_px)

    @property
    def described_labels(self) -> tuple[slice, slice]:
        return self.layout.described.relative_to(self.label_grid).slices

    @property
    def interior_in_labels(self) -> Box:
        return self.interior.relative_to(self.layout.segmented)

    @property
    def sampled_in_cells(self) -> Box:
        return self.layout.sampled.relative_to(self.layout.pooled)

    def cell_points(self) -> Array:
        """Each slot's center on the grid of `layout.sampled`, as `interpolate` takes it."""
        cells, sampled = self.layout.described, self.layout.sampled
        steps_per_px = CELL_STEPS // CELL_PX
        step, middle = self.cell_px * steps_per_px, (CELL_STEPS - steps_per_px) // 2
        x0, y0 = (cells[axis] * step - sampled[axis] * CELL_STEPS - middle for axis in (0, 1))
        return grid_points(self.superpixels.centers, x0, y0, step)

    def painted(self, values: Array) -> Array:
        """A uint8 value for each slot, spread over the interior's pixels."""
        # The painted pixels have no labels but those that are described.
        by_label = array_module(values).empty(self.label_grid.shape, np.uint8)
        copy_into(by_label[self.described_labels], values.reshape(self.layout.described.shape))
        box = self.layout.painted
        flat = paint(self.labels, by_label.reshape(-1), box.relative_to(self.layout.segmented))
        if self.shades is None:
            return flat
        return follow_edges(flat, self.shades, self.interior.relative_to(box), self.on_nodes)

    def on_host(self) -> "Features":
        return replace(
            self,
            labels=to_host(self.labels),
            superpixels=Superpixels(*map(to_host, self.superpixels)),
            cells=None if self.cells is None else to_host(self.cells),
            shades=None if self.shades is None else to_host(self.shades),
        )


def as_seen(rgb: Array, settings: SlicSettings) -> Array:
    return fade_dab(rgb) if settings.dab == "fade" else rgb


def _cells(
    rgb: Array,
    layout: Layout,
    settings: SlicSettings,
    arrays: BroadcastArrays,
    quarter_turns: int,
    origin: tuple[int, int],
    original_cells: Array | None,
) -> Array | None:
    if not (encoders := recipe_for(settings).on_cells):
        return None
    textured = contiguous(rgb[layout.textured.slices])
    pooled = layout.pooled.relative_to(layout.textured.in_cells(CELL_PX))
    place = Place(origin[0] + layout.textured.x0, origin[1] + layout.textured.y0, pooled)
    grids = [
        original_cells[..., end - encoder.width : end]
        if encoder.is_costly and original_cells is not None
        else encoder.encode(textured, arrays.beside(rgb), quarter_turns, place)[pooled.slices]
        for encoder, end in zip(encoders, accumulate(encoder.width for encoder in encoders), strict=True)
    ]
    return joined(grids)


def extract(
    rgb: Array,
    interior: Box,
    settings: SlicSettings,
    arrays: BroadcastArrays,
    labels: Array | None = None,
    quarter_turns: int = 0,
    origin: tuple[int, int] = (0, 0),
    original_cells: Array | None = None,
) -> Features:
    """`rgb` holds the interior's `Layout.window`, and starts at `origin` on its slide.

    A restained image can reuse its original's `labels`, and the costly ones among its cells.
    """
    cell = settings.cell_px
    layout = layout_for(settings, interior, Box.of_shape(rgb.shape))
    # The cells take the most memory, so they come before anything else is held.
    cells = _cells(rgb, layout, settings, arrays, quarter_turns, origin, original_cells)
    segmented = contiguous(rgb[layout.segmented.slices])
    if labels is None:
        labels = grid_superpixels(segmented, cell, settings.compactness, settings.iterations)
    superpixels = describe(
        segmented, labels, cell, layout.described.relative_to(layout.segmented.in_cells(cell))
    )
    painted = layout.painted.relative_to(layout.segmented)
    shades = shades_of(segmented, painted) if settings.outlines == "tissue" else None
    return Features(cell, interior, layout, labels, superpixels, cells, shades)


def surroundings(quantized: Array, points: Box | None = None, step: int = 1, per_cell: int = 1) -> Array:
    """int8 (rows, columns, 24) descriptors, each averaged with those around it. `pool_at` picks them."""
    taps = table(quantized, gaussian_taps, SURROUNDINGS_CELLS)
    return pool_at(quantized, taps, points or Box.of_shape(quantized.shape), step, per_cell)
