"""From a probability that is flat in each superpixel to one whose slopes lie on the tissue's own edges.

It is a guided filter (He et al., TPAMI 2013) on a grid of 4 px. Around each node, the probability is
regressed on the tissue's shade, and what the node's own shade predicts is added to the smoothed probability.
Where the probability is even, nothing changes.
"""

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel
from gpuroi.ops.transfer import table

NODE_PX = 4
NODE_TAPS = (1, 2, 2, 3, 5, 6, 6, 7, 7, 6, 6, 5, 3, 2, 2, 1)
"""Over the pixels around a node, which lies in the middle of its square. They blur single nuclei away."""
WIDE_TAPS = (3, 4, 6, 7, 8, 8, 8, 7, 6, 4, 3)
"""The window of the regression, in nodes. Each set of taps sums to 64."""
NARROW_TAPS = (0, 2, 4, 8, 11, 14, 11, 8, 4, 2, 0)
FAINTEST_EDGE = 8
"""A shade that varies by less than about this many grey levels is hardly followed."""
GAIN_QUARTERS = 6
"""Superpixels straddle edges, which flattens the regression's slope."""
HALO_PX = 32
"""Pixels further than this from a cut edge are exact."""


def node_means(image: Array, box: Box, channel: int = 0) -> Array:
    """uint8: one channel of the contiguous image's `box`, averaged around each node."""
    means = array_module(image).empty(Box.of_shape(box.shape).in_cells(NODE_PX).shape, np.uint8)
    image = image.reshape(*image.shape[:2], -1)
    if on_device(image):
        (_, width, step), taps = image.shape, table(image, _interleaved, NODE_TAPS)
        _launch_over(means, "node_means", image, taps, width * step, step, channel, *box)
    else:
        twin("follow_edges").node_means(image, tuple(box), channel, means)
    return means


def shades_of(rgb: Array, box: Box) -> Array:
    """Green, which hematoxylin, eosin and DAB all absorb, and which JPEG keeps best."""
    return node_means(rgb, box, 1)


def follow_edges(probability: Array, shades: Array, interior: Box, on_nodes: bool = False) -> Array:
    """uint8 over `interior`, a part of `probability`, or over its nodes. `shades` covers the same box."""
    # The nodes get sixteenths of a level, so that a gentle slope has no terraces.
    nodes = array_module(probability).empty(shades.shape, np.int32)
    means = node_means(probability, Box.of_shape(probability.shape))
    if on_device(nodes):
        _launch_over(nodes, "regress", means, shades, table(means, _interleaved, WIDE_TAPS, NARROW_TAPS))
    else:
        twin("follow_edges").regress(means, shades, nodes)
    return _rounded(nodes, interior.in_cells(NODE_PX)) if on_nodes else _enlarged(nodes, interior)


def between_nodes(levels: HostArray, box: Box) -> HostArray:
    """uint8 over the pixels of `box`, interpolated from the uint8 `levels` of the nodes."""
    return np.asarray(_enlarged(levels.astype(np.int32) << 4, box))


def _rounded(nodes: Array, box: Box) -> Array:
    if not on_device(nodes):
        return (nodes[box.slices] + 8 >> 4).astype(np.uint8)
    levels = array_module(nodes).empty(box.shape, np.uint8)
    _launch_over(levels, "round_nodes", nodes, nodes.shape[1], box.x0, box.y0)
    return levels


def _enlarged(nodes: Array, box: Box) -> Array:
    pixels = array_module(nodes).empty(box.shape, np.uint8)
    if on_device(nodes):
        _launch_over(pixels, "enlarge", nodes, *nodes.shape[::-1], box.x0, box.y0)
    else:
        twin("follow_edges").enlarge(nodes, box.x0, box.y0, pixels)
    return pixels


def _interleaved(*taps: tuple[int, ...]) -> HostArray:
    return np.column_stack(taps).astype(np.int32)


def _launch_over(target: Array, kernel: str, *inputs: Array) -> None:
    arguments = *inputs, *target.shape[::-1], target
    defines = {"FAINTEST_EDGE": FAINTEST_EDGE, "GAIN_QUARTERS": GAIN_QUARTERS}
    launch("follow_edges", kernel, *thread_per_pixel(target.shape), *arguments, **defines)
