"""Drawn tissue in several stains, and a drawn photograph."""

from functools import cache

import cv2
import numpy as np

from gpuroi.jobs.demo.synthetic import GLASS, smooth_noise, stained_image

HEMATOXYLIN, EOSIN = np.array([0.65, 0.80, 0.32]), np.array([0.10, 0.99, 0.42])
_COUNTERSTAIN = np.array([0.72, 0.62, 0.30])
DYES = {
    "H&E": (HEMATOXYLIN, EOSIN),
    "faded": (0.3 * HEMATOXYLIN, 0.3 * EOSIN),
    "faded eosin": (HEMATOXYLIN, 0.25 * EOSIN),
    "faded hematoxylin": (0.2 * HEMATOXYLIN, EOSIN),
    "positive": ((0.30, 0.55, 0.80), 0.2 * _COUNTERSTAIN),
    "negative": (0.6 * _COUNTERSTAIN, 0.2 * _COUNTERSTAIN),
    "giemsa": ((1.25, 0.80, 0.30), (0.85, 0.55, 0.20)),
    "silver": ((0.50, 0.90, 1.50), (0.35, 0.90, 2.00)),
    "trichrome": ((0.60, 0.55, 0.50), (1.10, 0.30, 0.55)),
    "alcian blue": ((0.85, 0.45, 0.15), (0.90, 0.30, 0.10)),
}
"""The densities of the nuclei's dye and of the other."""


@cache
def _amounts(seed):
    tissue = np.zeros((320, 384), bool)
    tissue[30:-30, 30:-30] = True
    rgb, tumor = stained_image(*tissue.shape, seed, tissue)
    return np.log(GLASS / rgb.clip(1)) @ np.linalg.pinv([HEMATOXYLIN, EOSIN]), tumor


def section(stain, seed=0):
    """A section on glass, and its tumor."""
    amounts, tumor = _amounts(seed)
    return np.rint(GLASS * np.exp(-amounts @ np.array(DYES[stain]))).clip(0, 255).astype(np.uint8), tumor


def with_chromogen(densities, seed=0):
    """A section whose tumor has this dye, and whose other tissue has only a counterstain."""
    rgb, tumor = section("negative", seed)
    patches = tumor & (smooth_noise(*tumor.shape, 60, np.random.default_rng(seed)) > 0)
    return np.rint(rgb * np.exp(-np.multiply.outer(patches, densities))).astype(np.uint8)


def photograph(colors, seed=0):
    """Smoothly shaded things of these colors, with sharp edges and a little grain."""
    rng = np.random.default_rng(seed)
    things = np.argmax([smooth_noise(320, 480, 150, rng) for _ in colors], axis=0)
    shading = 1 + 0.2 * smooth_noise(320, 480, 160, rng) + 0.02 * smooth_noise(320, 480, 2, rng)
    return cv2.blur((np.array(colors)[things] * shading[..., None]).clip(0, 255).astype(np.uint8), (2, 2))
