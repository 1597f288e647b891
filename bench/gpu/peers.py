"""Each operation beside its equivalent in cuCIM or PyTorch, on the same GPU and the same values.

Inputs are on the device, in the type and layout that suit each side: PyTorch gets half floats, channels last,
and cuDNN's quickest algorithm. The two results have to correlate, which shows that the work is the same. In a
rehearsal scikit-image and PyTorch's CPU stand in. Neither library has SLIC, the texture or the guided filter.
"""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from bench.common import print_table
from bench.gpu.missing import not_run
from bench.gpu.timings import NOT_MEASURED, SMALL_SIDE_PX, TILE_PX, median_ms, spot
from gpuroi.box import Box
from gpuroi.ops.arrays import to_host
from gpuroi.ops.convolve import Filters, convolve, drawn_filters, stem
from gpuroi.ops.dense import dense
from gpuroi.ops.descriptor import FEATURES, describe
from gpuroi.ops.lab import packed_lab
from gpuroi.ops.paint import paint
from gpuroi.ops.pool import CELL_STEPS, gaussian_taps, interpolate, pool
from gpuroi.ops.resample import resample
from gpuroi.ops.restain import COUNTERSTAIN, STAINS, fade_dab
from gpuroi.ops.slic import grid_superpixels
from gpuroi.ops.texture import CELL_PX
from gpuroi.ops.words import nearest_words

LEAST_CORRELATION = 0.95
UNITS, CELL_VALUES = 64, 960


class Pair(NamedTuple):
    ours: Callable
    theirs: Callable
    comparable: Callable = lambda ours, theirs: (ours, theirs)
    """Brings the two results, on the host, into one form."""


class Stage:
    """The image, and the libraries that work on it."""

    def __init__(self, rgb, emulated):
        self.rgb, self.emulated, self.rng = rgb, emulated, np.random.default_rng(0)
        self.cells = Box.of_shape(rgb.shape).in_cells(CELL_PX)
        self.ours = import_module("cupy").asarray
        self.packages = {"cuCIM": "skimage" if emulated else "cucim", "PyTorch": "torch"}
        self.for_cucim = np.asarray if emulated else self.ours

    def lacks(self, library):
        if not find_spec(self.packages[library]):
            return True
        return library == "PyTorch" and not self.emulated and not self.torch.cuda.is_available()

    def cucim(self, module):
        return import_module(f"{'' if self.emulated else 'cucim.'}skimage.{module}")

    @cached_property
    def torch(self):
        (torch := import_module("torch")).backends.cudnn.benchmark = True
        return torch

    def tensor(self, array, dtype=np.float16):
        if self.emulated:
            return self.torch.tensor(array.astype(np.float32 if dtype == np.float16 else dtype))
        return self.torch.tensor(array.astype(dtype), device="cuda")

    def planes(self, array, dtype=np.float16):
        """(1, channels, rows, columns), with the channels last in memory."""
        return self.tensor(array[None], dtype).permute(0, 3, 1, 2)

    @cached_property
    def labels(self):
        return grid_superpixels(self.ours(self.rgb), CELL_PX, 50, 2)


def _inside(ours, planes):
    """The two libraries pad differently."""
    return ours[2:-2, 2:-2], planes[0].transpose(1, 2, 0)[2:-2, 2:-2]


def lab(stage):
    def comparable(ours, theirs):
        return ours.view(np.uint8).reshape(*ours.shape, 4)[..., :3], theirs * (2, 1, 1) + (0, 128, 128)

    # Bytes would be converted to doubles.
    floats = stage.for_cucim(stage.rgb / np.float32(255))
    return Pair(
        partial(packed_lab, stage.ours(stage.rgb)), partial(stage.cucim("color").rgb2lab, floats), comparable
    )


def halving(stage):
    shrink, floats = stage.cucim("transform").downscale_local_mean, stage.for_cucim(np.float32(stage.rgb))
    return Pair(partial(resample, stage.ours(stage.rgb), 2), partial(shrink, floats, (2, 2, 1)))


