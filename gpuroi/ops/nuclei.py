"""Nuclei about 16 pixels wide, as star-shaped polygons, and their dyes.

A peak of `blobs` casts 16 rays, which end at the nucleus's edge, and moves to their middle, twice. If it then
has the size, shape and contrast of a nucleus, it claims its place. Of claims that are close, the strongest
stays. Each step looks only a bounded way, and none depends on an order, so tiles agree with a whole image.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.blobs import blobs
from gpuroi.ops.cuda.launch import launch, thread_per_pixel
from gpuroi.ops.dab_samples import LEAK
from gpuroi.ops.stain_planes import BORDER_PX, PLANES, stain_planes
from gpuroi.ops.transfer import downloaded, table

NUCLEUS_PX = 16
RAYS, RAY_PX = 16, 16
MOVE_PX = 6
"""The most that a peak moves at a time, along each axis."""
BIN_PX = 4
"""A square of this side holds one claim. A window must start at a multiple of it."""
RIVAL_PX = 16
HALO_PX = 56
"""A rival's bin ends within 19 pixels, its peak lies within 12 more, and that sees 22 further."""

NUCLEUS = np.dtype(
    [
        ("x", "<i4"),
        ("y", "<i4"),
        ("dab", "<u2"),
        ("hematoxylin", "<u2"),
        ("area_px", "<u4"),
        ("radii", "u1", 8),
    ]
)
"""Densities are in thousandths. The radii are in quarters of a pixel, from east, clockwise on a screen."""


class NucleusRules(NamedTuple):
    """Levels are those of the planes, from 0 to 255. Shares are in 64ths."""

    least_peak: int = 400
    """In 64ths of a level."""
    least_level: int = 24
    least_fall: int = 14
    """The mean, over opposite rays, of the lesser fall. The edge of the tissue falls to one side only."""
    denser: int = 5
    """A fall does not count where the second plane is more than this above its level in the middle. Dark
    nuclei are holes in the first plane, and the cytoplasm between them would pass for a pale nucleus."""
    ripple: int = 9
    ripple_share: int = 7
    """A ray takes no notice of a change within `ripple` and this share of the middle's level."""
    least_radii: int = 68
    """The sum of all 16."""
    least_roundness: int = 20
    """The shortest diameter's share of the longest."""
    closest_px: int = 8
    spacing_share: int = 32
    """Two nuclei are at least `closest_px` apart, and this share of the sum of their radii."""


RULES = NucleusRules()


def ray_steps() -> HostArray:
    """int32 (2, 18, 16): x and y of each ray's steps from 0 to 16, and lastly its direction in 64ths."""
    angles, lengths = np.arange(RAYS) * (2 * np.pi / RAYS), np.array([*range(RAY_PX + 1), 64])
    directions = np.stack([np.cos(angles), np.sin(angles)])
    return np.asarray(np.rint(lengths[:, None] * directions[:, None]), np.int32)


def find_nuclei(
    rgb: Array, interior: Box, table: Array, amounts: Array, rules: NucleusRules = RULES
) -> HostArray:
    """The NUCLEUS records whose middles are in `interior`, by row and then column, on the host.

    `table` is for `stain_planes`, and `amounts` as for `dab_samples`.
    """
    rgb = array_module(rgb).ascontiguousarray(rgb)
    planes = stain_planes(rgb, table)
    bins = array_module(rgb).zeros(Box.of_shape(rgb.shape).in_cells(BIN_PX).shape, np.int32)
    if on_device(rgb):
        records = _launch_nuclei(rgb, planes, bins, interior, amounts, rules)
    else:
        twin("nuclei").claim(planes, blobs(planes), rules, bins)
        records = twin("nuclei").measure(rgb, planes, bins, interior, amounts, rules)
    nuclei: HostArray = records.view(NUCLEUS).ravel()
    return nuclei[np.argsort(nuclei["y"].astype(np.int64) * rgb.shape[1] + nuclei["x"])]


def _launch_nuclei(
    rgb: Array, planes: Array, bins: Array, interior: Box, amounts: Array, rules: NucleusRules
) -> HostArray:
    defines = {name.upper(): value for name, value in rules._asdict().items()}
    run, (grid, block) = partial(launch, "nuclei", BORDER=BORDER_PX, **defines), thread_per_pixel(bins.shape)
    pairs, steps = planes.view(np.uint16), table(rgb, ray_steps)
    run("claim_nuclei", (*grid, PLANES), block, pairs, blobs(planes), steps, *rgb.shape[:2], bins)

    # No two nuclei fit in a square whose diagonal is under their least distance.
    most = interior.in_cells(int((rules.closest_px - 0.001) / 2**0.5) + 1).area
    cupy = array_module(rgb)
    count, records = cupy.zeros(1, np.int32), cupy.empty((max(most, 1), NUCLEUS.itemsize // 4), np.int32)
    inputs = rgb, pairs, bins, steps, amounts, *rgb.shape[:2], *interior, LEAK
    run("measure_nuclei", grid, block, *inputs, count, records)
    found = int(downloaded(count)[0][0])
    return downloaded(records[: max(found, 1)])[0][:found]
