import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.follow_edges import FAINTEST_EDGE, GAIN_QUARTERS, NARROW_TAPS, NODE_TAPS, WIDE_TAPS
from gpuroi.ops.transfer import table

_BLOCK = (32, 8)


def _interleaved(*taps: tuple[int, ...]) -> HostArray:
    return np.column_stack(taps).astype(np.int32)


def _fill(target: Array, kernel: str, arrays: tuple[Array, ...], *numbers: int) -> None:
    height, width = target.shape
    grid = blocks_for(width, _BLOCK[0]), blocks_for(height, _BLOCK[1])
    arguments = *arrays, *map(np.int32, (*numbers, width, height)), target
    defines = {"FAINTEST_EDGE": FAINTEST_EDGE, "GAIN_QUARTERS": GAIN_QUARTERS}
    launch("follow_edges", kernel, grid, _BLOCK, *arguments, **defines)


def node_means(image: Array, box: Box, channel: int, means: Array) -> None:
    _, width, step = image.shape
    taps = table(image, _interleaved, NODE_TAPS)
    _fill(means, "node_means", (image, taps), width * step, step, channel, *box)


def regress(values: Array, shades: Array, nodes: Array) -> None:
    _fill(nodes, "regress", (values, shades, table(values, _interleaved, WIDE_TAPS, NARROW_TAPS)))


def enlarge(nodes: Array, box: Box, pixels: Array) -> None:
    _fill(pixels, "enlarge", (nodes,), *nodes.shape[::-1], box.x0, box.y0)


def round_nodes(nodes: Array, box: Box, levels: Array) -> None:
    _fill(levels, "round_nodes", (nodes,), nodes.shape[1], box.x0, box.y0)
