"""The descriptor from mahotas and scikit-image."""

import numpy as np
from skimage.measure import regionprops

from gpuroi.ops.descriptor import GREY_LEVELS, GREY_WEIGHTS


def haralick(levels, inside):
    from mahotas.features import texture  # here, so that the GPU tests run without mahotas

    marked = np.where(inside, levels + 1, 0).astype(np.int32)
    matrix = np.zeros((GREY_LEVELS + 1, GREY_LEVELS + 1), np.int32)
    pooled = sum(texture.cooccurence(marked, direction, matrix.copy()) for direction in range(4))[1:, 1:]
    if not pooled.any():
        pooled[levels[inside], levels[inside]] = 2
    return texture.haralick_features([pooled], use_x_minus_y_variance=True)[0]


def border_lengths(labels, label):
    padded, inside = np.pad(labels, 1, constant_values=label), labels == label
    sides = padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]
    beyond = np.concatenate([side[inside] for side in sides])
    return np.unique(beyond[beyond != label], return_counts=True)[1]


def region_values(region, rgb, grey):
    """The first 22 values, which need no neighbors."""
    box, inside = region.slice, region.image
    perimeter = region.perimeter_crofton
    return [
        *rgb[box][inside].mean(axis=0),
        grey[box][inside].mean(),
        grey[box][inside].var(),
        *haralick(grey[box] * GREY_LEVELS >> 8, inside),
        4 * np.pi * region.area / perimeter**2,
        region.eccentricity,
        region.area,
        perimeter,
    ]


def describe(rgb, labels):
    """Each label's 24 values and its centroid (x, y)."""
    grey = (rgb.astype(int) @ GREY_WEIGHTS + 128) >> 8
    result = {}
    for region in regionprops(labels + 1):
        borders = border_lengths(labels, region.label - 1)
        values = [*region_values(region, rgb, grey), len(borders), borders.var() if len(borders) else 0]
        result[region.label - 1] = np.array(values), region.centroid[::-1]
    return result
