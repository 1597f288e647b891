"""Drawn look-alikes of stained tissue with a known tumor, for the demo and for tests."""

from pathlib import Path

import cv2
import numpy as np
import tifffile

from gpuroi.files.atomic import atomic_path
from gpuroi.ops.arrays import HostArray

MPP = 0.778
GLASS = 243

_HEMATOXYLIN = np.array([0.65, 0.80, 0.32], np.float32)
_EOSIN = np.array([0.10, 0.99, 0.42], np.float32)
_COUNTERSTAIN = np.array([0.65, 0.70, 0.29], np.float32)
_DAB = np.array([0.27, 0.57, 0.78], np.float32)
_NEST_PX = 150
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_UNITS_PER_DENSITY = 200
_SPACING_PX, _JITTER_PX, _AXES_PX = 14, 1.5, (5, 4)


def smooth_noise(height: int, width: int, size_px: float, rng: np.random.Generator) -> HostArray:
    """A random field of about unit variance, with features about `size_px` across."""
    coarse = rng.standard_normal((int(height / size_px) + 2, int(width / size_px) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def stained_image(
    height: int, width: int, seed: int = 0, tissue: HostArray | None = None, tumor: HostArray | None = None
) -> tuple[HostArray, HostArray]:
    """An H&E look-alike at `MPP`, and its tumor as booleans.

    Without `tissue` there is no glass. Without `tumor`, nests cover two fifths of the image.
    """
    rng = np.random.default_rng(seed)
    if tissue is None:
        tissue = np.ones((height, width), bool)
    if tumor is None:
        field = smooth_noise(height, width, _NEST_PX, rng) + 0.12 * smooth_noise(height, width, 30, rng)
        tumor = field > np.quantile(field[::4, ::4], 0.6)
    tumor = tumor & tissue
    stroma = tissue & ~tumor
    infiltrate = stroma & (smooth_noise(height, width, 90, rng) > 1.3)

    hematoxylin = np.where(tumor, np.uint8(45), np.uint8(10))
    draw_nuclei(hematoxylin, tumor, rng, spacing_px=13, axes_px=(5.0, 4.0), density=150)
    draw_nuclei(hematoxylin, stroma, rng, spacing_px=30, axes_px=(6.0, 1.5), density=150)
    draw_nuclei(hematoxylin, infiltrate, rng, spacing_px=11, axes_px=(2.2, 2.2), density=220)

    fibers = np.sin(9 * smooth_noise(height, width, 110, rng) + 1.2 * smooth_noise(height, width, 9, rng))
    fibers += 0.5 * smooth_noise(height, width, 3, rng)
    eosin = np.where(tumor, 0.27 + 0.02 * fibers, 0.33 + 0.10 * fibers) * tissue
    nuclei = cv2.GaussianBlur(hematoxylin, (3, 3), 0) * (1 + 0.12 * smooth_noise(height, width, 2, rng))
    nuclei *= tissue / np.float32(110)

    rgb = np.empty((height, width, 3), np.uint8)
    for channel in range(3):
        rgb[..., channel] = GLASS * np.exp(-nuclei * _HEMATOXYLIN[channel] - eosin.clip(0) * _EOSIN[channel])
    return rgb, tumor


def draw_nuclei(
    plane: HostArray,
    where: HostArray,
    rng: np.random.Generator,
    spacing_px: int,
    axes_px: tuple[float, float],
    density: int,
) -> None:
    rows, columns = np.nonzero(where[::spacing_px, ::spacing_px])
    centers = np.column_stack([columns, rows]) * spacing_px + rng.normal(0, spacing_px / 4, (len(rows), 2))
    axes = np.rint(np.multiply(axes_px, rng.uniform(0.75, 1.25, (len(rows), 2)))).astype(int)
    angles = rng.uniform(0, 180, len(rows))
    densities = density * rng.uniform(0.7, 1.15, len(rows))
    for center, half_axes, angle, value in zip(
        centers.astype(int).tolist(), axes.tolist(), angles.tolist(), densities.tolist(), strict=True
    ):
        cv2.ellipse(plane, center, half_axes, angle, 0, 360, (value,), cv2.FILLED)


def ihc_image(tissue: HostArray, tumor: HostArray, positive_share: HostArray, seed: int) -> HostArray:
    """A nuclear IHC look-alike at `MPP`. Where more of the tumor's cells are positive, they are darker."""
    rng, (height, width) = np.random.default_rng(seed), tissue.shape
    hematoxylin = np.where(tumor, np.uint8(26), np.uint8(16))
    dab = np.zeros_like(hematoxylin)
    draw_nuclei(hematoxylin, tissue & ~tumor, rng, spacing_px=30, axes_px=(6.0, 1.5), density=110)

    y, x = np.mgrid[0:height:_SPACING_PX, 0:width:_SPACING_PX]
    x[::2] += _SPACING_PX // 2
    centers = np.column_stack([x.ravel(), y.ravel()]) + rng.normal(0, _JITTER_PX, (x.size, 2))
    centers = np.rint(centers).astype(int).clip(0, (width - 1, height - 1))
    centers = centers[tumor[centers[:, 1], centers[:, 0]]]
    shares = positive_share[centers[:, 1], centers[:, 0]]
    # Evenly spread numbers, dealt at random, make each share all but exact.
    is_positive = np.argsort(np.lexsort((rng.random(len(shares)), shares))) * _GOLDEN_RATIO % 1 < shares
    densities = is_positive * (0.3 + shares * rng.uniform(0.1, 0.6, len(shares)))
    for center, angle, density in zip(
        centers.tolist(), rng.uniform(0, 180, len(shares)), densities, strict=True
    ):
        for plane, value in ((hematoxylin, 0.2 if density else 0.5), (dab, density)):
            cv2.ellipse(plane, center, _AXES_PX, angle, 0, 360, (value * _UNITS_PER_DENSITY,), cv2.FILLED)

    fibers = np.sin(9 * smooth_noise(height, width, 110, rng) + 1.2 * smooth_noise(height, width, 9, rng))
    grain = tissue * (1 + 0.08 * smooth_noise(height, width, 2, rng)) / _UNITS_PER_DENSITY
    blue = (cv2.GaussianBlur(hematoxylin, (3, 3), 0) + 5 * fibers * ~tumor) * grain
    brown = cv2.GaussianBlur(dab, (3, 3), 0) * grain
    rgb = np.empty((height, width, 3), np.uint8)
    for channel in range(3):
        rgb[..., channel] = GLASS * np.exp(-2.3026 * (blue * _COUNTERSTAIN[channel] + brown * _DAB[channel]))
    return rgb


def write_pyramid(path: Path, rgb: HostArray, mpp: float = MPP) -> None:
    """Write a tiled JPEG TIFF with a pixel size and levels four times apart."""
    with atomic_path(path) as partial, tifffile.TiffWriter(partial) as tiff:
        level = 0
        while level == 0 or min(rgb.shape[:2]) >= 64:
            pixels_per_cm = 1e4 / (mpp * 4**level)
            tiff.write(
                rgb,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": 90},
                photometric="rgb",
                resolution=(pixels_per_cm, pixels_per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=1 if level else 0,
                description="Synthetic image drawn by gpuroi",
                metadata=None,
            )
            size = (max(1, rgb.shape[1] // 4), max(1, rgb.shape[0] // 4))
            rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
            level += 1
