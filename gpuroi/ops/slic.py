"""SLIC superpixels on a grid that is anchored to the image's origin."""

import math
from functools import partial
from numbers import Real

import numpy as np

from gpuroi.errors import UsageError
from gpuroi.ops.arrays import Array, array_module, on_device, twin
from gpuroi.ops.connectivity import close_gaps, connect
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item
from gpuroi.ops.lab import packed_lab

REACH_CELLS = 1
"""A superpixel lies within this many cells of its home cell."""

SUBDIVISIONS = 16
"""Centers are rounded to this fraction of a pixel and of a Lab unit."""

SPATIAL_CAP = 48_000_000
"""The most that one axis adds to a squared distance, which has to fit 27 bits."""

MAX_COMPACTNESS = 500
"""Up to here, no distance within half a cell reaches the cap."""

MAX_PIXELS = 2**31 - 1

_TILE, _WARPS = 16, 4
_launch = partial(launch, "slic", SUBDIVISIONS=SUBDIVISIONS, SPATIAL_CAP=SPATIAL_CAP, WARPS=_WARPS)


def halo_cells(iterations: int) -> int:
    """How many cells along a cut edge may differ from the labels of the uncut image.

    The first assignment spoils one cell, each further iteration two, and the choice of pieces two.
    """
    return 2 * iterations + 1


def grid_superpixels(rgb: Array, cell_px: int, compactness: float, iterations: int) -> Array:
    """Connected int32 labels of a uint8 image: row * columns + column of the superpixel's home cell.

    Each cell has one label, which may own no pixel.
    """
    lab = packed_lab(array_module(rgb).ascontiguousarray(rgb))
    spatial_weight = np.float32((min(compactness, MAX_COMPACTNESS) / cell_px) ** 2)
    cluster = _launch_cluster if on_device(lab) else twin("slic").cluster
    choices, colors = cluster(lab, cell_px, spatial_weight, iterations)
    return connect(choices, lab, colors, cell_px)


def slic(rgb: Array, n_segments: int = 100, compactness: float = 10.0, max_num_iter: int = 5) -> Array:
    """Cut an image into compact, connected superpixels of similar color.

    Parameters
    ----------
    rgb : (H, W, 3) array, NumPy or CuPy
        sRGB, as uint8 or as floats from 0 to 1. Unlike in scikit-image, its contrast is not stretched.
    n_segments : int
        About how many superpixels to make. They start as square cells of a whole number of pixels.
    compactness : float
        The distance in Lab that weighs as much as one cell's width. Higher gives squarer superpixels.
    max_num_iter : int
        How many times pixels are assigned to centers.

    Returns
    -------
    (H, W) int32 labels from 0 without gaps, where `rgb` lives. They are the same on a CPU and a GPU.

    References
    ----------
    Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods", TPAMI 34, 2012.

    Examples
    --------
    >>> int(slic(np.zeros((32, 48, 3), np.uint8), n_segments=6).max())
    5
    """
    rgb = as_rgb_bytes(rgb)
    for name, count in (("n_segments", n_segments), ("max_num_iter", max_num_iter)):
        if not isinstance(count, Real) or not 1 <= float(count) < math.inf:
            raise UsageError(f"{name} must be a number of at least 1, not {count!r}")
    if not isinstance(compactness, Real) or not float(compactness) > 0:
        raise UsageError(f"compactness must be a number above 0, not {compactness!r}")
    height, width = rgb.shape[:2]
    cell_px = _cell_for(height, width, int(n_segments))
    if cell_px == 1:
        return array_module(rgb).asarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    labels = grid_superpixels(rgb, cell_px, float(compactness), int(max_num_iter))
    close_gaps(labels, cell_px)
    return labels


def as_rgb_bytes(rgb: Array) -> Array:
    """A caller's image as uint8, or a UsageError."""
    if not on_device(rgb):
        rgb = np.asarray(rgb)
    if rgb.ndim != 3 or rgb.shape[2] != 3 or not 0 < rgb.size <= 3 * MAX_PIXELS:
        raise UsageError(
            f"the image must have shape (height, width, 3) and 1 to 2^31 pixels, not {rgb.shape}"
        )
    if rgb.dtype == np.uint8:
        return rgb
    if rgb.dtype.kind != "f" or not 0 <= float(rgb.min()) <= float(rgb.max()) <= 1:
        raise UsageError(
            f"the image must hold uint8, or floats from 0 to 1; convert these {rgb.dtype} values"
        )
    return (rgb * 255 + 0.5).astype(np.uint8)


def _cell_for(height: int, width: int, n_segments: int) -> int:
    """The cell whose grid, with its partial cells, comes nearest to `n_segments`."""
    nominal = max(math.sqrt(height * width / n_segments), max(height, width) / n_segments)

    def miss(cell: int) -> tuple[int, float]:
        return abs(-(-height // cell) * -(-width // cell) - n_segments), abs(cell - nominal)

    return min(range(max(int(nominal), 1), int(2 * nominal) + 2), key=miss)


def _launch_cluster(lab: Array, cell_px: int, weight: np.float32, iterations: int) -> tuple[Array, Array]:
    cupy, (height, width) = array_module(lab), lab.shape
    rows, columns = blocks_for(height, cell_px), blocks_for(width, cell_px)
    cells = rows * columns
    tiles = cells * blocks_for(min(cell_px, height), _TILE) * blocks_for(min(cell_px, width), _TILE)
    sums, centers = cupy.zeros((cells, 6), np.uint64), cupy.empty((cells, 8), np.int32)
    choices, colors = cupy.empty(lab.shape, np.uint8), cupy.empty((rows, columns), np.int32)

    per_tile, image = thread_per_item(32 * tiles, 32 * _WARPS), (lab, height, width, cell_px, rows, columns)
    _launch("sum_cells", *per_tile, *image, sums)
    for remaining in reversed(range(iterations)):
        _launch("move_centers", *thread_per_item(cells, 128), sums, cells, centers, colors)
        kernel, result = ("assign_and_sum", sums) if remaining else ("assign", choices)
        _launch(kernel, *per_tile, *image, weight, centers, result)
    return choices, colors