def fading(stage):
    color, floats = stage.cucim("color"), stage.for_cucim(stage.rgb / np.float32(255))
    apart, together = (stage.for_cucim(np.float32(each)) for each in (np.linalg.inv(STAINS), STAINS))

    def theirs():
        stains = color.separate_stains(floats, apart)
        stains[..., 0] = np.hypot(stains[..., 0], stains[..., 2] * (COUNTERSTAIN / 256))
        stains[..., 2] = 0
        return color.combine_stains(stains, together)

    return Pair(partial(fade_dab, stage.ours(stage.rgb)), theirs)


def descriptors(stage):
    """cuCIM measures the centers and 5 of the 24 values. It would take touching perimeters one by one."""
    labels, rgb = stage.for_cucim(to_host(stage.labels) + 1), stage.for_cucim(stage.rgb)
    measure, our_rgb = stage.cucim("measure").regionprops_table, stage.ours(stage.rgb)
    wanted = "area", "centroid", "eccentricity", "intensity_mean"

    def comparable(ours, theirs):
        return ours[ours[..., FEATURES.index("area")] > 0][:, FEATURES.index("green")], theirs

    return Pair(
        lambda: describe(our_rgb, stage.labels, CELL_PX, stage.cells).descriptor,
        lambda: measure(labels, rgb, properties=wanted)["intensity_mean-1"],
        comparable,
    )


def _drawn_grid(stage):
    return stage.rng.integers(-1000, 1000, (*stage.cells.shape, UNITS), np.int32)


def windows(stage):
    grid, sigma = _drawn_grid(stage), 75 / CELL_PX
    options = {"mode": "reflect", "truncate": 2, "preserve_range": True, "channel_axis": -1}
    return Pair(
        partial(pool, stage.ours(grid), stage.ours(gaussian_taps(sigma)), stage.cells),
        partial(stage.cucim("filters").gaussian, stage.for_cucim(np.float32(grid)), sigma, **options),
    )


