"""What is kept of each cell."""

import numpy as np

from gpuroi.ops.arrays import HostArray
from gpuroi.ops.nuclei import NUCLEUS

CELL = NUCLEUS
"""With x and y in the slide's pixels at the calibration's scale."""


def outlines_of(cells: HostArray, scale: float) -> HostArray:
    """(N, 8, 2): x and y of each nucleus's corners at level 0. `scale` is the calibration's."""
    corners = CELL["radii"].shape[0]
    angles = np.arange(corners) * (2 * np.pi / corners)
    middles = np.column_stack([cells["x"], cells["y"]])[:, None] + 0.5
    return np.asarray(
        scale * (middles + cells["radii"][..., None] / 4 * np.column_stack([np.cos(angles), np.sin(angles)]))
    )
