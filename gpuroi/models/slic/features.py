"""The pixel work of a model on SLIC superpixels, which no fitted value enters."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.encoders.base import CellEncoder, Place, SuperpixelEncoder
from gpuroi.encoders.builtin import Descriptor, Resnet, Texture, WordRings
from gpuroi.encoders.transformer.encoder import Transformer
from gpuroi.ops.arrays import Array, HostArray, array_module, to_host
from gpuroi.ops.copies import contiguous, copy_into, joined
from gpuroi.ops.dense import UNIT_GROUP
from gpuroi.ops.descriptor import Superpixels, describe
from gpuroi.ops.follow_edges import HALO_PX, NODE_PX, follow_edges, shades_of
from gpuroi.ops.paint import paint
from gpuroi.ops.pool import CELL_STEPS, gaussian_taps, grid_points, interpolate, pool, pool_at, window_reach
from gpuroi.ops.restain import fade_dab
from gpuroi.ops.slic import REACH_CELLS, grid_superpixels, halo_cells
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.transfer import BroadcastArrays, table, uploaded
from gpuroi.settings.slic import SlicSettings

TEXTURE_STEPS = 2
"""Pooled texture is kept as uint8, at this many steps for each of a cell's."""
SURROUNDINGS_CELLS = 1.5
"""The window over which descriptors are averaged to tell whether a place is familiar."""


