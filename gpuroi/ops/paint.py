"""From a value for each superpixel to a value for each pixel."""

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, twin


def paint(labels: Array, values: Array, box: Box) -> Array:
    """`values[labels[box.slices]]`, for contiguous int32 labels and flat uint8 values."""
    painted = array_module(labels).empty(box.shape, "uint8")
    twin("paint", labels).paint(labels, values, box, painted)
    return painted