def _layer(stage, size, channels, count):
    """Drawn filters, and PyTorch's rectified convolution with them."""
    filters = drawn_filters(stage.rng, size, channels, count)
    scale = 2.0**-filters.shifts
    weights = filters.weights.transpose(3, 0, 1, 2, 4).reshape(count, size, size, channels)
    weights = stage.tensor(weights * scale[:, None, None, None]).permute(0, 3, 1, 2)
    biases, conv2d = stage.tensor(filters.biases * scale), stage.torch.nn.functional.conv2d

    def rectified(planes, stride=1):
        return conv2d(planes, weights, biases, stride, size // 2).clamp_(0, 127)

    return Filters(*map(stage.ours, filters)), rectified


def first_layer(stage):
    filters, rectified = _layer(stage, 7, 4, 64)
    planes = stage.planes(np.pad(stage.rgb // 2, ((0, 0), (0, 0), (0, 1))))
    return Pair(
        partial(stem, stage.ours(stage.rgb), filters),
        lambda: stage.torch.nn.functional.max_pool2d(rectified(planes, 2), 3, 2, 1),
        _inside,
    )


def convolution(channels, stage):
    """At the size that the network gives it."""
    filters, rectified = _layer(stage, 3, channels, channels)
    side = len(stage.rgb) * 16 // channels
    values = stage.rng.integers(0, 128, (side, side, channels), np.int8)
    return Pair(
        partial(convolve, stage.ours(values), filters), partial(rectified, stage.planes(values)), _inside
    )


def product(stage):
    values = stage.rng.integers(0, 128, (stage.cells.area, CELL_VALUES), np.int8)
    weights = stage.rng.integers(-9999, 9999, (UNITS, CELL_VALUES), np.int16)
    return Pair(
        partial(dense, stage.ours(values), stage.ours(weights)),
        partial(stage.torch.nn.functional.linear, stage.tensor(values), stage.tensor(weights / 2**15)),
    )


def sampling(stage):
    grid, last = _drawn_grid(stage), (stage.cells.width - 1) * CELL_STEPS
    places = np.indices(stage.cells.shape)[::-1].reshape(2, -1).T * CELL_STEPS
    points = np.int32(places + stage.rng.integers(-99, 99, places.shape)).clip(0, last).copy()
    # Half floats could not tell the places apart.
    floats = stage.planes(grid, np.float32), stage.tensor(2 * points[None, None] / last - 1, np.float32)
    return Pair(
        partial(interpolate, stage.ours(grid), stage.ours(points)),
        partial(stage.torch.nn.functional.grid_sample, *floats, align_corners=True),
        lambda ours, theirs: (ours, theirs[0, :, 0].T),
    )


def words(stage):
    points, codebook = (
        stage.rng.integers(-99, 99, (n, len(FEATURES)), np.int8) for n in (stage.cells.area, 200)
    )
    ours, floats = (
        list(map(stage.ours, (points, codebook))),
        [stage.tensor(a, np.float32) for a in (points, codebook)],
    )
    return Pair(lambda: nearest_words(*ours)[0], lambda: stage.torch.cdist(*floats).argmin(1))


def painting(stage):
    values = stage.rng.integers(0, 256, stage.cells.area, np.uint8)
    tensors = stage.tensor(values, np.uint8), 0, stage.tensor(to_host(stage.labels).ravel(), np.int32)
    return Pair(
        partial(paint, stage.labels, stage.ours(values), Box.of_shape(stage.rgb.shape)),
        partial(stage.torch.index_select, *tensors),
    )


PAIRS = (
    ("RGB to Lab", "cuCIM", "rgb2lab", lab),
    ("halving the image", "cuCIM", "downscale_local_mean", halving),
    ("fading DAB", "cuCIM", "separate_stains, combine_stains", fading),
    ("superpixel descriptors", "cuCIM", "regionprops_table", descriptors),
    ("Gaussian windows", "cuCIM", "gaussian", windows),
    ("the stem", "PyTorch", "conv2d, max_pool2d", first_layer),
    *((f"3 × 3, {n} channels", "PyTorch", "conv2d", partial(convolution, n)) for n in (64, 128, 256)),
    ("the head's product", "PyTorch", "linear", product),
    ("interpolation", "PyTorch", "grid_sample", sampling),
    ("nearest words", "PyTorch", "cdist, argmin", words),
    ("painting", "PyTorch", "index_select", painting),
)


def correlation(pair):
    results = (to_host(each.cpu() if hasattr(each, "cpu") else each) for each in (pair.ours(), pair.theirs()))
    return np.corrcoef(*(each.ravel()[::7] for each in pair.comparable(*results)))[0, 1]


def peers(inputs):
    rgb, image_name = spot(SMALL_SIDE_PX if inputs.emulated else TILE_PX)
    stage, ratios, unlike = Stage(rgb, inputs.emulated), {}, []
    if len(absent := list(filter(stage.lacks, stage.packages))) == len(stage.packages):
        not_run("it needs cuCIM, or PyTorch for CUDA")

    def row(name, library, functions, make):
        if library in absent:
            return name, f"{library} is absent", "", "", "", ""
        alike, times = correlation(pair := make(stage)), [NOT_MEASURED] * 3
        if not alike >= LEAST_CORRELATION:
            unlike.append(name)
        if not inputs.emulated:
            ours, theirs = median_ms(pair.ours), median_ms(pair.theirs)
            ratios[name] = theirs / ours
            times = f"{ours:.3f}", f"{theirs:.3f}", f"{ratios[name]:.1f}"
        return name, f"{library}: {functions}", f"{alike:.3f}", *times

    header = "operation", "equivalent", "correlation", "gpuroi, ms", "equivalent, ms", "times as fast"
    print_table(f"Beside cuCIM and PyTorch ({image_name})", header, (row(*each) for each in PAIRS))
    if unlike:
        sys.exit(f"the results differ for {', '.join(unlike)}")
    least = min(ratios, key=ratios.get, default=None)
    return f"the least ratio is {ratios[least]:.1f}, for {least}" if least else NOT_MEASURED
