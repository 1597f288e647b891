"""The color sums of blocks, and the totals of the superpixels that are made of them."""

from gpuroi.ops.arrays import Array, twin

TOTALS = 8
"""The int64 values of one superpixel, a cache line in all. The last is unused."""

AREA, RED, GREEN, BLUE, TWICE_X, TWICE_Y, FLOOR = range(7)
"""Sums over its pixels, whose centers are at halves; and the area that it may not go under."""


def block_colors(rgb: Array, y_edges: Array, x_edges: Array) -> Array:
    """(rows, columns, 3) int32 sums of each block's pixels. Where blocks are single pixels, `rgb` itself."""
    if (y_edges.shape[0] - 1, x_edges.shape[0] - 1) == rgb.shape[:2]:
        return rgb
    return twin("block_statistics", rgb).block_colors(rgb, y_edges, x_edges)


def superpixel_totals(colors: Array, y_edges: Array, x_edges: Array, labels: Array, count: int) -> Array:
    """(count, TOTALS) int64 from the blocks' `colors` and `labels`. The floor is a quarter of the area."""
    return twin("block_statistics", colors).superpixel_totals(colors, y_edges, x_edges, labels, count)
