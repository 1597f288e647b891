"""Drawn overviews: optical densities of sections and ink, which add up, and their scan."""

from functools import cache

import cv2
import numpy as np

from gpuroi.jobs.demo.synthetic import smooth_noise

SHAPE = (300, 400)
SECTION = np.s_[90:270, 60:340]
H_AND_E = (0.65, 0.8, 0.32), (0.1, 0.6, 0.27)
PALE_IHC = (0.1, 0.09, 0.03), (0.05, 0.045, 0.02)
STAINS = {
    "green trichrome": ((0.6, 0.6, 0.55), (0.85, 0.38, 0.45)),
    "blue trichrome": ((0.15, 0.9, 0.6), (1.1, 0.6, 0.15)),
    "Alcian blue": ((0.85, 0.45, 0.15), (0.7, 0.25, 0.08)),
    "PAS": ((0.6, 0.7, 0.3), (0.17, 0.97, 0.15)),
    "Giemsa": ((0.85, 0.7, 0.15), (0.3, 0.5, 0.2)),
    "Sirius red": ((0.1, 0.25, 0.8), (0.12, 1.2, 0.9)),
    "silver": ((1, 1, 1), (0.4, 0.4, 0.4)),
    "toluidine blue": ((1.1, 0.8, 0.15), (0.6, 0.35, 0.08)),
}
"""The optical densities of the nuclei's dye and of the other one."""
PENS = {
    "pink": (235, 110, 170),
    "red": (210, 35, 50),
    "violet": (130, 60, 170),
    "orange": (245, 140, 40),
    "blue": (40, 80, 190),
    "green": (40, 140, 80),
    "black": (30, 30, 35),
}


def only(window):
    mask = np.zeros(SHAPE, bool)
    mask[window] = True
    return mask


@cache
def dyes():
    rng = np.random.default_rng(0)
    nuclei = (smooth_noise(*SHAPE, 2, rng) + 0.5 * smooth_noise(*SHAPE, 12, rng)).clip(0, 2)
    ground = (0.8 + 0.25 * smooth_noise(*SHAPE, 2, rng) + 0.15 * smooth_noise(*SHAPE, 9, rng)).clip(0.1)
    return np.dstack([nuclei, ground])


def section(stain=H_AND_E, where=SECTION):
    return dyes() @ np.array(stain) * only(where)[..., None]


def stroke(start=(30, 35), end=(370, 45), width=36):
    return cv2.line(np.zeros(SHAPE, np.uint8), start, end, 1, width).view(bool)


def ink(color, where):
    mottle = 1 + 0.03 * smooth_noise(*SHAPE, 15, np.random.default_rng(1))
    return np.log(243 / np.array(color)) * (cv2.GaussianBlur(where * 1.0, (0, 0), 1) * mottle)[..., None]


def scanned(density, glass=243):
    noise = np.random.default_rng(2).normal(0, 0.6, (*SHAPE, 3))
    return (glass * np.exp(-density) + noise).round().clip(0, 255).astype(np.uint8)


def fat():
    """A strip of H&E, and the faint walls of fat cells over the rest of the section."""
    rng = np.random.default_rng(0)
    seeds = np.ones(SHAPE, np.uint8)
    seeds[tuple((np.mgrid[5:295:10, 5:395:10] + rng.integers(-3, 4, (2, 29, 39))).reshape(2, -1))] = 0
    _, cells = cv2.distanceTransformWithLabels(seeds, cv2.DIST_L2, 5)
    walls = (cells != np.roll(cells, 1, 0)) | (cells != np.roll(cells, 1, 1))
    walls[[90, 269]] = walls[:, 339] = True
    return section(where=np.s_[90:270, 60:120]) + (walls & only(SECTION))[..., None] * (0.02, 0.03, 0.02)


def flare(density):
    """The colored haze that a scanner's lens casts on the glass around dense tissue."""
    return 0.12 * cv2.GaussianBlur(density, (0, 0), 14)


def slope(density):
    """From nothing at the left to this density at the right."""
    return np.linspace(0, 1, SHAPE[1])[:, None] * density


def vignette(density):
    """From nothing in the middle to this density in the corners."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in SHAPE), indexing="ij")
    return (x * x + y * y)[..., None] / 2 * density


def recompressed(rgb, quality):
    jpeg = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)[..., ::-1].copy()
