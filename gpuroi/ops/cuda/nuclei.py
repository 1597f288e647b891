import numpy as np

from gpuroi.box import Box
from gpuroi.ops.arrays import Array, HostArray, array_module
from gpuroi.ops.cuda.launch import blocks_for, launch
from gpuroi.ops.dab_samples import LEAK
from gpuroi.ops.nuclei import NUCLEUS, NucleusRules, ray_steps
from gpuroi.ops.stain_planes import BORDER_PX, PLANES
from gpuroi.ops.transfer import downloaded, table

_BLOCK = 32, 8


def _grid(bins: Array) -> tuple[int, int]:
    return blocks_for(bins.shape[1], _BLOCK[0]), blocks_for(bins.shape[0], _BLOCK[1])


def _defines(rules: NucleusRules) -> dict[str, int]:
    return {"BORDER": BORDER_PX, **{name.upper(): value for name, value in rules._asdict().items()}}


def claim(planes: Array, response: Array, rules: NucleusRules, bins: Array) -> None:
    shape = (np.int32(side - 2 * BORDER_PX) for side in planes.shape[:2])
    arguments = planes.view(np.uint16), response, table(planes, ray_steps), *shape, bins
    launch("nuclei", "claim_nuclei", (*_grid(bins), PLANES), _BLOCK, *arguments, **_defines(rules))


def measure(
    rgb: Array, planes: Array, bins: Array, interior: Box, amounts: Array, rules: NucleusRules
) -> HostArray:
    # No two nuclei fit in a square whose diagonal is under their least distance.
    most = interior.in_cells(int((rules.closest_px - 0.001) / 2**0.5) + 1).area
    xp = array_module(rgb)
    count, records = xp.zeros(1, np.int32), xp.empty((max(most, 1), NUCLEUS.itemsize // 4), np.int32)
    numbers = map(np.int32, (*rgb.shape[:2], *interior, LEAK))
    arguments = rgb, planes.view(np.uint16), bins, table(rgb, ray_steps), amounts, *numbers, count, records
    launch("nuclei", "measure_nuclei", _grid(bins), _BLOCK, *arguments, **_defines(rules))
    found = int(downloaded(count)[0][0])
    return downloaded(records[: max(found, 1)])[0][:found]
