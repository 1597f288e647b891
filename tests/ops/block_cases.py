"""Seeded images and block schedules for the tests of MROID's operations."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from gpuroi.ops.blocks import BlockGrid
from gpuroi.ops.boundary_sweeps import Energy


class Case(NamedTuple):
    rgb: np.ndarray
    cells: BlockGrid
    blocks_px: tuple[int, ...]
    energy: Energy


def blobs(height, width, seed, noise=12):
    """Flat regions with curved edges, under noise."""
    rng = np.random.default_rng(seed)
    regions = ndimage.gaussian_filter(rng.normal(size=(height, width, 6)), (4, 4, 0)).argmax(axis=2)
    rgb = rng.integers(30, 226, (6, 3))[regions] + rng.normal(0, noise, (height, width, 3))
    return rgb.clip(0, 255).astype(np.uint8)


def random_case(seed, most_px=48):
    """Odd sizes, schedules that do not divide, and weights from none to heavy; every third is pure noise."""
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, most_px, 2) if seed % 5 == 4 else rng.integers(most_px // 2, most_px, 2)
    cell_px = int(rng.integers(4, 17))
    blocks_px = [(4, 2, 1), (7, 3, 1), (5, 2), (1,), (3, 1), (20, 2, 1)][seed % 6]
    energy = Energy.of(cell_px, rng.choice([0, 10, 40]), rng.choice([0, 3, 10]), bool(seed % 2))
    rgb = blobs(height, width, seed, noise=200 if seed % 3 == 0 else 12)
    return Case(rgb, BlockGrid.of_cells(rgb.shape, cell_px), blocks_px, energy)
