"""From a value for each superpixel to a value for each pixel."""

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel


def paint(labels: Array, values: Array, box: Box) -> Array:
    """`values[labels[box.slices]]`, for contiguous int32 labels and flat uint8 values."""
    painted = array_module(labels).empty(box.shape, "uint8")
    if on_device(labels):
        place = labels.shape[1], box.x0, box.y0, box.width, box.height
        launch("paint", "paint", *thread_per_pixel(box.shape), labels, values, *place, painted)
    else:
        twin("paint").paint(labels, values, box.x0, box.y0, painted)
    return painted
