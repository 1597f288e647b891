"""Nuclei from 10 to 40 pixels wide, as star-shaped polygons, and the dyes in and around them.

A peak of `blobs` casts 16 rays, which end at the nucleus's edge, and moves to their middle until it rests.
If it then has the size, shape and contrast of a nucleus, it claims its place. Of close claims, the best
stays. Each step looks only a bounded way, and none depends on an order, so tiles agree with a whole image.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module, on_device, twin
from gpuroi.ops.blobs import blobs
from gpuroi.ops.cuda.launch import launch, thread_per_pixel
from gpuroi.ops.stain_planes import BORDER_PX, stain_planes
from gpuroi.ops.transfer import downloaded, table

NUCLEUS_PX = 16
RAYS, RAY_PX, MEMBRANE_PX = 16, 24, 8
MOVES, DRIFT_PX = 3, 16
"""A peak moves at most so often, and so far in all along each axis."""
BIN_PX = 4
"""A square of this side holds one claim. A window must start at a multiple of it."""
RIVAL_PX = 16
HALO_PX = 64
"""A rival's bin ends within 19 pixels, its peak lies within 16 more, and that sees 26 further."""

DAB_STEP = 8
"""The thousandths of a density in which DAB is given here."""
_SUMS = [(name, "<i4") for name in ("weight", "red", "green", "blue", "blue_squared", "black", "brown")]
_RAYS = [(name, "u1", RAYS) for name in ("radii", "gap", "ring", "around", "membrane")]
FOUND = np.dtype([("x", "<i4"), ("y", "<i4"), ("rank", "<i4"), ("search", "<i4"), ("sums", _SUMS), *_RAYS])
"""The sums are of the inner part's weighted densities, in thousandths; `blue_squared` is divided by 64.
`black` and `brown` count dark pixels without and with brown. The rays go from east, clockwise on a screen.
Each has the least DAB beyond the edge, the most at it, the mean beyond it, and the most in MEMBRANE_PX."""


class Search(NamedTuple):
    """How the peaks of one size in one plane are followed. Levels are the planes', from 0 to 255."""

    least_peak: int
    """In 64ths of a level."""
    least_level: int
    reach_px: int
    ripple: int
    ripple_share: int
    """A ray takes no notice of a change within `ripple` and so many 256ths of the middle's level."""
    open_cost: int
    """The 256ths of its contrast that a nucleus loses for each ray that finds no edge."""
    least_contrast: int
    """In 16ths of a level."""
    weight: int
    """Of its contrast, against rivals."""


SEARCHES = (
    Search(265, 22, RAY_PX, 4, 30, 8, 60, 40),
    Search(196, 17, RAY_PX, 11, 21, 30, 225, 33),
    Search(183, 147, 8, 12, 8, 9, 64, 89),
    Search(98, 78, 10, 7, 4, 0, 249, 36),
)
"""Blue nuclei and dense ones, and then the small and packed ones of each kind."""


class NucleusRules(NamedTuple):
    denser: int = 10
    """A fall does not count where the second plane is more than this above its level in the middle. Dark
    nuclei are holes in the first plane, and the cytoplasm between them would pass for a pale nucleus."""
    slope_px: int = 11
    """How far a ray goes on once it has begun to fall."""
    least_radii: int = 39
    """The sum of all 16."""
    peak_share: int = 37
    """The 64ths of its peak that add to a nucleus's contrast."""
    lopsided_cost: int = 85
    slender_cost: int = 102
    """The most 256ths of its contrast that a nucleus loses for being so."""
    largest_radii: int = 520
    """A claim's rank falls with the sum of its radii, to 0 at this. So a clump loses to its members."""
    closest_px: int = 8
    spacing_share: int = 15
    """Two nuclei are at least `closest_px` apart, and so many 64ths of the sum of their radii."""


RULES = NucleusRules()


def ray_steps() -> HostArray:
    """int32 (2, 34, 16): x and y of each ray's steps from 0 to 32, and lastly its direction in 64ths."""
    angles, lengths = np.arange(RAYS) * (2 * np.pi / RAYS), np.array([*range(RAY_PX + MEMBRANE_PX + 1), 64])
    directions = np.stack([np.cos(angles), np.sin(angles)])
    return np.asarray(np.rint(lengths[:, None] * directions[:, None]), np.int32)


def find_nuclei(rgb: Array, interior: Box, levels: Array, densities: Array) -> HostArray:
    """The FOUND records whose middles are in `interior`, by row and then column, on the host.

    `levels` is the table for `stain_planes`, and `densities` as for `dab_samples`.
    """
    rgb = array_module(rgb).ascontiguousarray(rgb)
    planes = stain_planes(rgb, levels)
    bins = array_module(rgb).zeros(Box.of_shape(rgb.shape).in_cells(BIN_PX).shape, np.int32)
    if on_device(rgb):
        records = _launch_nuclei(rgb, planes, bins, interior, densities)
    else:
        twin("nuclei").claim(planes, blobs(planes), bins)
        records = twin("nuclei").measure(rgb, planes, bins, interior, densities)
    nuclei: HostArray = records.view(FOUND).ravel()
    return nuclei.take(np.argsort(nuclei["y"].astype(np.int64) * rgb.shape[1] + nuclei["x"]))


def _launch_nuclei(rgb: Array, planes: Array, bins: Array, interior: Box, densities: Array) -> HostArray:
    defines = {name.upper(): value for name, value in RULES._asdict().items()}
    run, (grid, block) = partial(launch, "nuclei", BORDER=BORDER_PX, **defines), thread_per_pixel(bins.shape)
    shared = (
        planes.view(np.uint16),
        table(rgb, ray_steps),
        table(rgb, np.array, SEARCHES, np.int32),
        *rgb.shape[:2],
    )
    run("claim_nuclei", (*grid, len(SEARCHES)), block, *shared, blobs(planes), bins)

    # No two nuclei fit in a square whose diagonal is under their least distance.
    most = interior.in_cells(int((RULES.closest_px - 0.001) / 2**0.5) + 1).area
    cupy = array_module(rgb)
    count, records = cupy.zeros(1, np.int32), cupy.empty((max(most, 1), FOUND.itemsize // 4), np.int32)
    run("measure_nuclei", grid, block, *shared, rgb, densities, bins, *interior, count, records)
    found = int(downloaded(count)[0][0])
    return downloaded(records[: max(found, 1)])[0][:found]