class SlicRecipe:
    """What a model on SLIC superpixels is made of.

    The default is "descriptor, texture, ResNet-18, a hidden layer"; RISP is "descriptor, word rings, SVM".
    """

    def __init__(self, settings: SlicSettings) -> None:
        self.descriptor = Descriptor(settings.cell_px)
        self.context = None if settings.context == "sf" else WordRings(settings)
        self.on_superpixels: list[SuperpixelEncoder] = [self.descriptor, *filter(None, [self.context])]
        self.on_cells: list[CellEncoder] = []
        if settings.texture != "none":
            self.on_cells.append(Texture(settings.texture))
        if settings.backbone != "none":
            self.on_cells.append(Resnet())
        if settings.encoder:
            pin = settings.encoder_revision, settings.encoder_checksum, settings.encoder_width
            self.on_cells.append(Transformer(settings.encoder, *pin))
        self.encoders = *self.on_superpixels, *self.on_cells
        self.cell_width = sum(encoder.width for encoder in self.on_cells)
        self.windows = [sigma / CELL_PX for sigma in (1, *settings.windows_px)] if self.on_cells else []
        """The standard deviations, in cells, of the head's windows. The first takes each cell as it is."""
        self.units = -(-max(settings.hidden_units, 1) // UNIT_GROUP) * UNIT_GROUP

    @cached_property
    def used(self) -> HostArray:
        """Which of a cell's values the head takes."""
        starts = np.cumsum([0, *(encoder.width for encoder in self.on_cells)])
        return np.concatenate([start + each.used for start, each in zip(starts, self.on_cells, strict=False)])

    def load(self, encoder_folder: Path | None) -> None:
        for encoder in self.on_cells:
            encoder.load(encoder_folder)


recipe_for = cache(SlicRecipe)


class Layout(NamedTuple):
    """Boxes in the coordinates of `extent`, and clipped to it."""

    painted: Box
    """The pixels that get their superpixel's probability: the interior, and what following edges reads."""
    segmented: Box
    """The pixels that SLIC takes."""
    described: Box
    """The superpixel cells that get a descriptor."""
    textured: Box
    """The pixels that the cell encoders take."""
    pooled: Box
    """Their cells that go into the windows."""
    sampled: Box
    """Their cells that the interior's superpixels lie between."""
    window: Box
    """All the pixels, from a corner where both grids of cells meet."""


def layout_for(settings: SlicSettings, interior: Box, extent: Box) -> Layout:
    """How far around a tile each stage has to work, derived backwards from the settings."""
    cell, recipe = settings.cell_px, recipe_for(settings)
    follows = settings.outlines == "tissue"
    painted = interior.aligned(NODE_PX).grown(HALO_PX) if follows else interior
    context_cells = max(encoder.halo_cells for encoder in recipe.on_superpixels)
    reach_cells = max(REACH_CELLS + context_cells, window_reach(SURROUNDINGS_CELLS))
    described = painted.in_cells(cell).grown(reach_cells)
    # A descriptor reads its own pixels and the labels that touch them.
    segmented = described.grown(REACH_CELLS + 1 + halo_cells(settings.iterations)).scaled(cell)

    sampled = painted.in_cells(cell).grown(2 * REACH_CELLS).scaled(cell).in_cells(CELL_PX).grown(1)
    pooled = sampled.grown(max(map(window_reach, recipe.windows), default=0))
    halo_px = max((encoder.halo_cells * encoder.stride_px for encoder in recipe.on_cells), default=0)
    textured = pooled.scaled(CELL_PX).grown(halo_px) if recipe.on_cells else interior

    texture_cells = extent.in_cells(CELL_PX)
    return Layout(
        painted.clipped(extent),
        segmented.clipped(extent),
        described.clipped(extent.in_cells(cell)),
        textured.clipped(extent),
        pooled.clipped(texture_cells),
        sampled.clipped(texture_cells),
        segmented.joined(textured).aligned(math.lcm(cell, CELL_PX)).clipped(extent),
    )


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


def extract(
    rgb: Array,
    interior: Box,
    settings: SlicSettings,
    arrays: BroadcastArrays,
    origin: tuple[int, int] = (0, 0),
    original: Features | None = None,
    quarter_turns: int = 0,
) -> Features:
    """`rgb` holds the interior's `Layout.window`, and starts at `origin` on its slide.

    A restained image reuses the labels of its `original`, and the costly ones among its cells.
    """
    cell, encoders = settings.cell_px, recipe_for(settings).on_cells
    layout = layout_for(settings, interior, Box.of_shape(rgb.shape))

    def encoded_cells() -> Array:
        textured = contiguous(rgb[layout.textured.slices])
        pooled = layout.pooled.relative_to(layout.textured.in_cells(CELL_PX))
        place = Place(origin[0] + layout.textured.x0, origin[1] + layout.textured.y0, pooled)
        grids = [
            original.cells[..., end - encoder.width : end]
            if encoder.is_costly and original and original.cells is not None
            else encoder.encode(textured, arrays.beside(rgb), quarter_turns, place)[pooled.slices]
            for encoder, end in zip(encoders, accumulate(encoder.width for encoder in encoders), strict=True)
        ]
        return joined(grids)

    # The cells take the most memory, so they come before anything else is held.
    cells = encoded_cells() if encoders else None
    segmented = contiguous(rgb[layout.segmented.slices])
    slic = cell, settings.compactness, settings.iterations
    labels = original.labels if original else grid_superpixels(segmented, *slic)
    described = layout.described.relative_to(layout.segmented.in_cells(cell))
    superpixels = describe(segmented, labels, cell, described)
    painted = layout.painted.relative_to(layout.segmented)
    shades = shades_of(segmented, painted) if settings.outlines == "tissue" else None
    return Features(cell, interior, layout, labels, superpixels, cells, shades)


def pooled_texture(features: Features, recipe: SlicRecipe, slots: HostArray) -> HostArray:
    if features.cells is None:
        return np.empty((len(slots), 0), np.uint8)
    xp, [chosen] = array_module(features.cells), uploaded(features.cells, slots)
    points = features.cell_points()[chosen]
    grid = features.cells.astype(np.int32)
    grid *= TEXTURE_STEPS * 16
    pooled = xp.empty((len(slots), len(recipe.windows), grid.shape[2]), np.uint8)
    for place, sigma in enumerate(recipe.windows):
        values = interpolate(pool(grid, table(grid, gaussian_taps, sigma), features.sampled_in_cells), points)
        values += 8
        values >>= 4
        pooled[:, place] = values
    texture, used = to_host(pooled), recipe.used
    if len(used) < grid.shape[2]:
        texture = texture.take(used, 2)
    return texture.reshape(len(slots), len(recipe.windows) * len(used))


def surroundings(quantized: Array, points: Box | None = None, step: int = 1, per_cell: int = 1) -> Array:
    """int8 (rows, columns, 24) descriptors, each averaged with those around it. `pool_at` picks them."""
    taps = table(quantized, gaussian_taps, SURROUNDINGS_CELLS)
    return pool_at(quantized, taps, points or Box.of_shape(quantized.shape), step, per_cell)
