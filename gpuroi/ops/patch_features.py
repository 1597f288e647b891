"""MROID's 384 values for every patch of an image, in integers.

    0 to 239    local binary patterns: 4 pyramid levels × 2 stain planes × 3 comparisons × 10 uniform codes
    240 to 287  hue, saturation and density: each 14 bins, the squared mean and four times the variance
    288 to 383  color SIFT: 3 opponent channels × 4 quadrants × 8 orientations, turned to the dominant one

Histograms hold shares of FULL_SHARE. The last two groups are taken at half resolution.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.cuda.launch import launch, thread_per_pixel
from gpuroi.ops.texture import DENSITY
from gpuroi.ops.transfer import table, uploaded

FEATURES = 384
PYRAMID_LEVELS = 4
PATTERN_CODES = 10
COLOR_START, COLOR_BINS, COLOR_VALUES = 240, 14, 16
SIFT_START = 288
FULL_SHARE = 255 * 255
"""Its square root fits a byte."""

DENSITY_OFFSET = 51
"""Added to each channel's density, so that their shares are steady on glass."""


def _hue_and_saturation() -> HostArray:
    """By red's and green's shares of the density, in 128ths; after van der Laak et al., Cytometry 2000."""
    red, green = (np.mgrid[:128, :128] + 0.5) / 128
    cx, cy = 3 * red - 1, np.sqrt(3) * (red + 2 * green - 1)
    # The circle of hues is cut at green, which no stain has.
    hue = (np.arctan2(cy, cx) / (2 * np.pi) + 0.25) % 1 * 256
    return np.asarray(np.minimum(np.dstack([hue, 200 * np.hypot(cx, cy)]), 255), np.uint8)


HUE_AND_SATURATION = _hue_and_saturation()


class Patches(NamedTuple):
    """Squares of up to 200 px, centered on the cells of a grid of `step_px` and clipped to the image."""

    size_px: int
    step_px: int

    def spans(self, length_px: int) -> HostArray:
        """(patches, 2) int32: where each starts and stops along one axis."""
        starts = np.arange(0, length_px, self.step_px) - (self.size_px - self.step_px) // 2
        return np.clip(starts[:, None] + [0, self.size_px], 0, length_px).astype(np.int32)


def patch_features(rgb: Array, patches: Patches) -> Array:
    """(patch rows, patch columns, FEATURES) uint16 of a contiguous (H, W, 3) uint8 image."""
    run = _launch_features if on_device(rgb) else twin("patch_features").patch_features
    rows, columns = map(patches.spans, rgb.shape[:2])
    features = array_module(rgb).empty((len(rows), len(columns), FEATURES), np.uint16)
    run(rgb, rows, columns, features)
    return features


def _launch_features(rgb: Array, rows: HostArray, columns: HostArray, features: Array) -> None:
    cupy, run = array_module(rgb), partial(launch, "patch_features")
    tables = table(rgb, DENSITY.copy), table(rgb, HUE_AND_SATURATION.copy), *uploaded(rgb, rows, columns)
    shapes = [Box.of_shape(rgb.shape).in_cells(1 << level).shape for level in range(PYRAMID_LEVELS)]
    levels = [cupy.empty((*shape, 2), np.int16) for shape in shapes]
    half_rgb = cupy.empty((*shapes[1], 4), np.uint8)
    run("stain_planes", *thread_per_pixel(shapes[1]), rgb, *shapes[0], tables[0], levels[0], half_rgb)
    for finer, coarser in pairwise(levels):
        run("halve", *thread_per_pixel(coarser.shape), finer, *finer.shape[:2], coarser)
    arguments = *levels, half_rgb, *shapes[0], *tables, len(columns), features
    run("count_patches", (len(rows) * len(columns),), (128,), *arguments)
