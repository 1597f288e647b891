"""Drawn IHC whose nuclei have known densities."""

from typing import NamedTuple

import cv2
import numpy as np

from gpuroi.ops.restain import STAINS

HEMATOXYLIN, DAB = STAINS[::2] / np.linalg.norm(STAINS[::2], axis=1, keepdims=True)
BLACK, FAST_RED, GREEN = np.array([[0.58, 0.58, 0.57], [0.21, 0.85, 0.48], [0.8, 0.2, 0.56]])
GLASS = 240, 238, 242
_FINER = 2


class DrawnNuclei(NamedTuple):
    rgb: np.ndarray
    middles: np.ndarray
    """x and y."""
    dab: np.ndarray
    membranes: np.ndarray


def _scattered(rng, side_px, radii_px, gap_px, dab):
    placed = np.empty((0, 4))
    for radius in rng.uniform(*radii_px, side_px**2 // 80):
        middle = rng.uniform((radius + 4, radius + 20), side_px - radius - 4)
        if (np.hypot(*(placed[:, :2] - middle).T) > placed[:, 2] + radius + gap_px).all():
            placed = np.vstack([placed, [*middle, radius, rng.choice(dab)]])
    return placed


def _packed(rng, side_px, radii_px, pitch_px, dab):
    rows = enumerate(np.arange(16 + pitch_px, side_px - pitch_px, 0.866 * pitch_px))
    columns = np.arange(pitch_px, side_px - 1.5 * pitch_px, pitch_px)
    middles = np.array([(x + row % 2 * pitch_px / 2, y) for row, y in rows for x in columns])
    middles += rng.uniform(-0.5, 0.5, middles.shape)
    return np.column_stack([middles, rng.uniform(*radii_px, len(middles)), rng.choice(dab, len(middles))])


def drawn_nuclei(
    side_px=256,
    seed=0,
    dab=(0, 0, 0.3, 0.5, 0.8),
    counterstain=0.4,
    cytoplasm=0.05,
    radii_px=(6, 10),
    gap_px=2,
    glass=GLASS,
    dyes=(HEMATOXYLIN, DAB),
    stretches=(1, 1.2),
    pitch_px=None,
    brown_cytoplasm=0,
    membranes=(0,),
    membrane_px=2,
    grain=0,
    blur_px=0.6,
):
    """Ellipses, each with one of the `dab` densities, on cytoplasm that has a gap of glass along the top.

    Each has a ring with one of the densities of `membranes`. With `pitch_px` they lie as in a honeycomb.
    """
    rng = np.random.default_rng(seed)
    amounts = np.zeros((_FINER * side_px, _FINER * side_px, 2), np.float32)
    amounts[_FINER * 16 :] = cytoplasm, brown_cytoplasm
    place, spacing = (_packed, pitch_px) if pitch_px else (_scattered, gap_px)
    placed, shapes = place(rng, side_px, radii_px, spacing, dab), []
    for x, y, radius, brown in placed:
        stretch, blue = rng.uniform(*stretches), counterstain * rng.uniform(0.7, 1.3)
        axes = 2 * _FINER * radius * np.array([stretch, 1 / stretch])
        shapes.append(((_FINER * x, _FINER * y), axes, rng.uniform(0, 180), (blue, brown)))
    rings = rng.choice(membranes, len(placed)) if any(membranes) else np.zeros(len(placed))
    for (middle, axes, angle, _), ring in zip(shapes, rings, strict=True):
        if ring:
            cv2.ellipse(amounts, (middle, axes + 2 * _FINER * membrane_px, angle), (cytoplasm, ring), -1)
    for *ellipse, own in shapes:
        cv2.ellipse(amounts, ellipse, own, -1)
    if grain:
        noise = cv2.GaussianBlur(rng.normal(size=amounts.shape), (0, 0), 1.2 * _FINER)
        amounts *= 1 + grain * noise / noise.std()
    light = np.float32(glass) * 10 ** -(amounts @ np.float32(dyes))
    light = cv2.resize(light, (side_px, side_px), interpolation=cv2.INTER_AREA)
    light = cv2.GaussianBlur(light, (0, 0), blur_px)
    rgb = np.rint(light + rng.normal(0, 1.5, light.shape)).clip(0, 255).astype(np.uint8)
    return DrawnNuclei(rgb, placed[:, :2], placed[:, 3], rings)


def dyed(rgb, amount, dye=DAB):
    """With a dye laid over all but the gap along the top. `amount` is a density, or one for each pixel."""
    amounts = np.broadcast_to(amount, rgb.shape[:2]).astype(np.float32)
    amounts[:16] = 0
    return np.rint(rgb * 10 ** -(amounts[..., None] * dye)).astype(np.uint8)


def granules(side_px, seed=0, clumps=25):
    """The share of each pixel that lies under clumps of pigment, each about as large as a nucleus."""
    rng, plane = np.random.default_rng(seed), np.zeros((side_px, side_px), np.float32)
    for middle in rng.uniform(24, side_px - 8, (clumps, 2)):
        for x, y in (middle + rng.normal(0, 3.5, (12, 2))).astype(int).tolist():
            cv2.circle(plane, (x, y), int(rng.integers(1, 4)), 1, -1)
    return cv2.GaussianBlur(plane, (0, 0), 0.6)
