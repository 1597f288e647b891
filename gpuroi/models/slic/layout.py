"""How far around a tile each stage has to work, derived backwards from the settings."""

import math
from typing import NamedTuple

from gpuroi.box import Box
from gpuroi.models.slic.recipe import recipe_for
from gpuroi.ops import follow_edges, texture
from gpuroi.ops.pool import window_reach
from gpuroi.ops.slic import REACH_CELLS, halo_cells
from gpuroi.settings.slic import SlicSettings

SURROUNDINGS_CELLS = 1.5
"""The window over which descriptors are averaged to tell whether a place is familiar."""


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
    cell, recipe = settings.cell_px, recipe_for(settings)
    follows = settings.outlines == "tissue"
    painted = interior.aligned(follow_edges.NODE_PX).grown(follow_edges.HALO_PX) if follows else interior
    context_cells = max(encoder.halo_cells for encoder in recipe.on_superpixels)
    described = painted.in_cells(cell).grown(
        max(REACH_CELLS + context_cells, window_reach(SURROUNDINGS_CELLS))
    )
    # A descriptor reads its own pixels and the labels that touch them.
    segmented = described.grown(REACH_CELLS + 1 + halo_cells(settings.iterations)).scaled(cell)

    sampled = painted.in_cells(cell).grown(2 * REACH_CELLS).scaled(cell).in_cells(texture.CELL_PX).grown(1)
    pooled = sampled.grown(max(map(window_reach, recipe.windows), default=0))
    halo_px = max((encoder.halo_cells * encoder.stride_px for encoder in recipe.on_cells), default=0)
    textured = pooled.scaled(texture.CELL_PX).grown(halo_px) if recipe.on_cells else interior

    corners = *map(min, segmented[:2], textured[:2]), *map(max, segmented[2:], textured[2:])
    texture_cells = extent.in_cells(texture.CELL_PX)
    return Layout(
        painted.clipped(extent),
        segmented.clipped(extent),
        described.clipped(extent.in_cells(cell)),
        textured.clipped(extent),
        pooled.clipped(texture_cells),
        sampled.clipped(texture_cells),
        Box(*corners).aligned(math.lcm(cell, texture.CELL_PX)).clipped(extent),
    )
